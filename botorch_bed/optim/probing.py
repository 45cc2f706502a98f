"""Moving a design uphill by the values of designs around it."""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

# A probe of a discrete variable must often reach the next value, so it keeps this share of a step.
_DISCRETE_REACH, _WIDEST_REACH = 0.7, 0.4
_ROWS_TO_COUNT = 256


class Probes(NamedTuple):
    """P steps in the free coordinates, and the `P x q x d` designs to either side."""

    steps: Tensor
    plus: Tensor
    minus: Tensor


class ProbingAscent:
    """Ask for probes, tell their differences in value, and the design takes a step.

    The step follows the strategy's estimate alone. A guide only shapes where it probes.
    """

    def __init__(self, space: DesignSpace, start: Tensor, strategy: GuidedES, seed: int) -> None:
        self.space, self.strategy, self.ascent = space, strategy, UnitAscent(space, start)
        self.free = (space.bounds[0] < space.bounds[1]).expand(start.shape).clone()
        self.free[: len(space.fixed)] = False
        self.least = (_least_radii(space) / strategy.radius).expand(start.shape)[self.free]
        self.search, self.rng = strategy.start(int(self.free.sum())), generator(seed, "probes")

    @property
    def design(self) -> Tensor:
        return self.ascent.design

    def follow(self, guide: Tensor | None) -> None:
        """Lean the next probes towards this guess at the gradient, in unit coordinates."""
        if guide is not None:
            unit = self.ascent.unit
            guide = guide.double() * ~(((unit <= 0) & (guide < 0)) | ((unit >= 1) & (guide > 0)))
            # A root spreads the probes over all rows, or the steepest would take the whole step.
            guide = (guide.sign() * guide.abs().sqrt())[self.free].nan_to_num(0.0, 0.0, 0.0)
        self.search.follow(guide)

    def ask(self, shrinkage: float = 1.0) -> Probes:
        """Probes at this share of the strategy's radius."""
        steps = self.search.draw(self.strategy.num_pairs, self.rng)
        reach = self.least.clamp_min(shrinkage)
        return Probes(steps, *self._moved(torch.cat([steps, -steps]) * reach).chunk(2))

    def guide_from_credit(self, probes: Probes, credit: Tensor) -> Tensor:
        """A gradient from `P x q` shares of each pair's difference, one for each row."""
        shares = credit.double()[:, :, None].expand_as(probes.plus)[:, self.free]
        guide = torch.zeros(self.free.shape, dtype=torch.float64)
        guide[self.free] = (shares * probes.steps).sum(0) / (2 * probes.steps.square().sum(0))
        return guide

    def tell(self, probes: Probes, differences: Tensor, rate: float | Tensor) -> None:
        differences = differences.double().nan_to_num(0.0, 0.0, 0.0)
        gradient = torch.zeros(self.free.shape, dtype=torch.float64)
        gradient[self.free] = self.search.update(probes.steps, differences)
        self.ascent.step(gradient, rate)

    def _moved(self, steps: Tensor) -> Tensor:
        moves = torch.zeros(len(steps), *self.free.shape, dtype=torch.float64)
        moves[:, self.free] = steps
        designs = self.space.snap(self.space.from_unit((self.ascent.unit + moves).clamp(0.0, 1.0)))
        designs[:, : len(self.space.fixed)] = self.space.fixed
        return designs


def _least_radii(space: DesignSpace) -> Tensor:
    if space.continuous.all():
        return torch.zeros(space.dim)
    columns = space.candidate_rows(_ROWS_TO_COUNT, 0).T
    steps = torch.tensor([max(1, len(column.unique()) - 1) for column in columns])
    return (_DISCRETE_REACH / steps).clamp_max(_WIDEST_REACH) * ~space.continuous
