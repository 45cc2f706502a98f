"""A finite list of the rows that can be measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from botorch_bed.space.variables import Variables

# A row that has been through float32 or a spreadsheet is still the same candidate.
MATCH_TOLERANCE = 2e-7
NUM_NEIGHBOURS = 16


@dataclass(frozen=True, eq=False)
class Pool:
    """Distinct `rows`, and how many times each can be used: its `stock`, inf with replacement."""

    rows: np.ndarray
    stock: np.ndarray
    replace: bool
    variables: Variables

    def embed(self, rows: np.ndarray) -> np.ndarray:
        return self.variables.features(torch.from_numpy(self.variables.clip(rows))).numpy()

    @cached_property
    def points(self) -> np.ndarray:
        return self.embed(self.rows)

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return self._tree.query(self.embed(rows))[1]

    def nearest_in_stock(self, point: np.ndarray, stock: np.ndarray) -> int:
        """The candidate nearest to an embedded point among those with stock left, or -1."""
        for index in self._tree.query(point, k=range(1, min(NUM_NEIGHBOURS, len(stock)) + 1))[1]:
            if stock[index] > 0:
                return int(index)
        left = np.flatnonzero(stock > 0)
        return int(left[((self.points[left] - point) ** 2).sum(1).argmin()]) if len(left) else -1

    def sorted_by(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """The order of the candidates in column `j`, and that column in this order."""
        order = np.argsort(self.rows[:, j], kind="stable")
        return order, self.rows[order, j]

    def find(self, rows: np.ndarray) -> np.ndarray:
        """The index of each row in the pool, or -1."""
        if not len(self.rows):
            return np.full(len(rows), -1)
        index = self.nearest(rows)
        found, variables = self.rows[index], self.variables
        scale = np.where(variables.varies, variables.scale(found), abs(found))
        return np.where((abs(rows - found) <= MATCH_TOLERANCE * scale).all(1), index, -1)

    def left_after(self, rows: np.ndarray) -> np.ndarray:
        """The stock once `rows` are taken out of it."""
        index = self.find(rows)
        return np.maximum(self.stock - np.bincount(index[index >= 0], minlength=len(self.rows)), 0)

    def restocked(self, stock: np.ndarray) -> Self:
        return replace(self, rows=self.rows[stock > 0], stock=stock[stock > 0])

    def to_list(self) -> list[list[float]]:
        return np.repeat(self.rows, 1 if self.replace else self.stock.astype(int), 0).tolist()
