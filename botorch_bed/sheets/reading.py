"""Reading the measurements that a lab has filled in."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from botorch_bed.arrays import ArrayLike
from botorch_bed.errors import InputError
from botorch_bed.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.sheets.names import Vocabulary, column_names
from botorch_bed.sheets.numerals import Habits, decimal_marks, readings, to_number
from botorch_bed.sheets.table import Row, read_table
from botorch_bed.space import DesignSpace, as_space

FAILED = "failed"
Reader = Callable[[str], float]


@dataclass(frozen=True, eq=False)
class Observations:
    """The k measurements that were taken, in the file's order.

    `design` is k x d; `y` and `skipped` are k x m. NaN in `y` is an outcome that was not measured
    where `skipped` is True, and a failure where it is False. `num_not_taken` counts the rows with
    no outcome at all, which are left out. `places` numbers the k rows from 0, counting those too.
    """

    design: Tensor
    y: Tensor
    skipped: Tensor
    num_not_taken: int
    places: Tensor


def read_observations(
    path: str | os.PathLike[str],
    space: DesignSpace | ArrayLike,
    outcome_names: str | Iterable[str],
    *,
    allow_failures: bool = False,
) -> Observations:
    """Read a filled-in CSV file. Design values are used as they stand, even outside the bounds.

    An empty outcome was not measured. One that reads `failed` needs `allow_failures`.
    """
    path, space = Path(path), as_space(space)
    names, dim = column_names(space.names, outcome_names), space.dim
    separator, rows = read_table(path, names)
    labels = [space.categories.get(name, ()) for name in names]
    taken, not_taken = _split(path, rows, names[:dim], labels[:dim])
    if not taken:
        raise InputError(f"{path} has no measurements yet. Fill in the columns {names[dim:]}.")
    readers = _readers(labels, taken + not_taken, separator, dim)
    readers[dim:] = [
        partial(_outcome, read=r, allow_failures=allow_failures) for r in readers[dim:]
    ]
    values = torch.tensor([_read(path, row, names, readers) for row in taken], dtype=torch.float64)
    skipped = torch.tensor([[not cell for cell in row.cells[dim:]] for row in taken])
    places = torch.tensor([row.line for row in taken + not_taken]).argsort().argsort()[: len(taken)]
    design, y = values[:, :dim].clone(), values[:, dim:].clone()
    return Observations(design, y, skipped, len(not_taken), places)


def read_design(path: str | os.PathLike[str], space: DesignSpace | ArrayLike) -> Tensor:
    """The `q x d` design in a CSV file. Any outcomes in it are ignored."""
    path, space = Path(path), as_space(space)
    names = list(space.names)
    separator, lines = read_table(path, names)
    labels = [space.categories.get(name, ()) for name in names]
    _, rows = _split(path, lines, names, labels)
    if not rows:
        raise InputError(f"{path} has no design. Give it a row of {names} for each measurement.")
    readers = _readers(labels, rows, separator, space.dim)
    return torch.tensor([_read(path, row, names, readers) for row in rows], dtype=torch.float64)


def _readers(
    labels: list[tuple[Any, ...]], rows: list[Row], separator: str, dim: int
) -> list[Reader]:
    """A reader for each column, of which the first `dim` may not be empty."""
    habits = [
        Habits.of(() if labels[j] else {row.cells[j] for row in rows}) for j in range(len(labels))
    ]
    readers: list[Reader] = [
        partial(_category, labels=labels[j], vocabulary=Vocabulary(list(map(str, labels[j]))))
        if labels[j]
        else partial(to_number, convention=convention)
        for j, convention in enumerate(decimal_marks(habits, separator))
    ]
    readers[:dim] = [partial(_setting, read=read) for read in readers[:dim]]
    return readers


def _split(
    path: Path, rows: Iterator[Row], variables: list[str], labels: list[tuple[Any, ...]]
) -> tuple[list[Row], list[Row]]:
    """The rows with an outcome, and the planned rows without one. Lines of remarks are dropped."""
    taken: list[Row] = []
    not_taken: list[Row] = []
    vocabularies = [Vocabulary(list(map(str, column))) for column in labels]
    for count, row in enumerate(rows, 1):
        if count > MAX_MEASUREMENTS:
            check_count(f"the number of rows in {path}", count, MAX_MEASUREMENTS)
        settings = row.cells[: len(variables)]
        if any(row.cells[len(variables) :]):
            taken.append(row)
            continue
        known = [
            bool(readings(cell)) or vocabulary.find(cell) is not None
            for cell, vocabulary in zip(settings, vocabularies, strict=True)
        ]
        for name, cell, is_known in zip(variables, settings, known, strict=True):
            if not is_known and re.search(r"^[+-]?[\d.,]+\s+[+-]?\d|[;,\t|]\s*[+-]?[\d.,]+$", cell):
                raise InputError(
                    f"{path}, line {row.line}, column {name!r}: {cell[:80]!r} looks like several "
                    "cells in one. Use the header's separator on every line."
                )
        if any(known):
            not_taken.append(row)
    return taken, not_taken


def _read(path: Path, row: Row, names: list[str], readers: list[Reader]) -> list[float]:
    values = []
    for name, cell, read in zip(names, row.cells, readers, strict=True):
        try:
            values.append(read(cell))
        except ValueError as error:
            where = f"{path}, line {row.line}, column {name!r}"
            raise InputError(f"{where}: {cell[:80]!r} {error}.") from None
    return values


def _setting(cell: str, read: Reader) -> float:
    if not cell:
        raise ValueError(
            "is empty, but this row has an outcome. Fill in what was done, or delete the row if it "
            "is a total"
        )
    return read(cell)


def _outcome(cell: str, read: Reader, allow_failures: bool) -> float:
    if not cell or (cell.casefold() == FAILED and allow_failures):
        return math.nan
    if cell.casefold() == FAILED:
        raise ValueError(
            "marks a failure, but failures are not allowed. Allow them if the model can fail too. "
            "Empty the cell if the failure says nothing about the parameters"
        )
    if not readings(cell):
        raise ValueError(
            "is not a finite number. Write a plain number without units, or empty the cell if the "
            "measurement was not taken" + (f", or write {FAILED!r}" if allow_failures else "")
        )
    return read(cell)


def _category(cell: str, labels: Sequence[Any], vocabulary: Vocabulary) -> float:
    if (index := vocabulary.find(cell)) is not None:
        return index
    # Spreadsheets respell labels that look like numbers: 1.0 comes back as 1, and 0.5 as 0,5.
    values = set(readings(cell).values())
    same = [i for i, label in enumerate(labels) if readings(str(label)).get(".") in values]
    if len(same) != 1:
        raise ValueError(f"is not a label of this variable. Write one of {list(labels)}")
    return same[0]
