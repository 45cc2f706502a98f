"""Cells that stand under the wrong title: after row names, or after a comma has split a number."""

import re
from itertools import pairwise

from botorch_bed.sheets.cells import Column, is_missing, is_value
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import NOTES
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal, show
from botorch_bed.sheets.table import Table

_NUMERIC = re.compile(r"[+-]?\d[\d.,eE+-]*")
_BEFORE_COMMA = re.compile(r"[+\-\u2212<>]?\d+|[+-]?\d{1,3}(?:\.\d{3})+")
_AFTER_COMMA = re.compile(r"\d+(?:[eE][+-]?\d+)?%?|\d{3}\.\d+")
# Titles under which whole numbers are no surprise.
_COUNTS = re.compile(
    r"\b(?:id|no|nr|n|num|number|index|order|count|subject|patient|animal|sample|rep|replicate|"
    r"repeat|run|trial|batch|plate|well|block|group|arm|site|visit|day|week|year|age|sex|dose|"
    r"total|size|out of|tested|exposed|attempt|tube|vial|flask|dish|cage|tank|lot|operator|analyst|"
    r"weight|wt|temp|temperature|dilution|amt|evid|mdv|cmt|dvid|rate|occ|blq|cens)s?\b"
)
_PEOPLE = re.compile(r"^(?:operator|analyst)(?: id| no| number)?$")


def has_row_names(
    rows: list[Record], table: Table, columns: list[Column], given: bool | None
) -> bool:
    """Whether every row starts with a name that has no title above it, as R writes them."""
    header = table.header
    one_more = all(len(row.cells) == len(header.cells) + 1 for row in rows)
    if given is not None:
        return given and bool(header.cells[0])
    if not (rows and one_more and header.cells[0] and any(row.cells[-1] for row in rows)):
        return False
    last = max(columns, key=lambda column: column.place)
    moved = [row.cells[last.place + 1] for row in rows]
    names = [row.cells[0] for row in rows]
    are_distinct = len(set(names) - {""}) == len(names)
    if not (any(moved) and all(last.holds(c) or is_value(c) or not c for c in moved)):
        # The extra cell is a closing note, unless R has written this.
        return table.is_quoted and are_distinct
    are_words = any(c.place == 0 and not any(map(c.holds, names)) for c in columns)
    are_counted = names in ([str(i + start) for i in range(len(names))] for start in (0, 1))
    could_be_split = table.separator == "," and None not in (_split_at(r, header) for r in rows)
    if are_distinct and (table.is_quoted or ((are_words or are_counted) and not could_be_split)):
        return True
    split = "a decimal comma has split a number, write a decimal point; if "
    raise Refusal(
        f"every row has one more cell than the header. If {split * (table.separator == ',')}"
        f"the first is the row's name, pass {option('row_names', True)}. Otherwise, give the "
        "last column a title.",
        rows[0].line,
    )


def refuse_stray_numbers(records: list[Record], header: Header, separator: str | None) -> None:
    """A number with no title above it has probably been pushed out of its column.

    Where commas cannot have done that, calculations may stand beyond an empty column.
    """
    width, columns = header.width, header.columns
    between = [j for j in range(min(columns), max(columns)) if not header.cells[j]]
    for record in records:
        strays = record.cells[width : None if separator == "," else width + 1]
        if between and not all(map(record.at, columns)):
            strays += map(record.at, between)
        if _NUMERIC.fullmatch(stray := next(filter(None, strays), "")):
            fix = "Give its column a title, or move it to where it belongs."
            if separator == ",":
                mend = (
                    f"pass {option('decimal', ',')}" if len(header.cells) == 1 else "write a point"
                )
                fix = f"If a decimal comma has split a number, {mend}. If not, title that column."
            raise Refusal(f"{show(stray)} stands outside the named columns. {fix}", record.line)


def refuse_split_numbers(records: list[Record], header: Header, by_program: bool) -> None:
    """In `0.5,3,2` under `t,y,note`, the 2 may be a note, or the end of 3.2.

    A split pushes a number into the column after the last that is read, or makes the row too long.
    """
    spill = max(header.columns) + 1
    rows = [row for row in records if len(row.cells) >= spill and any(map(readings, row.cells))]
    splits = {row.line: place for row in rows if (place := _split_at(row, header)) is not None}
    whole = [row for row in rows if row.line not in splits]
    whole_lengths = {len(row.cells) for row in whole}
    is_ragged = len({len(row.cells) for row in rows}) > 1
    always_filled = all(
        is_value(row.at(spill)) for row in rows if not is_missing(row.at(spill - 1))
    )
    # Counts are padded with zeros throughout or not at all, unlike the ends of 3,05 and 0,8.
    spilt = {row.at(spill) for row in rows}
    has_odd_zero = len({*map(len, spilt)}) > 1 and any(re.match(r"0\d", cell) for cell in spilt)
    # Whether that column has numbers of its own. R or pandas would have quoted a comma.
    is_numeric = (
        (any(readings(row.at(spill)) for row in whole) and (always_filled or not is_ragged))
        or (always_filled and spill in header.titled(_COUNTS) and not has_odd_zero)
        or (by_program and not is_ragged)
    )
    # A split adds a cell, so a row as long as the header hides one only by leaving a cell off.
    # Notes are often left off, but a number for whoever took each measurement is not.
    is_full = all(len(row.cells) == len(header.cells) for row in rows)
    is_text = spill in header.titled(NOTES) and not (is_full and spill in header.titled(_PEOPLE))
    for row in (row for row in rows if row.line in splits):
        cell = row.at(spill)
        is_long = len(row.cells) > len(header.cells) and len(row.cells) not in whole_lengths
        is_expected = not is_text and (is_numeric or (always_filled and not cell.isdecimal()))
        if (is_long and not cell) or (readings(cell) and (is_long or not is_expected)):
            j = splits[row.line]
            raise Refusal(
                f"{show(','.join(row.cells[j : j + 2]))} could be two cells, or one number that "
                "its decimal comma or thousands comma has split. If they are two cells, pass "
                f"{option('decimal', '.')}. Otherwise, write decimal points and no thousands "
                "commas, or save the file with semicolons between cells.",
                row.line,
            )


def _split_at(row: Record, header: Header) -> int | None:
    """The last place, no later than the last wanted column, where two cells could be one number."""
    pairs = enumerate(pairwise(row.cells[: max(header.columns) + 2]))
    places = (j for j, (a, b) in pairs if _BEFORE_COMMA.fullmatch(a) and _AFTER_COMMA.fullmatch(b))
    return max(places, default=None)
