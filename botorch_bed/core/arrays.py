"""The door: users' arrays, lists and tensors become float64 CPU tensors of a known shape."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_DESIGN_VARIABLES, MAX_MEASUREMENTS, check_count

ArrayLike = Any


def as_float64(values: ArrayLike, name: str) -> Tensor:
    """`values` as a float64 CPU tensor that shares no memory with them."""
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.float64, copy=True)
    try:
        return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected {name} to be an array of numbers: {error}") from error


def as_design(design: ArrayLike, dim: int | None = None) -> Tensor:
    """A `q x d` design. A flat list is q values of one variable, or one row if `dim` > 1."""
    rows = as_float64(design, "the design")
    if rows.ndim < 2:
        rows = rows.reshape(-1, 1) if dim in (None, 1) else rows.reshape(1, -1)
    if rows.ndim != 2 or rows.shape[1] != (dim or rows.shape[1]):
        raise InputError(
            f"Expected a design of shape q x {dim or 'd'}, with a row for each measurement, "
            f"but got shape {tuple(rows.shape)}."
        )
    check_count("the number of measurements", len(rows), MAX_MEASUREMENTS)
    check_count("the number of design variables", rows.shape[1], MAX_DESIGN_VARIABLES)
    if not rows.isfinite().all():
        row = int(rows.isfinite().all(1).logical_not().nonzero()[0])
        raise InputError(f"Design row {row} is {rows[row].tolist()}. Give it finite values.")
    return rows


def as_observation(y: ArrayLike, q: int, num_outcomes: int | None, *, allow_nan: bool) -> Tensor:
    """The `q x m` outcomes of one experiment. NaN, a failure, is taken only if `allow_nan`."""
    values = as_float64(y, "the observation")
    shape = tuple(values.shape)
    if values.ndim < 2:
        values = values.reshape(1, -1) if q == 1 else values.reshape(-1, 1)
    if values.shape != (q, num_outcomes or values.shape[-1]):
        expected = f"{q} outcomes" if num_outcomes in (None, 1) else f"{q} x {num_outcomes} values"
        raise InputError(
            f"Expected {expected}, a row for each row of the design, but got shape {shape}. "
            "If other measurements were taken than planned, pass their rows as the design."
        )
    unusable = values.isinf() if allow_nan else ~values.isfinite()
    if unusable.any():
        row = int(unusable.any(1).nonzero()[0])
        raise InputError(
            f"Observation {row} is {values[row].tolist()}: NaN and inf are not outcomes. "
            "Flag a measurement that was not taken with skipped=, or leave its row out of both "
            "the outcomes and the design."
        )
    return values


def one_of_each(values: Tensor) -> tuple[Tensor, Tensor]:
    """The place of one of each distinct number or row, and which of those each one equals."""
    # Naming a dimension is far slower, so plain numbers go without.
    distinct, which = values.unique(dim=0 if values.ndim > 1 else None, return_inverse=True)
    places = torch.zeros(len(distinct), dtype=torch.long)
    return places.index_copy(0, which, torch.arange(len(values))), which
