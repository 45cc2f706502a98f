"""Observed outcomes, with whatever scores thetas against them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_bed.critics import CriticFunction


@dataclass(frozen=True, eq=False)
class Evidence:
    """`q x m` outcomes of a design. `by_row` says that its rows are independent given theta.

    A critic trained on part of the prior counts only at thetas that `holds_at` accepts.
    """

    critic: CriticFunction
    design: Tensor
    y: Tensor
    by_row: bool = False
    holds_at: Callable[[Tensor], Tensor] | None = None

    @torch.no_grad()
    def __call__(self, theta: Tensor) -> Tensor:
        """The log-likelihood of `n x p` thetas, up to a constant."""
        scores = self.critic(theta[None], self.y[None], self.design)[0].double()
        if self.holds_at is not None:
            scores = scores.masked_fill(~self.holds_at(theta), -torch.inf)
        return scores.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def with_evidence(known: tuple[Evidence, ...], new: Evidence) -> tuple[Evidence, ...]:
    """Independent rows under one critic are pooled, so that hundreds cost one call."""
    for index, old in enumerate(known):
        if old.by_row and new.by_row and old.critic is new.critic:
            pooled = replace(
                new, design=torch.cat([old.design, new.design]), y=torch.cat([old.y, new.y])
            )
            return (*known[:index], *known[index + 1 :], pooled)
    return (*known, new)
