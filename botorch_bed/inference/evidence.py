"""Observed outcomes, with whatever scores thetas against them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from botorch_bed.critics import CriticFunction
from botorch_bed.space import Design


@dataclass(frozen=True, eq=False)
class Evidence:
    """`q x m` outcomes of a design. Each of its runs is scored apart, and the scores are added.

    `by_row` says that the critic is a sum over rows, so that one call does for all runs.
    A critic trained on part of the prior counts only at thetas that `holds_at` accepts.
    """

    critic: CriticFunction
    design: Design
    y: Tensor
    by_row: bool = False
    holds_at: Callable[[Tensor], Tensor] | None = None

    @torch.no_grad()
    def __call__(self, theta: Tensor) -> Tensor:
        """The log-likelihood of `n x p` thetas, up to a constant."""
        parts = [self.critic(theta[None], y[None], rows)[0].double() for y, rows in self._calls]
        scores = sum(parts[1:], parts[0])
        if self.holds_at is not None:
            scores = scores.masked_fill(~self.holds_at(theta), -torch.inf)
        return scores.nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    @cached_property
    def _calls(self) -> list[tuple[Tensor, Tensor]]:
        if self.by_row:
            return [(self.y, self.design.rows)]
        return [(self.y[group], self.design.rows[group]) for group in self.design.groups()]


def with_evidence(known: tuple[Evidence, ...], new: Evidence) -> tuple[Evidence, ...]:
    """Runs that are scored alike are pooled, so that hundreds of independent rows cost one call."""
    for index, old in enumerate(known):
        if old.critic is new.critic and (old.by_row, old.holds_at) == (new.by_row, new.holds_at):
            pooled = replace(new, design=old.design + new.design, y=torch.cat([old.y, new.y]))
            return (*known[:index], *known[index + 1 :], pooled)
    return (*known, new)
