"""Training a critic: on a stream of simulations around a moving design, or at a fixed one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.critics.base import Critic, CriticFactory, batch_scores
from botorch_bed.critics.fitting import fit_network
from botorch_bed.critics.mixture import MixtureCritic
from botorch_bed.critics.soap import Soap
from botorch_bed.mi_bounds import BarberAgakov, Bound
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

FEWEST_RUNS = 24
_ROWS_IN_A_BATCH = 10_000
_ROWS_REMEMBERED = 2_000_000
_RUNS_REMEMBERED = 16_384
_ROWS_IN_A_FIT = 8_000_000


@dataclass(frozen=True)
class CriticRecipe:
    """Which critic to train, on which bound, and how. `adam` replaces SOAP, as in the paper."""

    critic: CriticFactory = MixtureCritic.untrained
    bound: Bound = BarberAgakov()
    rate: float = 3e-3
    adam: bool = False

    def build(
        self, prior: Prior, targets: Targets | None, space: DesignSpace, y: Tensor, seed: int
    ) -> Critic:
        with seeded(split_seed(seed, "weights")):
            critic = self.critic(prior, targets, space, y)
        if (
            self.bound.needs_normalized_critic
            and not isinstance(critic, MixtureCritic)
            and not critic.normalized
        ):
            raise InputError(
                f"{type(self.bound).__name__} needs a critic that gives a density, and "
                f"{type(critic).__name__} does not. Use MixtureCritic, or a bound such as InfoNCE."
            )
        return critic

    def fit(
        self,
        runner: Runner,
        prior: Prior,
        targets: Targets | None,
        design: Tensor,
        *,
        count: int,
        seed: int,
        num_steps: int = 1500,
        critic: Critic | None = None,
        skipped: Tensor | None = None,
    ) -> Critic:
        """Train `critic`, or a new one, on `count` runs at `design`, blind to those `skipped`."""
        if count < FEWEST_RUNS:
            raise BudgetError(
                f"max_simulations={runner.max_simulations} leaves too few to train a critic on, "
                "after the checks on the simulator. Raise it."
            )
        count = runner.in_time(min(count, _ROWS_IN_A_FIT // len(design)), FEWEST_RUNS)
        theta = prior.sample(count, split_seed(seed, "theta"))
        y = runner.run(theta, design, split_seed(seed, "noise"))
        if skipped is not None:
            y = y.masked_fill(skipped, torch.nan)
        rate = self.rate if critic is None else self.rate / 2
        network = critic or self.build(prior, targets, DesignSpace.around(design), y[:2048], seed)
        fit_network(
            network,
            lambda batch: network.objective(theta[batch], y[batch], design, self.bound),
            len(theta),
            num_steps=num_steps,
            batch_size=batch_size(len(design)),
            rate=rate,
            seed=seed,
        )
        return network


def batch_size(q: int) -> int:
    return max(32, min(256, _ROWS_IN_A_BATCH // q))


class CriticTrainer:
    """Owns a critic's learning state, and the latest simulations that it learns from."""

    def __init__(self, critic: Critic, recipe: CriticRecipe, seed: int) -> None:
        self.critic, self.recipe, self.rng = critic, recipe, generator(seed, "replay")
        self.soap = Soap(critic.parameters(), recipe.rate)
        self.adam = torch.optim.Adam(critic.parameters(), recipe.rate) if recipe.adam else None
        self.memory: list[Tensor] = []

    def terms(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """The bound's terms for a batch, differentiable in `y` and in the `n x q x d` design."""
        bound = self.recipe.bound
        others = {"num_contrastive": 0} if bound.needs_normalized_critic else {}
        return bound.terms(*batch_scores(self.critic, theta, y, design, **others))

    def learn(self, theta: Tensor, y: Tensor, design: Tensor, num_steps: int) -> None:
        """Remember these runs, each with its own design, and take steps on recent ones."""
        fresh, q = [theta, y.detach(), design.detach()], y.shape[1]
        size = min(_RUNS_REMEMBERED, _ROWS_REMEMBERED // q)
        if self.memory:
            fresh = [torch.cat(pair) for pair in zip(fresh, self.memory, strict=True)]
        theta, y, design = self.memory = [part[:size] for part in fresh]
        for _ in range(num_steps):
            check_time()
            batch = torch.randint(len(self.memory[0]), (batch_size(q),), generator=self.rng)
            with torch.enable_grad():
                loss = -self.critic.objective(
                    theta[batch], y[batch], design[batch], self.recipe.bound
                )
                if self.adam is None:
                    self.soap.step(loss)
                else:
                    self.adam.zero_grad()
                    loss.backward()
                    self.adam.step()
