"""Finding the rows that sum up other rows, by their labels and by their arithmetic.

A row is left out when a label and its numbers agree, or when it has a label and lacks a setting.
With only one of the two signs, or two weak ones, it could be a measurement, so the file is refused.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from botorch_bed.sheets.arithmetic import Arithmetic
from botorch_bed.sheets.cells import Column
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header
from botorch_bed.sheets.names import NOTES, UNITS, shape
from botorch_bed.sheets.records import Record, Refusal, show
from botorch_bed.sheets.summary_labels import COMMON, EVERY, Label, read_label
from botorch_bed.sheets.units import is_unit

# Summaries come last, and an unlabelled one costs a pass over the table to check.
_NUM_HINTS_CHECKED = 30
_NUM_LAST_ROWS_CHECKED = 8
# The matching digits that make a coincidence unlikely, in a row that stands apart by its name,
# a gap or the first note, and in one that looks like any other.
_DIGITS_IF_APART, _DIGITS_OTHERWISE = 3, 5
_NUM_COLUMNS_COMPARED = 20
# Beside these, N is a letter of the alphabet or an answer, and not a count.
_COMPANIONS_OF_N = frozenset(["y", "yes", "m", "o", "p", "s", "t"])
_HAS_LETTER = re.compile(r"[^\W\d_eE]|∑")


def find_summaries(records: list[Record], header: Header, columns: list[Column]) -> list[int]:
    """The lines of the summaries."""
    labels = _labels(records, header, columns)
    firm = _firm_rows(records, columns, labels)
    sums = Arithmetic(records, columns, firm)
    design = [column.place for column in columns if not column.is_outcome]
    for i, (cell, label) in firm.items():
        # "SD" beside a forgotten setting may be someone's initials.
        is_sure = label.plain or cell in map(records[i].at, design) or not sums.has_numbers(i)
        if (sums.is_complete(i) or not is_sure) and not sums.matches(i, label.statistics):
            why = f"{show(cell)} suggests a summary, but its numbers do not follow from other rows"
            raise _doubt(why, records[i].line, [records[k].line for k in firm])
    others = [j for j in range(header.width) if j not in header.columns][:_NUM_COLUMNS_COMPARED]
    for i in _like_measurements(records, others, sums, firm):
        why = f"{show(firm[i][0])} could mark a summary, or a measurement that happens to equal one"
        raise _doubt(why, records[i].line, [records[k].line for k in firm])
    found = {*firm, *_beside_summaries(records, others, sums, firm)}
    lines = sorted(records[i].line for i in found)
    plain = [i for i in sums.plain if i not in found]
    if (odd := _unlabelled(records, others, sums, plain, labels, header.titled(NOTES))) is not None:
        why = "by its name or by its numbers, this row may be a summary of those above it"
        raise _doubt(why, records[odd].line, lines)
    return lines


def _doubt(why: str, line: int, lines: list[int]) -> Refusal:
    lines = sorted({line, *lines})
    return Refusal(
        f"{why}. List the lines of all the summaries, any later ones too, as in "
        f"{option('summary_rows', lines, ','.join(map(str, lines)))}, or pass "
        f"{option('summary_rows', [], 'none')} if every row is a measurement.",
        line,
    )


def _labels(
    records: list[Record], header: Header, columns: list[Column]
) -> dict[int, tuple[str, Label]]:
    """Each row's firmest label, in whatever column it stands."""
    wanted = {column.place: column for column in columns}
    notes = header.titled(NOTES)
    units = header.titled(UNITS)
    read = lru_cache(maxsize=10_000)(read_label)
    places: dict[tuple[int, str], tuple[Label, list[int]]] = {}
    lettered = set()
    for i, record in enumerate(records):
        for j, cell in enumerate(record.cells):
            if not _HAS_LETTER.search(cell):
                continue
            if cell.casefold() in _COMPANIONS_OF_N:
                lettered.add(j)
            elif label := read(cell, j in notes):
                places.setdefault((j, cell), (label, []))[1].append(i)
    labels: dict[int, tuple[str, Label]] = {}
    for (j, cell), (label, rows) in places.items():
        if (j in wanted and wanted[j].holds(cell)) or (j in units and is_unit(cell)):
            continue
        # A word on most rows, such as "min" or "total protein", says what was measured.
        is_usual = len(rows) > max(1, len(records) / 2) and (rows[0] == 0 or not label.plain)
        if not is_usual:
            if cell.casefold() == "n" and j in lettered:
                label = label._replace(firm=False)
            labels |= {i: (cell, label) for i in rows if label.firm or i not in labels}
    return labels


def _firm_rows(
    records: list[Record], columns: list[Column], labels: dict[int, tuple[str, Label]]
) -> dict[int, tuple[str, Label]]:
    """A label on a line of its own is a heading, which holds for the block of rows beneath it."""
    firm: dict[int, tuple[str, Label]] = {}
    heading: tuple[int, str] | None = None
    for i, record in enumerate(records):
        if heading and i > heading[0] + 1 and _follows_gap(records, i):
            heading = None
        if i in labels and labels[i][1].firm:
            firm[i] = labels[i]
            heading = (i, labels[i][0]) if sum(map(bool, record.cells)) == 1 else None
        elif heading and any(column.holds(record.at(column.place)) for column in columns):
            firm[i] = heading[1], Label(True, True, EVERY)
    return firm


def _follows_gap(records: list[Record], i: int) -> bool:
    return i > 0 and records[i].line > records[i - 1].line + 1


def _like_measurements(
    records: list[Record], others: list[int], sums: Arithmetic, firm: dict[int, tuple[str, Label]]
) -> Iterator[int]:
    """Rows with all their settings whose label, such as Max or SD, may be someone's name.

    Numbers tie too easily to prove that such a row is a summary, unless it stands among other
    summaries, or it neither repeats a measurement nor is filled in like one.
    """
    weak = {i: cell for i, (cell, label) in firm.items() if not label.plain}
    shapes = {j: {shape(records[i].at(j)) for i in sums.plain} for j in others if weak}
    measured = {sums.values(i) for i in sums.plain if weak and sums.has_outcomes}
    for i, cell in weak.items():
        has_company = (i - 1 in firm and firm[i - 1][0] != cell) or weak.get(i + 1, cell) != cell
        if sums.is_complete(i) and not has_company:
            fits = any(records[i].at(j) == cell and shape(cell) in shapes[j] for j in others)
            has_hole = any(not records[i].at(j) and "" not in shapes[j] for j in others)
            if (fits and not has_hole) or sums.values(i) in measured:
                yield i


def _beside_summaries(
    records: list[Record], others: list[int], sums: Arithmetic, firm: Iterable[int]
) -> list[int]:
    """Rows that go on from a summary under a label like no measurement's, such as "25%"."""
    found, added = set(firm), list[int]()
    shapes: dict[int, set[str]] = {j: set() for j in others}
    for i in sums.plain if found else ():
        here = {j: shape(records[i].at(j)) for j in others}
        odd = [j for j in others if shapes[j] and here[j] not in shapes[j] and here[j]]
        if i - 1 in found and any(records[i - 1].at(j) for j in odd):
            if sums.matches(i, EVERY):
                found.add(i)
                added.append(i)
                continue
            if i + 1 == len(records) or i + 1 in found or records[i].line + 1 < records[i + 1].line:
                why = f"{show(records[i].at(odd[0]))} follows a summary, and may be one too"
                raise _doubt(why, records[i].line, [records[k].line for k in found])
        for j in others:
            shapes[j].add(here[j])
    return added


def _unlabelled(
    records: list[Record],
    others: list[int],
    sums: Arithmetic,
    plain: list[int],
    labels: dict[int, tuple[str, Label]],
    notes: set[int],
) -> int | None:
    """The first row with the numbers of a summary, if it also stands apart or they are telling."""
    renamed, marked = dict[int, str](), {i for i in plain if _follows_gap(records, i)}
    for j in others:
        shapes = (shape(records[i].at(j)) for i in plain)
        usual = next(shapes, "")
        odd = next((i for i, form in zip(plain[1:], shapes, strict=True) if form != usual), None)
        if odd is not None and usual and j not in notes:
            renamed[odd] = records[odd].at(j)
        elif odd is not None:
            marked.add(odd)
    hinted = [i for i in plain if i in labels or i in marked][-_NUM_HINTS_CHECKED:]
    last_rows = plain[2:][-_NUM_LAST_ROWS_CHECKED:]
    for i in sorted({*renamed, *hinted, *last_rows}):
        digits = sums.num_digits(i)
        enough = _DIGITS_IF_APART if i in marked else _DIGITS_OTHERWISE
        if (
            (i in labels and sums.follows(i, labels[i][1].statistics))
            or (i in labels and labels[i][0] == renamed.get(i) and i in last_rows)
            or (i in renamed and digits >= _DIGITS_IF_APART and sums.follows(i, EVERY))
            or (sums.has_outcomes and digits >= enough and sums.follows(i, COMMON, varied=True))
        ):
            return i
    return None
