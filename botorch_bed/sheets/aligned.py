"""Tables with spaces between their columns, as R, pandas and NONMEM print them."""

import csv
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from botorch_bed.core.limits import MAX_MEASUREMENTS
from botorch_bed.sheets.cells import is_value
from botorch_bed.sheets.header import Header, HeaderSearch
from botorch_bed.sheets.nonmem import TABLE_TITLE, is_data_file
from botorch_bed.sheets.numerals import readings
from botorch_bed.sheets.records import (
    MAX_TITLE_LINES,
    Record,
    Refusal,
    check_width,
    has_more_than,
    too_many_rows,
    trim,
)
from botorch_bed.sheets.text import title_lines
from botorch_bed.sheets.units import in_brackets, is_unit

# Spaces do not end a word in quotation marks or brackets, or after a sign, as in "< 0.05".
_WORD = re.compile(
    r'"(?:[^"\\]|\\.|"")*+"(?!\S)|\([^()]*\)(?!\S)|\[[^\[\]]*\](?!\S)|(?:[<>≤≥]=? )?[^ ]+'
)
_MARKED = re.compile(r"\s*(?:[#;@](?!N/A)|[-=+ ]{4,}$)")
_STARTS_LIKE_NUMBER = re.compile(r"[-+~.]*\d")
# Two spaces, so that neighbours are never read as one number with a space between thousands.
_JOINT = "  "


class Word(NamedTuple):
    start: int
    end: int
    text: str


def read_aligned(
    lines: list[str], search: HeaderSearch, num_labelled: int
) -> tuple[Header, list[Record], list[int]] | None:
    """The header, the rows beneath it, and the lines of remarks; `None` if there is no header."""
    if (found := _find_header(lines, search, num_labelled)) is None:
        return None
    header, titles, start = found
    body = {i + 1: lines[i].expandtabs() for i in range(start, len(lines)) if trim(lines[i])}
    if has_more_than(MAX_MEASUREMENTS + MAX_TITLE_LINES, body):
        raise too_many_rows()
    rows, remarks, whole = dict[int, list[str]](), list[int](), list[Record]()
    for line, text in body.items():
        cells = [word.text for word in _words(text)]
        check_width(len(cells), line)
        if TABLE_TITLE.match(text):
            whole.append(Record(line, [text.strip()]))
        elif _is_comment(text, header, num_labelled) or not (
            num_labelled or _is_row(cells, len(titles), not rows)
        ):
            remarks.append(line)
        elif search.match(cells[0]) and (again := _as_header(text, line, search)):
            whole.append(Record(line, again[0].cells))
        else:
            rows[line] = cells
    if titles[0].text in ("C", "@", ";") and {*map(len, rows.values())} == {len(titles) - 1}:
        # For NONMEM the header is a comment, and this is its mark.
        unmarked = lines[start - 1].replace(titles[0].text, " ", 1)
        header, titles = _as_header(unmarked, start, search) or (header, titles)
    texts = {line: body[line] for line in rows}
    all_match = all(len(cells) == len(titles) for cells in rows.values())
    is_padded = titles[0].start > 0 or any("  " in t for t in [lines[start - 1], *texts.values()])
    placed = None if all_match else _by_single_spaces(lines[start - 1], texts, header)
    if placed is None and is_padded:
        # The mark of a comment pushes a header out of line.
        is_marked = bool(lines[start - 1][: titles[0].start].strip())
        placed = None if all_match and is_marked else _by_position(titles, texts, header, all_match)
    header, records = placed or (header, _by_count(rows, header))
    return header, sorted(records + whole), remarks


def _words(line: str) -> list[Word]:
    words = []
    for match in _WORD.finditer(line):
        text = match[0]
        unquoted = text[1:-1] if text[0] == '"' == text[-1] else text
        words.append(Word(*match.span(), trim(unquoted)))
    return words


def _is_comment(text: str, header: Header, num_labelled: int) -> bool:
    """Whether this is a marked line that cannot be a row whose label starts with the mark."""
    if not _MARKED.match(text):
        return False
    first, *rest = (word.text for word in _words(text))
    is_bare = len(first) == 1
    if not first.startswith(("#", "@")) or (is_bare and is_data_file(header)):
        return True
    is_in_a_value = 0 in header.columns and not num_labelled and (is_bare or is_value(first[1:]))
    if is_in_a_value and len(rest) - is_bare < len(header.cells):
        return first[0] == "#"
    has_no_notes = max(header.columns) == len(header.cells) - 1
    if is_bare and has_no_notes and len(rest) > len(header.cells) + 1:
        return True
    # A row name, or a label of several words, moves the values to the right.
    row, needed = Record(0, ["", *rest]), max(1, len(header.columns) - num_labelled)
    counts = (sum(is_value(row.at(j + k)) for j in header.columns) for k in range(3 - is_bare))
    return max(counts) < needed and (is_bare or not is_value(row.at(min(header.columns))))


def _is_row(cells: list[str], width: int, is_first: bool) -> bool:
    if (
        len(cells) == width
        or any(map(is_value, cells))
        or any(map(_STARTS_LIKE_NUMBER.match, cells))
    ):
        return True
    return is_first and all(is_unit(cell) or in_brackets(cell) is not None for cell in cells)


def _find_header(
    lines: list[str], search: HeaderSearch, num_labelled: int
) -> tuple[Header, list[Word], int] | None:
    """The last line before the values that names every column: a title may name them too."""
    found: tuple[Header, list[Word], int] | None = None
    above = ""
    for index in title_lines(lines):
        text = lines[index].expandtabs().rstrip()
        # pandas prints the name of the index on a line of its own, beneath the others.
        joined = text + above[len(text) :] if above[: len(text) + 1].isspace() else text
        if header := _as_header(joined, index + 1, search):
            found = (*header, index + 1)
        elif (
            found
            and any(is_value(w.text) for w in _words(text))
            and not _is_comment(text, found[0], num_labelled)
        ):
            break
        above = text
    return found


def _as_header(text: str, line: int, search: HeaderSearch) -> tuple[Header, list[Word]] | None:
    """A name of several words, and a unit in brackets, stay together as one title."""
    words = _words(re.sub(r"^#(?= )", " ", text))
    check_width(len(words), line)
    longest = max(len(re.split(r"[\s_-]+", title)) for title in search.titles)
    titles: list[Word] = []
    i = 0
    while i < len(words):
        last = i
        for j in range(i + 1, min(i + longest, len(words))):
            match = search.match(text[words[i].start : words[j].end])
            last = j if match and not match.unit else last
        if last + 1 < len(words) and in_brackets(words[last + 1].text) is not None:
            last += 1
        joined = " ".join(word.text for word in words[i : last + 1])
        titles.append(Word(words[i].start, words[last].end, joined))
        i = last + 1
    header = search.header(Record(line, [title.text for title in titles]))
    return (header, titles) if header else None


def _by_single_spaces(
    title_line: str, texts: dict[int, str], header: Header
) -> tuple[Header, list[Record]] | None:
    """Where one space is the separator, two stand around a blank cell. `None` unless all fit."""
    try:
        titles, *rows = (
            next(csv.reader([t], delimiter=" ")) for t in [title_line, *texts.values()]
        )
    except csv.Error:
        return None
    fits = {*map(len, rows)} in ({len(titles)}, {len(header.cells) + 1})
    if not fits or titles not in (header.cells, ["", *header.cells]):
        return None
    records = [Record(line, list(map(trim, row))) for line, row in zip(texts, rows, strict=True)]
    return header if titles == header.cells else header.after_row_names(), records


def _strips(words: Iterable[Word]) -> list[tuple[int, int]]:
    """The stretches between the gutters that run down the whole table."""
    strips: list[tuple[int, int]] = []
    for start, end in sorted({(word.start, word.end) for word in words}):
        if strips and start <= strips[-1][1]:
            strips[-1] = strips[-1][0], max(end, strips[-1][1])
        else:
            strips.append((start, end))
    return strips


def _by_position(
    titles: list[Word], texts: dict[int, str], header: Header, all_match: bool
) -> tuple[Header, list[Record]] | None:
    """Each word goes to the title above it, so cells may be blank. `None` unless that is plain."""

    def all_words() -> Iterator[Word]:
        yield from titles
        for text in texts.values():
            yield from _words(text)

    strips = _strips(all_words())
    starts = [start for start, _ in strips]
    homes = [bisect(starts, title.start) - 1 for title in titles]
    wanted = {homes[j] for j in header.columns}
    if any(homes.count(home) > 1 for home in wanted):
        return None
    owners = _owners(strips, homes, wanted)
    records, filled = [], set()
    for line, text in texts.items():
        cells = [""] * (len(titles) + 1)
        for word in _words(text):
            j = owners[bisect(starts, word.start) - 1]
            cells[j] += _JOINT + word.text if cells[j] else word.text
            filled.add(j)
        records.append(Record(line, cells))
    # Uneven spaces can leave gutters by chance. Row names and a blank column can look the same.
    if all_match and 0 not in filled and not filled >= {owners[home] for home in wanted}:
        return None
    if 0 not in filled:
        return header, [Record(line, cells[1:]) for line, cells in records]
    return header.after_row_names(), records


def _owners(strips: list[tuple[int, int]], homes: list[int], wanted: set[int]) -> list[int]:
    """For each strip, its title counting from 1. Row names, left of every title, get 0."""
    owners = []
    for k in range(len(strips)):
        after = bisect(homes, k)
        if 0 < after < len(homes) and homes[after - 1] != k:
            # A cell of several words goes on across the narrower gap.
            left, right = homes[after - 1], homes[after]
            gaps = [strips[i + 1][0] - strips[i][1] for i in range(left, right)]
            leftward = max(gaps[: k - left]), left in wanted
            after += (max(gaps[k - left :]), right in wanted) < leftward
        owners.append(after)
    return owners


def _by_count(rows: dict[int, list[str]], header: Header) -> list[Record]:
    """The first word goes to the first title, and so on. Only a closing note may differ."""
    records = [Record(line, cells) for line, cells in rows.items()]
    width, last = len(header.cells), max(header.columns)
    if all(len(cells) == width + 1 for cells in rows.values()):
        return records
    num_needed = 1 + max(
        (j for j in range(last, width) if any(readings(r.at(j)) for r in records if r.at(j))),
        default=last,
    )
    if last >= len(header.columns) and all(len(cells) < width for cells in rows.values()):
        # The header may be the longer for a title of two words, which would shift what follows.
        num_needed = width
    for line, cells in records:
        has_note = last < width - 1 and len(cells) > width and not is_value(cells[width - 1])
        is_planned = len(cells) == 1 and 0 in header.columns and bool(readings(cells[0]))
        if not (num_needed <= len(cells) <= width or has_note or is_planned):
            raise Refusal(
                f"there are {len(cells)} values for {width} columns, and spaces do not show which "
                "is which. Write NA for what was not measured, and put quotation marks around "
                "text that has spaces, or save the table as CSV.",
                line,
            )
        cells[width - 1 :] = [_JOINT.join(cells[width - 1 :])]
    return records
