"""The separation criterion on an emulator of whole runs, whose values cost no simulation."""

from dataclasses import dataclass

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, UnsuitedError
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.critics.coupled.learner import (
    FEWEST_RUNS,
    first_fit,
    is_normal_enough,
    of_designs,
    of_one,
    of_rows,
)
from botorch_bed.critics.coupled.network import MOST_VALUES
from botorch_bed.critics.coupled.runs import DrawDesigns, Runs
from botorch_bed.critics.coupled.separation import CoupledSeparation
from botorch_bed.critics.emulator.first_fit import anywhere, near
from botorch_bed.model import SimulatorModel

_RADII, _LAST_RADII = (0.0, 0.01, 0.03, 0.08, 0.2), (0.0, 0.01)
_JUDGING = 4  # times the usual anchors
_FEWEST_FOR_A_CRITIC = 4000  # simulations: on fewer, a critic of whole runs does worse still
_MOST_VALUES_KEPT, _FEWEST_WANTED = 6_000_000, 1000
_LATER_RATE = 0.006


@dataclass(frozen=True)
class CoupledEmulation:
    """How much a coupled emulator is trained over a search, and where.

    The first of `shares` of the runs and of the steps is spent all over the space, the last at
    the final design, and the others near the design so far.
    """

    num_simulations: int = 17_000  # where the user sets no limit
    most_rows: int = 320_000  # over all runs, beyond which it learns little more
    shares: tuple[float, ...] = (0.5, 0.35, 0.15)
    num_training_steps: int = 1200
    steps_a_run: float = 0.05  # beside those


class qCoupledSeparation(DesignAcquisition):
    """How far apart an emulator of whole runs puts rival thetas: about the EIG, in nats.

    A search trains the emulator, unless it is given one. The rows may share noise, or act on each
    other. `num_anchors` of the `num_draws` thetas play the truth. With `gives_up`, an emulator
    whose residuals are far from normal gets one round, and `settle` gives no critic.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        emulator: CoupledEmulation | CoupledEmulator | None = None,
        gives_up: bool = False,
        num_draws: int = 128,
        num_anchors: int = 48,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.source, self.adds_up = emulator or CoupledEmulation(), False
        self.gives_up, self.num_draws, self.num_anchors = gives_up, num_draws, num_anchors
        self.learned = [self.source] if isinstance(self.source, CoupledEmulator) else []

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if not self.learned:
            raise InputError(
                "qCoupledSeparation has no emulator until a search has trained one. Give "
                "optimize_acqf batch_initial_conditions, or give qCoupledSeparation an emulator."
            )
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        values = self.criterion(self.learned[-1], self.seed).of_designs(designs).mean(1)
        return values.reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        objective = CoupledObjective(self, task, num_values)
        self.learned.append(objective.emulator)
        return objective

    def criterion(
        self, emulator: CoupledEmulator, seed: int, effort: float = 1.0
    ) -> CoupledSeparation:
        prior = self.model.prior
        num_anchors = max(8, int(effort * self.num_anchors) * 4 // max(4, prior.dim))
        sizes = {
            "num_draws": max(num_anchors, int(effort * self.num_draws)),
            "num_anchors": num_anchors,
        }
        return CoupledSeparation(emulator, prior, self.model.targets, **sizes, seed=seed)


class CoupledObjective(Objective):
    is_smooth = is_fit = True

    def __init__(self, acquisition: qCoupledSeparation, task: Task, num_values: int) -> None:
        super().__init__(task, num_values)
        self.acquisition, self.whole = acquisition, task.with_pending(acquisition.X_pending)
        self.plan, self.num_done, self._latest = None, 1, dict[int, CoupledSeparation]()
        if isinstance(source := acquisition.source, CoupledEmulation):
            self.plan, self.efforts = source, (1.0,) * (len(source.shares) - 1)
            self.whole.is_independent()
            outcomes = task.runner.simulator.num_outcomes or 1
            most = min(source.most_rows, _MOST_VALUES_KEPT // outcomes) // self._length()
            self.count = min(max(most, _FEWEST_WANTED), task.planned(source.num_simulations))
            source = self._first_fit(source)
            has_choice = task.budget(_FEWEST_FOR_A_CRITIC) >= _FEWEST_FOR_A_CRITIC
            if acquisition.gives_up and has_choice and not is_normal_enough(source, task.seed):
                self.plan, self.efforts, self.is_fit = None, (1.0,), False
        self.emulator = self.critic = source

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        if seed not in self._latest:
            self._latest = {seed: self.acquisition.criterion(self.emulator, seed)}
        return self._latest[seed].of_designs(self.acquisition.with_pending(designs))

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        criterion = self.acquisition.criterion(self.emulator, seed, _JUDGING)
        return criterion.of_designs(self.acquisition.with_pending(designs))

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        return self.gradient(design, seed)[1]

    def learn(self, designs: Tensor, progress: float) -> bool:
        if self.plan is None:
            return False
        due = self.plan.shares[self.num_done : 1 + int(progress * len(self.efforts) + 1e-9)]
        for share in due[: len(self.efforts) - self.num_done]:
            self._train(self._around(self.acquisition.with_pending(designs)[0], _RADII), share)
        return bool(due)

    def settle(self, design: Tensor) -> Critic | None:
        if self.plan is not None:
            whole = self.acquisition.with_pending(design)
            is_driven = self.whole.pilot.rows_disturb
            draw = of_one(whole) if is_driven else self._around(whole, _LAST_RADII)
            self._train(draw, self.plan.shares[-1])
        return self.emulator if self.is_fit else None

    def _first_fit(self, plan: CoupledEmulation) -> CoupledEmulator:
        task, count = self.whole, int(plan.shares[0] * self.count)
        emulator = None
        if count >= FEWEST_RUNS and task.q <= MOST_VALUES:
            emulator = first_fit(
                task.runner,
                task.model.prior,
                task.space,
                self._around(None, ()),
                count=count,
                num_steps=self._steps(plan.shares[0]),
                q=task.q,
                driven=bool(task.pilot.rows_disturb),
                explored=True,
                seed=split_seed(task.seed, "coupled"),
            )
        if emulator is None:
            raise UnsuitedError(
                f"An emulator of whole runs takes up to {MOST_VALUES} values a run, no failures, "
                'and at least 1,000 simulations. Use method="sagabed".'
            )
        return emulator

    def _around(self, design: Tensor | None, radii: tuple[float, ...]) -> DrawDesigns:
        task = self.whole
        if task.pilot.rows_disturb:
            return of_designs(task.space, task.q, design)
        task.pilot.longest_run = length = self._length()
        rows = anywhere(task.space) if design is None else near(task.space, design, radii)
        return of_rows(task.space, rows, length, whole=length == task.q)

    def _length(self) -> int:
        task = self.whole
        return (
            task.q
            if task.pilot.rows_disturb
            else min(task.free_length(), max(task.q, 2 * MOST_VALUES))
        )

    def _steps(self, share: float) -> int:
        assert self.plan is not None
        return int(share * (self.plan.num_training_steps + self.plan.steps_a_run * self.count))

    def _train(self, draw: DrawDesigns, share: float) -> None:
        task, seed = self.whole, split_seed(self.task.seed, "coupled", self.num_done)
        self.num_done += 1
        if (count := min(int(share * self.count), task.budget(self.count))) > 0:
            theta = task.model.prior.sample(count, seed)
            runs = Runs.simulate(task.runner, theta, draw, seed)
            self.emulator.learn(runs, num_steps=self._steps(share), seed=seed, rate=_LATER_RATE)
