"""A node for any Ax generation strategy."""

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from ax.core.arm import Arm
from ax.core.data import Data
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.generation_strategy.external_generation_node import ExternalGenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.transition_criterion import PausingCriterion, TransitionCriterion

from botorch_bed.ax.campaign import Campaign
from botorch_bed.ax.columns import Parameters
from botorch_bed.ax.handout import Ask, Handout, Plan
from botorch_bed.ax.trials import LABEL, label_of, next_run_number
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.inference import Posterior
from botorch_bed.methods import Method
from botorch_bed.methods.sequential import DesignLoop, Policy
from botorch_bed.model import SimulatorModel
from botorch_bed.space import LinearConstraint


class DesignNode(ExternalGenerationNode):
    """Plans q measurements jointly, and hands them out as one trial each, repeats included.

    It needs no data to start, and it pays no attention to the experiment's objective.

    Args:
        model: The simulator and the prior. Its design columns are the search space's parameters.
        outcomes: The metric for each of the simulator's outcomes, in order.
        q: The size of each plan. A new one is made when the last has been handed out, or a trial
            has come from elsewhere.
        method: As in `optimize_design`, or a policy, which plans one trial at a time.
        max_simulations: A limit on each plan, and on each update of the posterior.
        seed: By default it follows `Client(random_seed=)`.
        min_gap, total_constraints: As in `DesignSpace`, over each plan and the pending trials.
    """

    def __init__(
        self,
        model: SimulatorModel,
        outcomes: str | Sequence[str],
        q: int = 10,
        *,
        method: str | Method | Policy = "auto",
        max_simulations: int | None = None,
        seed: int | None = None,
        n_jobs: int = 1,
        min_gap: float | Mapping[str, float] | None = None,
        total_constraints: LinearConstraint | Iterable[LinearConstraint] = (),
        name: str = "Design",
        transition_criteria: Sequence[TransitionCriterion] | None = None,
        pausing_criteria: Sequence[PausingCriterion] | None = None,
    ) -> None:
        campaign = Campaign(
            outcomes,
            max_simulations=max_simulations,
            seed=seed,
            n_jobs=n_jobs,
            min_gap=min_gap,
            total_constraints=total_constraints,
        )
        self._begin(campaign.attach(model, method), q, name, transition_criteria, pausing_criteria)

    def _begin(
        self,
        campaign: Campaign,
        q: int,
        name: str,
        transition_criteria: Sequence[TransitionCriterion] | None,
        pausing_criteria: Sequence[PausingCriterion] | None,
    ) -> None:
        # Deduplication would put a Sobol point in the place of each repeat.
        super().__init__(name, should_deduplicate=False, transition_criteria=transition_criteria)
        self._pausing_criteria = list(pausing_criteria or ())
        self.campaign, self.q = campaign, check_count("q", q, MAX_MEASUREMENTS)
        self._handout = Handout()

    def to_dict(self) -> dict[str, Any]:
        """What Ax saves of this node."""
        return {
            "campaign": self.campaign,
            "q": self.q,
            "name": self.name,
            "transition_criteria": list(self.transition_criteria),
            "pausing_criteria": list(self.pausing_criteria),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        node = cls.__new__(cls)
        node._begin(**saved)
        return node

    def posterior(self) -> Posterior:
        """The belief about theta, given the experiment's trials."""
        return self._loop().posterior()

    def expected_gain(self) -> Estimate:
        """What the latest plan will teach. Ask before its outcomes come in."""
        return self._loop().expected_gain()

    @contextmanager
    def planning(self, q: int, total: int | None = None) -> Iterator[None]:
        """Within this block Ax wants `total` trials, by default q, in new plans of up to q."""
        experiment = self.experiment
        self.update_generator_state(experiment, experiment.lookup_data())
        num_trials = len(experiment.trials) + (q if total is None else total)
        with self._handout.serving(Ask(q, num_trials)):
            yield

    def update_generator_state(self, experiment: Experiment, data: Data) -> None:
        """Ax calls this once at the start of each request for trials."""
        self._handout.begin_call(self._latest_plan(experiment))

    def get_next_candidate(self, pending_parameters: list[Parameters]) -> Parameters:
        return self._gen(self.experiment).arms[0].parameters

    def _gen(
        self,
        experiment: Experiment,
        data: Data | None = None,
        n: int | None = None,
        fixed_features: ObservationFeatures | None = None,
        **unused: Any,
    ) -> GeneratorRun:
        if n not in (None, 1):
            raise InputError(
                f"Expected n=1, but got n={n}. A BatchTrial merges repeated measurements and loses "
                f"their outcomes, so ask for separate trials, with num_trials={n}."
            )
        began, handout = time.monotonic(), self._handout
        fixed = dict(fixed_features.parameters) if fixed_features else {}
        if not _serves(handout.plan, experiment, fixed):
            handout.replan(lambda: self._new_plan(experiment, data, fixed))
        plan, arm = handout.plan, Arm(handout.take())
        label: dict[str, Any] = {"run": plan.run, "position": plan.position}
        if plan.position == 0 and handout.ask is None:
            label |= {"rows": plan.rows, "fixed": plan.fixed, "maker": self._maker}
        return GeneratorRun(
            arms=[arm],
            # With an int here, Ax's SQL storage loads the trial without its arm.
            fit_time=0.0,
            gen_time=time.monotonic() - began,
            generator_key=self.name,
            candidate_metadata_by_arm_signature={arm.signature: {LABEL: label}},
        )

    def _new_plan(self, experiment: Experiment, data: Data | None, fixed: dict[str, Any]) -> Plan:
        campaign, handout = self.campaign, self._handout
        columns = campaign.columns(experiment)
        warn_of_outcome_constraints(experiment)
        loop = campaign.loop(experiment, data, fixed=fixed, issued=handout.issued)
        run = max(next_run_number(experiment), handout.plan.run + 1)
        design = campaign.ask(loop, self._plan_size(experiment), len(experiment.trials), run)
        rows = [columns.parameterization(row) for row in design.tolist()]
        for row in rows:
            # Ax itself checks only the types.
            experiment.search_space.check_membership(row, raise_error=True)
        return Plan(run, rows, fixed)

    def _plan_size(self, experiment: Experiment) -> int:
        ask, num_issued = self._handout.ask, len(self._handout.issued)
        if ask is None:
            return 1 if isinstance(self.campaign.method, Policy) else self.q
        # The node's criteria may let Ax take fewer than were asked for.
        allowed = ask.q if (limit := self.new_trial_limit()) == -1 else limit
        return max(1, min(ask.q, ask.num_trials - len(experiment.trials), allowed) - num_issued)

    @property
    def _maker(self) -> str:
        method = self.campaign.method
        return f"{self.name}: {method if isinstance(method, str) else type(method).__name__}"

    def _latest_plan(self, experiment: Experiment) -> Plan:
        """The first trial of a plan carries all of it, so another process can hand out the rest."""
        plan = Plan()
        for _, trial in sorted(experiment.trials.items()):
            label = label_of(trial)
            if label.get("position") == 0:
                plan = Plan(label["run"], label.get("rows", []), label.get("fixed", {}))
                if len(plan.rows) != self.q or label.get("maker", self._maker) != self._maker:
                    plan = plan.ended()
            if label.get("run") == plan.run and "position" in label:
                plan = plan.advanced_to(label["position"] + 1)
            else:
                # The rest was planned without this trial, and may break a gap or a total with it.
                plan = plan.ended()
        return plan

    def _loop(self) -> DesignLoop:
        if self._generation_strategy is None or self._generation_strategy._experiment is None:
            raise InputError("This node has no experiment yet. Call set_generation_strategy first.")
        plan, trials = self._latest_plan(self.experiment), self.experiment.trials
        latest = {index for index in trials if label_of(trials[index]).get("run") == plan.run}
        growing = latest if plan.position < len(plan.rows) else ()
        return self.campaign.loop(self.experiment, growing=growing)


def design_node(strategy: GenerationStrategy | None) -> DesignNode:
    nodes = [node for node in (strategy._nodes if strategy else ()) if isinstance(node, DesignNode)]
    if len(nodes) != 1:
        raise InputError(
            f"Expected a generation strategy with one DesignNode, but it has {len(nodes)}. To join "
            "another client's experiment, use DesignClient.from_client(client, model, outcomes)."
        )
    return nodes[0]


def warn_of_outcome_constraints(experiment: Experiment) -> None:
    config = experiment.optimization_config
    if config is not None and config.outcome_constraints:
        warnings.warn(
            "Trials are designed for information alone, and may break the outcome constraints. "
            "Keep them safe with bounds or parameter constraints.",
            BedWarning,
            stacklevel=2,
        )


def _serves(plan: Plan, experiment: Experiment, fixed: Parameters) -> bool:
    return (
        plan.position < len(plan.rows)
        and plan.fixed == fixed
        and experiment.search_space.check_membership(plan.rows[plan.position])
    )
