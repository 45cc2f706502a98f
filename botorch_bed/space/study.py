"""Studies: groups of runs, the values that are given for them, and what a design costs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.space.design import Design
from botorch_bed.space.design_space import DesignSpace
from botorch_bed.space.parsing import by_column

MOST_SCHEDULES = 8  # further groups share these, so that a search does not grow with their number
Runs = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Study:
    """The number of runs in each group; and `N x d` values that are given, or NaN, for each run."""

    sizes: tuple[int, ...]
    given: Tensor | None = None

    @classmethod
    def checked(
        cls, runs: Runs, given: Mapping[Any, ArrayLike] | None, space: DesignSpace, q: int
    ) -> Self:
        if isinstance(runs, Integral):
            runs = [1] * check_count("runs", runs, MAX_MEASUREMENTS)
        if isinstance(runs, str) or np.ndim(runs) != 1 or not np.size(runs):
            raise InputError(
                "Expected runs to list the number in each group, such as [16, 16], or to be a "
                f"number of runs, but got {runs!r}."
            )
        sizes = tuple(check_count("the runs of a group", size) for size in np.array(runs).tolist())
        check_count("the measurements of all runs together", sum(sizes) * q, MAX_MEASUREMENTS)
        return cls(sizes, _parse_given(given, space, sizes) if given else None)

    @property
    def num_runs(self) -> int:
        return sum(self.sizes)

    @cached_property
    def group(self) -> Tensor:
        """Each run's group."""
        return torch.repeat_interleave(torch.tensor(self.sizes))

    @cached_property
    def firsts(self) -> Tensor:
        """Each group's first run."""
        return torch.searchsorted(self.group, torch.arange(len(self.sizes)))

    @cached_property
    def schedule(self) -> Tensor:
        """Each run's schedule. Groups that must share one have the nearest given values."""
        ranks = torch.arange(count := len(self.sizes))
        if self.given is not None and count > MOST_SCHEDULES:
            ranks = self.given[self.firsts].nan_to_num(0.0).unique(dim=0, return_inverse=True)[1]
            ranks = ranks.argsort(stable=True).argsort()
        return (ranks * min(count, MOST_SCHEDULES) // count)[self.group]

    @property
    def schedule_of_group(self) -> Tensor:
        return self.schedule[self.firsts]

    @property
    def num_schedules(self) -> int:
        return min(len(self.sizes), MOST_SCHEDULES)

    @property
    def given_columns(self) -> list[int]:
        return [] if self.given is None else (~self.given[0].isnan()).nonzero()[:, 0].tolist()

    def given_to(self, schedule: int) -> Tensor | None:
        """The given values of the runs that follow this schedule, in order of size."""
        if self.given is None:
            return None
        own = self.given[self.schedule == schedule]
        return own[own[:, self.given_columns[0]].argsort()]

    def schedules_from(self, by_group: Tensor) -> Tensor:
        """`num_schedules x q x d`, from `groups x q x d` in which those that share one agree."""
        schedules = by_group.new_empty(self.num_schedules, *by_group.shape[1:])
        return schedules.index_copy(0, self.schedule_of_group, by_group)

    def rows(self, schedules: Tensor) -> Tensor:
        """Every measurement, run after run, from `num_schedules x q x d` schedules."""
        runs = schedules[self.schedule.to(schedules.device)]
        if self.given is not None:
            given = self.given[:, None].to(runs)
            runs = runs.where(given.isnan(), given)
        return runs.flatten(0, 1)

    def design(self, rows: Tensor) -> Design:
        run = torch.arange(self.num_runs).repeat_interleave(len(rows) // self.num_runs)
        return Design(rows, run)

    def to_dict(self) -> dict[str, Any]:
        columns = {} if self.given is None else dict(enumerate(self.given.T.tolist()))
        return {"runs": list(self.sizes), "given": [[j, columns[j]] for j in self.given_columns]}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], dim: int) -> Self:
        given = torch.full((sum(saved["runs"]), dim), torch.nan, dtype=torch.float64)
        for column, values in saved["given"]:
            given[:, column] = torch.tensor(values, dtype=torch.float64)
        return cls(tuple(saved["runs"]), given if saved["given"] else None)


def _parse_given(
    given: Mapping[Any, ArrayLike], space: DesignSpace, sizes: tuple[int, ...]
) -> Tensor:
    if not isinstance(given, Mapping):
        raise InputError(f'Expected given by name, as in {{"weight": [55, 80]}}, not {given!r}.')
    table = torch.full((sum(sizes), space.dim), torch.nan, dtype=torch.float64)
    for j, listed in by_column(given, space.names, "given").items():
        name, (low, high) = space.names[j], space.bounds[:, j].tolist()
        if labels := space.categories.get(name):
            if unknown := [label for label in listed if label not in labels]:
                raise InputError(
                    f"given has {unknown[0]!r} for {name!r}, which is none of {labels}."
                )
            listed = [labels.index(label) for label in listed]
        values = as_float64(listed, f"the given {name!r}").flatten()
        if len(values) not in (len(sizes), sum(sizes)):
            raise InputError(
                f"Expected a given {name!r} for each of the {len(sizes)} groups, or for each of "
                f"the {sum(sizes)} runs, but got {len(values)}."
            )
        if not (inside := (low <= values) & (values <= high)).all():
            raise InputError(
                f"A given {name!r} is {values[~inside][0]:g}, outside its bounds of {low:g} to "
                f"{high:g}. Correct it, or widen them."
            )
        is_each = len(values) == sum(sizes)
        table[:, j] = values if is_each else values.repeat_interleave(torch.tensor(sizes))
    return table


@dataclass(frozen=True)
class Cost:
    """A function of all of a design's rows, and the `most` that it may be."""

    function: Callable[[np.ndarray], float]
    most: float

    @classmethod
    def checked(cls, cost: Any, max_cost: Any) -> Self | None:
        if cost is None and max_cost is None:
            return None
        if not callable(cost):
            raise InputError(
                "Expected cost to be a function of the design's rows, such as "
                f"lambda design: 20 * len(design), but got {cost!r}."
            )
        if not (isinstance(max_cost, Real) and 0 < float(max_cost) < math.inf):
            raise InputError(f"With cost, expected max_cost to be above 0, but got {max_cost!r}.")
        return cls(cost, float(max_cost))

    def __call__(self, rows: Tensor) -> float:
        given = self.function(rows.detach().cpu().double().numpy().copy())
        value = as_float64(given, "the cost")
        if value.numel() != 1 or not value >= 0:
            raise InputError(
                "Expected cost to give one number of at least 0 for the whole design, but got "
                f"{given!r} for {len(rows)} rows. Add up the costs of the rows."
            )
        return value.item()

    def too_dear(self, least: float) -> InputError:
        return InputError(
            f"The cheapest design found costs {least:g}, but max_cost is {self.most:g}. Raise it."
        )
