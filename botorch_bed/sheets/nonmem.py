"""What NONMEM's columns and comments say about a row, beyond its values."""

import re

from botorch_bed.sheets.account import Ledger
from botorch_bed.sheets.cells import Column, holds_any, is_missing, is_set
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import Record, Refusal, show

TABLE_TITLE = re.compile(r"\s*TABLE NO\.\s*(\d+)")
_MARKS = ("#", "C", "c", "@", ";")
_OBSERVATION, _EVENTS = 0, (0, 1, 2, 3, 4)


def is_data_file(header: Header) -> bool:
    """Whether these columns are surely NONMEM's. Other tables have an ID, an AMT or a DV too."""
    has_doses = header.other("id") is not None and "AMT" in header.cells
    has_marks = header.other("c") == 0 and "DV" in header.cells
    return has_doses or has_marks or header.other("evid", "mdv") is not None


def comment_marks(records: list[Record], header: Header) -> tuple[tuple[str, ...], bool]:
    """What a comment may start with, and whether it surely is one, as it is for NONMEM."""
    is_sure = is_data_file(header)
    if is_sure or (header.other("id") == 0 and {"DV", "AMT"} & {*map(str.upper, header.cells)}):
        # NONMEM reads only numbers. Where samples are called A, B and C, the third is no comment.
        firsts = {record.at(0) for record in records} - {header.cells[0]}
        plain = [c for c in firsts if not (c.startswith((*_MARKS, "TABLE NO.")) or is_missing(c))]
        if header.other("c") == 0 or (plain and all(map(readings, plain))):
            return _MARKS, is_sure
    return ("#",), False


def page_titles(records: list[Record], first_title: str) -> list[int]:
    """The lines on which a long `$TABLE` repeats its title."""
    first, lines = TABLE_TITLE.match(first_title), []
    for record in records:
        if match := TABLE_TITLE.match(record.at(0)):
            if first is None or match[1] != first[1]:
                raise Refusal("another table starts here. Give each its own file.", record.line)
            lines.append(record.line)
    return lines


def find_events(
    records: list[Record], header: Header, columns: list[Column]
) -> tuple[list[int], set[int]]:
    """The lines of doses and other events, and those whose outcome `MDV` marks as missing."""
    evid, mdv, amount = (header.other(name) for name in ("evid", "mdv", "amt"))
    outcomes = [column.place for column in columns if column.is_outcome]
    # Without EVID, a dose is a row with an amount. One on every row describes the measurements.
    by_amount = evid is None and header.other("id", "mdv") is not None
    by_amount &= not all(is_set(record.at(amount)) for record in records)
    events, absent = [], set()
    for record in records if {evid, mdv, amount} != {None} else ():
        if not holds_any(record, columns):
            continue
        if _code(record, mdv, "MDV", (0, 1, 100, 101)) % 100 == 1:
            absent.add(record.line)
        has_value = any(is_set(record.at(j)) for j in outcomes) if outcomes else mdv is not None
        is_dose = (
            by_amount and is_set(record.at(amount)) and (record.line in absent or not has_value)
        )
        if is_dose or _code(record, evid, "EVID", _EVENTS) != _OBSERVATION:
            events.append(record.line)
    if events and any(header.cells[c.place].upper() == "AMT" for c in columns):
        raise Refusal(
            "AMT is the dose of this event alone, and not a setting of the measurements after "
            "it. Give every measurement its dose in a column of another name.",
            events[0],
        )
    return events, absent


def check_measurements(
    records: list[Record], header: Header, outcomes: list[int], title: str
) -> None:
    """Refuse outcomes that may be placeholders or of mixed kinds."""
    measured = _measured(records, outcomes)
    if TABLE_TITLE.match(title) and header.other("evid", "mdv", "amt") is None:
        _refuse_zeros(measured, outcomes)
    for name in "dvid", "cmt", "ytype":
        if len(_kinds(measured, header.other(name))) > 1:
            raise Refusal(
                f"has measurements of several quantities in one column, as {name.upper()} shows. "
                "Give each outcome a column of its own."
            )


def note_subjects(
    records: list[Record], header: Header, outcomes: list[int], ledger: Ledger
) -> None:
    measured, column = _measured(records, outcomes), header.other("id", "subject")
    if column is not None and 1 < (count := len(_kinds(measured, column))) < len(measured):
        ledger.note(
            f"The {count} values of {header.cells[column]!r} are read as one experiment. If each "
            f"is a run of its own, pass {option('run', header.cells[column])}."
        )


def _code(record: Record, column: int | None, name: str, allowed: tuple[int, ...]) -> float:
    if not is_set(cell := record.at(column)):
        return 0
    if (value := min(readings(cell).values(), default=-1)) not in allowed:
        raise Refusal(f"{show(cell)} is not a code. Write one of {allowed}.", record.line, name)
    return value


def _refuse_zeros(records: list[Record], outcomes: list[int]) -> None:
    for record in records:
        if not any(is_set(record.at(j)) for j in outcomes):
            raise Refusal(
                "an outcome of 0 could be measured, or be what NONMEM writes for a dose. Add MDV "
                "to the columns of $TABLE.",
                record.line,
            )


def _measured(records: list[Record], outcomes: list[int]) -> list[Record]:
    return [r for r in records if not all(is_missing(r.at(j)) for j in outcomes)]


def _kinds(records: list[Record], column: int | None) -> set[object]:
    cells = {record.at(column) for record in records}
    return {min(readings(c).values(), default=c) for c in cells if not is_missing(c)}
