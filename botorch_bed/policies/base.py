"""What every policy offers: the next measurement, given those so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design, as_float64, as_observation
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.policies.placement import check_sequential, place, rowwise
from botorch_bed.space import DesignSpace, as_space

MAX_HORIZON = 200
# Takes n histories, as `n x t x d` designs and `n x t x m` outcomes, to the next `n x d` rows.
Chooser = Callable[[Tensor, Tensor], Tensor]


class Policy(ABC):
    """A rule for an experiment of `horizon` measurements in `space`, taken one at a time."""

    num_outcomes: int | None = None
    accepts_failures = True

    def __init__(self, space: DesignSpace | ArrayLike, horizon: int, seed: int = 0) -> None:
        self.space, self.seed = as_space(space).require_no_runs("A policy"), seed
        self.horizon = check_count("horizon", horizon, MAX_HORIZON)
        check_sequential(self.space, self.horizon)

    @abstractmethod
    def start(self, count: int, seed: int) -> Chooser:
        """A chooser for `count` experiments. Each call's histories must extend the last call's."""

    @one_thread()
    def next_design(self, design: ArrayLike = None, y: ArrayLike = None) -> Tensor:
        """The next `1 x d` row, after the `k x d` rows done so far gave `k x m` outcomes.

        It depends on the history alone, whose rows need not be those that were suggested.
        """
        rows, outcomes = self._history(design, y)
        if len(rows) >= self.horizon:
            raise InputError(
                f"This policy plans {self.horizon} measurements, and {len(rows)} have been taken. "
                "To go on, make a new policy for the model conditioned on them."
            )
        with torch.no_grad():
            return self.start(1, self.seed)(rows[None], outcomes[None])

    def _history(self, design: ArrayLike, y: ArrayLike) -> tuple[Tensor, Tensor]:
        rows = as_float64([] if design is None else design, "the design")
        outcomes = as_float64([] if y is None else y, "the observation")
        if not rows.numel() and not outcomes.numel():
            return rows.reshape(0, self.space.dim), outcomes.reshape(0, self.num_outcomes or 1)
        rows = as_design(rows, self.space.dim)
        readable = self.space.features(rows).isfinite().all(1)
        for name, labels in self.space.categories.items():
            column = rows[:, self.space.names.index(name)]
            readable &= torch.isin(column, torch.arange(len(labels)))
        if not readable.all():
            raise InputError(
                f"The row {rows[~readable][0].tolist()} has no meaning in {self.space}. Give a "
                "category as its index, and a positive value on a log scale."
            )
        return rows, as_observation(
            outcomes, len(rows), self.num_outcomes, allow_nan=self.accepts_failures
        )


class RandomPolicy(Policy):
    """Rows drawn uniformly from the space, whatever the outcomes."""

    def __init__(
        self, space: DesignSpace | ArrayLike, horizon: int, *, seed: int | None = None
    ) -> None:
        super().__init__(space, horizon, resolve_seed(seed))
        self._rowwise = rowwise(self.space)

    def start(self, count: int, seed: int) -> Chooser:
        def choose(design: Tensor, y: Tensor) -> Tensor:
            rows = self._rowwise.sample(count, split_seed(seed, design.shape[1]))
            return place(self.space, rows, design)

        return choose


class StaticPolicy(Policy):
    """The rows of a feasible `q x d` design, such as an optimized one, in their order."""

    def __init__(self, space: DesignSpace | ArrayLike, design: ArrayLike) -> None:
        self.space, self.seed = as_space(space), 0
        self.design = as_design(design, self.space.dim)
        self.horizon = len(self.design)
        if not self.space.is_feasible(self.design):
            raise InputError(f"This design breaks {self.space}. Pass space.project(design).")

    def start(self, count: int, seed: int) -> Chooser:
        def choose(design: Tensor, y: Tensor) -> Tensor:
            rows = self.design[design.shape[1]].repeat(count, 1)
            if (design == self.design[: design.shape[1]]).all():
                return rows
            check_sequential(self.space, self.horizon)
            return place(self.space, rows, design)

        return choose
