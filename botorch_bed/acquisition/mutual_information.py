"""Mutual information between theta and a joint design's outcomes, as a BoTorch acquisition."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, UnsuitedError
from botorch_bed.acquisition.coupled import CoupledEmulation, CoupledObjective, qCoupledSeparation
from botorch_bed.acquisition.emulated import EmulatedObjective, affords_emulator, qSeparation
from botorch_bed.acquisition.fixed import FixedObjective, contrasts, scores
from botorch_bed.acquisition.sampled import SampledObjective
from botorch_bed.acquisition.simulated import SimulatedObjective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic, CriticFunction, MixtureCritic
from botorch_bed.critics.closed_form import ClosedFormCritic
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.mi_bounds import SMILE, Bound
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner

CriticChoice = type[Critic] | CriticRecipe | Emulation | CriticFunction | None

# Rows cannot jump late in a climb, as they can by exchange, so most of the training comes first.
USUAL_EMULATION = Emulation(
    num_training_steps=5500,
    shares=(0.7, 0.22),
    focus_radii=(0.02, 0.05, 0.1, 0.2),
    preview_share=0.0,
)
_COUPLED_EMULATION = CoupledEmulation(shares=(0.6, 0.28, 0.12))
_FIT_RUNS = 20_000
_GUIDE_DRAWS, _GUIDE_ANCHORS = 768, 128


class _Learned(NamedTuple):
    """A trained critic, and whether it holds at each of `b x q x d` designs."""

    critic: CriticFunction
    covers: Callable[[Tensor], bool]


class qMutualInformation(DesignAcquisition):
    """A bound's value, in nats, for each `q x d` design of a batch, with pending rows appended.

    An optimizer from `botorch_bed.optim` trains the critic over the bounds that it searches, and
    `fit` trains one for a single design. A batch that no trained critic covers is scored by quick
    closed-form critics instead, so its values always come from one estimator.

    Args:
        model: A `SimulatorModel`.
        critic: By default an emulator's: of rows if pilot runs find them independent, or else of
            whole runs if their noise is about normal. Otherwise `MixtureCritic`.
            Or a class to train, or settings for either kind. Or a
            function `(theta, y, design)` that holds everywhere, such as `model.likelihood`.
        bound: `SMILE()` by default.
        X_pending: Rows that are already decided.
        seed: Fixes the thetas and the noise, so that values are a function of the design.
        num_samples: Simulations behind each value.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        critic: CriticChoice = None,
        bound: Bound | None = None,
        X_pending: Tensor | None = None,
        seed: int | None = None,
        num_samples: int = 1024,
    ) -> None:
        super().__init__(model, X_pending, seed)
        if isinstance(critic, Critic) and not getattr(critic, "explored", False):
            raise InputError(
                "A trained critic holds only where it was trained. Pass its class, such as "
                "critic=MixtureCritic, and the search trains one."
            )
        if not isinstance(bound, Bound | None):
            raise InputError(f"Expected a bound such as SMILE() or InfoNCE(), but got {bound!r}.")
        self.bound = bound or SMILE()
        if (shape := self.bound.terms(torch.zeros(3), torch.zeros(3, 2)).shape) != (3,):
            raise InputError(
                f"Expected a bound to give one term for each run, but for 3 runs {self.bound!r} "
                f"gave shape {tuple(shape)}. Do not take their mean."
            )
        self.num_samples = check_count("num_samples", num_samples)
        self.emulation: Emulation | Emulator | None = USUAL_EMULATION if critic is None else None
        self.recipe, self.fixed_critic = CriticRecipe(), None
        choice: Any = critic
        if isinstance(critic, Emulation | Emulator):
            self.emulation = critic
        elif isinstance(critic, CriticRecipe):
            self.recipe = critic
        elif isinstance(critic, type):
            self.recipe = replace(
                self.recipe, critic=choice.untrained, sees_design=choice.sees_design
            )
        else:
            self.fixed_critic = choice
        # A density is fitted by maximum likelihood, which does not saturate as a bound does.
        if self.recipe.critic != MixtureCritic.untrained:
            self.recipe = replace(self.recipe, bound=self.bound)
        # The row critic scores all of theta, and is not a normalised density.
        if model.targets is not None or self.bound.needs_normalized_critic:
            if isinstance(critic, Emulator):
                raise InputError(
                    "An emulator serves neither targets nor a bound that needs a density. Use "
                    "MixtureCritic."
                )
            self.emulation = None
        self.is_local, self._learned = not self.recipe.sees_design, list[_Learned]()

    @one_thread()
    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if X.requires_grad and torch.is_grad_enabled() and not self.has_gradients:
            raise InputError(
                "qMutualInformation has no gradient to follow, because its critic must be trained "
                "as the design moves. Pass gen_candidates=gen_candidates_guided_es, from "
                "botorch_bed.optim, to optimize_acqf."
            )
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        critic = self._critic_for(designs)
        values = [self.bound.value(*self._scores(critic, design)) for design in designs]
        return torch.stack(values).reshape(X.shape[:-2]).to(X)

    @property
    def emulator(self) -> Emulator | None:
        """The one behind the latest critic, if any. It can be another acquisition's `critic`."""
        found = getattr(self._learned[0].critic, "emulator", None) if self._learned else None
        return found if isinstance(found, Emulator) else None

    @property
    def has_gradients(self) -> bool:
        return self.fixed_critic is not None and self.model.simulator.differentiable

    @one_thread()
    def estimate(self, design: ArrayLike) -> Estimate:
        """The value at one design, with its standard error and its kind."""
        rows = self.with_pending(as_design(design))
        return self.bound.estimate(*self._scores(self._critic_for(rows[None]), rows))

    @one_thread()
    def fit(
        self, design: ArrayLike, *, max_simulations: int | None = None, num_steps: int = 1000
    ) -> Self:
        """Train a critic of whole runs for this design, which then gives its value."""
        rows = self.with_pending(as_design(design))
        runner = Runner(self.model.simulator, len(rows), max_simulations=max_simulations)
        self.check(runner, rows)
        critic = self.recipe.fit(
            runner,
            self.model.prior,
            self.model.targets,
            rows,
            count=runner.affordable(_FIT_RUNS),
            seed=split_seed(self.seed, "fit"),
            num_steps=num_steps,
        )
        self._learned.insert(0, _Learned(critic, partial(_within, rows, rows)))
        return self

    def adds_up_in(self, task: Task) -> bool:
        if self.emulation is None or not task.with_pending(self.X_pending).is_independent():
            return False
        # Ruling out a false alarm of that test can take most of a small budget.
        return isinstance(self.emulation, Emulator) or affords_emulator(task)

    def simulates_in(self, task: Task) -> bool:
        return not self.adds_up_in(task)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        if self.fixed_critic is not None:
            self._check_normalized(self.fixed_critic)
            return FixedObjective(
                task, self.fixed_critic, self.bound, num_values, self.with_pending
            )
        if isinstance(self.emulation, Emulator) and not self.emulation.covers_space(task.space):
            raise InputError("The emulator given as critic was not trained over these bounds.")
        objective: Objective
        critic: CriticFunction
        separation: EmulatedObjective | CoupledObjective | None
        if self.adds_up_in(task):
            guide = qSeparation(
                self.model,
                emulator=self.emulation,
                num_draws=_GUIDE_DRAWS,
                num_anchors=_GUIDE_ANCHORS,
                X_pending=self.X_pending,
            )
            separation = EmulatedObjective(guide, task, num_values)
        else:
            separation = self._of_whole_runs(task, num_values)
        if separation is not None:
            objective = sampled = SampledObjective(separation, self.bound)
            critic = sampled.ratio(
                sampled.emulator, self.model.prior, split_seed(self.seed, "draws")
            )
        else:
            objective = SimulatedObjective(
                task, self.recipe, self.bound, starts, num_values, self.with_pending
            )
            critic = objective.critic
        if not self.is_local:
            low, high = (self.with_pending(side.expand_as(starts[0])) for side in task.space.bounds)
            self._learned.insert(0, _Learned(critic, partial(_within, low, high)))
        return objective

    def _of_whole_runs(self, task: Task, num_values: int) -> CoupledObjective | None:
        """An emulator of coupled rows, unless the simulator does not suit one."""
        if not isinstance(self.emulation, Emulation) or task.is_independent():
            return None
        guide = qCoupledSeparation(
            self.model, emulator=_COUPLED_EMULATION, gives_up=True, X_pending=self.X_pending
        )
        with suppress(UnsuitedError):
            if (separation := CoupledObjective(guide, task, num_values)).is_fit:
                return separation
        return None

    def _simulate(self, design: Tensor, purpose: str, count: int) -> tuple[Tensor, Tensor]:
        seed = split_seed(self.seed, purpose)
        theta = self.model.prior.sample(count, seed)
        return theta, self.model.simulator(theta, design, seed)

    def _critic_for(self, designs: Tensor) -> CriticFunction | None:
        learned = (critic for critic, covers in self._learned if covers(designs))
        return self.fixed_critic or next(learned, None)

    def _scores(self, critic: CriticFunction | None, design: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        self.check(Runner(model.simulator, len(design)), design)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.has_gradients):
            critic = critic or ClosedFormCritic(
                model.prior,
                model.targets,
                *self._simulate(design, "closed form", 2 * self.num_samples),
            )
            self._check_normalized(critic)
            theta, y = self._simulate(design, "value", self.num_samples)
            return scores(critic, theta, contrasts(model.prior, self.seed), y, design)

    def _check_normalized(self, critic: CriticFunction) -> None:
        # A user's own function is taken at its word.
        normalized = getattr(critic, "normalized", critic is not self.model.likelihood)
        if self.bound.needs_normalized_critic and not normalized:
            raise InputError(
                "The Barber-Agakov bound needs a normalised critic, and so a continuous prior with "
                "a known density and no targets. Use a contrastive bound, such as InfoNCE()."
            )


def _within(low: Tensor, high: Tensor, designs: Tensor) -> bool:
    margin = 1e-6 * torch.maximum(low.abs(), high.abs())  # for designs that come back as float32
    same_size = designs.shape[1:] == low.shape
    return same_size and bool(((designs >= low - margin) & (designs <= high + margin)).all())
