"""Coordinate exchange: one value of a design at a time, for acquisitions with little noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective
from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.coupled.learner import of_designs
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.base import TIME_SHARE, Optimizer, steps

# Of the values: for random designs to start from, and for short steps from the best end.
_SCREENED_SHARE, _FINE_SHARE = 0.06, 0.17
_TRIALS_AT_ONCE, _OVERSHOOT = 4, 0.1
_COARSE_RADII, _FINE_RADII = (0.25, 0.15, 0.1, 0.1), (0.07, 0.04, 0.025, 0.015)
_LEAST_GAIN, _HOPELESS = 0.02, 0.25  # nats: in a coarse sweep, and behind the best design


class _Point(NamedTuple):
    value: float
    design: Tensor


@dataclass(frozen=True, kw_only=True)
class CoordinateSearch(Optimizer):
    """Steps each value both ways, tries it at `num_jumps` other places, and keeps the best.

    It does so from up to `num_restarts` of the best random designs, and after each of up to
    `num_kicks` forced moves, within `most_values`. Then it
    follows the acquisition's guide for `num_steps` at `rate`, or takes short steps if there is
    none. It searches again each time that the acquisition has learned.
    """

    num_steps: int = 30
    num_jumps: int = 1
    num_restarts: int = 3
    num_kicks: int = 16
    most_values: int = 500
    rate: float = 0.02

    def num_values(self, num_starts: int) -> int:
        return self.most_values

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        task = objective.task
        for index in range(len(objective.efforts)):
            seed = split_seed(task.seed, "coordinates", index)
            objective.learn(starts[:1], index / len(objective.efforts))
            search = _Search(
                objective, seed, Allowance(TIME_SHARE / (len(objective.efforts) - index))
            )
            best = self._finely(search, self._coarsely(search, starts))
            task.report(best, objective.estimate(best), objective.critic)
            starts = best.expand_as(starts)
        return starts

    def _coarsely(self, search: "_Search", starts: Tensor) -> _Point:
        objective, task = search.objective, search.objective.task
        count = max(1, int(_SCREENED_SHARE * objective.num_values))
        scattered = of_designs(task.space, task.q, None)(count, search.seed)
        pool = torch.cat([starts, task.space.evenly_spaced(task.q)[None], scattered])
        values, order = search.values(pool).sort(descending=True)
        ends, limit = [], (1 - _FINE_SHARE) * objective.num_values
        task.report(pool[order[0]], objective.estimate(pool[order[0]]), objective.critic)
        for value, design in zip(values.tolist(), pool[order[: self.num_restarts]], strict=False):
            ends.append(search.climb(_Point(value, design), self.num_jumps, limit))
            if search.spent > limit / 3:
                break
        best = max(ends, key=lambda point: point.value)
        for _ in range(self.num_kicks):
            if search.spent + 1 < limit:
                best = max(best, search.kicked(best, limit), key=lambda point: point.value)
        return best

    def _finely(self, search: "_Search", point: _Point) -> Tensor:
        objective, space = search.objective, search.objective.task.space
        num_steps = min(self.num_steps, objective.num_values - search.spent - 1)
        ascent = UnitAscent(space, point.design)
        for step, progress in steps(num_steps if space.continuous.any() else 0, 0.5):
            guide = objective.guide(ascent.design, split_seed(search.seed, "polish", step))
            if guide is None:
                break
            ascent.step(guide * space.continuous, self.rate * (1 - progress))
        if ascent.num_steps:
            ends = torch.stack([point.design, ascent.design])
            return ends[objective.best_of(ends)]
        for index, radius in enumerate(_FINE_RADII):
            point = search.sweep(point, radius, 0, objective.num_values, inside=index % 2 == 1)
        return point.design


class _Search:
    """Values on one set of draws, and a count of them."""

    def __init__(self, objective: Objective, seed: int, allowance: Allowance) -> None:
        self.objective, self.seed, self.allowance, self.spent = objective, seed, allowance, 0
        self.space, self.rng = objective.task.space, generator(seed, "trials")

    def values(self, designs: Tensor) -> Tensor:
        self.spent += len(designs)
        return self.objective.terms(designs, self.seed).mean(1).nan_to_num(-torch.inf)

    def climb(self, point: _Point, num_jumps: int, limit: float) -> _Point:
        for sweep, radius in enumerate(_COARSE_RADII):
            before, point = point, self.sweep(point, radius, num_jumps, limit)
            if sweep and point.value - before.value < _LEAST_GAIN:
                break
        return point

    def kicked(self, point: _Point, limit: float) -> _Point:
        """Force one value elsewhere, and let the others make room for it before it moves again."""
        unit, place = self.space.to_unit(point.design), self._places(point.design)[0]
        unit[*place] = 0.2 + 0.7 * torch.rand((), generator=self.rng)
        if not len(trials := self._allowed(point.design, [unit])):
            return point
        moved = _Point(self.values(trials).item(), trials[0])
        moved = self.sweep(moved, _COARSE_RADII[1], 0, limit, inside=True, held=place)
        for radius in _COARSE_RADII[2:] + _FINE_RADII[:1]:
            before, moved = moved, self.sweep(moved, radius, 0, limit, inside=True)
            if 2 * moved.value - before.value < point.value - _HOPELESS:
                break
        return moved

    def sweep(
        self,
        point: _Point,
        radius: float,
        num_jumps: int,
        limit: float,
        *,
        inside: bool = False,
        held: list[int] | None = None,
    ) -> _Point:
        """Each free value once, or each that is `inside` its range, until `limit` is spent."""
        is_inside = ((self.space.to_unit(point.design) - 0.5).abs() < 0.5).tolist()
        places = [place for place in self._places(point.design) if place != held]
        groups = [[place] for place in places if is_inside[place[0]][place[1]]]
        # A value at a bound seldom leaves it, so several are tried at once.
        resting = [] if inside else [place for place in places if [place] not in groups]
        size = max(1, _TRIALS_AT_ONCE // max(1, num_jumps))
        groups += [resting[start : start + size] for start in range(0, len(resting), size)]
        for group in groups:
            unit = self.space.to_unit(point.design)
            moves = [move for i, j in group for move in self._trials(unit, i, j, radius, num_jumps)]
            trials = self._allowed(point.design, moves)
            if self.spent + len(trials) > limit or self.allowance.is_spent():
                break
            if len(trials) and (values := self.values(trials)).max() > point.value:
                point = _Point(values.max().item(), trials[values.argmax()])
        return point

    def _places(self, design: Tensor) -> list[list[int]]:
        """The row and the column of each free value, in random order."""
        free = (self.space.bounds[0] < self.space.bounds[1]).expand_as(design).clone()
        free[: len(self.space.fixed)] = False
        return free.nonzero()[torch.randperm(int(free.sum()), generator=self.rng)].tolist()

    def _trials(
        self, unit: Tensor, row: int, column: int, radius: float, num_jumps: int
    ) -> Iterator[Tensor]:
        """Steps; and with jumps, other places, the nearer bound, and swaps with its neighbours."""
        size, *luck = torch.rand(1 + num_jumps, generator=self.rng).tolist()
        own, step = unit[row, column].item(), radius * (0.6 + 0.8 * size)
        is_inside, levels = 0 < own < 1, [own + step, own - step]
        if not self.space.continuous[column]:
            levels += [own + 3 * step, own - 3 * step]
        if num_jumps:
            # Some jumps overshoot and land on a bound, but never on the one that it is at.
            low, high = -_OVERSHOOT * (own > 0), 1 + _OVERSHOOT * (own < 1)
            levels = [*levels, round(own)] if is_inside else []
            levels += [low + (high - low) * (i + u) / num_jumps for i, u in enumerate(luck)]
        for level in levels:
            moved = unit.clone()
            moved[row, column] = min(1.0, max(0.0, level))
            yield moved
        if is_inside and radius >= _COARSE_RADII[-1]:
            for other in self._neighbours(len(unit), row, column):
                moved = unit.clone()
                moved[row, column], moved[other] = unit[other], unit[row, column]
                yield moved

    def _neighbours(self, q: int, row: int, column: int) -> list[tuple[int, int]]:
        """The values before and after it in a sequence, such as of doses."""
        bounds, is_ordered = self.space.bounds, self.objective.task.pilot.rows_disturb is not False
        rows = [i for i in (row - 1, row + 1) if len(self.space.fixed) <= i < q and is_ordered]
        alike = (bounds == bounds[:, column, None]).all(0).tolist()
        columns = [j for j in (column - 1, column + 1) if 0 <= j < len(alike) and alike[j]]
        return [(i, column) for i in rows] + [(row, j) for j in columns]

    def _allowed(self, design: Tensor, units: list[Tensor]) -> Tensor:
        """The feasible designs there that differ from this one."""
        space, unit = self.space, torch.stack(units)
        changed = (unit != space.to_unit(design)).any(2, keepdim=True)
        trials = torch.where(changed, space.snap(space.from_unit(unit)), design)
        if space.couples_rows or not space.allows_repeats:
            trials = torch.stack([space.project(trial) for trial in trials])
        trials = trials.unique(dim=0)
        return trials[~torch.isclose(trials, design, 1e-9, 0).flatten(1).all(1)]
