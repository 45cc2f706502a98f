"""The separation criterion on regressions, each fitted at just the rows that a search weighs."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, RowTable, UnsuitedError
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.criterion import TEMPER
from botorch_bed.critics.emulator.first_fit import among
from botorch_bed.critics.emulator.separation import Separation, SeparationTable
from botorch_bed.critics.features import row_features
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.learner import (
    Sampling,
    fewest_runs,
    learn_regression,
    outgrows_network,
)
from botorch_bed.critics.regression.runs import MOST_VALUES
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators.independence import cost_of_test
from botorch_bed.space import DesignSpace

# Where the user sets no limit. Runs of very few rows need more, or a round has few candidates.
_USUAL_SIMULATIONS, _FEWEST_MEASUREMENTS = 17_000, 60_000
_FIRST_RUNS, _MOST_RUNS = 64, 1800
_FEWEST_ROWS, _MOST_ROWS, _ROWS_A_VARIABLE = 12, 512, 12
_MOST_BLOCKS = 50  # of a design, as `Exchange` has them
_VALUES_FOR_NOISE = 100_000
_MOST_REPEATS, _FEWEST_FOR_A_NETWORK = 4, 1000
_RUNS_BY_ROUND = (0.6, 1.5, 3.0)  # times the root of the measurements
_ROWS_A_SQUARE, _ROWS_A_PARAMETER = 160, 12  # enough candidates, by the variables and by theta
_NUM_PROBED, _PROBE_SHARE = 6, 0.12
# By the first round's value: the more is learned, the more the rare confusions matter.
_TEMPERS = (2.5, 5.0), (0.9, 0.62)
_FEW_ROWS, _MANY_ROWS = 10, 200
_FURTHER = 4.0
_FILLED_BY_BUMPS = 2  # parameters
_ENOUGH, _ROUGHLY = 2e-3, 0.03  # misfit, as a share of the signal's variance


@dataclass(frozen=True)
class Survey:
    """Rounds of candidate rows. The first covers the space, and others lie near the design.

    Each round takes one of `shares` of the simulations, and the rest are left for the bound.
    """

    shares: tuple[float, ...] = (0.34, 0.24, 0.18)
    radii: tuple[float, ...] = (1.0, 0.4, 0.15)  # in the spacing of the first round's rows
    num_draws: int = 1024
    num_anchors: int = 256

    def rounds(self, dim: int) -> tuple[list[float], list[float]]:
        """Each round's share and radius. Beyond two variables, the later rounds are repeated."""
        repeats = min(_MOST_REPEATS, max(1, dim - 1))
        shares = [share / repeats for share in self.shares[1:] for _ in range(repeats)]
        radii = [r / repeats ** (i / repeats / 2) for r in self.radii[1:] for i in range(repeats)]
        return [self.shares[0], *shares], [self.radii[0], *radii]


class qRegressedSeparation(DesignAcquisition):
    """About the EIG of independent measurements, in nats, from runs that share their noise.

    `optim.Exchange` searches it. A call simulates at the distinct rows of its designs. With
    `gives_up`, a search raises `UnsuitedError` if its first regression fits badly.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        survey: Survey | None = None,
        gives_up: bool = False,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.survey, self.gives_up, self.adds_up = survey or Survey(), gives_up, True

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if X.requires_grad and torch.is_grad_enabled():
            raise InputError(
                "qRegressedSeparation has no gradient. Pass gen_candidates=Exchange(), from "
                "botorch_bed.optim, to optimize_acqf."
            )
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
        objective = RegressedObjective(self, task, self.X_pending)
        if not objective.is_affordable():
            raise UnsuitedError(
                f"max_simulations={task.runner.max_simulations} leaves too few for a regression on "
                f"{task.model.prior.dim} parameters. Raise it, or give rows_per_simulation."
            )
        return objective


def covers_space(task: Task, survey: Survey) -> bool:
    """Whether the first round's rows would be enough to start from, for this many variables."""
    needed = min(_MOST_ROWS // 2, _ROWS_A_VARIABLE * task.space.num_free**2)
    return survey.shares[0] * _measurements(task) / _first_runs(task) >= needed


class RegressedObjective(Objective):
    adds_up = True

    def __init__(
        self, acquisition: qRegressedSeparation, task: Task, pending: Tensor | None = None
    ) -> None:
        super().__init__(task, 1)
        self.survey, self.whole = acquisition.survey, task.with_pending(pending)
        self.pending = task.space.fixed[:0] if pending is None else pending.to(task.space.fixed)
        self.shares, self.radii = self.survey.rounds(task.space.num_free)
        self.efforts, self.round = (1.0,) * len(self.shares), -1
        self.gives_up = acquisition.gives_up
        self.measurements, self.spacing = _measurements(task), 1.0
        self.needed = _first_runs(task)  # thetas, for a fit to show how the outcomes vary
        self.regression: Regression | None = None
        self.latest: SeparationTable | None = None
        self.first: Separation | None = None
        self.reached: list[tuple[Tensor, Tensor]] = []  # each round's design, and its terms

    def is_affordable(self) -> bool:
        """Whether each round can pay for the fewest runs, at the design's rows and a few more."""
        task, length = self.whole, self.whole.free_length()
        num_rows = _FEWEST_ROWS + (
            min(task.q, _MOST_BLOCKS) if task.space.allows_repeats else task.q
        )
        cost = fewest_runs(task.model.prior, task.runner) * math.ceil(num_rows / length)
        return (
            len(self.shares) * cost * length <= self.measurements or not task.runner.max_simulations
        )

    def candidates(self, design: Tensor, seed: int) -> Tensor:
        space, self.round = self.task.space, self.round + 1
        dim = max(1, space.num_free)
        if self.latest is None:
            self._probe(split_seed(seed, "probe"))
        count, distinct = self._num_rows(dim), design[len(space.fixed) :].unique(dim=0)
        if not self.shares[self.round]:
            return distinct
        if count > self.task.free_length():
            count = max(_FEWEST_ROWS, count - len(distinct) - len(space.fixed) - len(self.pending))
        if self.latest is None or self.regression is None:
            self.spacing = count ** (-1 / dim)
            return space.candidate_rows(count, seed)
        rows, radius = self.regression.rows, self.spacing * self.radii[self.round]
        whole = torch.cat([design, self.pending])
        counts = self.regression.places(whole).bincount(minlength=len(rows))
        gains = self.latest.gains(counts, max(1, len(design) // _MOST_BLOCKS)).nan_to_num(
            -torch.inf
        )
        known = torch.cat([space.fixed, self.pending])
        gains[(rows[:, None] == known).all(2).any(1)] = -torch.inf
        best = rows[gains.topk(min(count // 6, int(gains.isfinite().sum()))).indices]
        centres = torch.cat([distinct.repeat(max(1, 2 * len(best) // len(distinct)), 1), best])
        return torch.cat([best, _moved(space, centres, radius, count - len(best), seed)])

    def table(self, rows: Tensor, seed: int, effort: float) -> RowTable:
        table = SeparationTable(self._criterion(rows, seed), rows, self.pending)
        assert self.regression is not None
        if self.latest is None:
            self._give_up_if_unsuited(self.regression)
        self.latest = table.at(self.regression.places(torch.cat([rows, self.pending])))
        self.first = self.first or table.criterion
        return table

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        """At the nearest of the first round's rows, which cover the space.

        Those may not do justice to the design that was found, which is worth no less than that
        round's own best.
        """
        if self.first is None or not self.reached:
            return self.terms(designs, seed)
        terms = [self.first.of_design(torch.cat([d, self.pending])) for d in designs]
        if torch.equal(designs[0], self.reached[-1][0]):
            terms[0] = max(terms[0], self.reached[0][1], key=lambda own: own.mean().item())
        return torch.stack(terms)

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        criterion = self._criterion(designs.flatten(0, 1), seed)
        return torch.stack([criterion.of_design(torch.cat([d, self.pending])) for d in designs])

    def estimate(self, design: Tensor) -> Estimate:
        if self.latest is None:
            return super().estimate(design)
        terms = self.latest.criterion.of_design(torch.cat([design, self.pending]))
        self.reached.append((design, terms))
        return Estimate.from_terms(terms, "point")

    def settle(self, design: Tensor) -> Critic | None:
        if not self.whole.is_independent(torch.cat([design, self.pending])):
            return None
        found = self.whole.regress_at(design, by_row=True, earlier=self.regression)
        if found is None and self.task.runner.max_simulations is not None:
            return self.regression  # the last round's, which knows these rows
        if found is None or found.quality.is_adequate or not self.gives_up:
            return found
        return None if self.task.budget(_FEWEST_FOR_A_NETWORK) >= _FEWEST_FOR_A_NETWORK else found

    def _probe(self, seed: int) -> None:
        """Where thetas must be traded against rows, a few rows show how many thetas it takes."""
        task, prior = self.whole, self.task.model.prior
        most = int(min(_MOST_RUNS, _PROBE_SHARE * self.measurements / _NUM_PROBED))
        is_ample = self.shares[0] * self.measurements / _MOST_ROWS >= _MOST_RUNS / 2
        if is_ample or outgrows_network(prior, task.runner):
            return
        rows, before = task.rows(_NUM_PROBED, seed), task.runner.num_simulations
        length = task.run_length(rows)
        most = min(most, int(most * _NUM_PROBED / task.free_length() / self._cost(rows, length)))
        if most < _first_runs(task):
            return
        plan = Sampling(
            length, _first_runs(task), task.runner.in_time(most, _first_runs(task)), _ROUGHLY
        )
        probe = learn_regression(
            task.runner,
            prior,
            rows,
            task.sharing().warp,
            plan,
            seed,
            row_features=_noise_features(task, rows),
        )
        self.needed = probe.num_runs * (2 if probe.quality.is_unresolved else 1)
        later = self.needed * (_FEWEST_ROWS + min(task.q, _MOST_BLOCKS))
        if self.needed > _first_runs(task) and later > self.shares[-1] * self.measurements:
            # A later round with too few thetas would only spoil what the first has found.
            self.shares = [sum(self.shares)] + [0.0] * (len(self.shares) - 1)
        self.measurements -= (task.runner.num_simulations - before) * task.free_length()

    def _give_up_if_unsuited(self, regression: Regression) -> None:
        quality = regression.quality
        is_best = quality.is_unresolved or self.task.model.prior.dim <= _FILLED_BY_BUMPS
        if quality.has_failures:
            raise UnsuitedError('A regression cannot learn from failures. Use method="emulator".')
        if self.gives_up and (quality.has_atoms or not (quality.is_adequate or is_best)):
            raise UnsuitedError("A regression does not fit this simulator's outcomes.")

    def _cost(self, rows: Tensor, length: int) -> float:
        """Simulations for one theta at all of these rows."""
        return math.ceil(len(rows) / length) * max(1.0, length / self.task.runner.length)

    def _num_rows(self, dim: int) -> int:
        """Few measurements are shared about equally between rows and thetas."""
        measurements = self.shares[self.round] * self.measurements
        runs = max(
            self.needed,
            min(_MOST_RUNS, _RUNS_BY_ROUND[min(2, self.round)] * measurements**0.5),
        )
        wanted = max(int(measurements / runs), min(self.task.free_length(), _MOST_ROWS))
        most = min(
            _MOST_ROWS, max(_ROWS_A_SQUARE * dim**2, _ROWS_A_PARAMETER * self.task.model.prior.dim)
        )
        outcomes = self.task.runner.simulator.num_outcomes or 1
        return max(
            _FEWEST_ROWS, min(wanted, most, MOST_VALUES // (8 * _first_runs(self.task) * outcomes))
        )

    def _criterion(self, rows: Tensor, seed: int) -> Separation:
        model, survey = self.task.model, self.survey
        if self.shares[self.round] or self.regression is None:
            self.regression = self._fitted(torch.cat([rows, self.pending]).unique(dim=0), seed)
        sizes = {"num_draws": survey.num_draws, "num_anchors": survey.num_anchors}
        temper = TEMPER
        if self.reached:
            # A few rows are quick to weigh, and very many deserve the time.
            factor = 2 if self.task.q > _MANY_ROWS else max(1, min(4, _FEW_ROWS // self.task.q))
            sizes["num_anchors"] *= factor
            temper = float(np.interp(self.reached[0][1].mean().item(), *_TEMPERS))
        return Separation.sized(
            self.regression, model.prior, model.targets, **sizes, seed=seed, temper=temper
        )

    def _fitted(self, rows: Tensor, seed: int) -> Regression:
        task, model = self.whole, self.task.model
        length = task.run_length(rows)
        cost = self._cost(rows, length)
        allowed = self.shares[self.round] * self.measurements / task.free_length()
        fewest = fewest_runs(model.prior, task.runner)
        most = min(
            allowed / cost,
            _MOST_RUNS,
            MOST_VALUES / len(rows) / (task.runner.simulator.num_outcomes or 1),
        )
        most = task.runner.in_time(max(fewest, int(most)), fewest)
        first = max(self.needed, self.regression.num_runs if self.regression else 0)
        if task.runner.simulator.noise is None:
            first = max(first, _VALUES_FOR_NOISE // len(rows))
        first = min(first, most)
        return learn_regression(
            task.runner,
            model.prior,
            rows,
            task.sharing().warp,
            Sampling(length, first, most, _ENOUGH),
            seed,
            earlier=self.regression,
            row_features=_noise_features(task, rows),
        )


def _moved(space: DesignSpace, centres: Tensor, radius: float, count: int, seed: int) -> Tensor:
    """Rows near these. Good rows often lie along a ridge, so half move further in one variable."""
    rng, rows = generator(seed, "moves"), among(centres)(count, seed)
    steps = radius * torch.randn(rows.shape, generator=rng)
    luck = torch.rand(rows.shape, generator=rng) * (space.bounds[0] < space.bounds[1])
    steps[::2] *= (luck == luck.amax(1, keepdim=True))[::2] * (
        _FURTHER if space.num_free > 1 else 2.5
    )
    return space.snap(space.from_unit((space.to_unit(rows) + steps).clamp(0, 1)))


def _measurements(task: Task) -> int:
    usual = max(_USUAL_SIMULATIONS, _FEWEST_MEASUREMENTS // task.free_length())
    return (task.planned(usual) - cost_of_test(task.runner)) * task.free_length()


def _first_runs(task: Task) -> int:
    fewest = fewest_runs(task.model.prior, task.runner)
    return max(fewest, _FIRST_RUNS if task.runner.simulator.noise is None else _FIRST_RUNS // 2)


def _noise_features(task: Task, rows: Tensor) -> Tensor:
    features = row_features(task.space, rows)
    return torch.cat([features, features[:, : task.space.num_features].square()], 1)
