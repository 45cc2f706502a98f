"""What every critic offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from botorch_bed.core.warp import Warp
from botorch_bed.mi_bounds import Bound
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

CriticFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
DrawRows = Callable[[int, int], Tensor]  # from a count and a seed to that many design rows
_NUM_CONTRASTIVE = 31
# Of a variable's range: a measurement taken just past a bound should not cost a new surrogate.
_MARGIN = 0.02


class Critic(nn.Module, ABC):
    """Scores how well a theta explains outcomes. At its best it is log p(y | theta) / p(y).

    `normalized` says that exp(score) has a prior mean of at most one, whatever the weights.
    `targets` is set if it scores only those functions of theta. Unless it `sees_design`, it holds
    only near the design that it was trained at.
    """

    normalized = False
    sees_design = True
    targets: Targets | None = None

    @abstractmethod
    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """`n x k` scores, for `n x q x m` outcomes of a `q x d` design, all in the user's units.

        theta is `n x k x p`, or `1 x k x p` to score every outcome against the same k.
        """

    def objective(self, theta: Tensor, y: Tensor, design: Tensor, bound: Bound) -> Tensor:
        """What training ascends, for a batch of `n x p` thetas and their outcomes."""
        return bound.critic_objective(*batch_scores(self, theta, y, design))

    def bound_to(self, prior: Prior, targets: Targets | None) -> Self:
        """Attach what cannot be saved with the weights."""
        return self

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """JSON from which `from_settings` makes a network that takes this one's weights."""

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self: ...


class Surrogate(Critic):
    """A critic whose score is a learned log-likelihood, so it serves any prior and later rounds.

    It takes rows in `space`, and `explored` says that it was trained over all of that, not just at
    some rows. `run_length` is the number of rows in the runs that it learned from. `by_row` says
    that it is a sum over rows, and so is only fitted to rows that have been tested as independent.
    One that `takes_gaps` leaves out an outcome that is NaN.
    """

    by_row = takes_gaps = False

    def __init__(self, space: DesignSpace, explored: bool, run_length: int | None) -> None:
        super().__init__()
        self.space, self.explored, self.run_length = space, explored, run_length

    @abstractmethod
    def sample(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        """`n x q x m` outcomes in the user's units, as a simulator would give."""

    @abstractmethod
    def refined(
        self, runner: Runner, prior: Prior, theta: Tensor, draw_rows: DrawRows, seed: int
    ) -> Self:
        """A copy fitted further, on a run of `runner.q` rows for each of `n x p` thetas.

        It must still hold over the rest of `prior`, and may spend some of the runs on that.
        """

    def covers_rows(self, rows: Tensor) -> bool:
        """Whether it can take these rows. Unless it is `explored`, it needs checking at them."""
        space, (low, high) = self.space, self.space.bounds
        margin = _MARGIN * (high - low)
        inside = ((rows >= low - margin) & (rows <= high + margin)).all(1)
        if not (inside | (rows[:, None] == space.fixed).all(2).any(1)).all():
            return False
        return bool((rows > 0)[:, [name in space.log_scale for name in space.names]].all())

    def covers_space(self, space: DesignSpace) -> bool:
        """Whether it was trained over all of this space, so that a search can rely on it."""
        if not self.explored or self.space.names != space.names:
            return False
        (low, high), (least, most) = self.space.bounds, space.bounds
        return bool((low <= least).all() and (high >= most).all())

    def covers_runs(self, length: int, *, promised: bool) -> bool:
        """Without a promise of independence, only the length that was tested is known to hold."""
        return promised or length == self.run_length


class RowSurrogate(Surrogate):
    """A surrogate that says how far apart any two thetas put each row's outcomes."""

    theta_warp: Warp
    y_warp: Warp

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many numbers it works out for one theta at one row."""

    @abstractmethod
    def geometry(self, warped: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Where each of n warped thetas puts each of G rows, and the metric there: `n x G x r`.

        For close thetas, the sum of metric * (difference in position)² is twice the KL divergence.
        """


CriticFactory = Callable[[Prior, Targets | None, DesignSpace, Tensor], Critic]


def batch_scores(
    critic: CriticFunction,
    theta: Tensor,
    y: Tensor,
    design: Tensor,
    num_contrastive: int = _NUM_CONTRASTIVE,
) -> tuple[Tensor, Tensor]:
    """Each outcome's score with its own theta, and with the next few thetas of the batch."""
    shifts = torch.arange(min(len(theta), num_contrastive + 1))
    scores = critic(theta[(torch.arange(len(theta))[:, None] + shifts) % len(theta)], y, design)
    return scores[:, 0], scores[:, 1:]
