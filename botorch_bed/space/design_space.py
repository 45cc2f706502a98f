"""The public face of a design space."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace as updated
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_CANDIDATES, MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed
from botorch_bed.space import feasibility, parsing, sampling, snapping
from botorch_bed.space.constraints import Linear, LinearConstraint
from botorch_bed.space.parsing import Keys, Levels
from botorch_bed.space.pool import Pool
from botorch_bed.space.rules import Rules

ENVELOPE = Envelope(2, "Restore it from a copy.", key="version")
Constraints = LinearConstraint | Iterable[LinearConstraint]


class DesignSpace:
    """The designs that can be run. Immutable; its tensors are float64, on the CPU, in user units.

    Args:
        bounds: 2 x d, or [low, high], or a dict from each name to a pair (low, high), a list of
            category labels, or a set of the numbers that the variable can take.
        names: for bounds that are an array. By default x, or x1 to xd.
        log_scale, integer: the names or indices of such variables.
        categorical, choices: {name: labels} and {name: numbers}, which replace that variable's
            bounds. The simulator gets a category as its index, and a choice as its value.
        min_gap: the least difference between any two rows; {name: gap} for several variables.
        row_constraints, total_constraints: `LinearConstraint`s on each row, and on their sum.
        fixed: measurements already decided. They count towards q and come first in every design.
        per_run: the variables, such as a dose, that have one value in all the rows of a run.
    """

    def __init__(
        self,
        bounds: ArrayLike,
        *,
        names: Iterable[str] | None = None,
        log_scale: Keys = (),
        integer: Keys = (),
        categorical: Levels = None,
        choices: Levels = None,
        min_gap: float | Mapping[Any, float] | None = None,
        row_constraints: Constraints = (),
        total_constraints: Constraints = (),
        fixed: ArrayLike = None,
        per_run: Keys = (),
    ) -> None:
        dtype, self._device = _precision_of(bounds)
        variables = parsing.parse_variables(
            bounds, names, log_scale, integer, categorical, choices, dtype
        )
        self._rules = Rules(
            variables,
            parsing.parse_gaps(min_gap, variables),
            Linear(row_constraints, variables, torch.finfo(dtype).eps),
            Linear(total_constraints, variables, torch.finfo(dtype).eps),
            parsing.parse_fixed(fixed, variables),
            dtype,
        )
        self._per_run = parsing.parse_per_run(per_run, self._rules)

    @classmethod
    def from_candidates(cls, rows: ArrayLike, replace: bool = False, **settings: Any) -> Self:
        """Designs made of these n x d rows; `settings` are the constructor's keywords.

        Without `replace`, a row can be used as many times as it is listed.
        """
        candidates = parsing.parse_rows(rows, None, "the candidates")
        check_count("the number of candidates", len(candidates), MAX_CANDIDATES)
        dtype, device = _precision_of(rows)
        bounds = torch.tensor(np.stack([candidates.min(0), candidates.max(0)]))
        space = cls(bounds.to(device, dtype), **settings)._with_pool(candidates, replace)
        if space._rules.pool is not None and not len(space._rules.pool.rows):
            raise InputError("No candidate obeys the row constraints. Loosen them.")
        return space

    @classmethod
    def around(cls, design: ArrayLike) -> Self:
        """The bounding box of a design."""
        return cls(torch.stack(as_design(design).aminmax(dim=0)))

    @property
    def names(self) -> tuple[str, ...]:
        return self._rules.variables.names

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def num_free(self) -> int:
        """How many of its variables are not constants."""
        return int(self._rules.variables.varies.sum())

    @property
    def bounds(self) -> Tensor:
        return torch.from_numpy(np.stack([self._rules.variables.low, self._rules.variables.high]))

    @property
    def fixed(self) -> Tensor:
        """The f x d rows that begin every design."""
        return torch.from_numpy(self._rules.fixed.copy())

    @property
    def categories(self) -> dict[str, tuple[Any, ...]]:
        """The labels of each categorical variable."""
        return {c.name: c.labels for c in self._rules.variables.columns if c.labels}

    @property
    def log_scale(self) -> list[str]:
        """The names of the variables that are on a log scale."""
        return [c.name for c in self._rules.variables.columns if c.log]

    @property
    def per_run(self) -> list[str]:
        """The names of the variables that have one value in all the rows of a run."""
        return [self.names[j] for j in self._per_run]

    @property
    def is_per_run(self) -> Tensor:
        return torch.tensor([j in self._per_run for j in range(self.dim)])

    @property
    def continuous(self) -> Tensor:
        """For each variable, whether it can move smoothly. A constant cannot."""
        variables = self._rules.variables
        return torch.from_numpy(variables.varies & ~variables.discrete & (not self._rules.pool))

    @property
    def allows_repeats(self) -> bool:
        pool = self._rules.pool
        return not self._rules.gap_sizes and (pool is None or pool.replace)

    @property
    def couples_rows(self) -> bool:
        """Whether there are total constraints."""
        return bool(self._rules.total)

    @property
    def num_features(self) -> int:
        return sum(len(column.labels) or 1 for column in self._rules.variables.columns)

    @property
    def dtype(self) -> torch.dtype:
        return self._rules.dtype

    @property
    def device(self) -> torch.device:
        return self._device

    def with_fixed(self, rows: ArrayLike) -> Self:
        """A copy with these rows fixed too, after those that are fixed already."""
        more = parsing.parse_fixed(rows, self._rules.variables)
        return self._with(fixed=np.vstack([self._rules.fixed, more]))

    def with_per_run(self, names: Iterable[str | int]) -> Self:
        """A copy in which these variables too have one value in all the rows of a run."""
        space = self._with()
        space._per_run = parsing.parse_per_run([*self._per_run, *names], self._rules)
        return space

    def among(self, rows: Tensor | None) -> Self:
        """A copy whose pool is those of these rows that it allows, unless it has a pool already."""
        if rows is None or self._rules.pool is not None:
            return self
        given = parsing.parse_rows(rows, self.dim, "the table's rows")
        allowed = given[(self._rules.variables.round(given) == given).all(1)]
        if not self._rules.row.holds(allowed).any():
            raise InputError(f"None of the table's rows lies in {self}. Widen it.")
        return self._with_pool(allowed, replace=True)

    def by_name(self, rows: ArrayLike) -> ArrayLike:
        """The variables' columns, in order, of a DataFrame that has them all; or `rows`."""
        is_named = isinstance(rows, pd.DataFrame) and set(self.names) <= set(rows.columns)
        return rows[list(self.names)] if is_named else rows

    def require_no_runs(self, who: str) -> Self:
        if self._per_run:
            raise InputError(
                f"{who} cannot keep {self.per_run} the same throughout a run. Design each round "
                "with optimize_design, and analyse it with condition_on_observations."
            )
        return self

    def without_fixed(self) -> Self:
        """A copy with no fixed rows."""
        return self._with(fixed=self._rules.fixed[:0])

    def without(self, rows: ArrayLike) -> Self:
        """A copy whose pool lacks these rows, if it has a pool without replacement."""
        pool = self._rules.pool
        if pool is None or pool.replace:
            return self
        used = parsing.parse_rows(rows, self.dim, "the used rows")
        return self._with(pool=pool.restocked(pool.left_after(used)))

    def to_unit(self, rows: ArrayLike) -> Tensor:
        """Unit coordinates of ... x d rows. Differentiable; a constant maps to 0.5."""
        return self._rules.variables.to_unit(self._batch(rows))

    def from_unit(self, unit: ArrayLike) -> Tensor:
        """The inverse of `to_unit`, exact at 0 and 1. Nothing is clipped or rounded."""
        return self._rules.variables.from_unit(self._batch(unit))

    def features(self, rows: ArrayLike) -> Tensor:
        """... x num_features inputs for a network: unit coordinates, with categories one-hot."""
        return self._rules.variables.features(self._batch(rows))

    def snap(self, rows: ArrayLike) -> Tensor:
        """The nearest allowed row to each of ... x d rows, ignoring the rules between rows."""
        batch = self._batch(rows).detach().cpu().numpy()
        if np.isnan(batch).any():
            raise InputError("Expected design rows to hold numbers, but got NaN.")
        if self._rules.pool is not None and not len(self._rules.pool.rows):
            raise InputError("Every candidate of the pool has been used. Add candidates.")
        snapped = snapping.snap(self._rules, batch.reshape(-1, self.dim))
        return torch.from_numpy(snapped.reshape(batch.shape))

    def designs_at(self, unit: Tensor) -> Tensor:
        """`snap` for b x q x d designs in unit coordinates, with the fixed rows restored."""
        designs = self.snap(self.from_unit(unit.clamp(0.0, 1.0)))
        designs[:, : len(self.fixed)] = self.fixed
        return designs

    def project(self, design: ArrayLike) -> Tensor:
        """A feasible q x d design near this one, in the same order, with fixed rows restored."""
        rows = parsing.parse_rows(design, self.dim, "the design")
        return self._complete(rows[len(rows) - self._num_free(len(rows)) :])

    def export(self, design: ArrayLike) -> Tensor:
        """A design with the dtype and device of the bounds, still within them and its gaps."""
        rules, rows = self._rules, parsing.parse_rows(design, self.dim, "the design")
        free = rows[len(rules.fixed) :]
        kept = [j for j, gap in rules.gaps.items() if gap.holds(free[:, j])]
        free[:] = rules.cast(rules.variables.clip(free))
        for j in kept:
            if not rules.gaps[j].holds(free[:, j]):
                free[:, j] = rules.gaps[j].spread(free[:, j], np.ones(len(free)))
        return torch.from_numpy(rows).to(self.device, self.dtype)

    def check(self, q: int) -> None:
        """Raise an `InputError` with the reason, unless a design of q measurements exists."""
        self.evenly_spaced(q)

    def is_feasible(self, design: ArrayLike) -> bool:
        rules, rows = self._rules, parsing.parse_rows(design, self.dim, "the design")
        head, free = rows[: len(rules.fixed)], rows[len(rules.fixed) :]
        is_tied = (rules.cast(rows) == rules.cast(rows[:1]))[:, self._per_run].all()
        has_fixed = np.array_equal(rules.cast(head), rules.cast(rules.fixed))
        return bool(is_tied and has_fixed and rules.holds(free))

    def allows(self, others: ArrayLike, rows: ArrayLike, copies: int = 1) -> Tensor:
        """For each of G rows, whether `copies` of it and `others` obey gaps, pool and totals.

        `others` is the rest of the design, fixed rows included. Gaps among them are not checked.
        """
        rest = parsing.parse_rows(others, self.dim, "the other rows")
        trials = parsing.parse_rows(rows, self.dim, "the rows")
        return torch.from_numpy(self._rules.allows(rest, trials, check_count("copies", copies)))

    def sample(self, q: int, seed: int | None = None) -> Tensor:
        """A random feasible design. In a plain box it is uniform in unit coordinates."""
        num_free = self._num_free(q)
        return self._complete(sampling.random_rows(self._rules, num_free, resolve_seed(seed)))

    def evenly_spaced(self, q: int) -> Tensor:
        """The feasible design nearest to even steps from bound to bound in every variable."""
        return self._complete(sampling.even_rows(self._rules, self._num_free(q)))

    def candidate_rows(self, count: int, seed: int | None = None) -> Tensor:
        """Up to `count` distinct allowed rows that cover the space, its corners and its faces."""
        check_count("the number of candidates", count, MAX_CANDIDATES)
        return torch.from_numpy(sampling.candidate_rows(self._rules, count, resolve_seed(seed)))

    def labels(self, design: ArrayLike) -> list[list[Any]]:
        """A design's rows as Python values: floats, ints, and labels for categories."""
        columns = self._rules.variables.columns
        rows = parsing.parse_rows(design, self.dim, "the design").tolist()
        return [[c.label(value) for c, value in zip(columns, row, strict=True)] for row in rows]

    def to_dict(self) -> dict[str, Any]:
        """An exact description that JSON can hold. It leaves out the device."""
        rules, columns = self._rules, self._rules.variables.columns
        settings = {
            "dtype": str(self.dtype).removeprefix("torch."),
            "bounds": self.bounds.tolist(),
            "names": list(self.names),
            "log_scale": self.log_scale,
            "integer": [c.name for c in columns if c.integer],
            "categorical": {c.name: list(c.labels) for c in columns if c.labels},
            "choices": {c.name: list(c.choices) for c in columns if c.choices},
            "min_gap": {self.names[j]: size for j, size in rules.gap_sizes.items()},
            "row_constraints": rules.row.to_list(),
            "total_constraints": rules.total.to_list(),
            "fixed": rules.fixed.tolist(),
            "per_run": self.per_run,
            "pool": rules.pool and {"rows": rules.pool.to_list(), "replace": rules.pool.replace},
        }
        return ENVELOPE.wrap(settings)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        with ENVELOPE.opened(saved, "The saved design space") as (_, settings):
            dtype, pool = getattr(torch, settings.pop("dtype")), settings.pop("pool")
            for key in ("row_constraints", "total_constraints"):
                settings[key] = [LinearConstraint(**entry) for entry in settings[key]]
            space = cls(torch.tensor(settings.pop("bounds"), dtype=dtype), **settings)
            if pool is None:
                return space
            rows = parsing.parse_rows(pool["rows"], space.dim, "the candidates")
            return space._with_pool(rows, pool["replace"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DesignSpace) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        settings = self.to_dict() | {"version": None, "dtype": None}
        settings["pool"] = self._rules.pool and f"{len(self._rules.pool.rows)} rows"
        return f"DesignSpace({', '.join(f'{k}={v}' for k, v in settings.items() if v)})"

    def _with(self, **changes: Any) -> Self:
        space = copy.copy(self)
        space._rules = updated(self._rules, **changes)
        return space

    def _with_pool(self, candidates: np.ndarray, replace: bool) -> Self:
        variables = self._rules.variables
        rows, counts = np.unique(candidates, axis=0, return_counts=True)
        if len(stray := np.argwhere(variables.round(rows) != rows)):
            i, j = stray[0]
            raise InputError(
                f"A candidate has {rows[i, j]} for {self.names[j]!r}, which is not one of that "
                "variable's integers, choices or category indices."
            )
        pool = Pool(rows, counts * (np.inf if replace else 1.0), bool(replace), variables)
        return self._with(pool=pool.restocked(np.where(self._rules.row.holds(rows), pool.stock, 0)))

    def _batch(self, rows: ArrayLike) -> Tensor:
        batch = rows.double() if isinstance(rows, Tensor) else as_float64(rows, "the rows")
        if batch.shape[-1:] != (self.dim,):
            raise InputError(
                f"Expected rows of shape ... x {self.dim}, but got {tuple(batch.shape)}."
            )
        return batch

    def _num_free(self, q: int) -> int:
        num_fixed = len(self._rules.fixed)
        if check_count("q, the number of measurements", q, MAX_MEASUREMENTS) < num_fixed:
            raise InputError(
                f"q={q} is less than the {num_fixed} fixed measurements, which count towards it. "
                "Raise q."
            )
        if q > num_fixed and self._rules.pool is not None and not len(self._rules.pool.rows):
            raise InputError("Every candidate of the pool has been used. Add candidates.")
        return q - num_fixed

    def _complete(self, free: np.ndarray) -> Tensor:
        rows = feasibility.project_run(self._rules, free, self._per_run)
        return torch.from_numpy(np.concatenate([self._rules.fixed, rows]))


def as_space(space: DesignSpace | ArrayLike) -> DesignSpace:
    """A `DesignSpace` as it is, or the one with these bounds."""
    return space if isinstance(space, DesignSpace) else DesignSpace(space)


def _precision_of(values: ArrayLike) -> tuple[torch.dtype, torch.device]:
    if isinstance(values, Tensor) and values.is_floating_point():
        return values.dtype, values.device
    return torch.float64, torch.device("cpu")
