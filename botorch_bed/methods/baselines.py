"""The published methods as recipes, and the designs that take no search."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from botorch_bed.acquisition.mutual_information import USUAL_EMULATION
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.critics import FlatCritic
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods.base import Found, random_starts
from botorch_bed.methods.recipes import Recipe
from botorch_bed.mi_bounds import MINE, SMILE, Bound
from botorch_bed.optim import (
    BayesianOptimization,
    GradientAscent,
    GuidedAscent,
    GuidedES,
    SelfGuidedES,
)

_ENDLESS = 10**6  # steps, for a search that only the clock ends
_FEWEST_EPOCHS, _FEWEST_SGD_STEPS, _SGD_WARM_UP = 100, 300, 15  # smaller steps keep to these
_MOST_DESIGNS = 400  # a Gaussian process slows with the cube of its points


@dataclass(frozen=True, kw_only=True)
class MineBO:
    """BO of MINE, after Kleinegesse and Gutmann (2020), under the same critic as SAGABED's.

    It tries `num_designs`. `critic_steps` sets the critic's training for each of them.
    """

    bound: Bound = MINE()
    num_designs: int = BayesianOptimization.num_steps
    num_initial: int = BayesianOptimization.num_initial
    critic_steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("num_designs", "num_initial"):
            check_count(name, getattr(self, name))
        if self.critic_steps is not None:
            check_count("critic_steps", self.critic_steps)

    def search(self, task: Task) -> Found:
        count = _MOST_DESIGNS if _only_time_limits(task) else self.num_designs
        critic: Emulation | CriticRecipe | None = None
        if self.critic_steps is not None:
            usual = USUAL_EMULATION if task.is_independent() else CriticRecipe()
            critic = replace(usual, num_training_steps=self.critic_steps * count)
        optimizer = BayesianOptimization(num_steps=count, num_initial=self.num_initial)
        return Recipe(critic=critic, bound=self.bound, optimizer=optimizer, name="mine-bo").search(
            task
        )


@dataclass(frozen=True, kw_only=True)
class MineSGD:
    """The pathwise baseline (Kleinegesse and Gutmann 2020): gradients through the simulator.

    Gradients cannot cross processes or be stored, so its steps use neither `n_jobs` nor `cache`.
    """

    bound: Bound = MINE()
    hidden: tuple[int, ...] = (64, 64)
    critic_rate: float = 4e-3
    rate: float = 0.02
    simulations_per_step: int = 1024
    num_steps: int = 1000

    def __post_init__(self) -> None:
        check_count("simulations_per_step", self.simulations_per_step)
        GradientAscent(num_steps=self.num_steps, rate=self.rate)

    def search(self, task: Task) -> Found:
        size, count = self.simulations_per_step, self.num_steps
        count = _num_steps(task, size, count, _FEWEST_SGD_STEPS)
        critic = _flat_critic(self.hidden, self.critic_rate, size, count)
        optimizer = GradientAscent(
            num_steps=count, rate=self.rate, steady=0.5, num_idle=_SGD_WARM_UP
        )
        return Recipe(critic=critic, bound=self.bound, optimizer=optimizer, name="mine-sgd").search(
            task
        )


@dataclass(frozen=True, kw_only=True)
class PaperSAGABED:
    """Algorithm 1 of Zhang, Bi and Zhang (2021), with its networks and rates.

    The defaults are those of its linear problem. `hidden=None` means one layer of 100 at q=1, one
    of 150 below q=50 and five of 50 from there on. `design_rate` is in the design's own units.
    The radius is small because this critic does not see the design, and so takes probes for noise.

    It departs from the paper in three ways, all in its favour: the critic ascends Jensen-Shannon,
    because ascending SMILE diverges; its inputs are standardized; and the probes are the epoch's
    simulations, so they cost nothing more.
    """

    hidden: tuple[int, ...] | None = None
    critic_rate: float = 1e-4
    design_rate: float = 1e-2
    bound: Bound = SMILE(tau=5.0)
    strategy: GuidedES = SelfGuidedES(radius=0.003)
    simulations_per_epoch: int = 10_000
    num_epochs: int = 2000

    def __post_init__(self) -> None:
        check_count("simulations_per_epoch", self.simulations_per_epoch)
        if not (self.critic_rate > 0 and self.design_rate > 0):
            raise InputError(f"Expected both rates to be above 0, but got {self}.")

    def search(self, task: Task) -> Found:
        hidden = self.hidden or ((100,) if task.q == 1 else (150,) if task.q < 50 else (50,) * 5)
        size, (low, high) = self.simulations_per_epoch, task.space.bounds
        count = _num_steps(task, size, self.num_epochs, _FEWEST_EPOCHS)
        critic = replace(_flat_critic(hidden, self.critic_rate, size, count), adam=True)
        rate = self.design_rate / torch.where(low < high, high - low, 1.0)
        optimizer = GuidedAscent(num_steps=count, strategy=self.strategy, rate=rate, anneals=False)
        recipe = Recipe(critic=critic, bound=self.bound, optimizer=optimizer, name="sagabed-paper")
        return recipe.search(task)


@dataclass(frozen=True)
class RandomDesign:
    """A feasible design, drawn uniformly."""

    def search(self, task: Task) -> Found:
        return random_starts(task, 1)[0]


@dataclass(frozen=True)
class EvenDesign:
    """Even steps from bound to bound."""

    def search(self, task: Task) -> Found:
        return Found(task.space.evenly_spaced(task.q), "even")


def _only_time_limits(task: Task) -> bool:
    return task.max_seconds is not None and task.runner.max_simulations is None


def _num_steps(task: Task, size: int, usual: int, fewest: int) -> int:
    """As many steps of `size` simulations as the limits allow."""
    return _ENDLESS if _only_time_limits(task) else max(fewest, task.budget(usual * size) // size)


def _flat_critic(hidden: tuple[int, ...], rate: float, size: int, num_steps: int) -> CriticRecipe:
    """One step of training for each step of the design."""
    return CriticRecipe(
        partial(FlatCritic.untrained, hidden=hidden),
        rate=rate,
        sees_design=False,
        num_simulations=size * num_steps,
        num_training_steps=num_steps,
    )
