"""Telling a line that is marked as a comment from a row whose label starts with that mark."""

import re
from collections import Counter

from botorch_bed.sheets import nonmem
from botorch_bed.sheets.account import Ledger, list_lines
from botorch_bed.sheets.cells import Column, holds_any, is_error, is_missing, is_value
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import shape
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal, show

_PROSE = re.compile(r"#+\s+[^\d\s]|\S+\s+\S+\s+\S")


def find_comments(
    records: list[Record], header: Header, columns: list[Column], ledger: Ledger
) -> list[int]:
    """The lines of the comments. A row that could as well be a measurement is refused."""
    marks, is_nonmem = nonmem.comment_marks(records, header)
    lines, labelled = [], []
    for record in records:
        first = record.at(0)
        is_marked = first.startswith(marks) and not (is_missing(first) or is_error(first))
        is_marked &= not any(column.place == 0 and column.holds(first) for column in columns)
        if any(_is_struck_out(record.at(c.place)) and not c.labels for c in columns) or (
            is_marked and (is_nonmem or 0 in header.columns or not _is_row(record, columns))
        ):
            lines.append(record.line)
        elif is_marked:
            labelled.append(record)
    shapes = Counter(shape(r.at(0)) for r in records if labelled and _is_row(r, columns))
    for line, (label, *_) in labelled:
        # Among 1 and 3, #2 may be a row that was struck out. Among A1 and A3, it is a name.
        alike = shapes[shape(label)]
        rivals = shapes[shape(label[1:].strip())]
        if label[0] != "#" or (shapes.total() - alike if _PROSE.match(label) else rivals) >= alike:
            raise Refusal(
                f"{show(label)} could be the label of a measurement, or mark this row as a "
                f"comment. For a measurement, write the label without its {label[0]!r}. For a "
                "comment, put # before the row's design value or outcome, as in #4.",
                line,
            )
    if labelled:
        where = list_lines([record.line for record in labelled])
        ledger.note(f"A # is read as part of a label, and not as the mark of a comment: {where}.")
    return lines


def _is_struck_out(cell: str) -> bool:
    return cell.startswith("#") and bool(readings(cell.lstrip("# ")))


def _is_row(record: Record, columns: list[Column]) -> bool:
    """Whether this has values where a measurement has. Prose can have a few of them by chance."""
    cells = [record.at(column.place) for column in columns]
    if not _PROSE.match(record.at(0)):
        return holds_any(record, columns) or any(map(is_value, cells))
    fits = (
        column.holds(cell) or is_value(cell) or (column.is_outcome and " " not in cell)
        for column, cell in zip(columns, cells, strict=True)
    )
    return len(record.cells) > max(column.place for column in columns) and all(fits)
