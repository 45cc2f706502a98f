"""The value of a study: one run's Fisher information under an emulator, added up over the runs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective
from botorch_bed.acquisition.laplace import laplace_terms
from botorch_bed.acquisition.task import Task
from botorch_bed.core.arrays import one_of_each
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import generator, normal_points, split_seed
from botorch_bed.critics.choice import learn_any_run
from botorch_bed.critics.coupled.learner import FEWEST_RUNS, of_designs
from botorch_bed.critics.coupled.runs import DrawDesigns, Runs
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.criterion import STEP
from botorch_bed.critics.emulator.first_fit import among
from botorch_bed.estimators.study import UNSUITED
from botorch_bed.inference.runs import Frame, Layout
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators.independence import disturbs_in_pairs
from botorch_bed.space import DesignSpace
from botorch_bed.space.stretching import moved, spread_rows
from botorch_bed.space.study import Study

_NUM_ROWS, _LONGEST_RUN, _NUM_CALLS = 192, 64, 128
_RADII = (0.0, 0.03, 0.07, 0.15)
_JUDGING = 16, 32  # anchors, and draws of the effects at each


@dataclass(frozen=True)
class StudyEmulation:
    """The runs and the training steps: all over the space, and then near the best schedules."""

    num_simulations: tuple[int, int] = (3072, 2048)  # where the user sets no limit
    num_training_steps: tuple[int, int] = (230, 190)
    later_rate: float = 0.008


class StudyCriterion:
    """Laplace's approximation to a study's EIG in nats, at each of a few thetas."""

    def __init__(
        self,
        emulator: RunSurrogate,
        model: SimulatorModel,
        study: Study,
        sizes: tuple[int, int],
        seed: int,
    ) -> None:
        frame, self.study = Frame(model.prior), study
        half = normal_points(sizes[0] // 2, model.prior.dim, seed)
        low, high = frame.x(model.prior.reference_draws).aminmax(dim=0)
        points = frame.nudged(torch.cat([half, -half]).clamp(low, high - STEP))
        self.informer, self.slopes = emulator.informer(points, sizes[1], seed), None
        self.counts = study.schedule.bincount().tolist()
        self.given = [study.given_to(index) for index in range(study.num_schedules)]
        if (targets := model.targets) is not None:
            values = targets.warp(targets(points))
            self.slopes = ((values[:, 1:] - values[:, :1]) / STEP).nan_to_num(0.0, 0.0, 0.0)

    def information(self, schedules: Tensor, index: int) -> Tensor:
        """`b x A x p x p`, if the runs on schedule `index` follow each of `b x q x d` instead."""
        return self.counts[index] * self.informer(schedules, self.given[index])

    def total(self, studies: Tensor) -> Tensor:
        """Of `b x num_schedules x q x d` studies."""
        parts = [self.information(own, index) for index, own in enumerate(studies.unbind(1))]
        return torch.stack(parts).sum(0)

    def terms(self, information: Tensor) -> Tensor:
        return laplace_terms(information, self.slopes)


class StudyObjective(Objective):
    """Its designs are `num_schedules x q x d`. Its emulator is trained when it is made."""

    def __init__(self, task: Task, study: Study, plan: StudyEmulation) -> None:
        super().__init__(task, 0)
        if task.model.prior.listed.any():
            raise InputError(
                "A study is designed for continuous parameters, but some of these take a few "
                "values only. Design one run at a time, without runs= and per_run."
            )
        self.study, self.plan = study, plan
        task.is_independent()
        rows, others = (task.space.sample(task.q, split_seed(task.seed, i)) for i in (0, 1))
        others = others.where(~task.space.is_per_run, rows)
        self.is_driven = task.pilot.rows_disturb = bool(task.pilot.rows_disturb) or (
            disturbs_in_pairs(task.runner, task.model.prior, rows, others, task.seed)
        )
        self.length = (
            task.q if self.is_driven else max(task.q, min(task.free_length(), _LONGEST_RUN))
        )
        task.pilot.longest_run = self.length
        # Short runs teach less, so there are more of them, and they are learned for longer.
        self.factor = min(4.0, max(1.0, _LONGEST_RUN / 2 / self.length))
        wanted = self.factor * sum(plan.num_simulations)
        self.share = self.factor * min(1.0, task.planned(int(wanted)) / wanted)
        if (count := int(self.share * plan.num_simulations[0])) < FEWEST_RUNS:
            raise task.too_few()
        seed = split_seed(task.seed, "study")
        emulator = learn_any_run(
            task.runner,
            task.model.prior,
            task.space,
            self._draw(None, seed),
            count=count,
            num_steps=int(self.factor**0.5 * plan.num_training_steps[0]),
            q=task.q,
            driven=self.is_driven,
            explored=True,
            seed=seed,
        )
        if emulator is None:
            raise InputError(UNSUITED)
        self.emulator = self.critic = emulator

    def criterion(self, sizes: tuple[int, int], seed: int) -> StudyCriterion:
        return StudyCriterion(self.emulator, self.task.model, self.study, sizes, seed)

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        criterion = self.criterion(_JUDGING, seed)
        return criterion.terms(criterion.total(designs))

    def estimate(self, design: Tensor) -> Estimate:
        criterion = self.criterion((4, 16), self.task.seed)
        return Estimate.from_terms(criterion.terms(criterion.total(design[None])), "point")

    def learn(self, designs: Tensor, progress: float) -> bool:
        """Near these `n x q x d` schedules."""
        task, plan, seed = self.task, self.plan, split_seed(self.task.seed, "study", 1)
        study = Study((len(designs),)).design(designs.flatten(0, 1))
        effort = Layout.of(study).effort(self.emulator, Frame(task.model.prior))
        wanted = int(self.share * plan.num_simulations[1] * effort**0.5)
        if (count := min(wanted, task.budget(wanted))) > 0:
            theta = task.model.prior.sample(count, seed)
            runs = Runs.simulate(task.runner, theta, self._draw(designs, seed), seed, _NUM_CALLS)
            steps = int(max(self.factor**0.5, effort) * plan.num_training_steps[1])
            self.emulator.learn(runs, num_steps=steps, seed=seed, rate=plan.later_rate)
        return count > 0

    def _draw(self, schedules: Tensor | None, seed: int) -> DrawDesigns:
        space, length = self.task.space, self.length
        if self.is_driven:
            centres = [None] if schedules is None else list(schedules)
            draws = [of_designs(space, length, centre) for centre in centres]
            return self._with_given(
                lambda count, seed: torch.cat(
                    [draw(count // len(draws) + 1, seed) for draw in draws]
                )[:count]
            )
        rows = spread_rows(space, _NUM_ROWS, seed)
        if schedules is not None:
            near = moved(space, among(schedules.flatten(0, 1))(_NUM_ROWS, seed), _RADII, seed)
            rows = torch.cat([near, among(rows)(_NUM_ROWS // 4, seed)])
        rows = torch.cat([rows, space.fixed.repeat(_NUM_ROWS // 24, 1)])
        return self._with_given(lambda count, seed: _runs_among(space, rows, count, length, seed))

    def _with_given(self, draw: DrawDesigns) -> DrawDesigns:
        if (given := self.study.given) is None:
            return draw

        def with_given(count: int, seed: int) -> Tensor:
            values = among(given)(count, split_seed(seed, "given"))[:, None]
            return draw(count, seed).where(values.isnan(), values)

        return with_given


def _runs_among(space: DesignSpace, rows: Tensor, count: int, length: int, seed: int) -> Tensor:
    """Runs of these rows. They repeat only if the space allows that, or there are too few."""
    rng = generator(seed, "runs")
    if not space.allows_repeats:
        rows = rows[one_of_each(rows[:, ~space.is_per_run])[0]]
    may_repeat = space.allows_repeats or len(rows) < length
    designs = rows[
        torch.multinomial(torch.ones(count, len(rows)), length, may_repeat, generator=rng)
    ]
    return designs.where(~space.is_per_run, designs[:, :1])
