"""The bounds that normalise the critic for each outcome, by a sum over contrasts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.mi_bounds.base import Bound, log_mean_exp, log_sum_exp


class ContrastiveSum(NamedTuple):
    """Each outcome's score at its true theta, against an importance-sampled mean of exp(score).

    `others` holds `n x k` scores of contrasts plus their log weights, and a column may be the log
    sum of many. `own` is what the true theta would add as one of them. The sum is divided by the
    `num_draws` in it, or by nothing if that is `None` because the weights see to it.
    """

    joint: Tensor
    own: Tensor
    others: Tensor
    num_draws: int | None = None

    @classmethod
    def from_prior(cls, joint: Tensor, others: Tensor, num_draws: int) -> Self:
        """For contrasts from the prior, which need no weights."""
        return cls(joint, joint, others, num_draws)

    def lower(self) -> Tensor:
        """Terms with the true theta in the sum, a lower bound for any critic: InfoNCE, PCE, ACE."""
        every = torch.cat([self.own[..., None], self.others], -1)
        return self.joint - log_mean_exp(every) + (self._log_count(1) - math.log(every.shape[-1]))

    def upper(self) -> Tensor:
        """Terms without it, an upper bound if the scores are log-likelihoods: NMC, VNMC."""
        return self.joint - log_sum_exp(self.others) + self._log_count(0)

    def ceilings(self) -> Tensor:
        """What `lower` would be if no contrast could explain the outcome."""
        return self.joint - self.own + self._log_count(1)

    @torch.no_grad()
    def gaps(self) -> Tensor:
        """What the true theta adds to the log sum, which is much if the contrasts miss it."""
        return torch.nn.functional.softplus(self.own - log_sum_exp(self.others))

    def _log_count(self, num_true: int) -> float:
        return 0.0 if self.num_draws is None else math.log(self.num_draws + num_true)


def log_sum_blocks(blocks: Iterable[Tensor]) -> Tensor:
    """`n x k` blocks of contrasts as one `n x 1` column, holding one block at a time."""
    return reduce(torch.logaddexp, map(log_sum_exp, blocks))[..., None]


@dataclass(frozen=True)
class InfoNCE(Bound):
    """E [T_0 - log mean(exp T_0, ..., exp T_k)], a lower bound that stops at log(k + 1).

    It ignores any function of y alone, so a log-likelihood is a perfect critic: that is PCE.
    """

    kind = "lower"

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return ContrastiveSum.from_prior(joint, marginal, marginal.shape[-1]).lower()

    def ceiling(self, num_contrastive: int) -> float:
        return math.log(num_contrastive + 1)
