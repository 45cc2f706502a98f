"""Coordinate exchange: one value of a design at a time, for acquisitions with little noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective
from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.coupled.learner import of_designs
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.base import TIME_SHARE, Optimizer, steps

_SCREENED_SHARE = 0.08  # of the values, for random designs to start from
_FIRST_RADIUS, _LAST_RADIUS = 0.3, 0.02
_LEAST_GAIN = 2e-3  # nats in a sweep


@dataclass(frozen=True, kw_only=True)
class CoordinateSearch(Optimizer):
    """Tries `num_trials` places for each value in turn, near it and far, and keeps the best.

    After up to `num_sweeps` it follows the acquisition's guide, if there is one, for `num_steps`
    at `rate`. It searches again each time that the acquisition has learned. `most_values` limits
    each search.
    """

    num_steps: int = 30
    num_sweeps: int = 8
    num_trials: int = 4
    most_values: int = 400
    rate: float = 0.02

    def num_values(self, num_starts: int) -> int:
        return self.most_values

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        task = objective.task
        for index in range(len(objective.efforts)):
            seed = split_seed(task.seed, "coordinates", index)
            objective.learn(starts[:1], index / len(objective.efforts))
            count = int(_SCREENED_SHARE * objective.num_values)
            pool = torch.cat([starts, _scattered(objective, count, seed)])
            best = pool[_values(objective, pool, seed).argmax()]
            task.report(best, objective.estimate(best), objective.critic)
            polishes = objective.guide(best, seed) is not None and task.space.continuous.any()
            left = objective.num_values - len(pool) - 2
            num_steps = min(self.num_steps, left // 3) if polishes else 0
            best = self._sweeps(objective, best, left - num_steps, seed)
            if num_steps:
                ends = torch.stack([best, self._polish(objective, best, num_steps, seed)])
                best = ends[objective.best_of(ends)]
            task.report(best, objective.estimate(best), objective.critic)
            starts = best.expand_as(starts)
        return starts

    def _sweeps(self, objective: Objective, design: Tensor, most: int, seed: int) -> Tensor:
        space, rng = objective.task.space, generator(seed, "trials")
        free = (space.bounds[0] < space.bounds[1]).expand_as(design).clone()
        free[: len(space.fixed)] = False
        places, allowance = free.nonzero(), Allowance(TIME_SHARE / 2)
        value, spent = _values(objective, design[None], seed)[0], 0
        planned = min(most, self.num_sweeps * self.num_trials * len(places))
        for sweep in range(4 * self.num_sweeps):
            before = value
            for row, column in places[torch.randperm(len(places), generator=rng)].tolist():
                if spent + self.num_trials > planned or allowance.is_spent():
                    return design
                radius = _FIRST_RADIUS * (_LAST_RADIUS / _FIRST_RADIUS) ** (spent / planned)
                trials = self._trials(objective, design, (row, column), radius, sweep, rng)
                if len(trials):
                    values, spent = _values(objective, trials, seed), spent + len(trials)
                    if values.max() > value:
                        value, design = values.max(), trials[values.argmax()]
            if value - before < _LEAST_GAIN:
                if radius < 3 * _LAST_RADIUS:
                    break
                spent += (planned - spent) // 2
        return design

    def _trials(
        self,
        objective: Objective,
        design: Tensor,
        place: tuple[int, int],
        radius: float,
        sweep: int,
        rng: torch.Generator,
    ) -> Tensor:
        """A step each way, then the bounds in every other sweep, then places all over."""
        space, luck = objective.task.space, torch.rand(self.num_trials, generator=rng).double()
        unit = space.to_unit(design).repeat(self.num_trials, 1, 1)
        near = unit[0][place] + radius * (0.5 + luck[0]) * torch.tensor([1.0, -1.0])
        ends = torch.tensor([0.0, 1.0] if sweep % 2 == 0 else [])
        count = self.num_trials - 2 - len(ends)
        far = (torch.arange(max(0, count)) + luck[1 : max(0, count) + 1]) / max(1, count)
        unit[:, *place] = torch.cat([near, ends, far])[: self.num_trials].clamp(0.0, 1.0)
        moved = design.repeat(len(unit), 1, 1)
        moved[:, place[0]] = space.snap(space.from_unit(unit[:, place[0]]))
        if space.couples_rows or not space.allows_repeats:
            moved = torch.stack([space.project(trial) for trial in moved])
        moved = moved.unique(dim=0)
        return moved[~torch.isclose(moved, design, 1e-9, 0).flatten(1).all(1)]

    def _polish(self, objective: Objective, design: Tensor, num_steps: int, seed: int) -> Tensor:
        space = objective.task.space
        ascent = UnitAscent(space, design)
        for step, progress in steps(num_steps - 1, 0.5):
            guide = objective.guide(ascent.design, split_seed(seed, "polish", step))
            assert guide is not None
            ascent.step(guide * space.continuous, self.rate * (1 - progress))
        return ascent.design


def _values(objective: Objective, designs: Tensor, seed: int) -> Tensor:
    return objective.terms(designs, seed).mean(1).nan_to_num(-torch.inf)


def _scattered(objective: Objective, count: int, seed: int) -> Tensor:
    task = objective.task
    designs = of_designs(task.space, task.q, None)(count, seed) if count else torch.zeros(0)
    return torch.cat([task.space.evenly_spaced(task.q)[None], designs])
