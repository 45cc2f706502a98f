"""Numbers as people write them, and what a file reveals of its decimal mark."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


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


def readings(cell: str) -> dict[str, float]:
    """The cell's finite value under each decimal mark with which it is a number."""
    text, values = cell.removeprefix("'").translate(_TO_ASCII), {}
    for mark, pattern in _PATTERNS.items():
        match = pattern.fullmatch(text)
        if match and not (match["group"] and match["exponent"]):
            digits = text.replace(match["group"], "") if match["group"] else text
            if math.isfinite(value := float(digits.replace(mark, "."))):
                values[mark] = value
    return values


@dataclass(frozen=True)
class Habits:
    """The marks that cells with only one reading use as decimal marks, and between thousands."""

    decimal: frozenset[str]
    grouping: frozenset[str]

    @classmethod
    def of(cls, cells: Iterable[str]) -> Self:
        decimal, grouping = set[str](), set[str]()
        for cell in cells:
            if len(marks := readings(cell).keys()) == 1:
                decimal |= marks
                grouping |= {mark for mark in _PATTERNS if mark in cell} - marks
        return cls(frozenset(decimal), frozenset(grouping))


def decimal_marks(columns: list[Habits], separator: str) -> list[tuple[str, bool] | None]:
    """For each column, the mark that settles 1.234 and 1,234, and whether it groups thousands."""
    in_file = frozenset().union(*(habits.decimal for habits in columns))
    fallback = in_file or frozenset("." if separator == "," else "")
    marks = [habits.decimal or fallback for habits in columns]
    return [
        (min(mark), bool(habits.grouping)) if len(mark) == 1 else None
        for mark, habits in zip(marks, columns, strict=True)
    ]


def to_number(cell: str, convention: tuple[str, bool] | None) -> float:
    """The cell's value, or a `ValueError` that says why it has none or two."""
    values = readings(cell)
    if not values:
        raise ValueError("is not a finite number. Write a plain number, without units")
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    if convention is not None:
        mark, groups_thousands = convention
        # A factor of 1,000 is at stake, so a mark groups thousands only where it provably does.
        if mark in cell.translate(_TO_ASCII) or groups_thousands:
            return values[mark]
    small, large = sorted(values.values(), key=abs)
    raise ValueError(
        f"could mean {small:g} or {large:g}. Write {cell}0 for the first or {large:g} for the "
        "second, or save the file with commas between cells, decimal points and no thousands marks"
    )
