"""Reading the measurements that a lab has filled in."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.limits import MAX_MEASUREMENTS
from botorch_bed.models.simulators.limits import Censored, signed
from botorch_bed.sheets.account import Ledger, Reading, list_left_out
from botorch_bed.sheets.cells import CellReader, is_missing, is_skipped
from botorch_bed.sheets.choices import Choices
from botorch_bed.sheets.header import HeaderSearch
from botorch_bed.sheets.names import column_names
from botorch_bed.sheets.numerals import Convention, Habits, Quantity, conventions
from botorch_bed.sheets.records import Record, Refusal, Stored, show, too_many_rows
from botorch_bed.sheets.runs import run_column, run_labels
from botorch_bed.sheets.sifting import Sifted, sift
from botorch_bed.sheets.table import Table, open_table
from botorch_bed.space import DesignSpace, as_space


@dataclass(frozen=True, eq=False)
class Observations:
    """The k measurements that were taken, in the file's order.

    `design` is k x d; `y` and `skipped` are k x m. NaN in `y` is an outcome that was not measured
    where `skipped` is True, and a failure where it is False. `num_not_taken` counts the rows with
    no outcome at all, which are left out. `places` numbers the k rows from 0, counting those too.
    `reading` says how the file was read, with its units and the lines that were left out.
    `run` has each row's label, if a column was named for that. A censored value shows as NaN in
    `y`, which also carries it: pass `y` on as it is, or see `y.readings`.
    """

    design: Tensor
    y: Tensor
    skipped: Tensor
    num_not_taken: int
    places: Tensor
    reading: Reading | None = None
    run: tuple[str, ...] | None = None


def read_observations(
    path: str | os.PathLike[str],
    space: DesignSpace | ArrayLike,
    outcome_names: str | Iterable[str],
    *,
    run: str | None = None,
    allow_failures: bool = False,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    percent: str | None = None,
    row_names: bool | None = None,
    sheet: str | None = None,
    summary_rows: Iterable[int] | None = None,
) -> Observations:
    """Read a filled-in table, from text or an .xlsx workbook. Units are never converted.

    Design values are used as they stand, even outside the bounds. An outcome that is empty or NA
    was not measured. The options after `allow_failures` settle what a file leaves open, and a
    refusal names the one that is needed.

    Args:
        run: the title of the column that labels each row's run, such as "subject".
        allow_failures: whether an outcome may read `failed`.
        columns: the file's titles for the model's names, such as `{"concentration": "DV"}`.
        decimal: the decimal mark, "." or ",".
        encoding: the encoding of a text file, such as "cp1251".
        percent: "fraction" reads 25% as 0.25, and "number" reads it as 25.
        row_names: whether each row starts with a cell that has no title above it.
        sheet: the name of a workbook's sheet.
        summary_rows: the lines, counted from 1, of all the summary rows. `[]` says there are none.
    """
    space = as_space(space)
    names = column_names(space.names, outcome_names)
    choices = Choices(columns, decimal, encoding, percent, row_names, sheet, summary_rows, run)
    found = _read(Path(path), space, names, choices, allow_failures)
    places = torch.tensor(found.is_taken).nonzero().flatten()
    design, y = map(Censored.of, np.hsplit(found.values, [space.dim]))
    return Observations(
        design, y, found.skipped, found.is_taken.count(False), places, found.reading, found.run
    )


def read_design(
    path: str | os.PathLike[str],
    space: DesignSpace | ArrayLike,
    *,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    percent: str | None = None,
    row_names: bool | None = None,
    sheet: str | None = None,
    summary_rows: Iterable[int] | None = None,
) -> Tensor:
    """The `q x d` design in a table, whose outcomes are ignored. See `read_observations`."""
    space = as_space(space)
    choices = Choices(columns, decimal, encoding, percent, row_names, sheet, summary_rows)
    return Censored.of(_read(Path(path), space, list(space.names), choices, False).values)


class _Found(NamedTuple):
    values: np.ndarray
    skipped: Tensor
    is_taken: list[bool]
    reading: Reading
    run: tuple[str, ...] | None


def _read(
    path: Path, space: DesignSpace, names: list[str], choices: Choices, allow_failures: bool
) -> _Found:
    search, ledger, dim = HeaderSearch(names, choices.titles(names)), Ledger(), space.dim
    labels = [space.categories.get(name, ()) for name in names]
    where = str(path)
    try:
        table = open_table(path, search, choices, dim, sum(map(bool, labels)))
        where += f", sheet {table.sheet!r}" if table.sheet else ""
        sifted = sift(table, search, labels, dim, choices, ledger)
        if len(sifted.records) > MAX_MEASUREMENTS:
            raise too_many_rows()
        outcomes = sifted.header.columns[dim:]
        missing = np.array(
            [[is_skipped(r.at(j), allow_failures) for j in outcomes] for r in sifted.records], bool
        )
        is_taken = [not (outcomes and row.all()) for row in missing]
        if not any(is_taken):
            unread = "".join(f" {sentence}" for sentence in list_left_out(ledger.left_out))
            raise Refusal(
                f"has no measurements yet. Fill in the columns {names[dim:]}.{unread}"
                if outcomes
                else f"has no design. Give it a row of {names} for each measurement.{unread}"
            )
        taken = [record for record, keep in zip(sifted.records, is_taken, strict=True) if keep]
        readers = _readers(sifted, table.separator, choices, allow_failures)
        # Outcomes first, so that a censored one is named before any other fault in its row.
        values = np.stack([_values(taken, reader) for reader in readers[::-1]][::-1], 1)
        column = None if choices.run is None else run_column(sifted.header, choices.run)
        run = None if column is None else run_labels(taken, sifted.header, column)
    except Refusal as refusal:
        raise InputError(f"{where}{refusal}") from refusal.__cause__
    for line in table.hidden_lines.intersection(record.line for record in taken):
        ledger.warn("Rows that are hidden in the sheet are read like the others", line)
    for warning in ledger.warnings:
        warnings.warn(f"{where}: {warning}", BedWarning, stacklevel=3)
    if count := sum(isinstance(value, str) for value in values[:, dim:].flat):
        ledger.note(f"{count} of the values are censored: each lies somewhere beyond a limit.")
    if run is not None:
        ledger.note(
            f"The rows belong to {len(set(run))} runs, by {sifted.header.cells[column or 0]!r}."
        )
    reading = _account(table, sifted, readers, ledger, column)
    return _Found(values, torch.from_numpy(missing[is_taken]), is_taken, reading, run)


def _readers(
    sifted: Sifted, separator: str | None, choices: Choices, allow_failures: bool
) -> list[CellReader]:
    cells = [
        [] if c.labels else [signed(r.at(c.place))[1] for r in sifted.records]
        for c in sifted.columns
    ]
    habits = [Habits.of({c for c in column if not isinstance(c, Stored)}) for column in cells]
    marks = conventions(habits, separator)
    if choices.decimal:
        marks = [Convention(choices.decimal, True, given=True)] * len(marks)
    return [
        CellReader(column, mark, unit or _shared_unit(texts), choices.percent, allow_failures)
        for column, mark, unit, texts in zip(
            sifted.columns, marks, sifted.header.units, cells, strict=True
        )
    ]


def _shared_unit(cells: list[str]) -> str:
    """The unit that is typed beside the first number, if every other has one too."""
    units = (quantity.unit for quantity in map(Quantity.of, cells) if quantity.values)
    first = next(units, "")
    return first if first and all(units) else ""


def _values(records: list[Record], read: CellReader) -> np.ndarray:
    values = np.empty(len(records), dtype=object)
    for i, record in enumerate(records):
        cell = record.at(read.column.place)
        try:
            values[i] = read(cell)
        except ValueError as error:
            raise Refusal(f"{show(cell)} {error}.", record.line, read.column.name) from None
    return values


def _account(
    table: Table, sifted: Sifted, readers: list[CellReader], ledger: Ledger, run_column: int | None
) -> Reading:
    marks = {
        mark
        for reader in readers
        if (mark := reader.convention.mark) and not reader.column.labels
        for cell in (record.at(reader.column.place) for record in sifted.records)
        if mark in cell and not (isinstance(cell, Stored) or is_missing(cell))
    }
    units = {
        reader.column.name: "fractions of 1" if reader.gives_fractions else reader.unit
        for reader in readers
        if reader.unit
    }
    used = {j for places in sifted.header.places for j in places} | {run_column}
    return Reading(
        sheet=table.sheet,
        encoding=table.encoding,
        separator=table.separator,
        decimal="".join(sorted(marks)),
        header_line=sifted.header.line,
        columns={column.name: sifted.header.cells[column.place] for column in sifted.columns},
        units=units,
        left_out={reason: tuple(sorted(lines)) for reason, lines in ledger.left_out.items()},
        notes=(*ledger.notes, *ledger.warnings),
        unused=tuple(
            title for j, title in enumerate(sifted.header.cells) if title and j not in used
        ),
    )
