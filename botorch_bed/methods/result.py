"""A design, what it is worth, and the way from its outcomes to a posterior."""

import math
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic
from botorch_bed.estimators.assessment import assess_afresh, precision_of
from botorch_bed.estimators.estimation import held_out_terms, learn_critic
from botorch_bed.estimators.held_out import summarize
from botorch_bed.estimators.precision import Precision
from botorch_bed.estimators.study import calibrate_study
from botorch_bed.inference import Calibration, Posterior
from botorch_bed.inference.calibration import calibrate
from botorch_bed.methods import Checkpoint
from botorch_bed.methods.description import describe
from botorch_bed.methods.improvement import Improvement
from botorch_bed.methods.storage import another_model, read_result, write_result
from botorch_bed.methods.windows import sampling_windows
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.pilot import Pilot
from botorch_bed.models.simulators.witness import Recorder, Witness
from botorch_bed.space import Design, DesignSpace
from botorch_bed.space.study import Study

_RUNS_TO_RECHECK = 200
# A bound from fresh runs must differ from the saved one by this many standard errors, and nats.
_BEYOND_CHANCE, _LEAST_CHANGE = 5.0, 0.15


@dataclass(eq=False, repr=False)
class DesignResult:
    """What `optimize_design` returns.

    `design` is `q x d`, in the user's units. `eig` is a lower bound from fresh simulations, unless
    the run was `interrupted`. `method` names the method that ran, and `timed_out` says that
    `max_seconds` cut it short. `witness` has the runs by which its simulator is known again.
    `pilot` says what pilot runs found, and `note` if a plain design seems as good.

    In a `study`, `design` has every run's rows, run after run. `cost` is the design's, if there was
    a limit on that, and `improvement` is over any start.
    """

    design: Tensor
    eig: Estimate
    num_simulations: int
    method: str
    seed: int
    interrupted: bool
    model: SimulatorModel
    space: DesignSpace
    critic: Critic | None
    history: list[Checkpoint]
    timed_out: bool = False
    witness: Witness | None = None
    pilot: Pilot = field(default_factory=Pilot)
    note: str = ""
    study: Study | None = None
    cost: float | None = None
    improvement: Improvement | None = None
    spreads: Precision | None = None

    @property
    def run(self) -> Tensor:
        """The run of each row of `design`, counting from 0."""
        return self._runs.run.to(self.design.device)

    @property
    def schedules(self) -> Tensor:
        """`groups x q x d`: what the first run of each group does. Only given values differ."""
        study = self.study or Study((1,))
        return self.design.unflatten(0, (study.num_runs, -1))[study.firsts.to(self.design.device)]

    def to_frame(self) -> pd.DataFrame:
        """Every measurement: its group and its run, counting from 0, and the variables by name."""
        run = self._runs.run
        table = pd.DataFrame(self.space.labels(self.design), columns=list(self.space.names))
        table.insert(0, "run", run.numpy(), allow_duplicates=True)
        table.insert(0, "group", (self.study or Study((1,))).group[run].numpy(), True)
        return table

    @one_thread()
    def precision(self) -> pd.DataFrame:
        """As `expected_precision` gives it. It runs simulations only if the final estimate did not
        work it out."""
        if self.spreads is None:
            runner = Runner(self.model.simulator, len(self.design))
            self.spreads = precision_of(self.model, self._runs, runner, self.seed)
        return self.spreads.frame()

    @one_thread()
    def windows(self, loss: float = 0.02, variable: str | None = None) -> pd.DataFrame:
        """How far each measurement's `variable`, by default the first that varies in a run, may
        slip. If all slip at once, each within its window, at most about `loss` of the EIG goes."""
        return sampling_windows(self, loss, variable)

    def __repr__(self) -> str:
        return describe(self)

    @one_thread()
    def posterior(
        self,
        y: ArrayLike,
        design: ArrayLike | None = None,
        *,
        run: ArrayLike | None = None,
        skipped: ArrayLike | None = None,
        seed: int | None = None,
        max_simulations: int | None = None,
        n_jobs: int = 1,
    ) -> Posterior:
        """The belief about theta, given an outcome for each row of the design.

        Pass `design` if what was done differs from the plan, and `skipped` to flag outcomes that
        were not measured. In a study that then has other rows, `run` labels the run of each. The
        critic is checked on a few simulations near the posterior, and trained further there if it
        needs it.
        """
        plan = self.design.to("cpu", torch.float64)
        rows = plan if design is None else as_design(self.space.by_name(design), self.space.dim)
        if run is None and self._runs.num_runs > 1:
            if rows.shape != plan.shape or not torch.allclose(rows, plan, 1e-6, 0):
                raise InputError(
                    "These rows are not the study's, in its order, so their runs are not known. "
                    "Pass run=, with the run or the subject of each row: result.run, if only "
                    "their values have changed."
                )
            run = self.run
        observation = self.model.check_observation(rows, y, skipped, self.space.dim, run)
        runner = Runner(
            self.model.simulator,
            len(observation.design),
            max_simulations=max_simulations,
            n_jobs=n_jobs,
        )
        seed = split_seed(self.seed, "posterior") if seed is None else resolve_seed(seed)
        self._warn_if_far_outside(observation.design.rows)
        as_planned = torch.equal(observation.design.rows, plan)
        if self.critic is not None and (change := self._find_change(runner)):
            warnings.warn(
                f"The simulator is not the one that this design was found with: {change}. Its EIG "
                "is out of date, and what was learned then is not used for this posterior.",
                BedWarning,
                stacklevel=3,
            )
            return self.model.infer(runner, observation, None, seed)[0]
        model = self.model.remembering(self.critic)
        is_plain = not (observation.skipped.any() or observation.is_censored or self.study)
        if as_planned and is_plain and run is None and model.free_likelihood is None:
            return model.infer(runner, observation, self._critic_of_theta(runner, seed), seed)[0]
        return model.infer(runner, observation, None, seed)[0]

    @one_thread()
    def check_calibration(
        self,
        num_experiments: int = 200,
        *,
        seed: int | None = None,
        max_simulations: int | None = None,
    ) -> Calibration:
        """Simulate experiments with this design, and rank each true theta in its posterior."""
        design, seed = self.design.to("cpu", torch.float64), resolve_seed(seed)
        runner = Runner(self.model.simulator, len(design), max_simulations=max_simulations)
        count = check_count("num_experiments", num_experiments)
        if self.study is not None:
            return calibrate_study(
                self.model.remembering(self.critic), self._runs, runner, count, seed
            )
        theta = self.model.prior.sample(count, seed)
        y = runner.run(theta, design, split_seed(seed, "calibration"))
        critic = self.model.free_likelihood or self._critic_of_theta(runner, seed)
        return calibrate(critic, self.model.prior, design, theta, y, seed)

    def save(self, folder: str | Path) -> None:
        """Write JSON and safetensors files, which `load_result` reads."""
        write_result(Path(folder), self)

    def check_simulator(self, folder: Path, runner: Runner) -> None:
        """Refuse a result read from `folder` unless the model's simulator is its own."""
        if self.witness is None:
            change = self._find_change_in_worth(runner)
        else:
            change = self._find_change(runner, thorough=True)
        if change is not None:
            raise another_model(folder, f"its simulator is not this one, since {change}")

    @property
    def _runs(self) -> Design:
        return (self.study or Study((1,))).design(self.design.to("cpu", torch.float64))

    def _warn_if_far_outside(self, design: Tensor) -> None:
        low, high = torch.cat([self.space.bounds, self.space.fixed]).aminmax(dim=0)
        far = ((design < 2 * low - high) | (design > 2 * high - low)) & (low < high)
        if far.any():
            row, column = far.nonzero()[0].tolist()
            warnings.warn(
                f"A measurement has {self.space.names[column]} = {design[row, column]:.6g}, far "
                f"outside the bounds of {low[column]:.6g} to {high[column]:.6g}. It is used as "
                "given, so check its units and its decimal mark.",
                BedWarning,
                stacklevel=4,
            )

    def _find_change(self, runner: Runner, *, thorough: bool = False) -> str | None:
        if self.witness is None:
            return None
        return self.witness.find_change(runner.simulator, runner.replay, thorough=thorough)

    def _find_change_in_worth(self, runner: Runner) -> str | None:
        """For a result with no witness: whether its critic still earns the bound that it did."""
        model, scorer = self.model, self.model.free_likelihood or self.critic
        # The bound for a count with many values may have come from treating it as smooth.
        is_comparable = not (
            self.eig.saturated or (model.prior.discrete & ~model.prior.listed).any()
        )
        if scorer is None or self.interrupted or not is_comparable:
            return None
        design = self.design.to("cpu", torch.float64)
        now = summarize(*held_out_terms(model, scorer, design, runner, _RUNS_TO_RECHECK, self.seed))
        chance = _BEYOND_CHANCE * math.hypot(now.stderr, self.eig.stderr)
        if abs(now.value - self.eig.value) < max(chance, _LEAST_CHANGE):
            return None
        return f"its EIG of {self.eig.value:.2f} nats now comes out as {now.value:.2f}"

    def _reestimated(self) -> "DesignResult":
        recorder, is_study = Recorder(self.model.simulator), self.study is not None
        runner = Runner(self.model.simulator, len(self.design), recorder=recorder)
        verdict = assess_afresh(self.model, self._runs, runner, self.seed, is_study=is_study)
        return replace(
            self,
            eig=verdict.eig,
            num_simulations=self.num_simulations + runner.num_simulations,
            critic=verdict.critic,
            spreads=verdict.precision,
            improvement=None,
            witness=recorder.witness(),
        )

    def _critic_of_theta(self, runner: Runner, seed: int) -> Critic:
        """The design's critic; or, if that knows only the targets, one trained now and kept."""
        if self.critic is None or self.critic.targets is not None:
            design = self.design.to("cpu", torch.float64)
            spare = runner.affordable(0) // 3
            self.critic = learn_critic(
                self.model.replace(targets=None), design, runner, spare, seed
            )
        return self.critic


@one_thread()
def load_result(
    folder: str | Path, model: SimulatorModel, *, reestimate: bool = False
) -> DesignResult:
    """Read what `result.save` wrote. Code is never saved, so pass the same model again.

    A few simulations check that it is the same, and a changed one is refused. With `reestimate`,
    the design is kept for whatever model is given, and its EIG and its critic are made afresh.
    """
    if not isinstance(model, SimulatorModel):
        raise InputError(
            f"Expected the SimulatorModel that the result came from, but got {model!r}."
        )
    result = DesignResult(**read_result(Path(folder), model, design_only=reestimate))
    if reestimate:
        return result._reestimated()
    result.check_simulator(Path(folder), Runner(model.simulator, len(result.design)))
    return result
