"""What the estimators share: their needs, their refusals, and the mean of their terms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.estimate import Estimate, Kind
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.inference.contrast import Scorer, can_fit_locally, scorer
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Likelihood, Runner

_FEWEST_RUNS = 16
_VALUES_IN_A_BATCH = 2_000_000
_MOST_RUNS_IN_A_BATCH = 1024


class Terms(NamedTuple):
    """Independent terms whose mean is the estimate, the most that it could be, and any caveat."""

    values: Tensor
    ceiling: float = math.inf
    note: str = ""


class Runs(NamedTuple):
    """`n x p` draws from the prior, and their `n x q x m` outcomes at one design."""

    theta: Tensor
    y: Tensor
    design: Tensor

    @classmethod
    def simulate(
        cls, model: SimulatorModel, design: Tensor, runner: Runner, count: int, seed: int
    ) -> "Runs":
        theta = model.prior.sample(count, split_seed(seed, "theta"))
        return cls(theta, runner.run(theta, design, split_seed(seed, "noise")), design)

    def scorer(self, model: SimulatorModel) -> Scorer:
        """The log-likelihood of these outcomes, as a function of `n x k x p` theta."""
        return scorer(likelihood_of(model), self.y, self.design)

    def joint(self, model: SimulatorModel) -> Tensor:
        """Each outcome's log-likelihood at the theta that made it."""
        return self.scorer(model)(self.theta[:, None])[:, 0]


@dataclass(frozen=True, kw_only=True)
class TermEstimator(ABC):
    """An estimator that averages a term over `num_samples` draws, or as many as the budget allows.

    `differentiable` says that the terms may be differentiated in the design. That is never so if
    a network was trained for them, so no bound is ascended together with its own parameters.
    """

    num_samples: int = 2000

    kind: ClassVar[Kind]
    differentiable: ClassVar[bool] = False
    needs_likelihood: ClassVar[bool] = True
    needs_density: ClassVar[bool] = False
    honours_targets: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.name.startswith("num_"):
                check_count(field.name, getattr(self, field.name))
        if self.num_samples < 2:
            raise InputError("Expected num_samples of at least 2, for a standard error, but got 1.")

    @abstractmethod
    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        """The terms at a `q x d` design, for a model that has passed `check`."""

    @torch.no_grad()
    def estimate(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> Estimate:
        self.check(model)
        terms = self.terms(model, design, runner, seed)
        estimate = replace(Estimate.from_terms(terms.values, self.kind), note=terms.note)
        return estimate.against_ceiling(min(terms.ceiling, math.log(model.prior.num_atoms)))

    def check(self, model: SimulatorModel) -> None:
        """Raise an `InputError` unless the model offers what this estimator needs."""
        name = type(self).__name__
        if self.needs_likelihood and model.likelihood is None:
            raise InputError(
                f"{name} needs a likelihood, and this model has none. Pass log_likelihood=, or use "
                'the default estimator or "lfire". A Pyro model has one unless it has latent '
                "noise, observes a deterministic site or does not broadcast."
            )
        if model.targets is not None and not self.honours_targets:
            raise InputError(
                f"{name} measures information about all of theta, but this model has targets. Use "
                'the default estimator, "ace", "pce" or "lfire", or model.replace(targets=None).'
            )
        if self.needs_density and not can_fit_locally(model.prior):
            raise InputError(
                f"{name} needs a prior with a normalised density, over parameters that are all "
                'continuous. For draws, a posterior or a discrete prior use "pce" or "nmc".'
            )

    def affordable(self, runner: Runner, wanted: int, share: float = 1.0) -> int:
        """`wanted` simulations, or `share` of those that are left if that is fewer."""
        if runner.max_simulations is None:
            return wanted
        count = min(wanted, int(share * runner.affordable(wanted)))
        if count < min(wanted, _FEWEST_RUNS):
            raise BudgetError(
                f"max_simulations={runner.max_simulations} leaves too few for "
                f"{type(self).__name__}, after the pilot checks. Allow at least 1,000."
            )
        return count

    def batches(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> Iterator[tuple[Runs, int]]:
        """Fresh runs in bounded batches, each with a seed for its inner draws."""
        count = self.affordable(runner, self.num_samples)
        size = max(1, min(_MOST_RUNS_IN_A_BATCH, _VALUES_IN_A_BATCH // len(design)))
        for index, part in enumerate(torch.arange(count).tensor_split(-(-count // size))):
            own_seed = split_seed(seed, "outer", index)
            yield Runs.simulate(model, design, runner, len(part), own_seed), own_seed


@dataclass(frozen=True, kw_only=True)
class NestedEstimator(TermEstimator):
    """An estimator that learns nothing, so that each run's term follows from that run alone."""

    differentiable = True

    @abstractmethod
    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        """A term for each of the runs."""

    def terms(self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int) -> Terms:
        return join(
            [self.judge(model, *batch) for batch in self.batches(model, design, runner, seed)]
        )


def join(parts: list[Terms]) -> Terms:
    ceiling = sum(part.ceiling for part in parts) / len(parts)
    note = next((part.note for part in parts if part.note), "")
    return Terms(torch.cat([part.values for part in parts]), ceiling, note)


def likelihood_of(model: SimulatorModel) -> Likelihood:
    assert model.likelihood is not None
    return model.likelihood
