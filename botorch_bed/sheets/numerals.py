"""Numbers as people write them, and what a file reveals of its decimal mark."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from botorch_bed.sheets.choices import option
from botorch_bed.sheets.records import Stored
from botorch_bed.sheets.units import is_unit


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    group = rf"(?P<group>[{grouping} '\u2019\u00a0\u2009\u202f])"
    whole = rf"\d+|[1-9]\d{{0,2}}{group}\d{{3}}(?:(?P=group)\d{{3}})*"
    fraction = rf"\{decimal}\d*"
    return re.compile(
        rf"[+-]?(?:(?:{whole})(?:{fraction})?|{fraction}\d)(?P<exponent>[eE][+-]?\d+)?", re.ASCII
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# The minus sign and full-width forms. Unicode normalisation would also read 10 squared as 102.
_TO_ASCII = {0x2212: ord("-")} | {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_LEADING_NUMBER = re.compile(r"[+\-\u2212]?[\d.,'\s]+(?:[eE][+-]?\d+)?")


def readings(cell: str) -> dict[str, float]:
    """The cell's finite value under each decimal mark with which it is a number."""
    if isinstance(cell, Stored) and not cell.endswith("%"):
        return dict.fromkeys(_PATTERNS, float(cell))
    text, values = _in_ascii(cell.removeprefix("'")), {}
    for mark, pattern in _PATTERNS.items():
        match = pattern.fullmatch(text)
        if match and not (match["group"] and match["exponent"]):
            digits = text.replace(match["group"], "") if match["group"] else text
            if math.isfinite(value := float(digits.replace(mark, "."))):
                values[mark] = value
    return values


def _in_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_ASCII)


class Quantity(NamedTuple):
    """A cell as a number and the unit typed beside it. It has no `values` if it is neither."""

    number: str
    values: dict[str, float]
    unit: str

    @classmethod
    def of(cls, cell: str) -> Self:
        if not (values := readings(cell)) and (match := _LEADING_NUMBER.match(cell)):
            number, unit = type(cell)(match[0].strip()), cell[match.end() :].strip()
            if is_unit(unit) and (values := readings(number)):
                return cls(number, values, unit)
        return cls(cell, values, "")


@dataclass(frozen=True)
class Habits:
    """The marks that cells with only one reading use as decimal marks, and between thousands."""

    decimal: frozenset[str]
    grouping: frozenset[str]

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        decimal, grouping = set[str](), set[str]()
        for number, values, _ in map(Quantity.of, cells):
            if len(values) == 1:
                decimal.update(values)
                grouping.update(mark for mark in _PATTERNS if mark in number and mark not in values)
        return cls(frozenset(decimal), frozenset(grouping))


class Convention(NamedTuple):
    """The mark that settles 1.234 and 1,234. One that the user has `given` binds every cell."""

    mark: str | None
    groups_thousands: bool
    given: bool = False


def conventions(columns: list[Habits], separator: str | None) -> list[Convention]:
    """A convention for each column, from its own habits or else from those of the others."""
    in_file = frozenset().union(*(habits.decimal for habits in columns))
    # Tables with commas or spaces between their cells come from programs that write points.
    fallback = in_file or frozenset("." if separator in (",", " ") else "")
    marks = [habits.decimal or fallback for habits in columns]
    return [
        Convention(min(mark) if len(mark) == 1 else None, bool(habits.grouping))
        for mark, habits in zip(marks, columns, strict=True)
    ]


def to_number(quantity: Quantity, convention: Convention) -> float:
    """The value of a cell that has one, or a `ValueError` that says why it has two."""
    values, (mark, groups_thousands, given) = quantity.values, convention
    if given and mark not in values:
        raise ValueError(f"is not a number with {mark!r} as its decimal mark, as you have given")
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    # A factor of 1,000 is at stake, so a mark groups thousands only where it provably does.
    if mark is not None and (given or groups_thousands or mark in _in_ascii(quantity.number)):
        return values[mark]
    small, large = sorted(values, key=lambda mark: abs(values[mark]))
    raise ValueError(
        f"could mean {values[small]:g} or {values[large]:g}. Pass {option('decimal', small)} for "
        f"the first, or {option('decimal', large)} for the second"
    )
