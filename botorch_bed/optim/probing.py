"""Moving a design uphill by the values of designs around it."""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

# A probe of a discrete variable must often reach the next value.
_DISCRETE_REACH = 4.0
_MEMORY = 0.95


class Probes(NamedTuple):
    """P steps in the free coordinates, and the `P x q x d` designs to either side."""

    steps: Tensor
    plus: Tensor
    minus: Tensor


class ProbingAscent:
    """Ask for probes, tell their differences in value, and the design takes a step.

    With `trust_guide` the step follows the guide, and the noisier estimate of the strategy is
    mixed in only as far as it shows the guide to be biased.
    """

    def __init__(
        self,
        space: DesignSpace,
        start: Tensor,
        strategy: GuidedES,
        *,
        rate: float,
        seed: int,
        trust_guide: bool = False,
    ) -> None:
        self.space, self.strategy, self.full_rate = space, strategy, rate
        self.ascent = UnitAscent(space, start, rate)
        self.free = (space.bounds[0] < space.bounds[1]).expand(start.shape).clone()
        self.free[: len(space.fixed)] = False
        self.reach = torch.where(space.continuous, 1.0, _DISCRETE_REACH).expand(start.shape)[
            self.free
        ]
        self.search = strategy.start(int(self.free.sum()))
        self.trust_guide = trust_guide and self.search.takes_guides
        self.rng = generator(seed, "probes")
        self.bias, self.scatter = torch.zeros(self.search.size, dtype=torch.float64), 0.0

    @property
    def design(self) -> Tensor:
        return self.ascent.design

    def anneal(self, remaining: float) -> None:
        """Shrink steps and probes as `remaining` falls from 1 to 0."""
        self.ascent.rate = self.full_rate * remaining
        self.search.radius = self.strategy.radius * (0.3 + 0.7 * remaining)

    def ask(self, num_pairs: int | None = None) -> Probes:
        steps = self.search.draw(num_pairs or self.strategy.num_pairs, self.rng)
        moves = torch.zeros(len(steps), *self.free.shape, dtype=torch.float64)
        moves[:, self.free] = steps * self.reach
        unit = (self.ascent.unit + torch.stack([moves, -moves])).clamp(0.0, 1.0)
        designs = self.space.snap(self.space.from_unit(unit))
        designs[:, :, : len(self.space.fixed)] = self.space.fixed
        return Probes(steps, *designs)

    def guide_from_credit(self, probes: Probes, credit: Tensor) -> Tensor:
        """A gradient from `P x q` shares of each pair's difference, one for each row."""
        shares = credit.double()[:, :, None].expand_as(probes.plus)[:, self.free]
        guide = torch.zeros(self.free.shape, dtype=torch.float64)
        guide[self.free] = (shares * probes.steps).sum(0) / (2 * probes.steps.square().sum(0))
        return guide

    def tell(self, probes: Probes, differences: Tensor, guide: Tensor | None = None) -> None:
        """`guide`, in unit coordinates, is any guess at the gradient."""
        differences = differences.double().nan_to_num(0.0, 0.0, 0.0)
        guess = None if guide is None else guide[self.free].double().nan_to_num(0.0, 0.0, 0.0)
        direction = self.search.gradient(probes.steps, differences)
        if self.trust_guide and guess is not None:
            direction = guess + self._correction(self.search.scale(direction, -1.0) - guess)
        self.search.update(probes.steps, differences, guess)
        gradient = torch.zeros(self.free.shape, dtype=torch.float64)
        gradient[self.free] = direction
        self.ascent.step(gradient)

    def _correction(self, residual: Tensor) -> Tensor:
        """The residual, shrunk to nothing while its running mean is within its own noise."""
        self.bias.lerp_(residual, 1 - _MEMORY)
        self.scatter = _MEMORY**2 * self.scatter + ((1 - _MEMORY) * residual.norm().item()) ** 2
        return residual * max(0.0, 1 - 1.3 * self.scatter / (self.bias.norm().item() ** 2 + 1e-30))
