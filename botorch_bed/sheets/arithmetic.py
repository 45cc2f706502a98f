"""Checking a row's numbers against statistics of the rows that it might sum up."""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from botorch_bed.sheets.cells import Column, is_missing
from botorch_bed.sheets.numerals import Quantity
from botorch_bed.sheets.records import Record
from botorch_bed.sheets.summary_labels import Statistic

_DIGITS = re.compile(r"[^.,eE]*(?:[.,](?P<decimals>\d*))?(?:[eE](?P<exponent>[+-]?\d{1,2}))?")
_ROUNDING = 1e-9


class Arithmetic:
    """`plain` indexes the rows that have all their settings and are not `labelled`."""

    def __init__(
        self, records: list[Record], columns: list[Column], labelled: Container[int]
    ) -> None:
        self._records, self._design = records, [c for c in columns if not c.is_outcome]
        # Outcomes first, because they are the quickest to disagree.
        self._numeric = [column for column in reversed(columns) if not column.labels]
        self.has_outcomes = len(self._design) < len(columns)
        self.plain = [i for i in range(len(records)) if i not in labelled and self.is_complete(i)]
        self._all = np.array(self.plain, dtype=int)
        self._blocks = np.split(self._all, np.flatnonzero(np.diff(self._all) > 1) + 1)
        self._starts = [int(block[0]) for block in self._blocks if len(block)]
        alike = defaultdict(list)
        for i in self.plain:
            alike[self._setting(i)].append(i)
        self._alike = {setting: np.array(rows) for setting, rows in alike.items()}
        self._values: dict[int, np.ndarray] = {}

    def is_complete(self, i: int) -> bool:
        return all(column.holds(self._records[i].at(column.place)) for column in self._design)

    def has_numbers(self, i: int) -> bool:
        return any(column.holds(self._records[i].at(column.place)) for column in self._numeric)

    def values(self, i: int) -> tuple[float, ...]:
        return tuple(_rough_value(self._records[i].at(c.place)) for c in self._filled(i))

    def num_digits(self, i: int) -> int:
        mantissas = (re.split("[eE]", self._records[i].at(c.place))[0] for c in self._numeric)
        return sum(len(re.sub(r"\D", "", text).strip("0")) for text in mantissas)

    def matches(self, i: int, statistics: list[Statistic]) -> bool:
        """Whether a row that is labelled as a summary is one, to the digits that it shows."""
        return any(self._agrees(i, group, statistics, False) for group in self._groups(i))

    def follows(self, i: int, statistics: list[Statistic], varied: bool = False) -> bool:
        """The stricter test for a row with no such label, against the rows above it alone.

        With `varied`, those must differ in their settings: a replicate is often near their mean.
        """
        filled = self._filled(i)
        if self.has_outcomes and not any(column.is_outcome for column in filled):
            return False
        telling = [column for column in filled if not (varied and column.is_outcome)]
        return any(
            self._agrees(i, group, statistics, True)
            and any(len(set(self._column(column, group))) > 1 for column in telling)
            for group in (group[group < i] for group in self._groups(i))
        )

    def _setting(self, i: int) -> tuple[str, ...]:
        return tuple(self._records[i].at(column.place) for column in self._design)

    def _filled(self, i: int) -> list[Column]:
        return [c for c in self._numeric if not is_missing(self._records[i].at(c.place))]

    def _groups(self, i: int) -> Iterator[np.ndarray]:
        """The rows with its settings, the blocks above and beneath it, and all the rows."""
        yield self._alike.get(self._setting(i), self._all[:0])
        after = bisect(self._starts, i)
        yield from self._blocks[max(0, after - 1) : after + 1]
        yield self._all

    def _column(self, column: Column, group: np.ndarray) -> np.ndarray:
        if column.place not in self._values:
            cells = (record.at(column.place) for record in self._records)
            self._values[column.place] = np.array(list(map(_rough_value, cells)))
        values = self._values[column.place][group]
        return values[~np.isnan(values)]

    def _agrees(self, i: int, group: np.ndarray, statistics: list[Statistic], strict: bool) -> bool:
        filled = self._filled(i)
        for column in filled:
            cell, values = self._records[i].at(column.place), self._column(column, group)
            if len(values) < 2:
                return False
            value = _rough_value(cell)
            if not column.is_outcome and (values == value).all():
                continue
            slack = _last_place(cell, strict) / 2 + _ROUNDING * abs(value)
            with np.errstate(all="ignore"):
                statistics = [f for f in statistics if abs(f(values) - value) <= slack]
            if not statistics:
                return False
        return bool(filled)


def _rough_value(cell: str) -> float:
    return min(Quantity.of(cell).values.values(), key=abs, default=math.nan)


def _last_place(cell: str, strict: bool) -> float:
    """The value of the last digit. If `strict`, a small whole number counts as exact."""
    match = _DIGITS.match(cell)
    assert match is not None
    decimals, exponent = len(match["decimals"] or ""), int(match["exponent"] or 0)
    return 0.0 if strict and not decimals and len(cell) < 3 else 10.0 ** (exponent - decimals)
