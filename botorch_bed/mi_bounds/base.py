"""What every bound on mutual information offers."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from botorch_bed.core.estimate import Estimate, Kind

# Below this, exp gives denormal floats, which are very slow on CPUs and add nothing to a sum.
_NEGLIGIBLE = -60.0


class Bound(ABC):
    """Turns a critic's scores into nats.

    `joint` holds n scores of each y with the theta that made it, and `marginal` `n x k` scores
    of each y with other thetas. Every bound is best at the log density ratio.
    """

    kind: ClassVar[Kind]
    needs_normalized_critic: ClassVar[bool] = False

    @abstractmethod
    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        """n terms whose mean is the value, and whose spread gives its standard error."""

    def value(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return self.terms(joint, marginal).mean()

    def critic_objective(self, joint: Tensor, marginal: Tensor) -> Tensor:
        """What the critic ascends."""
        return self.value(joint, marginal)

    def ceiling(self, num_contrastive: int) -> float:
        """The most that the value can be, with k scores in each row of `marginal`."""
        return math.inf

    def estimate(self, joint: Tensor, marginal: Tensor) -> Estimate:
        estimate = Estimate.from_terms(self.terms(joint, marginal), self.kind)
        return estimate.against_ceiling(self.ceiling(marginal.shape[-1]))


def log_mean_exp(scores: Tensor) -> Tensor:
    """Over the last dimension."""
    top = scores.detach().amax(-1, keepdim=True).nan_to_num(0.0, 0.0, 0.0)
    return (scores - top).clamp_min(_NEGLIGIBLE).exp().mean(-1).log() + top[..., 0]


def log_sum_exp(scores: Tensor) -> Tensor:
    """Over the last dimension. Faster than torch's when most scores are far below the best."""
    total = log_mean_exp(scores) + math.log(scores.shape[-1])
    return total.masked_fill(scores.detach().amax(-1).isneginf(), -torch.inf)


def split_scores(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal of `... x n x n` all-pairs scores, and the `... x n x (n - 1)` others."""
    n = scores.shape[-1]
    others = scores.flatten(-2)[..., 1:].unflatten(-1, (n - 1, n + 1))[..., :-1]
    return scores.diagonal(0, -2, -1), others.reshape(*scores.shape[:-1], n - 1)
