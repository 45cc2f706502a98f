"""Moving a design uphill by the values of designs around it."""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

# A probe of a discrete variable must often reach the next value, so it keeps this share of a step.
_DISCRETE_REACH = 0.4
_ROWS_TO_COUNT = 256


class Gait(NamedTuple):
    """How a design probes and steps.

    Attributes:
        rate: About the share of a variable's range that a step moves it.
        last_radius: The share of the strategy's radius at which probes end.
        edge: The share to which probes and steps shrink beside a bound. Responses to a time or a
            dose often change fastest there, and a narrow peak would be stepped over.
        guide_power: A low power of the guide spreads probes over all rows, where the steepest
            would otherwise take the whole step.
    """

    strategy: GuidedES
    rate: float
    last_radius: float
    edge: float = 1.0
    guide_power: float = 0.5


class Probes(NamedTuple):
    """P steps in the free coordinates, and the `P x q x d` designs to either side."""

    steps: Tensor
    plus: Tensor
    minus: Tensor


class ProbingAscent:
    """Ask for probes, tell their differences in value, and the design takes a step.

    The step follows the strategy's estimate alone. A guide only shapes where it probes.
    """

    def __init__(self, space: DesignSpace, start: Tensor, gait: Gait, seed: int) -> None:
        self.space, self.gait, self.ascent = space, gait, UnitAscent(space, start)
        self.free = (space.bounds[0] < space.bounds[1]).expand(start.shape).clone()
        self.free[: len(space.fixed)] = False
        self.least = _least_radii(space).double().expand(start.shape)[self.free]
        self.search, self.rng = gait.strategy.start(int(self.free.sum())), generator(seed, "probes")

    @property
    def design(self) -> Tensor:
        return self.ascent.design

    def follow(self, guide: Tensor | None) -> None:
        """Lean the next probes towards this guess at the gradient, in unit coordinates."""
        if guide is not None:
            unit = self.ascent.unit
            blocked = ((unit <= 0) & (guide < 0)) | ((unit >= 1) & (guide > 0))
            guide = guide.double() * self._pace() * ~blocked
            guide = (guide.sign() * guide.abs() ** self.gait.guide_power)[self.free].nan_to_num(
                0.0, 0.0, 0.0
            )
        self.search.follow(guide)

    def ask(self, shrinkage: float = 1.0) -> Probes:
        """Probes at this share of the strategy's radius."""
        steps = self.search.draw(self.gait.strategy.num_pairs, self.rng)
        reach, discrete = shrinkage * self._pace()[self.free], self.least > 0
        if discrete.any():
            usual = steps[:, discrete].square().mean().sqrt()
            reach = torch.where(discrete, reach.maximum(self.least / usual), reach)
        if discrete.any() and not discrete.all():
            # A jump in one variable would drown the slopes of the others, so they take turns.
            turns = torch.arange(len(steps)) + self.ascent.num_steps
            steps = steps * (discrete == (turns[:, None] % 2 == 1))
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
        self.ascent.step(gradient, rate * self._pace())

    def _pace(self) -> Tensor:
        """The share of a probe's and a step's length that each coordinate takes."""
        unit = self.ascent.unit
        squared = (4 * unit * (1 - unit) + self.gait.edge**2).clamp_max(1.0)
        return squared.sqrt().where(self.space.continuous, 1.0)

    def _moved(self, steps: Tensor) -> Tensor:
        moves = torch.zeros(len(steps), *self.free.shape, dtype=torch.float64)
        moves[:, self.free] = steps
        return self.space.designs_at(self.ascent.unit + moves)


def _least_radii(space: DesignSpace) -> Tensor:
    if space.continuous.all():
        return torch.zeros(space.dim)
    columns = space.candidate_rows(_ROWS_TO_COUNT, 0).T
    steps = torch.tensor([max(1, len(column.unique()) - 1) for column in columns])
    return _DISCRETE_REACH / steps * ~space.continuous
