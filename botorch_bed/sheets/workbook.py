"""The sheet of an Excel workbook that holds the table, as rows of cells."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from openpyxl import load_workbook

from botorch_bed.core.limits import MAX_FILE_BYTES
from botorch_bed.sheets.choices import option
from botorch_bed.sheets.header import Header, HeaderSearch
from botorch_bed.sheets.records import MAX_TITLE_LINES, Record, Refusal, Stored, trim
from botorch_bed.sheets.survey import Survey

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SAVE_AGAIN = "Open it in a spreadsheet and save it as .xlsx or CSV, without a password."
_PICTURES = re.compile(r"xl/(media|embeddings)/")
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_LIMIT_SIGN = re.compile(r'["\\]?([<>≤≥])')


class Sheet(NamedTuple):
    name: str
    header: Header
    records: list[Record]
    hidden_lines: set[int]


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLD_OFFICE))


def read_sheet(content: bytes, search: HeaderSearch, name: str | None, dim: int) -> Sheet:
    """The first `dim` wanted columns are settings, which hold for every row of a merged cell."""
    if content.startswith(_OLD_OFFICE):
        raise Refusal(f"is an old .xls workbook, or one with a password. {_SAVE_AGAIN}")
    with _refusing_damage():
        wants_recalculation = _check_archive(content)
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
        sheet, header = _choose(book.worksheets, search, name)
        # openpyxl streams only values. The survey finds what would make those misleading.
        with sheet._get_source() as source:
            survey = Survey(header, dim, wants_recalculation)
            survey.read(source)
        rows = enumerate(sheet.iter_rows(max_row=survey.last_row), 1)
        cells = {n: list(map(_text, row)) for n, row in rows if n in survey.filled_rows}
        records = survey.amend(cells)
    return Sheet(sheet.title, header, records, survey.hidden_rows)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    with warnings.catch_warnings():
        # They are about styles and extensions that openpyxl could not write back.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            yield
        except Refusal:
            raise
        # A damaged archive fails inside zipfile, zlib, expat or openpyxl, in any way at all.
        except Exception as error:
            cause = " ".join(str(error).split())[:100]
            raise Refusal(
                f"is damaged, or is not an .xlsx workbook ({cause!r}). {_SAVE_AGAIN}"
            ) from error


def _check_archive(content: bytes) -> bool:
    """Refuse one that would unpack too large. True if its formulas have yet to be worked out."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = [part for part in archive.infolist() if not _PICTURES.match(part.filename)]
        if (size := sum(part.file_size for part in parts)) > MAX_FILE_BYTES:
            raise Refusal(
                f"unpacks to {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Copy the table "
                "into a workbook of its own, or save it as CSV."
            )
        if "xl/workbook.xml" not in archive.namelist():
            raise Refusal(f"is an archive, such as .ods or .xlsb, but not .xlsx. {_SAVE_AGAIN}")
        with archive.open("xl/workbook.xml") as part:
            return bool(re.search(rb'fullCalcOnLoad="(1|true)"', part.read(MAX_FILE_BYTES)))


def _choose(sheets: list[Any], search: HeaderSearch, name: str | None) -> tuple[Any, Header]:
    names = [sheet.title for sheet in sheets]
    if name is not None and name not in names:
        raise Refusal(f"has no sheet named {name!r}. Its sheets are {names}.")
    found = [
        (sheet, header)
        for sheet in sheets
        if name in (None, sheet.title) and (header := _find_header(sheet, search))
    ]
    found = [pair for pair in found if pair[0].sheet_state == "visible"] or found
    if not found:
        raise search.refusal()
    if len(found) > 1:
        names = [sheet.title for sheet, _ in found]
        raise Refusal(
            f"has the columns {search.titles} on several sheets: {names}. Choose one, as in "
            f"{option('sheet', names[-1], repr(names[-1]))}."
        )
    return found[0]


def _find_header(sheet: Any, search: HeaderSearch) -> Header | None:
    # Some programs declare too small a sheet, and the rest would be dropped without a word.
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(max_row=MAX_TITLE_LINES + 1), 1):
        cells = list(map(_text, row))
        if any(cells) and (header := search.header(Record(line, cells))):
            return header
    return None


def _text(cell: Any) -> str:
    """The cell with all its digits, and with whatever its format adds to its meaning."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return trim(str(value))
    if (form := cell.number_format) != "General":
        if sign := _LIMIT_SIGN.match(form):
            return f"{sign[1]}{value}"
        if "%" in _LITERALS.sub("", form) and math.isfinite(100 * value):
            return Stored(f"{Decimal(repr(value)).scaleb(2):f}%")
    return Stored(value)
