"""Ax's `Client`, designing for information."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn, Self

from ax.analysis.analysis import Analysis
from ax.analysis.summary import Summary
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.api.protocols.metric import IMetric
from ax.core.analysis_card import AnalysisCardBase
from ax.core.arm import Arm
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.core.observation import ObservationFeatures
from ax.core.trial_status import TrialStatus
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.utils.common.random import with_rng_seed

from botorch_bed.ax.analysis import PosteriorSummary
from botorch_bed.ax.columns import Parameters
from botorch_bed.ax.node import DesignNode, design_node
from botorch_bed.ax.readings import as_reading, at_detection_limits, fetching_any_number
from botorch_bed.ax.storage import load_client, restore_model, save_client
from botorch_bed.ax.trials import LABEL, check_finite, next_run_number
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed
from botorch_bed.inference import Posterior
from botorch_bed.methods import Method
from botorch_bed.methods.result import DesignResult
from botorch_bed.methods.sequential import Policy
from botorch_bed.model import SimulatorModel
from botorch_bed.space import Design, LinearConstraint


class DesignClient(Client):
    """A `Client` that needs no objective, and designs each `get_next_trials(q)` jointly.

    The arguments are those of `DesignNode` and of `Client`.
    """

    def __init__(
        self,
        model: SimulatorModel,
        outcomes: str | Sequence[str],
        *,
        method: str | Method | Policy = "auto",
        max_simulations: int | None = None,
        n_jobs: int = 1,
        min_gap: float | Mapping[str, float] | None = None,
        total_constraints: LinearConstraint | Iterable[LinearConstraint] = (),
        storage_config: StorageConfig | None = None,
        random_seed: int | None = None,
    ) -> None:
        super().__init__(storage_config=storage_config, random_seed=random_seed)
        self.node = DesignNode(
            model,
            outcomes,
            method=method,
            max_simulations=max_simulations,
            seed=resolve_seed(random_seed),
            n_jobs=n_jobs,
            min_gap=min_gap,
            total_constraints=total_constraints,
        )

    @classmethod
    def from_client(
        cls, client: Client, model: SimulatorModel, outcomes: str | Sequence[str], **settings: Any
    ) -> Self:
        """Carry on another client's experiment, with its trials and its database."""
        joined = cls(model, outcomes, **{"storage_config": client._storage_config, **settings})
        joined.set_experiment(client._experiment)
        return joined

    @classmethod
    def load_from_json_file(
        cls,
        filepath: str | Path = "ax_client_snapshot.json",
        storage_config: StorageConfig | None = None,
        *,
        model: SimulatorModel,
        method: str | Method | Policy | None = None,
    ) -> Self:
        """Resume. Code is never saved, so give the model again, and a method that was an object."""
        return cls._resume(load_client(filepath, storage_config), model, method)

    @classmethod
    def load_from_database(
        cls,
        experiment_name: str,
        storage_config: StorageConfig | None = None,
        *,
        model: SimulatorModel,
        method: str | Method | Policy | None = None,
    ) -> Self:
        """Resume, as `load_from_json_file` does."""
        return cls._resume(
            Client.load_from_database(experiment_name, storage_config), model, method
        )

    def save_to_json_file(self, filepath: str | Path = "ax_client_snapshot.json") -> None:
        """Save the experiment. If that fails, the file is left as it was."""
        save_client(self, filepath)

    def posterior(self) -> Posterior:
        """The belief about theta, given the trials so far."""
        return self.node.posterior()

    def expected_gain(self) -> Estimate:
        """A lower bound on what the latest trials will teach. Ask before completing them."""
        return self.node.expected_gain()

    def configure_experiment(self, *args: Any, **kwargs: Any) -> None:
        """As `Client`'s. A search space that cannot be designed in is refused, and nothing kept."""
        draft = Client()
        draft._maybe_experiment = self._maybe_experiment
        draft.configure_experiment(*args, **kwargs)
        self.set_experiment(draft._experiment)

    def set_experiment(self, experiment: Experiment) -> None:
        self.node.campaign.space(experiment, {})
        super().set_experiment(experiment)
        outcomes = self.node.campaign.outcomes
        self.configure_tracking_metrics(
            [name for name in outcomes if name not in experiment.metrics]
        )
        self.set_generation_strategy(
            GenerationStrategy(nodes=[DesignNode.from_dict(self.node.to_dict())])
        )

    def configure_generation_strategy(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "configure_generation_strategy would replace the design with an optimization. Pass "
            "method= to DesignClient, or set_generation_strategy one that has a DesignNode."
        )

    def set_generation_strategy(self, generation_strategy: GenerationStrategy) -> None:
        """Use a strategy that has a `DesignNode`, whose model and settings then hold."""
        self.node = design_node(generation_strategy)
        super().set_generation_strategy(generation_strategy)

    def get_next_trials(
        self, max_trials: int, fixed_parameters: Parameters | None = None
    ) -> dict[int, Parameters]:
        """One joint design of `max_trials` measurements, as a running trial for each."""
        experiment, q = self._experiment, check_count("max_trials", max_trials, MAX_MEASUREMENTS)
        fixed = ObservationFeatures(dict(fixed_parameters)) if fixed_parameters else None
        # `Client`'s own refuses to go on without an objective.
        with with_rng_seed(self._random_seed), self.node.planning(q):
            generated = self._generation_strategy.gen(
                experiment, n=1, fixed_features=fixed, num_trials=q
            )
        trials = self._start([generator_run for (generator_run,) in generated])
        self._save_generation_strategy_to_db_if_possible(self._generation_strategy)
        return trials

    def get_next_study(
        self, q: int, *, per_run: Iterable[str] = (), **options: Any
    ) -> tuple[DesignResult, list[dict[int, Parameters]]]:
        """Design with `optimize_design`'s `runs`, `given`, `cost`, `max_cost` and `start`.

        Returns its result, and for each run a running trial for each measurement.
        """
        campaign, experiment = self.node.campaign, self._experiment
        with with_rng_seed(self._random_seed):
            result = campaign.design_study(experiment, q, per_run, **options)
        rows = map(campaign.columns(experiment).parameterization, result.design.tolist())
        measurements = list(rows)
        trials = self._attach(measurements, result.run.tolist(), is_study=result.study is not None)
        groups = Design(result.design, result.run).groups()
        return result, [{trials[i]: measurements[i] for i in own.tolist()} for own in groups]

    def attach_run(self, measurements: Sequence[Parameters]) -> list[int]:
        """Add running trials of your own choice, which together are one run of the simulator."""
        return self._attach(measurements, [0] * len(measurements), is_study=False)

    def attach_study(self, runs: Sequence[Sequence[Parameters]]) -> list[list[int]]:
        """The same for several runs, such as subjects, which are then analysed together."""
        labels = [index for index, run in enumerate(runs) for _ in run]
        trials = iter(self._attach([row for run in runs for row in run], labels, is_study=True))
        return [[next(trials) for _ in run] for run in runs]

    def run_trials(self, max_trials: int, parallelism: int = 1, *args: Any, **kwargs: Any) -> None:
        """As `Client`'s, in joint designs of `parallelism` measurements."""
        experiment, outcomes = self._experiment, self.node.campaign.outcomes
        # Trials that are waiting to be run count towards `max_trials`.
        num_new = max_trials - len(experiment.trials_by_status[TrialStatus.CANDIDATE])
        with self.node.planning(parallelism, num_new), ExitStack() as stack:
            for name in outcomes:
                if isinstance(metric := experiment.metrics.get(name), IMetric):
                    stack.enter_context(fetching_any_number(metric))
            super().run_trials(max_trials, parallelism, *args, **kwargs)
        # Each plan checks the trials before it, which leaves those of the last.
        completed = experiment.trial_indices_by_status[TrialStatus.COMPLETED]
        for entry in experiment.lookup_data(completed).df.itertuples():
            if entry.metric_name in outcomes:
                check_finite(entry.trial_index, entry.metric_name, entry.mean)

    def attach_data(
        self, trial_index: int, raw_data: Mapping[str, Any], progression: int | None = None
    ) -> None:
        """As `Client`'s, which would take a misspelt outcome for a new metric."""
        outcomes = self.node.campaign.outcomes
        if not isinstance(raw_data, Mapping):
            raise InputError(
                f"Expected raw_data by name, as in {{{outcomes[0]!r}: 1.0}}, not {raw_data!r}."
            )
        if unknown := [name for name in raw_data if name not in self._experiment.metrics]:
            raise InputError(
                f"Expected the outcomes {list(outcomes)}, but got {unknown}. Correct the name, or "
                "declare a metric that the model does not predict with configure_tracking_metrics."
            )
        given = dict(raw_data) | at_detection_limits(self.node.campaign.model, outcomes, raw_data)
        readings = {name: as_reading(trial_index, name, given[name]) for name in given}
        for name in readings.keys() & outcomes:
            check_finite(trial_index, name, readings[name][0])
        super().attach_data(trial_index, readings, progression)

    def complete_trial(
        self,
        trial_index: int,
        raw_data: Mapping[str, Any] | None = None,
        progression: int | None = None,
    ) -> TrialStatus:
        """As `Client`'s. An outcome that is left out was not measured, but one must be there."""
        outcomes = self.node.campaign.outcomes
        if raw_data is not None and raw_data != {}:
            self.attach_data(trial_index, raw_data, progression)
        if not any(name in (raw_data or ()) for name in outcomes):
            attached = self._experiment.lookup_data([trial_index]).metric_names
            if attached.isdisjoint(outcomes):
                raise InputError(
                    f"Trial {trial_index} has no value for {list(outcomes)}. Pass raw_data, or "
                    "call mark_trial_failed or mark_trial_abandoned."
                )
        return super().complete_trial(trial_index)

    def compute_analyses(
        self, analyses: Sequence[Analysis] | None = None, display: bool = True
    ) -> list[AnalysisCardBase]:
        """By default, tables of the posterior and of the trials. Ax's own overview needs a GP."""
        default = [PosteriorSummary(), *([Summary()] if self._experiment.trials else [])]
        return super().compute_analyses(default if analyses is None else analyses, display)

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "predict needs a Gaussian process, and a design fits none. Simulate from the "
            "posterior, as in model.simulate(client.posterior().sample(1000), design)."
        )

    def get_best_parameterization(self, use_model_predictions: bool = True) -> Any:
        """As `Client`'s, once there is an objective."""
        self._require_objective("get_best_parameterization")
        return super().get_best_parameterization(use_model_predictions)

    def get_pareto_frontier(self, use_model_predictions: bool = True) -> Any:
        """As `Client`'s, once there are objectives."""
        self._require_objective("get_pareto_frontier")
        return super().get_pareto_frontier(use_model_predictions)

    def should_stop_trial_early(self, trial_index: int) -> bool:
        """As `Client`'s, whose default strategy needs an objective."""
        if self._maybe_early_stopping_strategy is None:
            self._require_objective("should_stop_trial_early")
        return super().should_stop_trial_early(trial_index)

    @property
    def _experiment(self) -> Experiment:
        if self._maybe_experiment is None:
            raise InputError("There is no experiment yet. Call configure_experiment first.")
        return self._maybe_experiment

    def _require_objective(self, name: str) -> None:
        if self._experiment.optimization_config is None:
            raise InputError(
                f"{name} ranks trials by an objective, and a design for information has none. "
                "See what was learned with posterior(), or set one with configure_optimization."
            )

    def _attach(
        self, measurements: Sequence[Parameters], runs: list[int], *, is_study: bool
    ) -> list[int]:
        for parameters in measurements:
            self._experiment.search_space.validate_membership(parameters)
        first, generated = next_run_number(self._experiment), []
        for parameters, run in zip(measurements, runs, strict=True):
            label = dict.fromkeys(["run", "study_run"] if is_study else ["run"], first + run)
            arm = Arm(dict(parameters))
            metadata = {arm.signature: {LABEL: label}}
            generated.append(GeneratorRun([arm], candidate_metadata_by_arm_signature=metadata))
        return list(self._start(generated))

    def _start(self, generator_runs: Sequence[GeneratorRun]) -> dict[int, Parameters]:
        trials = [
            self._experiment.new_trial(generator_run).mark_running(no_runner_required=True)
            for generator_run in generator_runs
        ]
        self._save_or_update_trials_in_db_if_possible(self._experiment, trials)
        return {trial.index: trial.arm.parameters for trial in trials}

    @classmethod
    def _resume(
        cls, loaded: Client, model: SimulatorModel, method: str | Method | Policy | None
    ) -> Self:
        node = design_node(loaded._maybe_generation_strategy)
        restore_model(loaded, model, method=method)
        client = cls.__new__(cls)
        client.__dict__ = {**vars(loaded), "node": node}
        return client
