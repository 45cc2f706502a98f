"""Mutual information between theta and a joint design's outcomes, as a BoTorch acquisition."""

import time
from typing import Any, Self

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import CriticFunction, FlatCritic, MixtureCritic
from botorch_bed.critics.base import Critic
from botorch_bed.critics.closed_form import ClosedFormCritic
from botorch_bed.critics.training import CriticRecipe, CriticTrainer
from botorch_bed.mi_bounds import SMILE, Bound
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.rearranged import SeparateRuns
from botorch_bed.optim.restart import NUM_WARM_UP_STEPS, Restart
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

_NUM_CONTRASTIVE = 255
_FIT_RUNS = 20_000
_RUNS_PER_STEP = 256


class qMutualInformation(AcquisitionFunction):
    """A bound's value, in nats, for each `q x d` design of a batch, with pending rows appended.

    A trained critic holds only at the design that it was trained for, by `fit` or by
    `gen_candidates_guided_es`. At any other design a quick closed-form critic is fitted on the
    spot, so no optimizer can carry a critic away from its training.

    Args:
        model: A `SimulatorModel`.
        critic: The class to train, `MixtureCritic` by default. Or a function `(theta, y, design)`
            that holds at every design, such as `model.likelihood` with the InfoNCE bound.
        bound: `SMILE()` by default.
        X_pending: Rows that are already decided.
        seed: Fixes the thetas and the noise, so that values are a function of the design.
        num_samples: Simulations behind each value.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        critic: type[MixtureCritic | FlatCritic] | CriticFunction | None = None,
        bound: Bound | None = None,
        X_pending: Tensor | None = None,
        seed: int | None = None,
        num_samples: int = 1024,
    ) -> None:
        if not isinstance(model, SimulatorModel):
            raise InputError(
                f"qMutualInformation needs a SimulatorModel, but got {type(model).__name__}."
            )
        if isinstance(critic, Critic):
            raise InputError(
                "A trained critic holds only near its own design. Pass its class, such as "
                "critic=MixtureCritic, and one is trained for each design."
            )
        if not isinstance(bound, Bound | None):
            raise InputError(f"Expected a bound such as SMILE() or InfoNCE(), but got {bound!r}.")
        super().__init__(model)
        self.bound, self.seed = bound or SMILE(), resolve_seed(seed)
        self.num_samples = check_count("num_samples", num_samples)
        self.fixed_critic = None if critic is None or isinstance(critic, type) else critic
        trainable: Any = critic if isinstance(critic, type) else MixtureCritic
        self.recipe = CriticRecipe(trainable.untrained, self.bound)
        self.trained: list[tuple[Tensor, CriticFunction]] = []
        self._checked = False
        self.set_X_pending(X_pending)

    @one_thread()
    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if X.requires_grad and torch.is_grad_enabled() and not self.has_gradients:
            raise InputError(
                "qMutualInformation has no gradient to follow, because its critic must be trained "
                "again as the design moves. Pass gen_candidates=gen_candidates_guided_es, from "
                "botorch_bed.optim, to optimize_acqf."
            )
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        values = [self.bound.value(*self._scores(design)) for design in designs]
        return torch.stack(values).reshape(X.shape[:-2]).to(X)

    @property
    def has_gradients(self) -> bool:
        return self.fixed_critic is not None and self.model.simulator.differentiable

    @one_thread()
    def estimate(self, design: ArrayLike) -> Estimate:
        """The value at one design, with its standard error and its kind."""
        return self.bound.estimate(*self._scores(self._with_pending(as_design(design))))

    @one_thread()
    def fit(
        self, design: ArrayLike, *, max_simulations: int | None = None, num_steps: int = 1000
    ) -> Self:
        """Train a critic for this design, which then gives its value."""
        rows = self._with_pending(as_design(design))
        runner = self._runner(rows, max_simulations)
        critic = self.recipe.fit(
            runner,
            self.model.prior,
            self.model.targets,
            rows,
            count=runner.affordable(_FIT_RUNS),
            seed=split_seed(self.seed, "fit"),
            num_steps=num_steps,
        )
        self.trained.insert(0, (rows, critic))
        return self

    @one_thread()
    def ascend(
        self,
        space: DesignSpace,
        start: Tensor,
        *,
        strategy: GuidedES,
        num_steps: int,
        deadline: float,
        max_simulations: int | None,
        seed: int,
    ) -> Tensor | None:
        """The hook for Guided ES: move `start` while a critic of its own follows it.

        `None` says that there is nothing to train, and `forward` can be ascended as it is.
        """
        if self.fixed_critic is not None:
            return None
        pending = self._with_pending(start[:0])
        runner = self._runner(torch.cat([pending, start]), max_simulations)
        per_step = min(
            _RUNS_PER_STEP, max(8, runner.affordable(10**9) // (num_steps + NUM_WARM_UP_STEPS + 1))
        )
        num_steps = min(num_steps, runner.affordable(10**9) // per_step - NUM_WARM_UP_STEPS - 1)
        restart = Restart(self.recipe, strategy, rate=0.03, critic_steps=6)
        # A space has its fixed rows first, and BoTorch its pending ones last.
        if len(pending):
            order = torch.arange(runner.q).roll(-len(pending))
            runner.simulator = SeparateRuns(runner.simulator, [order])
        loop = restart.begin(
            self.model,
            runner,
            space.with_fixed(pending),
            torch.cat([pending, start]),
            per_step,
            seed,
            deadline,
        )
        for step in range(num_steps):
            if time.monotonic() > deadline:
                break
            loop.ascent.anneal(min(1.0, 3 * (1 - step / num_steps)))
            loop.step()
        assert isinstance(loop.learner, CriticTrainer)
        design = space.export(loop.design[len(pending) :]).double()
        self.trained.insert(
            0, (self._with_pending(design), _Rolled(loop.learner.critic, len(pending)))
        )
        return design

    def _with_pending(self, rows: Tensor) -> Tensor:
        return rows if self.X_pending is None else torch.cat([rows, self.X_pending.to(rows)])

    def _runner(self, design: Tensor, max_simulations: int | None) -> Runner:
        runner = Runner(self.model.simulator, len(design), max_simulations=max_simulations)
        if not self._checked:
            self.model.check(runner, design.detach(), split_seed(self.seed, "checks"))
            self._checked = True
        return runner

    def _simulate(self, design: Tensor, purpose: str, count: int) -> tuple[Tensor, Tensor]:
        seed = split_seed(self.seed, purpose)
        theta = self.model.prior.sample(count, seed)
        return theta, self.model.simulator(theta, design, seed)

    def _scores(self, design: Tensor) -> tuple[Tensor, Tensor]:
        self._runner(design, None)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.has_gradients):
            critic = self.fixed_critic or self._critic_at(design)
            # A user's own function is taken at its word.
            if self.bound.needs_normalized_critic and not getattr(
                critic, "normalized", critic is not self.model.likelihood
            ):
                raise InputError(
                    "The Barber-Agakov bound needs a normalised critic, and so a continuous prior "
                    "with a known density and no targets. Use a contrastive bound, such as "
                    "InfoNCE()."
                )
            theta, y = self._simulate(design, "value", self.num_samples)
            others = self.model.prior.sample(_NUM_CONTRASTIVE, split_seed(self.seed, "others"))
            return critic(theta[:, None], y, design)[:, 0], critic(others[None], y, design)

    def _critic_at(self, design: Tensor) -> CriticFunction:
        for rows, critic in self.trained:
            if torch.equal(rows, design):
                return critic
        return ClosedFormCritic(
            self.model.prior,
            self.model.targets,
            *self._simulate(design, "closed form", 2 * self.num_samples),
        )


class _Rolled:
    """A critic that was trained with the pending rows first, for designs that have them last."""

    def __init__(self, critic: Critic, num_pending: int) -> None:
        self.critic, self.num_pending, self.normalized = critic, num_pending, critic.normalized

    def __call__(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        return self.critic(theta, y.roll(self.num_pending, 1), design.roll(self.num_pending, 0))
