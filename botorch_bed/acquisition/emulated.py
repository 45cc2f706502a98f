"""Acquisitions on an emulator of single rows, whose values cost no simulation."""

import math

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, RowTable
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.learner import Emulation, EmulatorLearner
from botorch_bed.critics.emulator.separation import Separation, SeparationTable
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators.independence import cost_of_test

_FEWEST_TO_EXPLORE = 80
_EXPLORED_SHARE = 0.92  # of the budget; the rest is simulated at the final design
_MOST_ESTIMATED_ROWS = 5000


def affords_emulator(task: Task) -> bool:
    """Whether enough is left to train one, and then to test the rows of its design."""
    needed = _FEWEST_TO_EXPLORE + cost_of_test(task.runner)
    return task.budget(needed) >= needed


class qSeparation(DesignAcquisition):
    """How far apart an emulator puts the outcomes of rival thetas: about the EIG, in nats.

    It is for independent measurements, and a search trains its emulator, on at most
    `max_simulations`, unless it is given one. `efforts` are for the searches on a given one.
    `num_anchors` of the `num_draws` thetas play the truth. Without `tests_rows` nothing checks
    that the rows are independent, which is enough for a start.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        emulator: Emulation | Emulator | None = None,
        max_simulations: int | None = None,
        num_draws: int = 1024,
        num_anchors: int = 256,
        efforts: tuple[float, ...] = (1.0, 2.0),
        tests_rows: bool = True,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.source, self.adds_up = emulator or Emulation(), True
        self.max_simulations, self.num_draws = max_simulations, num_draws
        self.num_anchors, self.efforts, self.tests_rows = num_anchors, efforts, tests_rows
        self.learned = [self.source] if isinstance(self.source, Emulator) else []

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if not self.learned:
            raise InputError(
                "qSeparation has no emulator until a search has trained one. Give optimize_acqf "
                "batch_initial_conditions, or give qSeparation an emulator."
            )
        criterion = self.criterion(self.learned[-1], self.seed, 1.0)
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        values = [criterion.of_design(design).mean() for design in designs]
        return torch.stack(values).reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        if self.tests_rows and not task.with_pending(self.X_pending).is_independent():
            raise InputError(
                "qSeparation needs independent measurements, but pilot runs show that they affect "
                "each other. Use qMutualInformation."
            )
        objective = EmulatedObjective(self, task, num_values)
        self.learned.append(objective.emulator)
        return objective

    def criterion(self, emulator: Emulator, seed: int, effort: float) -> Separation:
        return Separation.sized(
            emulator,
            self.model.prior,
            self.model.targets,
            num_draws=int(self.num_draws * min(1.0, effort)),
            num_anchors=int(effort * self.num_anchors),
            seed=seed,
        )


class EmulatedObjective(Objective):
    """The separation criterion, on an emulator that is trained in rounds as the design moves."""

    adds_up = is_smooth = True

    def __init__(self, acquisition: qSeparation, task: Task, num_values: int) -> None:
        super().__init__(task, num_values)
        self.acquisition, self.learner = acquisition, None
        self.whole, self.efforts = task.with_pending(acquisition.X_pending), acquisition.efforts
        if isinstance(source := acquisition.source, Emulation):
            self.learner = self._learner(source)
            self.efforts = tuple(stage.effort for stage in self.learner.rounds)
            source = self.learner.emulator
        self.emulator = self.critic = source

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        criterion = self.acquisition.criterion(self.emulator, seed, 1.0)
        return torch.stack(list(map(criterion.of_design, self.acquisition.with_pending(designs))))

    @torch.enable_grad()
    def gradient(self, design: Tensor, seed: int, effort: float = 1.0) -> tuple[float, Tensor]:
        space, whole = self.task.space, self.acquisition.with_pending(design)
        rows, which, counts = whole.unique(dim=0, return_inverse=True, return_counts=True)
        unit = space.to_unit(rows).requires_grad_()
        criterion = self.acquisition.criterion(self.emulator, seed, effort)
        value = criterion.value(criterion.totals(criterion.table(space.from_unit(unit)), counts))
        slopes = torch.autograd.grad(value, unit)[0].nan_to_num(0.0, 0.0, 0.0)
        return value.item(), (slopes / counts[:, None])[which[: len(design)]]

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        return self.gradient(design, seed, effort)[1]

    def table(self, rows: Tensor, seed: int, effort: float) -> RowTable:
        criterion = self.acquisition.criterion(self.emulator, seed, effort)
        return SeparationTable(criterion, rows, self.acquisition.with_pending(rows[:0]))

    def estimate(self, design: Tensor) -> Estimate:
        criterion = self.acquisition.criterion(self.emulator, self.task.seed, 1.0)
        rows = self.acquisition.with_pending(design)
        terms = criterion.of_design(rows[:: len(rows) // _MOST_ESTIMATED_ROWS + 1])
        return Estimate.from_terms(terms, "point")

    def learn(self, designs: Tensor, progress: float) -> bool:
        rows = self.acquisition.with_pending(designs).flatten(0, 1)
        return self.learner is not None and self.learner.learn(rows, progress)

    def must_restart(self, design: Tensor) -> bool:
        if self.acquisition.tests_rows:
            self.whole.is_independent(self.acquisition.with_pending(design))
        return False

    def settle(self, design: Tensor) -> Critic | None:
        if self.learner is not None:
            if not all(self.task.verdicts):
                return None
            self.learner.settle(design, self.task.budget(self.learner.count))
        return self.emulator

    def _learner(self, plan: Emulation) -> EmulatorLearner:
        task, most = self.whole, self.acquisition.max_simulations or math.inf
        # The rows of the design that is found must be tested too.
        test = cost_of_test(task.runner) if task.q > 1 and self.acquisition.tests_rows else 0
        room = (task.budget(plan.num_simulations + test) - test) / sum(plan.shares)
        count = int(min(most, room, _EXPLORED_SHARE * task.planned(plan.num_simulations)))
        if count < _FEWEST_TO_EXPLORE:
            raise task.too_few()
        return EmulatorLearner(
            plan,
            task.runner,
            task.model.prior,
            task.space,
            count=count,
            length=task.free_length() if self.acquisition.tests_rows else task.q,
            short_runs=task.model.independent,
            seed=split_seed(task.seed, "emulator"),
        )
