"""Finding the wanted columns in a CSV file, whatever surrounds them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from botorch_bed.errors import InputError
from botorch_bed.limits import MAX_FILE_BYTES
from botorch_bed.sheets.names import Vocabulary

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 500
MAX_HEADER_LINES = 20
MAX_CELLS = 50_000_000
SAVE_AGAIN = 'Save it from your spreadsheet as "CSV UTF-8".'
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """The stripped cells of the wanted columns, and the line of the file on which they start."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    index: int
    separator: str
    cells: list[str]


def read_table(path: Path, names: list[str]) -> tuple[str, Iterator[Row]]:
    """The separator, and the rows that have anything in the named columns."""
    lines = io.StringIO(_read_text(path)).readlines()
    vocabulary = Vocabulary(names)
    header = _find_header(path, lines, names, vocabulary)
    columns = [_column(path, header, name, i, vocabulary) for i, name in enumerate(names)]
    return header.separator, _rows(path, lines[header.index :], header, columns)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. "
                "Keep only the columns of the design and its outcomes."
            )
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. {SAVE_AGAIN}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. {SAVE_AGAIN}")
    return text


def _find_header(path: Path, lines: list[str], names: list[str], vocabulary: Vocabulary) -> Header:
    """The first line that names every column. Anything above it is a title."""
    closest, most = None, set[int | None]()
    for index in islice((i for i, line in enumerate(lines) if line.strip()), MAX_TITLE_LINES):
        for separator in SEPARATORS:
            header = Header(index, separator, _first_record(lines, index, separator))
            found = {vocabulary.find(cell) for cell in set(header.cells)} - {None}
            if len(found) == len(names):
                return header
            if closest is None or len(found) > len(most):
                closest, most = header, found
    if closest is None:
        raise InputError(f"{path} is empty. Expected the columns {names}.")
    missing = [name for i, name in enumerate(names) if i not in most]
    raise InputError(
        f"{path} has no column named {' or '.join(map(repr, missing))}. The closest to a header is "
        f"line {closest.index + 1}: {lines[closest.index].strip()[:200]!r}. Name the columns "
        f"{names}, and separate them with commas, semicolons or tabs."
    )


def _first_record(lines: list[str], index: int, separator: str) -> list[str]:
    window = lines[index : index + MAX_HEADER_LINES]
    try:
        return next(csv.reader(window, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _column(path: Path, header: Header, name: str, i: int, vocabulary: Vocabulary) -> int:
    exact = [j for j, cell in enumerate(header.cells) if vocabulary.exactly(cell) == i]
    matches = exact or [j for j, cell in enumerate(header.cells) if vocabulary.find(cell) == i]
    if len(matches) > 1:
        raise InputError(
            f"{path}, line {header.index + 1}: columns {matches[0] + 1} and {matches[1] + 1} are "
            f"both named {name!r}. Rename one; a repeated measurement gets a row of its own."
        )
    return matches[0]


def _parse(path: Path, lines: list[str], header: Header) -> np.ndarray:
    import pandas as pd

    width = max(len(header.cells), *(line.count(header.separator) + 1 for line in lines))
    if width * len(lines) > MAX_CELLS:
        raise InputError(
            f"{path} has {len(lines):,} lines of up to {width:,} cells, and the limit is "
            f"{MAX_CELLS:,} cells. Keep only the columns of the design and its outcomes."
        )
    try:
        return pd.read_csv(
            io.StringIO("".join(lines)),
            sep=header.separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        ).to_numpy()
    except pd.errors.ParserError as error:
        odd = next((i for i, line in enumerate(lines) if line.count('"') % 2), 0)
        raise InputError(
            f"{path} is not valid CSV from line {header.index + odd + 1} on. Look there for a "
            f"quotation mark that is never closed. ({str(error).strip()})"
        ) from error


def _rows(path: Path, lines: list[str], header: Header, columns: list[int]) -> Iterator[Row]:
    records = _parse(path, lines, header)
    num_named = max(j for j, cell in enumerate(header.cells) if cell.strip()) + 1
    titles = [header.cells[j].strip() for j in columns]
    extra_lines = 0
    for i in np.flatnonzero((records != "").any(1)):
        record = records[i].tolist()
        line = header.index + int(i) + extra_lines + 1
        if num_breaks := sum(cell.count("\n") for cell in record):
            _refuse_swallowed_rows(path, line, record, header.separator, num_named)
            extra_lines += num_breaks
        surplus = next((cell.strip() for cell in record[num_named:] if cell.strip()), "")
        if re.fullmatch(r"[+-]?\d[\d.,eE+-]*", surplus):
            raise InputError(
                f"{path}, line {line}: {surplus!r} stands beyond the header's {num_named} columns. "
                "If a decimal comma has split a number, write a decimal point. Otherwise, give "
                "that column a name."
            )
        cells = [record[j].strip() for j in columns]
        if 0 not in columns and all(cells) and _SUMMARY.fullmatch(record[0].strip()):
            raise InputError(
                f"{path}, line {line}: {record[0]!r} suggests a summary of other rows. Delete the "
                "row, or that word if the row is a measurement."
            )
        if any(cells) and cells != titles:
            yield Row(line, cells)


def _refuse_swallowed_rows(
    path: Path, line: int, record: list[str], separator: str, num_named: int
) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of the rows between them."""
    for cell in record:
        for part in cell.split("\n")[1:]:
            pieces = part.split(separator)
            numbers = [p for p in pieces if re.fullmatch(r"\s*[+-]?\d[\d.,eE+-]*\s*", p)]
            if len(pieces) >= num_named - 1 and len(numbers) > 1:
                raise InputError(
                    f"{path}, line {line}: a quotation mark opens a cell that takes in what looks "
                    f"like another row, {part[:80]!r}. Remove the quotation marks."
                )
