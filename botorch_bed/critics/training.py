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
_RUNS_REMEMBERED = 200_000
_PAIRS_IN_AN_EPOCH = 2048
_ROWS_IN_A_FIT = 8_000_000


@dataclass(frozen=True)
class CriticRecipe:
    """Which critic of whole runs to train, on which bound, and how.

    `adam` replaces SOAP, as in the paper. In a search, a critic that `sees_design` first learns
    from `survey_share` of the simulations, at designs all over the space. It takes
    `num_training_steps` in all, or by default as many as its simulations can feed.
    """

    critic: CriticFactory = MixtureCritic.untrained
    bound: Bound = BarberAgakov()
    rate: float = 3e-3
    adam: bool = False
    sees_design: bool = True
    survey_share: float = 0.3
    num_simulations: int = 140_000  # where the user sets no limit
    num_training_steps: int | None = None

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
        self.num_runs = self.num_fresh = 0

    def remember(self, theta: Tensor, y: Tensor, design: Tensor) -> None:
        """Keep these runs, each with its own design, in place of the oldest."""
        size = min(_RUNS_REMEMBERED, _ROWS_REMEMBERED // y.shape[1])
        parts = [part.detach()[:size] for part in (theta, y, design)]
        self.memory = self.memory or [part.new_empty(size, *part.shape[1:]) for part in parts]
        places = (self.num_runs + torch.arange(len(parts[0]))) % size
        for store, part in zip(self.memory, parts, strict=True):
            store[places] = part
        self.num_runs, self.num_fresh = self.num_runs + len(places), self.num_fresh + len(places)

    @torch.enable_grad()
    def learn(self, num_steps: int, rate_share: float = 1.0) -> None:
        for _ in range(num_steps if self.num_fresh else 0):
            check_time()
            loss = -self._objective()
            if self.adam is None:
                self.soap.step(loss, self.recipe.rate * rate_share)
            else:
                self.adam.zero_grad()
                loss.backward()
                self.adam.step()
        self.num_fresh = 0

    def _objective(self) -> Tensor:
        size, q = self.memory[1].shape[:2]
        if self.recipe.sees_design:
            batch = torch.randint(min(size, self.num_runs), (batch_size(q),), generator=self.rng)
            theta, y, design = (part[batch] for part in self.memory)
            return self.critic.objective(theta, y, design, self.recipe.bound)
        # Older runs would teach a critic that does not see the design to pull the design back.
        batch = torch.arange(self.num_runs - min(size, self.num_fresh), self.num_runs) % size
        theta, y, design = (part[batch] for part in self.memory)
        num_contrastive = max(1, min(len(batch) // 2 - 1, _PAIRS_IN_AN_EPOCH // len(batch)))
        scores = batch_scores(self.critic, theta, y, design, num_contrastive)
        return self.recipe.bound.critic_objective(*scores)
