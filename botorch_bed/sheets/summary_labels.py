"""The words with which people mark a summary row, and the statistics that each can stand for."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Statistic = Callable[[np.ndarray], float]


def _sd(values: np.ndarray) -> float:
    return np.sqrt(values.var() * len(values) / max(1, len(values) - 1))


def _quartile(share: float) -> Statistic:
    return lambda values: np.quantile(values, share)


_CENTRE: list[Statistic] = [np.mean, lambda values: np.exp(np.log(values).mean())]
_SPREAD: list[Statistic] = [
    _sd,
    np.std,
    np.var,
    np.ptp,
    lambda values: _sd(values) ** 2,
    lambda values: _sd(values) / np.sqrt(len(values)),
    lambda values: _sd(values) / values.mean(),
    lambda values: 100 * _sd(values) / values.mean(),
]
_ORDER: list[Statistic] = [np.median, np.min, np.max, _quartile(0.25), _quartile(0.75)]
COMMON: list[Statistic] = [np.mean, np.sum, _sd]
EVERY: list[Statistic] = [*_CENTRE, np.sum, len, *_SPREAD, *_ORDER]

# Plain words mean a summary in any short phrase. The others do so only alone, unlike "Std 1".
_GROUPS: list[tuple[list[Statistic], str, str]] = [
    (
        _CENTRE,
        "mean means avg average averages geomean mittelwert durchschnitt moyenne promedio "
        "gemiddelde medelvärde średnia среднее 平均 平均値 平均值 평균",
        "ave av mw ø xbar x\u0304 média",
    ),
    (
        [np.sum],
        "total totals sum summe gesamt somme suma totaal totale итого сумма 合計 合计 总计 합계",
        "tot ∑",
    ),
    (
        _SPREAD,
        "stdev stddev stderr deviation variance stabw standardabweichung écart 標準偏差 标准差",
        "sd std dev se sem cv rsd var range iqr ci",
    ),
    ([np.median], "median médiane mediana", ""),
    ([np.min], "", "min minimum lowest"),
    ([np.max], "", "max maximum highest"),
    (_ORDER, "quartile percentile", "qu"),
    ([len], "", "n count anzahl"),
    (EVERY, "summary subtotal statistics", "overall stats auc cmax \u03c3"),
]
_PLAIN = {word for _, plain, _ in _GROUPS for word in plain.split()}
_STATISTICS = {w: group for group, plain, other in _GROUPS for w in f"{plain} {other}".split()}
_QUALIFIERS = {"standard", "st", "error", "err", "of", "the", "value", "rel", "relative", "geo"}
_ABBREVIATION = re.compile(r"\b([a-z])\.(?=[a-z]\b)")
_MINUTES = re.compile(r"\d\s*min\b")
_SPELT_OUT = re.compile(r"\b(?:standard|std|st)\W+err(?:or)?\b|\bcoeff?\w*\W+(?:of )?var\w*")
_WORD = re.compile(r"[^\W\d_]+\u0304?|∑")
_LONGEST_LABEL, _LONGEST_IN_NOTES = 4, 2


class Label(NamedTuple):
    """A `firm` label claims a summary. Any other only has a word that might.

    A `plain` one has a word, such as "mean", that is rarely anything else.
    """

    firm: bool
    plain: bool
    statistics: list[Statistic]


def _words(text: str) -> list[str]:
    plain = _ABBREVIATION.sub(r"\1", _MINUTES.sub("", text.casefold()))
    return _WORD.findall(_SPELT_OUT.sub("se", plain))


def read_label(cell: str, is_note: bool) -> Label | None:
    """In a column of notes, a phrase such as "mean of two readings" describes a measurement."""
    words = _words(cell[:200])
    if not (known := [word for word in words if word in _STATISTICS]):
        return None
    is_plain = not _PLAIN.isdisjoint(known)
    alone = _QUALIFIERS.issuperset(set(words) - set(known))
    firm = (
        (alone and (is_plain or not re.search(r"\d", cell)))
        or (is_plain and len(words) <= (_LONGEST_IN_NOTES if is_note else _LONGEST_LABEL))
        or (words[-1] in _PLAIN and len(words) <= _LONGEST_LABEL)
    )
    return Label(firm, is_plain, [statistic for word in known for statistic in _STATISTICS[word]])
