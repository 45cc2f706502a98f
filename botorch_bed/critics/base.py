"""What every critic offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from botorch_bed.mi_bounds import Bound
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.space import DesignSpace

CriticFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
_NUM_CONTRASTIVE = 31


class Critic(nn.Module, ABC):
    """Scores how well a theta explains outcomes. At its best it is log p(y | theta) / p(y).

    `normalized` says that exp(score) has a prior mean of at most one, whatever the weights.
    `targets` is set if it scores only those functions of theta.
    """

    normalized = False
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
