"""From all the rows beneath a header to those that are measurements, taken or planned."""

import re
from dataclasses import dataclass
from typing import Any

from botorch_bed.sheets import nonmem, shifts, unit_cells
from botorch_bed.sheets.account import Ledger
from botorch_bed.sheets.cells import Column, holds_any, is_missing, is_value
from botorch_bed.sheets.censoring import with_censoring
from botorch_bed.sheets.choices import Choices
from botorch_bed.sheets.comments import find_comments
from botorch_bed.sheets.header import Header, HeaderSearch
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal, show
from botorch_bed.sheets.summaries import find_summaries
from botorch_bed.sheets.table import Table
from botorch_bed.sheets.units import is_unit

_RULE = re.compile(r":?[-=+]{3,}:?|")
_SEVERAL_CELLS = re.compile(r"^[+-]?[\d.,]+\s+[+-]?\d|[;,\t|]\s*[+-]?[\d.,]{1,40}$")
_LONGEST_SLIP = 2


@dataclass(frozen=True)
class Sifted:
    header: Header
    columns: list[Column]
    records: list[Record]


def sift(
    table: Table,
    search: HeaderSearch,
    labels: list[tuple[Any, ...]],
    dim: int,
    choices: Choices,
    ledger: Ledger,
) -> Sifted:
    """`labels` has the categories of each wanted column, of which the first `dim` are settings."""
    header, records = table.header, table.records

    def leave_out(reason: str, lines: list[int]) -> None:
        nonlocal records
        ledger.leave_out(reason, lines)
        unwanted = set(lines)
        records = [record for record in records if record.line not in unwanted]

    def place_columns() -> list[Column]:
        places = enumerate(zip(search.names, header.columns, labels, strict=True))
        return [Column(name, j, known, i >= dim) for i, (name, j, known) in places]

    ledger.leave_out("remarks", table.remarks)
    columns, summaries = place_columns(), choices.summary_lines()
    if unknown := (summaries or set()) - {record.line for record in records}:
        raise Refusal("summary_rows lists this line, but it is no row of the table.", min(unknown))
    leave_out("summaries", sorted(summaries or ()))
    rules = (r for r in records if all(map(_RULE.fullmatch, r.cells)))
    leave_out("remarks", [r.line for r in rules if not holds_any(r, columns)])
    leave_out("repeated headers", nonmem.page_titles(records, table.title))
    # Until the row names are known, it is not known in which column a mark stands.
    marks, _ = nonmem.comment_marks(records, header)
    plain = [record for record in records if not record.at(0).startswith(marks)]
    leave_out("repeated headers", _repeated_headers(plain, header, columns, search))
    witnesses = [
        r for r in records if not r.at(0).startswith(marks) and any(map(is_value, r.cells))
    ]
    named = [r for r in records if not witnesses and is_value(r.at(max(header.columns) + 1))]
    if shifts.has_row_names(witnesses or named or plain, table, columns, choices.row_names):
        header = header.after_row_names()
        columns = place_columns()
        ledger.note("The first cell of each row is read as its name, which has no title.")
    leave_out("remarks", find_comments(records, header, columns, ledger))
    header, lines = unit_cells.row_of_units(records, header, columns)
    leave_out("units", lines)
    unit_cells.refuse_later_units(records, header, columns)
    _refuse_differing_twins(records, header, columns)
    if table.separator == "," and choices.decimal != "." and len(header.cells) > 1:
        shifts.refuse_split_numbers(records, header, table.is_quoted or not header.cells[0])
    shifts.refuse_stray_numbers(records, header, table.separator)
    events, absent = nonmem.find_events(records, header, columns)
    leave_out("doses and other events", events)
    outcomes = header.columns[dim:]
    records = with_censoring(records, header, outcomes, absent, ledger)
    records = [r.without(outcomes) if r.line in absent else r for r in records]
    if summaries is None:
        leave_out("summaries", find_summaries(records, header, columns))
    leave_out("remarks", [r.line for r in records if _is_remark(r, header, columns)])
    nonmem.check_measurements(records, header, outcomes, table.title)
    if choices.run is None:
        nonmem.note_subjects(records, header, outcomes, ledger)
    return Sifted(unit_cells.columns_of_units(records, header, columns), columns, records)


def _repeated_headers(
    records: list[Record], header: Header, columns: list[Column], search: HeaderSearch
) -> list[int]:
    def titles(found: Header) -> list[tuple[int, str]]:
        # A table that was read by position has gained a column for its row names.
        start = next(j for j, cell in enumerate(found.cells) if cell)
        return [(j - start, unit) for j, unit in zip(found.columns, found.units, strict=True)]

    lines = []
    for record in records:
        if holds_any(record, columns):
            continue
        could_be = search.match(record.at(header.columns[0])) or not _has_number(record.cells)
        if could_be and (again := search.header(record)):
            if titles(again) != titles(header):
                raise Refusal(
                    "this header differs from the first in its order or its units. Put all the "
                    "measurements under one header.",
                    record.line,
                )
            lines.append(record.line)
    return lines


def _is_remark(record: Record, header: Header, columns: list[Column]) -> bool:
    """Whether this row is neither a measurement nor the plan of one."""
    cells = [record.at(column.place) for column in columns]
    if not all(is_missing(cell) for cell, c in zip(cells, columns, strict=True) if c.is_outcome):
        return False
    for cell, column in zip(cells, columns, strict=True):
        if _SEVERAL_CELLS.search(cell) and not column.holds(cell):
            raise Refusal(
                f"{show(cell)} looks like several cells in one. Use the header's separator on "
                "every line.",
                record.line,
                column.name,
            )
    if holds_any(record, columns):
        return False
    if columns[-1].is_outcome:
        return True
    # A design has no outcomes to tell its rows by, so a slip must not pass for a remark.
    return not _has_number(record.cells[1:]) and not any(map(_is_slip, cells, columns))


def _has_number(cells: list[str]) -> bool:
    return any(map(readings, cells))


def _is_slip(cell: str, column: Column) -> bool:
    """Whether this is an attempt at a value, as "ca. 5" is."""
    if not cell or cell.startswith("```"):
        return False
    longest = max([_LONGEST_SLIP, *(len(str(label).split()) for label in column.labels)])
    is_short = len(cell.split()) <= longest
    could_be = bool(column.labels or re.search(r"\d", cell)) or is_value(cell) or is_unit(cell)
    return cell[0] == "=" or cell[0].isdigit() or (is_short and could_be)


def _refuse_differing_twins(records: list[Record], header: Header, columns: list[Column]) -> None:
    for column, (first, *others) in zip(columns, header.places, strict=True):
        for j in others:
            rows = (r for r in records if holds_any(r, columns))
            differ = any(row.at(j) != row.at(first) for row in rows)
            if differ or header.cells[j] != header.cells[first]:
                raise Refusal(
                    f"columns {first + 1} and {j + 1} are both named {column.name!r}, and they "
                    "differ. A title that only adds .1 or .2 counts as the same. Rename one; a "
                    "repeated measurement gets a row of its own.",
                    header.line,
                )
