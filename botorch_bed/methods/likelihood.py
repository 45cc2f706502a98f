"""Designing with the model's own likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.clock import Allowance
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.gradient import Route
from botorch_bed.methods.emulation import EmulatorDesign, is_independent, sorted_design
from botorch_bed.methods.likelihood_objective import (
    PILOT_SIMULATIONS,
    LikelihoodObjective,
    route_for,
)
from botorch_bed.methods.task import Found, Task
from botorch_bed.models.simulators.independence import cost_of_test
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES

_EMULATOR_SIMULATIONS, _FEWEST_FOR_EMULATOR = 20_000, 200
_NEAR_RATE, _FAR_RATE = 0.008, 0.05
_FEWEST_STEPS, _FEWEST_TERMS = 8, 16
_MOST_TERMS = {"pathwise": 192, "score function": 1024, None: 256}  # in a gradient, or a probe
_MOST_JUDGED = 12_000
_JUDGING_SHARE = 0.3


@dataclass(frozen=True)
class LikelihoodDesign:
    """Ascends a bound computed from the exact likelihood, from starts that an emulator finds.

    Gradients move rows, but cannot change how many sit at each place; the emulator's exchange
    moves do. It knows nothing of coupled rows, for which `num_restarts` plain starts race it. The
    gradient is pathwise, enumerated or by the score function, and is left to Guided ES where there
    is none. A moved design is kept only if it scores higher on shared random numbers.

    `max_work` limits the densities of single measurements to compute, and so the time.
    """

    num_steps: int = 60
    num_restarts: int = 3
    max_work: float = 2.5e8
    emulator: EmulatorDesign = EmulatorDesign()
    strategy: GuidedES = GuidedES(radius=0.02)

    def search(self, task: Task) -> Found:
        if task.model.likelihood is None:
            raise InputError(
                'method="likelihood" needs a model with a likelihood. Pass log_likelihood=, or use '
                'method="auto".'
            )
        by_row, route = is_independent(task), route_for(task)
        design = self._start(task, by_row, route)
        if task.budget(10**6) < PILOT_SIMULATIONS + 2 * _FEWEST_STEPS * _FEWEST_TERMS:
            return Found(design, "likelihood")
        by_row = by_row and (task.model.independent or task.q == 1 or _still_by_row(task, design))
        objective = LikelihoodObjective.suited_to(task, design, route)
        total = self.max_work / objective.work
        if objective.simulates:
            total = min(total, task.budget(500_000 if task.model.simulator.vectorized else 30_000))
        if not by_row:
            design, total = self._race(objective, design, total / 2), total / 2
        moved = self._ascend(objective, design, (1 - _JUDGING_SHARE) * total, _NEAR_RATE, by_row)
        best = _best_of(objective, [design, moved], _JUDGING_SHARE * total)
        return Found(sorted_design(task.space, best) if by_row else best, "likelihood")

    def _start(self, task: Task, by_row: bool, route: Route | None) -> Tensor:
        count = min(_EMULATOR_SIMULATIONS, int((1.0 if by_row else 0.3) * task.budget(10**6)))
        count = task.runner.in_time(count, _FEWEST_FOR_EMULATOR)
        emulator, num_rounds = self.emulator, 3
        # Fine placing is wasted where a pathwise gradient follows, or where rows are coupled.
        if route == "pathwise" or not by_row:
            steps, num_rounds = emulator.num_training_steps * 4 // 5, 2 if by_row else 1
            emulator = replace(emulator, num_training_steps=steps)
        return sorted_design(task.space, emulator.explore(task, count, num_rounds)[0])

    def _race(self, objective: LikelihoodObjective, design: Tensor, total: float) -> Tensor:
        space, q, seed = objective.task.space, objective.task.q, objective.task.seed
        drawn = [
            space.sample(q, split_seed(seed, "start", i)) for i in range(self.num_restarts - 1)
        ]
        starts = [design, space.evenly_spaced(q), *drawn]
        each = (1 - _JUDGING_SHARE) * total / len(starts)
        ends = [self._ascend(objective, start, each, _FAR_RATE, False) for start in starts]
        return _best_of(objective, [design, *ends], _JUDGING_SHARE * total)

    def _ascend(
        self, objective: LikelihoodObjective, start: Tensor, total: float, rate: float, tie: bool
    ) -> Tensor:
        """Climb on `total` terms. With `tie`, copies of a row move as one, which is less noisy."""
        task, space = objective.task, objective.task.space
        rows, which = _distinct(task, start) if tie else (start, torch.arange(len(start)))
        by_gradient = objective.route is not None
        per_step = 1 if by_gradient else 2 * self.strategy.num_pairs
        num_steps = min(self.num_steps, int(total / (per_step * _FEWEST_TERMS)))
        if num_steps < _FEWEST_STEPS or torch.equal(*space.bounds):
            return start
        count = min(_MOST_TERMS[objective.route], int(total / (per_step * num_steps)))
        seed = split_seed(task.seed, "ascent", task.runner.num_simulations, len(task.history))
        climb = _Climb(objective, which, count)
        ascent: UnitAscent | ProbingAscent = UnitAscent(space, rows, rate)
        if not by_gradient:
            ascent = ProbingAscent(space, rows, self.strategy, rate=rate, seed=seed)
        allowance = Allowance()
        for step in range(num_steps):
            remaining, step_seed = 1 - allowance.progress(step / num_steps), split_seed(seed, step)
            if not remaining:
                break
            if isinstance(ascent, UnitAscent):
                ascent.rate = rate * remaining
                ascent.step(climb.gradient(ascent.design, step_seed))
            else:
                ascent.anneal(remaining)
                probes = ascent.ask()
                ascent.tell(probes, climb.differences(probes.plus, probes.minus, step_seed))
        return ascent.design[which]


class _Climb(NamedTuple):
    """The objective as a function of distinct rows, which `which` lays out as a design."""

    objective: LikelihoodObjective
    which: Tensor
    size: int

    @torch.enable_grad()
    def gradient(self, rows: Tensor, seed: int) -> Tensor:
        space = self.objective.task.space
        unit = space.to_unit(rows).requires_grad_()
        value = self.objective.terms(space.from_unit(unit)[self.which], self.size, seed).mean()
        return torch.autograd.grad(value, unit)[0].nan_to_num(0.0, 0.0, 0.0)

    @torch.no_grad()
    def differences(self, plus: Tensor, minus: Tensor, seed: int) -> Tensor:
        def value(rows: Tensor, pair: int) -> Tensor:
            return self.objective.terms(rows[self.which], self.size, split_seed(seed, pair)).mean()

        return torch.stack([value(plus[i], i) - value(minus[i], i) for i in range(len(plus))])


def _still_by_row(task: Task, design: Tensor) -> bool:
    """Coupling may show only where rows crowd together. Untested, they count as coupled."""
    return task.budget(10**6) >= cost_of_test(task.runner) and is_independent(task, design)


def _distinct(task: Task, design: Tensor) -> tuple[Tensor, Tensor]:
    """The fixed rows and each other row once, where the space lets copies move together."""
    space, num_fixed = task.space, len(task.space.fixed)
    if space.couples_rows or not space.allows_repeats:
        return design, torch.arange(len(design))
    free, index = design[num_fixed:].unique(dim=0, return_inverse=True)
    return torch.cat([space.fixed, free]), torch.cat([torch.arange(num_fixed), index + num_fixed])


@torch.no_grad()
def _best_of(objective: LikelihoodObjective, designs: list[Tensor], total: float) -> Tensor:
    """The first design, unless another beats it on fresh random numbers that they all share."""
    task, count = objective.task, int(min(_MOST_JUDGED, total) / len(designs))
    if count < _FEWEST_TERMS or all(torch.equal(design, designs[0]) for design in designs):
        return designs[0]
    seed = split_seed(task.seed, "judging", len(task.history))
    terms = [objective.terms(design, count, seed) for design in designs]
    gains = [Estimate.from_terms(own - terms[0], "point") for own in terms]
    best = max(range(len(designs)), key=lambda i: gains[i].value - gains[i].stderr / 2)
    task.report(designs[best], Estimate.from_terms(terms[best], "point"))
    return designs[best]
