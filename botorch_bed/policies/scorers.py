"""Scoring histories against very many thetas in bounded memory, by likelihood or by critic."""

from typing import Protocol

import torch
from torch import Tensor, nn

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.fitting import fit_network
from botorch_bed.mi_bounds import log_sum_blocks
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.histories import Histories, history_log_likelihood
from botorch_bed.policies.networks import POOLED, HistoryEncoder, PosteriorNetwork
from botorch_bed.policies.objectives import Quantities
from botorch_bed.space import DesignSpace

# Blocks of about this many values stay in the processor's cache.
_VALUES_AT_ONCE = 50_000
_CRITIC_STEPS = 2000
_CRITIC_EPOCHS = 100
_CRITIC_BATCH = 256


class Scorer(Protocol):
    """Scores that are log p(history | theta) at best, up to a constant for each history."""

    def own(self, histories: Histories, seed: int) -> Tensor:
        """Each history's score at its own theta."""

    def others(self, histories: Histories, theta: Tensor, seed: int) -> Tensor:
        """`n x 1`: the log of each history's summed exp(score) over `k x p` theta."""


class LikelihoodScorer:
    def __init__(self, model: SimulatorModel) -> None:
        self.model = model

    def own(self, histories: Histories, seed: int) -> Tensor:
        theta, design, y = histories
        return history_log_likelihood(self.model, theta[:, None], y, design)[:, 0]

    def others(self, histories: Histories, theta: Tensor, seed: int) -> Tensor:
        size = max(1, _VALUES_AT_ONCE // histories.y[0].numel())
        count = max(1, size // len(theta))
        sums = []
        for design, y in zip(histories.design.split(count), histories.y.split(count), strict=True):
            parts = theta[None].split(size, 1)
            scores = (history_log_likelihood(self.model, part, y, design) for part in parts)
            sums.append(log_sum_blocks(scores))
        return torch.cat(sums)


class CriticScorer(nn.Module):
    """log q(target | history) - log q(target), both fitted to `histories` by maximum likelihood."""

    def __init__(
        self, model: SimulatorModel, space: DesignSpace, histories: Histories, seed: int
    ) -> None:
        super().__init__()
        self.space, self.quantities = space, Quantities(model)
        count, horizon, _ = histories.y.shape
        warp = Warp.fit(histories.y[: 4096 // horizon].flatten(0, 1))
        with seeded(split_seed(seed, "critic")):
            self.encoder = HistoryEncoder(space.num_features, warp, horizon)
            self.posterior = PosteriorNetwork(self.quantities.dim)
        values = self.quantities(histories.theta, split_seed(seed, "fit"))[:, None]

        def objective(index: Tensor) -> Tensor:
            posterior = self._posterior(histories.design[index], histories.y[index])
            reference = self._reference().log_prob(values[index].transpose(0, 1))
            return posterior.log_prob(values[index]).mean() + reference.mean()

        size = min(_CRITIC_BATCH, count // 4)
        steps = min(_CRITIC_STEPS, _CRITIC_EPOCHS * count // size)
        fit_network(self, objective, count, num_steps=steps, batch_size=size, seed=seed)

    def own(self, histories: Histories, seed: int) -> Tensor:
        values = self.quantities(histories.theta, split_seed(seed, "own"))
        posterior = self._posterior(histories.design, histories.y)
        return (
            posterior.log_prob(values[:, None])[:, 0] - self._reference().log_prob(values[None])[0]
        )

    def others(self, histories: Histories, theta: Tensor, seed: int) -> Tensor:
        posterior, reference = self._posterior(histories.design, histories.y), self._reference()
        size = max(16, _VALUES_AT_ONCE // (len(histories.y) * self.quantities.dim))
        parts = self.quantities(theta, seed)[None].split(size, 1)
        return log_sum_blocks(posterior.log_prob(part) - reference.log_prob(part) for part in parts)

    def _posterior(self, design: Tensor, y: Tensor) -> NormalMixture:
        totals = self.encoder(self.space.features(design), y).sum(1)
        return self.posterior(self.encoder.summarise(totals, y.shape[1]))

    def _reference(self) -> NormalMixture:
        nothing = torch.zeros(1, 3 * POOLED, dtype=torch.float32)
        return self.posterior(self.encoder.summarise(nothing, 0))
