"""Everything that a design must obey, and the tests of it, on NumPy arrays in user units."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from botorch_bed.space.constraints import Linear, column_sums
from botorch_bed.space.gaps import Gap
from botorch_bed.space.pool import Pool
from botorch_bed.space.variables import Variables


@dataclass(frozen=True, eq=False)
class Rules:
    """The parsed form of a `DesignSpace`. `free` always means the rows after the fixed ones."""

    variables: Variables
    gap_sizes: dict[int, float]
    row: Linear
    total: Linear
    fixed: np.ndarray
    dtype: torch.dtype
    pool: Pool | None = None

    @property
    def is_rowwise(self) -> bool:
        """Whether each row can be chosen with no regard to the others."""
        return not (self.gap_sizes or self.total or (self.pool and not self.pool.replace))

    @cached_property
    def gaps(self) -> dict[int, Gap]:
        return {j: self._gap(j) for j in self.gap_sizes}

    @cached_property
    def stock(self) -> np.ndarray:
        """How many times the free rows may use each row of the pool."""
        assert self.pool is not None
        stock = self.pool.left_after(self.fixed)
        for j, gap in self.gaps.items():
            stock = np.minimum(stock, gap.clear_of(gap.obstacles, self.pool.rows[:, j]))
        return stock

    @cached_property
    def fixed_sum(self) -> np.ndarray:
        return column_sums(self.fixed)

    def cast(self, rows: np.ndarray) -> np.ndarray:
        """Rows as they are after a trip through the space's dtype."""
        if self.dtype == torch.float64:
            return rows
        return torch.tensor(rows).to(self.dtype).double().numpy()

    def total_excess(self, free: np.ndarray) -> np.ndarray:
        return self.total.excess(self.fixed_sum + column_sums(free), len(self.fixed) + len(free))

    def holds(self, free: np.ndarray) -> bool:
        return (
            self._on_levels(free)
            and (not self.row or bool(self.row.holds(free).all()))
            and all(gap.holds(free[:, j]) for j, gap in self.gaps.items())
            and (not self.total or not self.total_excess(free).any())
        )

    def allows(self, others: np.ndarray, rows: np.ndarray, copies: int) -> np.ndarray:
        allowed = np.full(len(rows), copies == 1 or not self.gaps)
        for j, gap in self.gaps.items():
            allowed &= gap.clear_of(others[:, j], rows[:, j])
        if self.pool and not self.pool.replace:
            allowed &= np.append(self.pool.left_after(others), 0)[self.pool.find(rows)] >= copies
        if self.total:
            allowed &= self.total.holds(column_sums(others) + copies * rows, len(others) + copies)
        return allowed

    def _on_levels(self, free: np.ndarray) -> bool:
        if self.pool is None:
            return bool((free == self.variables.round(free)).all())
        if not len(self.pool.rows):
            return not len(free)
        index = self.pool.nearest(free)
        in_stock = (np.bincount(index, minlength=len(self.stock)) <= self.stock).all()
        return bool(in_stock and (self.pool.rows[index] == free).all())

    def _gap(self, j: int) -> Gap:
        column = self.variables.columns[j]
        choices = np.unique(self.pool.rows[:, j]).tolist() if self.pool else column.choices
        low, high = (choices[0], choices[-1]) if choices else (column.low, column.high)
        # Gaps are laid out in the dtype of the result, so that they survive the cast to it.
        bits = 1 - round(math.log2(torch.finfo(self.dtype).eps))
        obstacles = np.union1d(self.fixed[:, j], self.cast(self.fixed[:, j]))
        return Gap(self.gap_sizes[j], low, high, obstacles, column.integer, choices, bits)
