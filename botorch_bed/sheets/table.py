"""Opening a file of any kind as a header and the rows beneath it."""

from dataclasses import dataclass, field
from pathlib import Path

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_FILE_BYTES
from botorch_bed.sheets import text
from botorch_bed.sheets.aligned import read_aligned
from botorch_bed.sheets.choices import Choices
from botorch_bed.sheets.header import Header, HeaderSearch
from botorch_bed.sheets.records import Record, Refusal
from botorch_bed.sheets.workbook import is_workbook, read_sheet


@dataclass(frozen=True)
class Table:
    """`title` is the line above the header. `is_quoted` says that a program quotes its text."""

    header: Header
    records: list[Record]
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    title: str = ""
    is_quoted: bool = False
    remarks: list[int] = field(default_factory=list)
    hidden_lines: set[int] = field(default_factory=set)


def open_table(
    path: Path, search: HeaderSearch, choices: Choices, dim: int, num_labelled: int
) -> Table:
    """The content decides what kind of file it is: instruments call their text files .xls."""
    content = _read_bytes(path)
    if is_workbook(content):
        name, header, records, hidden = read_sheet(content, search, choices.sheet, dim)
        return Table(header, records, sheet=name, hidden_lines=hidden)
    lines, encoding = text.read_lines(content, choices.encoding)
    del content
    remarks: list[int] = []
    # A header of one column has no separator, and then a comma may well be a decimal mark.
    found = text.find_header(lines, search, ";\t|," if choices.decimal == "," else ",;\t|")
    if found and not _is_spaced(found[0], lines):
        header, separator = found
        records = text.read_records(lines, header, separator)
    elif aligned := read_aligned(lines, search, num_labelled):
        (header, records, remarks), separator = aligned, " "
    else:
        doubt = f" If its letters look wrong here, {text.NAME_THE_ENCODING}."
        raise search.refusal("" if encoding == "ascii" else doubt)
    title = lines[header.line - 2] if header.line > 1 else ""
    is_quoted = lines[header.line - 1].startswith('"')
    return Table(header, records, None, encoding, separator, title, is_quoted, remarks)


def _is_spaced(header: Header, lines: list[str]) -> bool:
    """Whether a lone title is really a line of several, such as `t h`, or stands over row names."""
    line = lines[header.line - 1]
    has_bare_unit = (
        header.units[0] and " " in line.strip() and not line.rstrip().endswith((")", "]"))
    )
    is_over_names = any(" " in row.strip() for row in lines[header.line : header.line + 1])
    starts_apart = line.startswith((" ", '"')) and is_over_names
    return len(header.cells) == 1 and bool(has_bare_unit or starts_apart)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read has its own bound.
            content = (
                None if path.stat().st_size > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES + 1)
            )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {cause}. Check the path.") from error
    if content is None or len(content) > MAX_FILE_BYTES:
        raise Refusal(
            f"is larger than the limit of {MAX_FILE_BYTES:,} bytes. Copy the columns of the "
            "design and its outcomes into a file of their own."
        )
    return content
