"""The separation criterion on regressions, each fitted at just the rows that a search weighs."""

import math
from dataclasses import dataclass

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, RowTable
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.emulator.first_fit import near
from botorch_bed.critics.emulator.separation import Separation, SeparationTable
from botorch_bed.critics.features import row_features
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.learner import (
    MOST_VALUES,
    Sampling,
    fewest_runs,
    learn_regression,
)
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import cost_of_test

_USUAL_SIMULATIONS = 17_000  # where the user sets no limit
_FIRST_RUNS, _MOST_RUNS, _MOST_SOLVER_SHARE = 64, 1800, 0.5
_FEWEST_ROWS, _MOST_ROWS, _ROWS_A_VARIABLE = 12, 512, 12
_VALUES_FOR_NOISE = 100_000
_ENOUGH = 2e-3  # misfit, as a share of the signal's variance


@dataclass(frozen=True)
class Survey:
    """Rounds of candidate rows. The first covers the space, and others lie near the design.

    Each round takes one of `shares` of the simulations, and the rest are left for the bound.
    """

    shares: tuple[float, ...] = (0.34, 0.24, 0.18)
    radii: tuple[float, ...] = (1.0, 0.4, 0.15)  # in the spacing of the first round's rows
    num_draws: int = 1024
    num_anchors: int = 256


class qRegressedSeparation(DesignAcquisition):
    """About the EIG of independent measurements, in nats, from runs that share their noise.

    `optim.Exchange` searches it. A call simulates at the distinct rows of its designs.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        survey: Survey | None = None,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.survey, self.adds_up = survey or Survey(), True

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        designs = X.detach().to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        task = Task.around(self.model, designs, self.seed)
        values = RegressedObjective(self, task).terms(designs, self.seed).mean(1)
        return values.reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        if not task.with_pending(self.X_pending).is_independent():
            raise InputError(
                "qRegressedSeparation needs independent measurements, but pilot runs show that "
                "they affect each other. Use qMutualInformation."
            )
        return RegressedObjective(self, task, self.X_pending)


def affordable_rows(task: Task, share: float) -> int:
    """How many candidate rows this share of the budget can give the fewest useful runs."""
    return int(share * _measurements(task) / _first_runs(task))


def covers_space(task: Task, survey: Survey) -> bool:
    """Whether the first round's rows would be enough to start from, for this many variables."""
    dim = int((task.space.bounds[0] < task.space.bounds[1]).sum())
    return affordable_rows(task, survey.shares[0]) >= min(_MOST_ROWS, _ROWS_A_VARIABLE * dim**2)


class RegressedObjective(Objective):
    adds_up = True

    def __init__(
        self, acquisition: qRegressedSeparation, task: Task, pending: Tensor | None = None
    ) -> None:
        super().__init__(task, 1)
        self.survey, self.whole = acquisition.survey, task.with_pending(pending)
        self.pending = task.space.fixed[:0] if pending is None else pending.to(task.space.fixed)
        self.efforts, self.round = (1.0,) * len(self.survey.shares), -1
        self.measurements, self.spacing = _measurements(task), 1.0
        self.regression: Regression | None = None
        self.latest: SeparationTable | None = None

    def candidates(self, design: Tensor, seed: int) -> Tensor:
        space, self.round = self.task.space, self.round + 1
        dim = max(1, int((space.bounds[0] < space.bounds[1]).sum()))
        count, distinct = self._num_rows(dim), design[len(space.fixed) :].unique(dim=0)
        if self.latest is None or self.regression is None:
            self.spacing = count ** (-1 / dim)
            return space.candidate_rows(count, seed)
        count = max(_FEWEST_ROWS, count - len(distinct))
        rows, radius = self.regression.rows, self.spacing * self.survey.radii[self.round]
        whole = torch.cat([design, self.pending])
        counts = self.regression.places(whole).bincount(minlength=len(rows))
        gains = self.latest.gains(counts, max(1, len(design) // 50)).nan_to_num(-torch.inf)
        known = torch.cat([space.fixed, self.pending])
        gains[(rows[:, None] == known).all(2).any(1)] = -torch.inf
        best = rows[gains.topk(min(count // 6, int(gains.isfinite().sum()))).indices]
        centres = torch.cat([distinct.repeat(max(1, 2 * len(best) // len(distinct)), 1), best])
        return torch.cat([best, near(space, centres, (radius, 2.5 * radius))(count - len(best), seed)])

    def table(self, rows: Tensor, seed: int, effort: float) -> RowTable:
        self.latest = SeparationTable(self._criterion(rows, seed), rows, self.pending)
        table = self.latest
        assert self.regression is not None
        self.latest = table.at(self.regression.places(torch.cat([rows, self.pending])))
        return table

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        criterion = self._criterion(designs.flatten(0, 1), seed)
        return torch.stack([criterion.of_design(torch.cat([d, self.pending])) for d in designs])

    def estimate(self, design: Tensor) -> Estimate:
        assert self.latest is not None
        terms = self.latest.criterion.of_design(torch.cat([design, self.pending]))
        return Estimate.from_terms(terms, "point")

    def settle(self, design: Tensor) -> Critic | None:
        if not self.whole.is_independent(torch.cat([design, self.pending])):
            return None
        return self.whole.regress_at(design, by_row=True, earlier=self.regression)

    def _num_rows(self, dim: int) -> int:
        """Few measurements are shared about equally between rows and thetas."""
        measurements = self.survey.shares[self.round] * self.measurements
        runs = max(_first_runs(self.task), min(_MOST_RUNS, (0.6, 1.5, 3)[min(2, self.round)] * measurements**0.5))
        wanted = max(int(measurements / runs), min(self.task.runner.length, _MOST_ROWS))
        most = min(_MOST_ROWS, max(160 * dim**2, 12 * self.task.model.prior.dim))
        outcomes = self.task.runner.simulator.num_outcomes or 1
        return max(_FEWEST_ROWS, min(wanted, most, MOST_VALUES // (8 * _first_runs(self.task) * outcomes)))

    def _criterion(self, rows: Tensor, seed: int) -> Separation:
        task, model, survey = self.whole, self.task.model, self.survey
        rows = torch.cat([rows, self.pending]).unique(dim=0)
        length = task.run_length(rows)
        cost = math.ceil(len(rows) / length) * max(1.0, length / task.runner.length)
        allowed = survey.shares[self.round] * self.measurements / task.runner.length
        fewest = fewest_runs(model.prior, task.runner)
        most = min(allowed / cost, _MOST_RUNS, MOST_VALUES / len(rows) / (task.runner.simulator.num_outcomes or 1))
        most = task.runner.in_time(max(fewest, int(most)), fewest)
        first = max(_first_runs(task), self.regression.num_runs if self.regression else 0)
        if task.runner.simulator.noise is None:
            first = max(first, _VALUES_FOR_NOISE // len(rows))
        first = min(first, most)
        self.regression = learn_regression(
            task.runner,
            model.prior,
            rows,
            task.sharing().warp,
            Sampling(length, first, most, _ENOUGH),
            seed,
            earlier=self.regression,
            row_features=_noise_features(task, rows),
        )
        sizes = {"num_draws": survey.num_draws, "num_anchors": survey.num_anchors}
        return Separation.sized(self.regression, model.prior, model.targets, **sizes, seed=seed)


def _measurements(task: Task) -> int:
    runner: Runner = task.runner
    return (task.planned(_USUAL_SIMULATIONS) - cost_of_test(runner)) * runner.length


def _first_runs(task: Task) -> int:
    fewest = fewest_runs(task.model.prior, task.runner)
    return max(fewest, _FIRST_RUNS if task.runner.simulator.noise is None else _FIRST_RUNS // 2)


def _noise_features(task: Task, rows: Tensor) -> Tensor:
    features = row_features(task.space, rows)
    return torch.cat([features, features[:, : task.space.num_features].square()], 1)
