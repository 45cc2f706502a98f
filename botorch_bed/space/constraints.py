"""Linear constraints, on each row or on the sum of all rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from botorch_bed.core.arrays import as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.space.parsing import by_column
from botorch_bed.space.variables import Variables

RELATIVE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class LinearConstraint:
    """`lower <= sum(coefficient * variable) <= upper`, or `== equal`, in user units.

    `coefficients` is {name: number}, or a list with a number for each variable. Among a space's
    `row_constraints` it holds for each row; among its `total_constraints`, for their sum.
    """

    coefficients: Mapping[Any, float] | Sequence[float]
    _: KW_ONLY
    lower: float | None = None
    upper: float | None = None
    equal: float | None = None

    def __post_init__(self) -> None:
        if (self.equal is None) == (self.lower is None and self.upper is None):
            raise InputError(
                "Give a LinearConstraint lower=, upper= or both, or else equal= alone."
            )
        lower, upper = self.interval
        if not (lower <= upper and lower < math.inf and upper > -math.inf):
            raise InputError(f"Expected finite limits with lower <= upper, but got {self}.")

    @property
    def interval(self) -> tuple[float, float]:
        if self.equal is not None:
            return float(self.equal), float(self.equal)
        lower = -math.inf if self.lower is None else float(self.lower)
        return lower, math.inf if self.upper is None else float(self.upper)


class Linear:
    """Constraints as arrays: `lower <= matrix @ row <= upper`. `eps` is the designs' precision."""

    def __init__(
        self,
        constraints: LinearConstraint | Iterable[LinearConstraint],
        variables: Variables,
        eps: float,
    ) -> None:
        listed = [constraints] if isinstance(constraints, LinearConstraint) else list(constraints)
        self.names = variables.names
        rows = [_coefficients(constraint, variables) for constraint in listed]
        self.matrix = np.array(rows).reshape(-1, len(self.names))
        self.lower, self.upper = np.array([c.interval for c in listed]).reshape(-1, 2).T
        self.involved = (self.matrix != 0).any(0)
        size = np.maximum(abs(variables.low), abs(variables.high))
        slack = RELATIVE_TOLERANCE * (variables.high - variables.low) + 2 * eps * size
        self.tolerance = abs(self.matrix) @ slack

    def __len__(self) -> int:
        return len(self.matrix)

    def excess(self, rows: np.ndarray, num_summed: int = 1) -> np.ndarray:
        """How far each constraint is broken beyond rounding error: ... x k, 0 where it holds."""
        values = rows @ self.matrix.T
        broken = np.maximum(self.lower - values, values - self.upper)
        return np.maximum(broken - num_summed * self.tolerance, 0)

    def holds(self, rows: np.ndarray, num_summed: int = 1) -> np.ndarray:
        return (self.excess(rows, num_summed) == 0).all(-1)

    def describe(self, k: int) -> str:
        terms = " + ".join(f"{a:g}*{name}" for name, a in self.to_list()[k]["coefficients"].items())
        return f"{self.lower[k]:g} <= {terms} <= {self.upper[k]:g}"

    def to_list(self) -> list[dict[str, Any]]:
        return [
            {
                "coefficients": {n: float(a) for n, a in zip(self.names, row, strict=True) if a},
                "lower": float(lower) if np.isfinite(lower) else None,
                "upper": float(upper) if np.isfinite(upper) else None,
            }
            for row, lower, upper in zip(self.matrix, self.lower, self.upper, strict=True)
        ]


def column_sums(rows: np.ndarray) -> np.ndarray:
    """Sums over rows. NumPy adds pairwise, and so accurately, only along contiguous memory."""
    return np.ascontiguousarray(rows.T).sum(1)


def _coefficients(constraint: LinearConstraint, variables: Variables) -> np.ndarray:
    if not isinstance(constraint, LinearConstraint):
        raise InputError(
            f"Expected a LinearConstraint({{name: coefficient}}, upper=...), not {constraint!r}."
        )
    given, names = constraint.coefficients, variables.names
    if isinstance(given, Mapping):
        terms = by_column(given, names, "A constraint")
        given = [terms.get(j, 0.0) for j in range(len(names))]
    row = as_float64(given, "the coefficients").numpy()
    if row.shape != (len(names),) or not np.isfinite(row).all() or not row.any():
        raise InputError(
            f"Expected finite coefficients for {list(names)}, not all 0, but got {row.tolist()}."
        )
    if not np.isfinite(constraint.interval).any():
        raise InputError(f"Expected a finite limit, but got {constraint}.")
    for column, a in zip(variables.columns, row, strict=True):
        if a and column.labels:
            raise InputError(f"{column.name!r} is categorical, so it cannot be in a constraint.")
    return row
