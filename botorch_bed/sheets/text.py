"""The lines of a text file, and their cells between commas, semicolons, tabs or bars."""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

from charset_normalizer import from_bytes

from botorch_bed.core.limits import MAX_MEASUREMENTS
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header, HeaderSearch
from botorch_bed.sheets.records import (
    MAX_FILLED_LINES,
    MAX_LINES,
    MAX_TITLE_LINES,
    Record,
    Refusal,
    check_width,
    has_more_than,
    show,
    too_many_rows,
    trim,
)

MAX_LINE_LENGTH = 1_000_000
MAX_HEADER_LINES = 20
NAME_THE_ENCODING = f"name its encoding, as in {option('encoding', 'cp1251')}"
# A table has too few words to tell code pages apart by language, or to count as orderly text.
# Digits and separators are alike in all of them, and Latin-1 takes the bytes that cp1252 lacks.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "cp1252", "latin_1"]
_NEVER_REACHED = 100.0
_NUMBER = re.compile(r"\s*[+-]?\d[\d.,eE+-]*\s*")


def read_lines(content: bytes, encoding: str | None) -> tuple[list[str], str]:
    """The lines without their ends, and the name of the encoding."""
    # Counting in the bytes refuses a huge table before it takes any more memory.
    filled = re.finditer(rb"[0-9A-Za-z][^\r\n]*", content)
    if has_more_than(MAX_FILLED_LINES, filled) or max(map(content.count, b"\r\n")) > MAX_LINES:
        raise too_many_rows()
    text, encoding = _decode(content, encoding)
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines[0] = lines[0].removeprefix("\ufeff")
    if len(longest := max(lines, key=len)) > MAX_LINE_LENGTH:
        raise Refusal(
            f"this line is longer than the limit of {MAX_LINE_LENGTH:,} characters. Give each "
            "measurement a line of its own.",
            lines.index(longest) + 1,
        )
    return lines, encoding


def _decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding is not None:
        try:
            return content.decode(encoding), encoding
        except (LookupError, ValueError) as error:
            raise Refusal(f"cannot be read as {encoding!r}: {error}. Check that name.") from error
    match = from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        threshold=_NEVER_REACHED,
        language_threshold=_NEVER_REACHED,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise Refusal(f"does not look like text or an .xlsx workbook. Please {NAME_THE_ENCODING}.")
    return str(match), match.encoding.replace("_", "-")


def title_lines(lines: list[str]) -> Iterator[int]:
    """The indices of the lines that could be the header."""
    length = 0
    for index in islice((i for i, line in enumerate(lines) if line.strip()), MAX_TITLE_LINES):
        yield index
        if (length := length + len(lines[index])) > MAX_LINE_LENGTH:
            return


def find_header(
    lines: list[str], search: HeaderSearch, separators: str
) -> tuple[Header, str] | None:
    """The first line that names every column, and its separator. Anything above it is a title."""
    for index in title_lines(lines):
        for separator in separators:
            try:
                cells = next(_reader(lines[index : index + MAX_HEADER_LINES], separator))
            except csv.Error:
                continue
            check_width(len(cells), index + 1)
            if header := search.header(Record(index + 1, list(map(trim, cells)))):
                return header, separator
    return None


def read_records(lines: list[str], header: Header, separator: str) -> list[Record]:
    """The rows beneath the header."""
    if len(lines) - header.line > MAX_MEASUREMENTS:
        columns = header.columns
        rows = (r for r in _parse(lines, header, separator) if any(r.at(j) for j in columns))
        if has_more_than(MAX_MEASUREMENTS + MAX_TITLE_LINES, rows):
            raise too_many_rows()
    # Equal cells then share one string, which saves much of a wide table's memory.
    shared = lru_cache(maxsize=10_000)(trim)
    records = (Record(n, list(map(shared, cells))) for n, cells in _parse(lines, header, separator))
    return [record for record in records if any(record.cells)]


def _reader(lines: list[str], separator: str) -> Iterator[list[str]]:
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True)


def _parse(lines: list[str], header: Header, separator: str) -> Iterator[Record]:
    line = header.line
    try:
        # The two added lines are swallowed only by a quotation mark that is never closed.
        for cells in _reader(list(chain(lines[line - 1 :], ["", ""])), separator):
            check_width(len(cells), line)
            num_breaks = "".join(cells).count("\n")
            if line + num_breaks > len(lines) + 1 and num_breaks:
                raise csv.Error("the file ends inside it")
            if num_breaks:
                _refuse_swallowed_rows(Record(line, cells), separator, header.width)
            if line > header.line and any(cells):
                yield Record(line, cells)
            line += num_breaks + 1
    except csv.Error as error:
        raise Refusal(
            f"a cell never ends ({error}). Look here for a quotation mark that is never closed.",
            line,
        ) from error


def _refuse_swallowed_rows(record: Record, separator: str, width: int) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of the rows between them."""
    for cell in record.cells:
        for part in cell.split("\n")[1:]:
            pieces = part.split(separator)
            if len(pieces) >= width - 1 and sum(bool(_NUMBER.fullmatch(p)) for p in pieces) > 1:
                raise Refusal(
                    "a quotation mark opens a cell that takes in what looks like another row, "
                    f"{show(part)}. Write the cell without quotation marks.",
                    record.line,
                )
