"""`qMutualInformation` in Ax's modular BoTorch generator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import torch
from ax.adapter.base import Adapter
from ax.adapter.data_utils import ExperimentData
from ax.adapter.registry import Generators
from ax.adapter.transforms.base import Transform
from ax.adapter.transforms.cast import Cast
from ax.adapter.transforms.fill_missing_parameters import FillMissingParameters
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generators.torch.botorch_modular.acquisition import Acquisition
from ax.generators.torch.botorch_modular.surrogate import Surrogate
from torch import Tensor

from botorch_bed.acquisition import qMutualInformation
from botorch_bed.acquisition.ax_inputs import WRONG_UNITS
from botorch_bed.acquisition.mutual_information import CriticChoice
from botorch_bed.ax.campaign import Campaign
from botorch_bed.ax.node import warn_of_outcome_constraints
from botorch_bed.ax.trials import LABEL, next_run_number
from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Surrogate as Learned
from botorch_bed.methods import Recipe
from botorch_bed.mi_bounds import SMILE, Bound
from botorch_bed.model import SimulatorModel
from botorch_bed.optim import OPTIMIZERS, Optimizer

_NUM_SAMPLES, _FEWEST_TO_TRAIN = 256, 744
_NO_PREDICTIONS = (
    "This generator designs for information, and has no Gaussian process to predict with. Simulate "
    "from the posterior, or rank the measured outcomes with use_model_predictions=False."
)


def mutual_information_spec(
    model: SimulatorModel,
    outcomes: str | Sequence[str],
    *,
    optimizer: str | Optimizer = "guided-es",
    bound: Bound | None = None,
    critic: CriticChoice = None,
    num_restarts: int = 2,
    num_steps: int | None = None,
    max_simulations: int | None = None,
    seed: int | None = None,
) -> GeneratorSpec:
    """The modular generator with `qMutualInformation`, on the posterior, in the user's units.

    Ax fits this generator only to an experiment that has data and an objective. `Client` asks it
    for one trial at a time, each given those before it. `DesignNode` has neither limit.

    Args:
        optimizer: A name from `optim.OPTIMIZERS`, such as "guided-es" or "bo", or an object.
        bound, critic: As in `qMutualInformation`. Objects are not saved, so after loading, give
            them again as `restore_model(client, model, method=Recipe(...))`.
        num_restarts, num_steps: Of the optimizer, for each trial.
        max_simulations: A limit on each trial's search, and on each update of the posterior.
    """
    name = optimizer if isinstance(optimizer, str) else None
    if not isinstance(chosen := OPTIMIZERS.get(name) if name else optimizer, Optimizer):
        raise InputError(f"Expected optimizer to be one of {list(OPTIMIZERS)}, not {optimizer!r}.")
    campaign = Campaign(outcomes, max_simulations=max_simulations, seed=seed)
    recipe = Recipe(optimizer=chosen, bound=bound or SMILE(), critic=critic)
    campaign.attach(model, "auto" if name and bound is None and critic is None else recipe)
    return GeneratorSpec(
        Generators.BOTORCH_MODULAR,
        generator_kwargs={
            "transforms": [SimulatorUnits],
            "surrogate": SimulatorSurrogate(campaign),
            "acquisition_class": GuidedAcquisition,
            "botorch_acqf_class": qMutualInformation,
            "acquisition_options": {
                "num_restarts": check_count("num_restarts", num_restarts),
                "num_steps": None if num_steps is None else check_count("num_steps", num_steps),
                "optimizer": name or "guided-es",
            },
        },
    )


class SimulatorSurrogate(Surrogate):
    """The posterior, read from the trials: Ax's datasets know nothing of runs or of failures."""

    def __init__(self, campaign: Campaign) -> None:
        super().__init__()
        self.campaign = campaign
        self.experiment: Experiment | None = None

    def follow(self, experiment: Experiment) -> None:
        """Begin one request for trials. `issued` will hold its rows, which are not yet trials."""
        self.experiment, self.run = experiment, next_run_number(experiment)
        self.loop = self.campaign.loop(experiment)
        self.issued = self.loop.pending[:0]
        self.emulator: Learned | None = None

    def issue(self, rows: Tensor, acquisition: qMutualInformation) -> None:
        """Under a promise of independence, one emulator serves all the trials of a request."""
        self.issued = torch.cat([self.issued, rows])
        self.emulator = acquisition.emulator if acquisition.model.independent else None

    def fit(self, *args: Any, **kwargs: Any) -> None:
        if self.experiment is None:
            raise InputError(WRONG_UNITS)

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(_NO_PREDICTIONS)

    @property
    def model(self) -> NoReturn:
        raise InputError(_NO_PREDICTIONS)

    @property
    def search_space_digest(self) -> NoReturn:
        raise InputError(_NO_PREDICTIONS)

    def best_in_sample_point(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("A design for information has no best point.")

    def to_dict(self) -> dict[str, Any]:
        return {"campaign": self.campaign}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)


class SimulatorUnits(Transform):
    """Shows Ax every parameter as a plain range, of the very numbers that the simulator sees."""

    def __init__(self, *, adapter: Adapter, **kwargs: Any) -> None:
        super().__init__(adapter=adapter, **kwargs)
        if adapter._raw_transforms != [FillMissingParameters, Cast, SimulatorUnits]:
            raise InputError(WRONG_UNITS)
        surrogate, experiment = adapter.generator.surrogate, adapter._experiment
        surrogate.follow(experiment)
        self.columns, self.run = surrogate.campaign.columns(experiment), surrogate.run
        self.bounds = surrogate.loop.space.bounds.T.tolist()

    def transform_search_space(self, search_space: SearchSpace) -> SearchSpace:
        # Ax wants a range of some width. The search itself keeps to the true space.
        return SearchSpace(
            [
                RangeParameter(name, ParameterType.FLOAT, low, max(high, low + 1 + abs(low)))
                for name, (low, high) in zip(self.columns.names, self.bounds, strict=True)
            ]
        )

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        arms = experiment_data.arm_data.copy()
        for name in self.columns.names:
            arms[name] = [self.columns.number(name, value) for value in arms[name]]
        return replace(experiment_data, arm_data=arms)

    def transform_observation_features(
        self, observation_features: list[ObservationFeatures]
    ) -> list[ObservationFeatures]:
        for point in observation_features:
            point.parameters = {k: self.columns.number(k, v) for k, v in point.parameters.items()}
        return observation_features

    def untransform_observation_features(
        self, observation_features: list[ObservationFeatures]
    ) -> list[ObservationFeatures]:
        for point in observation_features:
            point.parameters = {k: self.columns.value(k, v) for k, v in point.parameters.items()}
            point.metadata = {**(point.metadata or {}), LABEL: {"run": self.run}}
        return observation_features


class GuidedAcquisition(Acquisition):
    """Searches with one of this library's optimizers, since Ax's own all need a gradient."""

    def __init__(
        self,
        surrogate: SimulatorSurrogate,
        botorch_acqf_class: type[qMutualInformation],
        botorch_acqf_options: Mapping[str, Any],
        options: Mapping[str, Any],
        **unused: Any,
    ) -> None:
        loop, experiment = surrogate.loop, surrogate.experiment
        assert experiment is not None
        warn_of_outcome_constraints(experiment)
        pending = torch.cat([loop.pending, surrogate.issued])
        self.surrogate, self.options, self.experiment = surrogate, options, experiment
        method, named = surrogate.campaign.method, OPTIMIZERS[options.get("optimizer", "guided-es")]
        self.recipe = method if isinstance(method, Recipe) else Recipe(optimizer=named)
        chosen = {"critic": surrogate.emulator or self.recipe.critic, "bound": self.recipe.bound}
        self.acqf = botorch_acqf_class(
            loop.checked_model(),
            X_pending=pending if len(pending) else None,
            seed=surrogate.campaign.ask_seed(len(experiment.trials), len(pending)),
            num_samples=_NUM_SAMPLES,
            **{**chosen, **botorch_acqf_options},
        )
        self.num_pruned_dims, self.models_used = None, [SimulatorModel.__name__]
        self._objective_thresholds = self._full_objective_weights = None

    def optimize(
        self, n: int, fixed_features: Mapping[int, float] | None = None, **unused: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        campaign = self.surrogate.campaign
        columns = campaign.columns(self.experiment)
        fixed = {
            columns.names[index]: columns.value(columns.names[index], number)
            for index, number in (fixed_features or {}).items()
        }
        space, count = campaign.space(self.experiment, fixed), self.options["num_restarts"]
        optimizer = replace(
            self.recipe.optimizer,
            num_steps=self.options["num_steps"] or self.recipe.optimizer.num_steps,
            max_simulations=self._training_budget(),
        )
        starts = torch.stack([space.sample(n, split_seed(self.acqf.seed, i)) for i in range(count)])
        ends = optimizer.within(self.acqf, space, starts).double()
        values = self.acqf(ends)
        self.surrogate.issue(design := ends[values.argmax()], self.acqf)
        return design, values.max(), torch.ones(n, dtype=torch.float64)

    def _training_budget(self) -> int | None:
        limit, num_restarts = self.surrogate.campaign.max_simulations, self.options["num_restarts"]
        if limit is None:
            return None
        if limit < (fewest := num_restarts * (_NUM_SAMPLES + _FEWEST_TO_TRAIN)):
            raise BudgetError(
                f"max_simulations={limit} is too few for {num_restarts} restarts. Allow {fewest:,}."
            )
        return limit // num_restarts - _NUM_SAMPLES
