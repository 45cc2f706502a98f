"""Guided ES as an optimizer of any acquisition."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Comparison, Objective
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.optim.base import TIME_SHARE, Optimizer, steps
from botorch_bed.optim.blocks import Blocks
from botorch_bed.optim.probing import Gait, ProbingAscent
from botorch_bed.optim.strategies import GuidedES

_FOR_EXACT = Gait(GuidedES(), rate=0.03, last_radius=0.3)
_FOR_NOISY = Gait(GuidedES(radius=0.15), rate=0.08, last_radius=0.2)
# Long steps let rows cross from one cluster to another, as heat does in annealing. The guide of a
# smooth objective is good, so most probes can follow the latest alone.
_FOR_SMOOTH = Gait(
    GuidedES(radius=0.1, num_pairs=4, alpha=0.1, subspace_size=1),
    rate=0.15,
    last_radius=0.1,
    edge=0.3,
    guide_power=0.1,
)

_REPORT_EVERY, _VISIT_EVERY = 10, 5
_ROWS_RESTARTED = 64  # over all starts: among more rows, one that is stranded matters little
# Long steps can leave a narrow peak, so where values allow it, a share of short ones follows.
_EXACT_SHARE, _SMOOTH_SHARE = 0.3, 0.4
_EXACT_SCALE, _SMOOTH_RADIUS, _SMOOTH_RATE = 0.06, 0.25, 0.13
# The short steps shrink by one of these factors, to fit a peak that is narrower than they are.
_SHRINKAGES = tuple(0.2**power for power in range(5))


@dataclass(frozen=True, kw_only=True)
class GuidedAscent(Optimizer):
    """Each start climbs along the strategy's estimate of the gradient, in turn with the others.

    `rate` is about the share of a variable's range that a step moves it. It and the `strategy`
    suit the acquisition unless they are given, and both shrink as the search goes on, if it
    `anneals`. Where rows add up, at most `num_blocks` distinct rows move, each with its copies;
    with `None`, those of the start do. Where values are smooth and cost no simulation, a design
    of few rows climbs from random starts too, up to `num_restarts` in all.
    """

    num_steps: int = 140
    strategy: GuidedES | None = None
    rate: float | Tensor | None = None
    anneals: bool = True
    num_blocks: int | None = 32
    num_restarts: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_restarts", self.num_restarts)
        if not isinstance(self.strategy, GuidedES | None):
            raise InputError(f"Expected a strategy such as GuidedES(), but got {self.strategy!r}.")

    def num_values(self, num_starts: int) -> int:
        return 2 * (self.strategy or GuidedES()).num_pairs * self.num_steps * num_starts

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        num_steps = self.num_steps * objective.num_values // self.num_values(len(starts))
        share = _EXACT_SHARE if objective.is_exact else _SMOOTH_SHARE * objective.is_smooth
        fine = int(share * num_steps)
        climbers = [
            _Climber(self, objective, start, split_seed(objective.task.seed, "climb", index))
            for index, start in enumerate([*starts, *self._restarts(objective, len(starts), fine)])
        ]
        turn = 1 - share if fine else 1.0
        self._climb(objective, climbers, num_steps - fine, (0.0, turn))
        if fine:
            finalists = climbers
            if not objective.is_exact:
                # These steps are costly, so the best start gets them all.
                best = objective.best_of(torch.stack([climber.design for climber in climbers]))
                finalists, fine = [climbers[best]], fine * len(starts)
                if best >= len(starts):
                    climbers[0] = climbers[best]
            for climber in finalists:
                climber.shorten_steps()
            self._climb(objective, finalists, fine, (turn, 1.0))
        return torch.stack([climber.end() for climber in climbers[: len(starts)]])

    def _restarts(self, objective: Objective, num_given: int, fine: int) -> list[Tensor]:
        task = objective.task
        if not (objective.is_smooth and fine):
            return []
        num_free = max(1, task.q - len(task.space.fixed))
        count = min(self.num_restarts, num_free, _ROWS_RESTARTED // num_free)
        seeds = (split_seed(task.seed, "restart", index) for index in range(num_given, count))
        return [task.space.sample(task.q, seed) for seed in seeds]

    def _climb(
        self,
        objective: Objective,
        climbers: list["_Climber"],
        num_steps: int,
        span: tuple[float, float],
    ) -> None:
        task, (first, last) = objective.task, span
        for step, progress in steps(num_steps, TIME_SHARE * last):
            designs = torch.stack([climber.design for climber in climbers])
            objective.learn(designs, first + (last - first) * progress)
            for climber in climbers:
                climber.step(progress if self.anneals else 0.0)
            if step % _REPORT_EVERY == 0 or step == num_steps - 1:
                best = max(climbers, key=lambda climber: climber.estimate().value)
                task.report(best.design, best.estimate(), objective.critic)


class _Climber:
    """One start."""

    def __init__(self, plan: GuidedAscent, objective: Objective, start: Tensor, seed: int) -> None:
        self.objective, self.seed, space = objective, seed, objective.task.space
        self.blocks, most = Blocks.single(start), plan.num_blocks
        if objective.adds_up:
            self.blocks = Blocks.thinned(space, start, most) if most else Blocks.tied(space, start)
        gait = _FOR_EXACT if objective.is_exact else _FOR_NOISY
        gait = _FOR_SMOOTH if objective.is_smooth else gait
        gait = gait._replace(strategy=plan.strategy or gait.strategy)
        self.ascent = ProbingAscent(space, self.blocks.rows, gait, seed)
        self.rate = gait.rate if plan.rate is None else plan.rate
        self.radius = 1.0
        self.visited, self.values = [start], list[Tensor]()
        self.credited: Tensor | None = None

    @property
    def design(self) -> Tensor:
        return self.blocks.design(self.ascent.design) if self.values else self.visited[0]

    def step(self, progress: float) -> None:
        objective, ascent = self.objective, self.ascent
        seed, shrinkage = split_seed(self.seed, len(self.values)), ascent.gait.last_radius**progress
        guide = None
        if ascent.search.takes_guides:
            guide = objective.guide(self.blocks.design(ascent.design), seed)
        ascent.follow(self.credited if guide is None else self.blocks.total(guide))
        probes = ascent.ask(self.radius * shrinkage)
        found = self._compare(probes.plus, probes.minus, seed)
        slopes = (found.plus - found.minus) / shrinkage
        rate = self.rate * (1 - progress)
        ascent.tell(probes, _scaled(slopes) if objective.is_exact else slopes, rate)
        if found.credit is not None:
            self.credited = ascent.guide_from_credit(probes, found.credit)
        self.values.append(torch.stack([found.plus.mean(), found.minus.mean()]))
        if objective.is_exact and len(self.values) % _VISIT_EVERY == 1:
            self.visited.append(self.design)

    def shorten_steps(self) -> None:
        """On exact values, go back to the best design, and shrink until a probe beats it."""
        old, scale, seed = self.ascent, _EXACT_SCALE, split_seed(self.seed, "fine")
        start = self.end() if self.objective.is_exact else old.design
        self.ascent = ProbingAscent(old.space, start, old.gait, seed)
        if not self.objective.is_exact:
            self.radius, self.rate = _SMOOTH_RADIUS, self.rate * _SMOOTH_RATE
            return
        own, shrinkage = self.objective.terms(self.design[None], self.seed).mean(), 1.0
        for trial in _SHRINKAGES:
            probes = self.ascent.ask(trial * scale**0.5)
            found = self._compare(probes.plus, probes.minus, self.seed)
            if torch.maximum(found.plus, found.minus).max() > own:
                shrinkage = trial
                break
        # Probes must fit within the peak, but steps must still be able to cross it.
        self.radius = shrinkage * scale**0.5
        self.rate = self.rate * scale * min(1.0, shrinkage / _SHRINKAGES[1])

    def estimate(self) -> Estimate:
        """The recent value of its probes."""
        return Estimate.from_terms(torch.cat(self.values[-_REPORT_EVERY:]), "point")

    def end(self) -> Tensor:
        if not (self.objective.is_exact and self.values):
            return self.design
        designs = torch.stack([self.design, *self.visited])
        return designs[self.objective.best_of(designs)]

    def _compare(self, plus: Tensor, minus: Tensor, seed: int) -> Comparison:
        return self.objective.compare(self.blocks.design(plus), self.blocks.design(minus), seed)


def gen_candidates_guided_es(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """`GuidedAscent` as `gen_candidates`. Give its settings through `functools.partial`."""
    return GuidedAscent()(*args, **kwargs)


def _scaled(slopes: Tensor) -> Tensor:
    """At most 1 in size, so that neither the function's units nor a peak's far tail stall steps."""
    finite = slopes.double().nan_to_num(0.0, 0.0, 0.0)
    return finite / (finite.abs().max() or 1.0)
