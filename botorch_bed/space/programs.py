"""Quadratic and mixed-integer programs, for the rules that no closed form can meet together."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from botorch_bed.core.errors import InputError
from botorch_bed.space.constraints import Linear
from botorch_bed.space.rules import Rules

MAX_DENSE_UNKNOWNS = 200
MAX_NODES = 2_000
MAX_ORDER_SWITCHES = 20_000
# The solver's tolerances are absolute, so a variable's range is made this long.
RANGE = 1e4


def least_distance(matrix: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray | None:
    """Shortest z with lower <= matrix @ z <= upper, by reduction to non-negative least squares."""
    from scipy.optimize import nnls

    sides, limits = np.vstack([matrix, -matrix]), np.append(lower, -upper)
    norms = np.linalg.norm(sides, axis=1)
    keep = np.isfinite(limits) & (norms > 0)
    sides, limits = sides[keep] / norms[keep, None], limits[keep] / norms[keep]
    size = limits.max(initial=0)
    if size <= 0:
        return np.zeros(matrix.shape[1])
    # A hair of slack keeps the two sides of an equality from contradicting each other.
    system = np.vstack([sides.T, limits / size - 1e-13])
    goal = np.append(np.zeros(matrix.shape[1]), 1.0)
    residual = system @ nnls(system, goal, maxiter=30 * len(limits))[0] - goal
    return -size * residual[:-1] / residual[-1] if residual[-1] < -1e-10 else None


class Program:
    """Bounded unknowns and sparse linear constraints, added piece by piece."""

    def __init__(self) -> None:
        self._unknowns: list[np.ndarray] = []
        self._terms: list[np.ndarray] = []
        self._limits: list[np.ndarray] = []
        self.num_unknowns = self._num_rows = 0

    def unknowns(self, count: int, low: Any, high: Any, cost: Any = 0, whole: bool = False) -> Any:
        self._unknowns.append(np.stack(np.broadcast_arrays(low, high, cost, [whole] * count)))
        self.num_unknowns += count
        return np.arange(self.num_unknowns - count, self.num_unknowns)

    def require(self, index: np.ndarray, coefficients: Any, lower: Any, upper: Any) -> None:
        """One constraint for each row of `index`, which lists the unknowns in it."""
        rows = self._num_rows + np.arange(len(index))
        terms = np.broadcast_arrays(rows[:, None], index, coefficients)
        self._terms.append(np.stack(terms).reshape(3, -1))
        self._limits.append(np.stack(np.broadcast_arrays(lower, upper, rows)[:2]))
        self._num_rows += len(index)

    def _assemble(self) -> tuple[Any, np.ndarray, np.ndarray]:
        from scipy.sparse import csr_matrix

        rows, columns, values = np.hstack(self._terms)
        shape = self._num_rows, self.num_unknowns
        matrix = csr_matrix((values, (rows.astype(int), columns.astype(int))), shape, dtype=float)
        return matrix, np.hstack(self._limits), np.hstack(self._unknowns)

    def cheapest(self) -> np.ndarray | None:
        from scipy.optimize import milp

        matrix, limits, (low, high, cost, whole) = self._assemble()
        result = milp(
            cost,
            integrality=whole,
            bounds=(low, high),
            constraints=(matrix, *limits),
            options={"node_limit": MAX_NODES, "mip_rel_gap": 0.05},
        )
        if result.x is None or not whole.any() or whole.all():
            return result.x
        # Branching leaves errors near 1e-6. With the whole unknowns pinned, a vertex has none.
        low, high = np.where(whole, result.x.round(), [low, high])
        polished = milp(cost, bounds=(low, high), constraints=(matrix, *limits)).x
        return result.x if polished is None else polished

    def closest(self, target: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
        """The Euclidean projection of `target`, in units of `scale`, with no unknown whole."""
        matrix, limits, unknowns = self._assemble()
        dense = np.vstack([matrix.toarray(), np.eye(len(target))])
        lower, upper = np.hstack([limits, unknowns[:2]]) - dense @ target
        step = least_distance(dense * scale, lower, upper)
        return None if step is None else target + step * scale


class DesignProgram(Program):
    """The free rows as unknowns. Gaps keep the order of `start`, unless `reorder`."""

    def __init__(self, rules: Rules, start: np.ndarray, *, reorder: bool) -> None:
        super().__init__()
        variables = rules.variables
        self.rules, self.start = rules, start
        self.unit = np.where([c.integer for c in variables.columns], 1.0, variables.width / RANGE)
        tops = self._coordinates(variables.high)
        wholes = [column.integer for column in variables.columns]
        self.cells = np.stack(
            [self.unknowns(len(start), 0, t, whole=w) for t, w in zip(tops, wholes, strict=True)], 1
        )
        for j, column in enumerate(variables.columns):
            if column.choices:
                self._require_choice(j, (np.array(column.choices) - column.low) / self.unit[j])
        self._require_linear(rules.row, self.cells, variables.low)
        origin = rules.fixed_sum + len(start) * variables.low
        self._require_linear(rules.total, self.cells.reshape(1, -1), origin)
        for rank, j in enumerate(rules.gaps):
            self._require_gap(j, keep_order=not reorder or rank == 0, keep_intervals=not reorder)

    def euclidean(self, target: np.ndarray) -> np.ndarray | None:
        if self.rules.variables.discrete.any() or self.num_unknowns > MAX_DENSE_UNKNOWNS:
            return None
        scale = self.rules.variables.scale(target) / self.unit
        return self._rows(self.closest(self._coordinates(target).T.ravel(), scale.T.ravel()))

    def manhattan(self) -> np.ndarray | None:
        """The feasible rows nearest to `start` in the sum of absolute unit differences."""
        at = self._coordinates(self.start).ravel()
        cost = RANGE * (self.unit / self.rules.variables.scale(self.start)).ravel()
        pairs = np.stack([self.unknowns(len(at), 0, np.inf, cost), self.cells.ravel()], 1)
        self.require(pairs, [1, 1], at, np.inf)
        self.require(pairs, [1, -1], -at, np.inf)
        return self._rows(self.cheapest())

    def _coordinates(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.rules.variables.low) / self.unit

    def _rows(self, solution: np.ndarray | None) -> np.ndarray | None:
        if solution is None:
            return None
        variables = self.rules.variables
        rows = variables.round(variables.low + solution[self.cells] * self.unit)
        for j, gap in self.rules.gaps.items():
            rows[:, j] = gap.spread(rows[:, j], np.ones(len(rows)))
        return rows

    def _require_choice(self, j: int, levels: np.ndarray) -> None:
        picks = self.unknowns(len(self.start) * len(levels), 0, 1, whole=True)
        picks = picks.reshape(len(self.start), -1)
        self.require(picks, 1, 1, 1)
        self.require(np.column_stack([picks, self.cells[:, j]]), np.append(levels, -1), 0, 0)

    def _require_linear(self, linear: Linear, index: np.ndarray, origin: np.ndarray) -> None:
        variables, repeats = self.rules.variables, index.shape[1] // len(origin)
        for k, a in enumerate(linear.matrix):
            size = (abs(a) * variables.width * variables.varies).max() / RANGE or 1.0
            slack = linear.tolerance[k] * repeats / 4
            lower = (linear.lower[k] - a @ origin - slack) / size
            upper = (linear.upper[k] - a @ origin + slack) / size
            self.require(
                index, np.tile(a * self.unit * variables.varies / size, repeats), lower, upper
            )

    def _require_gap(self, j: int, *, keep_order: bool, keep_intervals: bool) -> None:
        gap, column = self.rules.gaps[j], self.rules.variables.columns[j]
        order = np.argsort(self.start[:, j], kind="stable")
        cells, size = self.cells[order, j], gap.size / self.unit[j]
        if keep_order:
            self.require(np.stack([cells[1:], cells[:-1]], 1), [1, -1], size, np.inf)
        elif 1 < len(cells) ** 2 <= 2 * MAX_ORDER_SWITCHES:
            pairs = np.array(list(combinations(cells, 2)))
            reach = size + (column.high - column.low) / self.unit[j]
            switches = self.unknowns(len(pairs), 0, 1, whole=True)
            self.require(np.column_stack([pairs, switches]), [1, -1, reach], size, reach - size)
        starts, ends = ((gap.intervals - column.low) / self.unit[j]).T
        if keep_intervals or len(starts) == 1:
            counts = np.diff(gap.assign(self.start[order, j]))
            self.require(cells[:, None], 1, np.repeat(starts, counts), np.repeat(ends, counts))
        else:
            picks = self.unknowns(len(cells) * len(starts), 0, 1, whole=True)
            index = np.column_stack([picks.reshape(len(cells), -1), cells])
            self.require(index[:, :-1], 1, 1, 1)
            self.require(index, np.append(-starts, 1), 0, np.inf)
            self.require(index, np.append(-ends, 1), -np.inf, 0)


def nearest_row(rules: Rules, row: np.ndarray) -> np.ndarray:
    """A row near `row` that obeys the bounds, the levels and the row constraints."""
    alone = replace(rules, gap_sizes={}, total=Linear((), rules.variables, 0))
    found = DesignProgram(alone, rules.variables.clip(row[None]), reorder=False).manhattan()
    if found is None or not alone.holds(found):
        constraints = "; ".join(map(rules.row.describe, range(len(rules.row))))
        raise InputError(
            f"No row within the bounds obeys the row constraints ({constraints}). "
            "Loosen them or widen the bounds."
        )
    return found[0]
