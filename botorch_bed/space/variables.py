"""The columns of a design: their ranges, scales and levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.errors import InputError


@dataclass(frozen=True)
class Variable:
    """One design variable. A categorical one is an integer that indexes its `labels`."""

    name: str
    low: float
    high: float
    log: bool = False
    integer: bool = False
    choices: tuple[float, ...] = ()
    labels: tuple[Any, ...] = ()

    @property
    def discrete(self) -> bool:
        return self.integer or bool(self.choices)

    @property
    def num_levels(self) -> float:
        if self.choices:
            return len(self.choices)
        return self.high - self.low + 1 if self.integer or self.low == self.high else np.inf

    def level(self, index: np.ndarray) -> np.ndarray:
        """The allowed values with these ranks, which are clipped to their range."""
        index = np.clip(index, 0, self.num_levels - 1)
        return np.array(self.choices)[index.astype(int)] if self.choices else self.low + index

    def rank_below(self, values: np.ndarray) -> np.ndarray:
        """The rank of the last allowed value that is no greater than each value."""
        if self.choices:
            return np.searchsorted(self.choices, values, side="right") - 1
        return np.floor(values) - self.low

    def round(self, values: np.ndarray) -> np.ndarray:
        """The nearest allowed values of a discrete variable, to values within its bounds."""
        rank = self.rank_below(values)
        below, above = self.level(rank), self.level(rank + 1)
        if self.log:
            return np.where(values / below <= above / values, below, above)
        return np.where(values - below <= above - values, below, above)

    def label(self, value: float) -> Any:
        if self.labels:
            return self.labels[round(value)]
        return int(value) if self.integer and value.is_integer() else value


class Variables:
    """All the columns, and the map between user units and the unit cube."""

    def __init__(self, columns: list[Variable]) -> None:
        self.columns = tuple(columns)
        self.names = tuple(column.name for column in columns)
        self.low = np.array([column.low for column in columns], dtype=float)
        self.high = np.array([column.high for column in columns], dtype=float)
        self.varies = self.high > self.low
        self.log = np.array([column.log for column in columns]) & self.varies
        self.discrete = np.array([column.discrete for column in columns])
        self.width = np.where(self.varies, self.high - self.low, 1.0)
        self.span = self.width.copy()
        self.span[self.log] = np.log1p(self.width[self.log] / self.low[self.log])

    @cached_property
    def _tensors(self) -> tuple[Tensor, ...]:
        arrays = self.low, self.high, self.span, self.log, self.varies
        return tuple(torch.from_numpy(array) for array in arrays)

    def to_unit(self, rows: Tensor) -> Tensor:
        low, _, span, log, varies = (tensor.to(rows.device) for tensor in self._tensors)
        shift = rows - low
        if self.log.any():
            if (undefined := log & (rows <= 0)).any():
                raise InputError(
                    f"{self.names[int(undefined.nonzero()[0, -1])]!r} is on a log scale, but a row "
                    f"has {rows[undefined][0].item()}. Correct it, or use a linear scale."
                )
            # Both branches of a `where` must be finite, or its gradient is NaN.
            shift = torch.where(log, (shift.where(log, 0.0) / low.where(log, 1.0)).log1p(), shift)
        return shift / span if self.varies.all() else (shift / span).where(varies, 0.5)

    def from_unit(self, unit: Tensor) -> Tensor:
        low, high, span, log, varies = (tensor.to(unit.device) for tensor in self._tensors)
        # Stepping from the nearer bound makes both bounds exact.
        upper = unit > 0.5
        start, step = torch.where(upper, high, low), (unit - upper.double()) * (span * varies)
        if self.log.any():
            return torch.where(log, start * step.where(log, 0.0).exp(), start + step)
        return start + step

    def features(self, rows: Tensor) -> Tensor:
        unit = self.to_unit(rows)
        if not any(column.labels for column in self.columns):
            return unit
        parts = []
        for j, column in enumerate(self.columns):
            if column.labels:
                levels = torch.arange(len(column.labels), device=rows.device)
                parts.append((1 - (rows[..., j, None] - levels).abs()).clamp_min(0))
            else:
                parts.append(unit[..., j, None])
        return torch.cat(parts, -1)

    def clip(self, rows: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(rows, self.low), self.high)

    def round(self, rows: np.ndarray) -> np.ndarray:
        """A copy within the bounds, with each discrete variable on its nearest level."""
        rows = self.clip(rows)
        for j in np.flatnonzero(self.discrete):
            rows[..., j] = self.columns[j].round(rows[..., j])
        return rows

    def scale(self, rows: np.ndarray) -> np.ndarray:
        """User units to one unit coordinate, at each entry. It varies only on a log scale."""
        return np.where(self.log, self.clip(rows), 1.0) * self.span

    def quantiles(self, uniform: np.ndarray) -> np.ndarray:
        """Rows from numbers in [0, 1], with each level of a discrete variable equally likely."""
        rows = self.round(self.from_unit(torch.from_numpy(uniform)).numpy())
        for j, column in enumerate(self.columns):
            if column.choices or (column.integer and not column.log):
                rows[:, j] = column.level(np.floor(uniform[:, j] * column.num_levels))
        return rows
