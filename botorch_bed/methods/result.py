"""A design, what it is worth, and the way from its outcomes to a posterior."""

import math
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic
from botorch_bed.estimators.estimation import held_out_size, held_out_terms, learn_critic
from botorch_bed.estimators.held_out import summarize
from botorch_bed.inference import Calibration, Posterior
from botorch_bed.inference.calibration import calibrate
from botorch_bed.methods import Checkpoint
from botorch_bed.methods.storage import another_model, read_result, write_result
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.pilot import Pilot
from botorch_bed.models.simulators.witness import Recorder, Witness
from botorch_bed.space import Design, DesignSpace

_RUNS_TO_RECHECK = 200
# A bound from fresh runs must differ from the saved one by this many standard errors, and nats.
_BEYOND_CHANCE, _LEAST_CHANGE = 5.0, 0.15


@dataclass(eq=False)
class DesignResult:
    """What `optimize_design` returns.

    `design` is `q x d`, in the user's units. `eig` is a lower bound from fresh simulations, unless
    the run was `interrupted`. `method` names the method that ran, and `timed_out` says that
    `max_seconds` cut it short. `witness` has the runs by which its simulator is known again.
    `pilot` says what pilot runs found, and `note` if a plain design seems as good.
    """

    design: Tensor
    eig: Estimate
    num_simulations: int
    method: str
    seed: int
    interrupted: bool
    model: SimulatorModel = field(repr=False)
    space: DesignSpace = field(repr=False)
    critic: Critic | None = field(repr=False)
    history: list[Checkpoint] = field(repr=False)
    timed_out: bool = False
    witness: Witness | None = field(default=None, repr=False)
    pilot: Pilot = field(default_factory=Pilot)
    note: str = ""

    @property
    def run(self) -> Tensor:
        """The run of each row of `design`, counting from 0. All are one run of the simulator."""
        return Design.one_run(self.design).run.to(self.design.device)

    @one_thread()
    def posterior(
        self,
        y: ArrayLike,
        design: ArrayLike | None = None,
        *,
        skipped: ArrayLike | None = None,
        seed: int | None = None,
        max_simulations: int | None = None,
        n_jobs: int = 1,
    ) -> Posterior:
        """The belief about theta, given an outcome for each row of the design.

        Pass `design` if what was done differs from the plan, and `skipped` to flag outcomes that
        were not measured. The critic is checked on a few simulations near the posterior, and
        trained further there if it needs it.
        """
        plan = self.design.to("cpu", torch.float64)
        observation = self.model.check_observation(
            plan if design is None else design, y, skipped, self.space.dim
        )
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
        if as_planned and model.free_likelihood is None and not observation.skipped.any():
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
        theta = self.model.prior.sample(check_count("num_experiments", num_experiments), seed)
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
        model, design, recorder = (
            self.model,
            self.design.to("cpu", torch.float64),
            Recorder(self.model.simulator),
        )
        runner = Runner(model.simulator, len(design), recorder=recorder)
        count = held_out_size(len(design), None)
        model.check(runner, design, split_seed(self.seed, "checks"))
        critic = (
            None if model.free_likelihood else learn_critic(model, design, runner, count, self.seed)
        )
        scorer = model.free_likelihood or critic
        assert scorer is not None
        return replace(
            self,
            eig=summarize(*held_out_terms(model, scorer, design, runner, count, self.seed)),
            num_simulations=self.num_simulations + runner.num_simulations,
            critic=critic,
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
