"""Guided ES as an optimizer of any acquisition."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Comparison, Objective
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.optim.base import Optimizer, steps
from botorch_bed.optim.blocks import Blocks
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES

_REPORT_EVERY, _VISIT_EVERY = 10, 5
# On exact values, long steps can leave a narrow peak, so a share of short ones follows.
_FINE_SHARE, _FINE_SCALE = 0.3, 0.06
# The short steps shrink by one of these factors, to fit a peak that is narrower than they are.
_SHRINKAGES = tuple(0.2**power for power in range(5))
import os
K=lambda n,d: float(os.environ.get(n,d))


@dataclass(frozen=True, kw_only=True)
class GuidedAscent(Optimizer):
    """Each start climbs along the strategy's estimate of the gradient, in turn with the others.

    `rate` is about the share of a variable's range that a step moves it. It falls to 0, and the
    probes to `last_radius` of the strategy's. Where rows add up, at most `num_blocks` distinct
    rows are moved, each with its copies; with `None`, those of the start.
    """

    num_steps: int = 200
    strategy: GuidedES = GuidedES()
    rate: float | Tensor = 0.03
    last_radius: float = 0.3
    num_blocks: int | None = int(K("B",32))
    anneals: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.strategy, GuidedES):
            raise InputError(f"Expected a strategy such as GuidedES(), but got {self.strategy!r}.")

    def num_values(self, num_starts: int) -> int:
        return 2 * self.strategy.num_pairs * self.num_steps * num_starts

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        num_steps = self.num_steps * objective.num_values // self.num_values(len(starts))
        if not objective.is_exact:
            return self._climb(objective, starts, num_steps)
        fine = int(_FINE_SHARE * num_steps)
        ends = self._climb(objective, starts, num_steps - fine)
        return self._climb(objective, ends, fine, _FINE_SCALE)

    def _climb(
        self, objective: Objective, starts: Tensor, num_steps: int, scale: float = 1.0
    ) -> Tensor:
        task = objective.task
        climbers = [
            _Climber(self, objective, start, split_seed(task.seed, "climb", index, str(scale)))
            for index, start in enumerate(starts)
        ]
        for climber in climbers if scale < 1 and num_steps else ():
            climber.fit_to_peak(scale)
        for step, progress in steps(num_steps):
            objective.learn(torch.stack([climber.design for climber in climbers]), progress)
            for climber in climbers:
                climber.step(1 - progress if self.anneals else 1.0)
            if step % _REPORT_EVERY == 0 or step == num_steps - 1:
                best = max(climbers, key=lambda climber: climber.estimate().value)
                task.report(best.design, best.estimate(), objective.critic)
        return torch.stack([climber.end() for climber in climbers])


class _Climber:
    """One start."""

    def __init__(self, plan: GuidedAscent, objective: Objective, start: Tensor, seed: int) -> None:
        self.plan, self.objective, self.seed, space = plan, objective, seed, objective.task.space
        self.blocks = Blocks.single(start)
        if objective.adds_up:
            most = plan.num_blocks
            self.blocks = Blocks.thinned(space, start, most) if most else Blocks.tied(space, start)
        self.ascent = ProbingAscent(space, self.blocks.rows, plan.strategy, seed)
        self.rate, self.radius = plan.rate, 1.0
        self.visited, self.values = [start], torch.zeros(0, 2)
        self.guide: Tensor | None = None

    @property
    def design(self) -> Tensor:
        return self.blocks.design(self.ascent.design)

    def step(self, remaining: float) -> None:
        objective, ascent, seed = self.objective, self.ascent, self._next_seed()
        if ascent.search.takes_guides and (guide := objective.guide(self.design, seed)) is not None:
            self.guide = self.blocks.total(guide)
            if objective.is_smooth:
                unit=ascent.ascent.unit
                self.guide = self.guide * ~(((unit<=0)&(self.guide<0))|((unit>=1)&(self.guide>0)))
                self.guide = self.guide.sign()*self.guide.abs()**K('POW',0.5)
        ascent.follow(self.guide)
        last = K('LAST',0.05) if objective.is_smooth else self.plan.last_radius
        shrink = K('FIRST',1.0)*last**(1-remaining) if objective.is_smooth else (last + (1 - last) * remaining)
        probes = ascent.ask(self.radius * shrink)
        found = self._compare(probes.plus, probes.minus, seed)
        differences = found.plus - found.minus
        if objective.is_smooth:
            differences = differences / shrink
        ascent.tell(
            probes, _scaled(differences) if objective.is_exact else differences, self.rate * remaining
        )
        self.guide = None if found.credit is None else ascent.guide_from_credit(probes, found.credit)
        self.values = torch.cat([self.values, torch.stack([found.plus.mean(), found.minus.mean()])[None]])
        if objective.is_exact and len(self.values) % _VISIT_EVERY == 1:
            self.visited.append(self.design)

    def fit_to_peak(self, scale: float) -> None:
        """Shrink to `scale`, and further until some probe beats the design, if any does."""
        own, shrinkage = self.objective.terms(self.design[None], self.seed).mean(), 1.0
        for trial in _SHRINKAGES:
            found = self._compare(*self.ascent.ask(trial * scale**0.5)[1:], self.seed)
            if torch.maximum(found.plus, found.minus).max() > own:
                shrinkage = trial
                break
        # Probes must fit within the peak, but steps must still be able to cross it.
        self.radius = shrinkage * scale**0.5
        self.rate = self.rate * scale * min(1.0, shrinkage / _SHRINKAGES[1])

    def estimate(self) -> Estimate:
        """The recent value of its probes."""
        return Estimate.from_terms(self.values[-_REPORT_EVERY:], "point")

    def end(self) -> Tensor:
        if not self.objective.is_exact:
            return self.design
        designs = torch.stack([self.design, *self.visited])
        return designs[self.objective.best_of(designs)]

    def _compare(self, plus: Tensor, minus: Tensor, seed: int) -> Comparison:
        return self.objective.compare(self.blocks.design(plus), self.blocks.design(minus), seed)

    def _next_seed(self) -> int:
        return split_seed(self.seed, len(self.values))


def gen_candidates_guided_es(
    *args: Any, strategy: GuidedES | None = None, max_simulations: int | None = None, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    """`GuidedAscent` as `gen_candidates`. Give its two settings through `functools.partial`."""
    optimizer = GuidedAscent(strategy=strategy or GuidedES(), max_simulations=max_simulations)
    return optimizer(*args, **kwargs)


def _scaled(slopes: Tensor) -> Tensor:
    """At most 1 in size, so that neither the function's units nor a peak's far tail stall steps."""
    finite = slopes.double().nan_to_num(0.0, 0.0, 0.0)
    return finite / (finite.abs().max() or 1.0)
