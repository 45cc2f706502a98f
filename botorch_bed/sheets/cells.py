"""What one cell holds: a value, a label, or a sign that no plain value was measured."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from botorch_bed.models.simulators.limits import side_of, signed
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.names import Vocabulary
from botorch_bed.sheets.numerals import Convention, Quantity, readings, to_number
from botorch_bed.sheets.records import Record
from botorch_bed.sheets.units import same_unit

FAILED = "failed"
_UNCLEAR = (
    "A value beyond a limit is information, and the posterior would be biased without it. Write "
    'its side and its limit, as in "<0.05" or ">100", or "<LOQ" or "OVER" if the model has '
    "detection_limits"
)
# As R, pandas, NONMEM and Excel write it, the last in its main languages.
_MISSING = frozenset(["", ".", "na", "n/a", "<na>", "nan", "#n/a", "#nv", "#n/d", "#n/b", "#н/д"])
_TRUTH = {"true": 1.0, "false": 0.0}
_ERROR = re.compile(r"#[^\W\d][\w/]*[!?]|#{3,}$")
_CENSORED = re.compile(
    r"^'?[<>≤≥\uff1c\uff1e](?!\w+>)|\d\s*[<>]|(?<![a-z])(?:b[lq][lq]|bloq|[ab]dl|alq|[lu]?lo[qd]|n\.?[dq]|"
    r"tntc|ovrflw|(?:over|under)(?:flow|range)?|below|above|trace|limit|(?:un|non-?)?detect\w*|"
    r"sat|saturated|censored|undetermined|out of range|less than|greater than)(?![a-z])",
    re.IGNORECASE,
)
_ACCOUNTANTS = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
_DATE_OR_TIME = re.compile(r"\d:\d\d|\d[-/.]\d+[-/.]\d|^\d{1,2}[- ][A-Z][a-z]{2}\b")


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_skipped(outcome: str, allow_failures: bool) -> bool:
    """Whether this was surely not measured. Where a measurement can fail, NaN may mean that."""
    return is_missing(outcome) and not (allow_failures and outcome.casefold() == "nan")


def is_set(flag: str) -> bool:
    """Whether this is anything but 0, no or nothing."""
    if is_missing(flag) or flag.casefold() in ("false", "no", "n", "-"):
        return False
    return set(readings(flag).values()) != {0}


def is_censored(cell: str) -> bool:
    return bool(_CENSORED.search(cell) or side_of(cell))


def is_error(cell: str) -> bool:
    return bool(_ERROR.match(cell))


def is_value(cell: str) -> bool:
    """Whether a lab or a program would put this where a measurement belongs."""
    if Quantity.of(cell).values or cell.casefold().lstrip("+-") in (FAILED, "inf", *_TRUTH):
        return True
    return bool(cell) and (is_missing(cell) or is_censored(cell) or is_error(cell))


@dataclass(frozen=True)
class Column:
    """A design variable or an outcome, and its place in the file."""

    name: str
    place: int
    labels: tuple[Any, ...]
    is_outcome: bool

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(list(map(str, self.labels)))

    def holds(self, cell: str) -> bool:
        """Whether the cell is a number, or one of this column's labels."""
        if self.labels and self._vocabulary.find(cell) is not None:
            return True
        return bool(Quantity.of(cell).values) or cell.casefold() in _TRUTH

    def label_index(self, cell: str) -> int:
        if (index := self._vocabulary.find(cell)) is not None:
            return index
        # Spreadsheets respell labels that look like numbers: 1.0 comes back as 1, and 0.5 as 0,5.
        values = set(readings(cell).values())
        same = [i for i, label in enumerate(self.labels) if readings(str(label)).get(".") in values]
        if len(same) != 1:
            raise ValueError(f"is not a label of this variable. Write one of {list(self.labels)}")
        return same[0]


def holds_any(record: Record, columns: list[Column]) -> bool:
    return any(column.holds(record.at(column.place)) for column in columns)


@dataclass(frozen=True)
class CellReader:
    """Turns a column's cells into numbers, or raises a `ValueError` that follows the cell."""

    column: Column
    convention: Convention
    unit: str
    percent: str | None
    allow_failures: bool

    @property
    def gives_fractions(self) -> bool:
        return self.unit == "%" and self.percent == "fraction"

    def __call__(self, cell: str) -> float | str:
        """A censored outcome comes back as text, such as "<0.05" or "<LOQ"."""
        if self.column.is_outcome and (side := side_of(cell)):
            return "<LOQ" if side < 0 else "OVER"
        sign, rest = signed(cell.removeprefix("'")) if self.column.is_outcome else ("", cell)
        if sign and Quantity.of(rest).values:
            return f"{sign}{self._number(rest)!r}"
        return self._number(cell)

    def _number(self, cell: str) -> float:
        if not cell and not self.column.is_outcome:
            raise ValueError("is empty, but this row is a measurement. Fill in what was done")
        if self.column.labels:
            return self.column.label_index(cell)
        if (quantity := Quantity.of(cell)).values:
            return self._in_unit(to_number(quantity, self.convention), quantity.unit)
        if cell.casefold() in _TRUTH:
            return _TRUTH[cell.casefold()]
        if self.column.is_outcome and (is_missing(cell) or cell.casefold() == FAILED):
            return self._no_value(cell.casefold())
        raise ValueError(self._why_not(cell))

    def _in_unit(self, value: float, unit: str) -> float:
        if unit == "%" or self.gives_fractions:
            fraction = float(Decimal(repr(value)).scaleb(-2))
            if self.percent is None:
                raise ValueError(
                    f"could mean {fraction:g} or {value:g}. Pass {option('percent', 'fraction')} "
                    f"for the first, or {option('percent', 'number')} for the second"
                )
            return fraction if self.percent == "fraction" else value
        if unit and not same_unit(unit, self.unit):
            raise ValueError(
                "has a unit that the rest of its column does not share, and units are never "
                "converted. Write every value in the model's unit"
            )
        return value

    def _no_value(self, word: str) -> float:
        if word == FAILED and not self.allow_failures:
            raise ValueError(
                "marks a failure, but failures are not allowed. Allow them if the model can fail "
                "too. Write NA if the failure says nothing about the parameters"
            )
        if word == "nan" and self.allow_failures:
            raise ValueError(
                f"could be a failure or a measurement that was not taken. Write {FAILED!r} for "
                "the first, or NA for the second"
            )
        return math.nan

    def _why_not(self, cell: str) -> str:
        if self.column.is_outcome and is_censored(cell):
            return f"looks censored. {_UNCLEAR}"
        if cell.startswith("="):
            return (
                "is a formula whose result is not in the file. Open the file in a spreadsheet, "
                "recalculate it and save it"
            )
        if is_error(cell):
            return "is a spreadsheet's error. Correct the cell, and save the file again"
        if _DATE_OR_TIME.search(cell):
            return (
                "is a date or a time, which has no unit or starting point. Write a plain number "
                "in the model's unit, in a cell that is formatted as a number"
            )
        if _ACCOUNTANTS.fullmatch(cell):
            return (
                "could be a negative number, or one that is marked as doubtful. Write a plain "
                "number, with any minus sign in front"
            )
        if not self.column.is_outcome:
            return "is not a finite number. Write what was done as a plain number"
        return (
            "is not a finite number. Write a plain number"
            + (f", or {FAILED!r} for a failure" if self.allow_failures else "")
            + ". NA is only for a measurement that was never taken: one beyond the instrument's "
            'range is information, and is written as in "<0.05"'
        )
