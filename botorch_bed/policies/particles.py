"""A posterior for each of many experiments at once, as particles that are resampled and moved."""

import math

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.histories import history_log_likelihood

_NUM_MOVES = 4
_LEAST_EFFECTIVE_SHARE = 0.5
_JUMP_DECADES = 2.0


class Particles:
    """`count x size x p` weighted particles, which start as draws from the prior."""

    def __init__(self, model: SimulatorModel, count: int, size: int, seed: int) -> None:
        self.model, self.seed, self.rng = model, seed, generator(seed, "particles")
        self.theta = model.prior.sample(count * size, seed).view(count, size, -1)
        self.log_weights = self.theta.new_zeros(count, size)
        self.log_likelihood = self.theta.new_zeros(count, size)
        self.num_seen = 0

    def update(self, design: Tensor, y: Tensor) -> None:
        """Take in the rows of these `count` histories that have not been seen yet."""
        for end in range(self.num_seen + 1, design.shape[1] + 1):
            for index in range(len(design)):
                self._absorb(index, design[index, :end], y[index, None, :end])
            self.num_seen = end

    def sample(self, num_samples: int) -> Tensor:
        """`count x num_samples x p` draws."""
        chosen = self._choose(self.log_weights, num_samples)
        return self.theta.take_along_dim(chosen[..., None], 1)

    def _absorb(self, index: int, design: Tensor, y: Tensor) -> None:
        theta, log_weights = self.theta[index], self.log_weights[index]
        latest = history_log_likelihood(self.model, theta[None], y[:, -1:], design[-1:])[0]
        self.log_likelihood[index] += latest
        log_weights += latest
        if not log_weights.isfinite().any():
            raise InputError(
                f"No particle can explain the outcome {y[0, -1].tolist()} at "
                f"{design[-1].tolist()}. Check it, widen the prior, or raise num_particles."
            )
        if 1 / log_weights.softmax(0).square().sum() > _LEAST_EFFECTIVE_SHARE * len(theta):
            return
        chosen = self._choose(log_weights[None], len(theta))[0]
        parents, log_likelihood = theta.clone(), self.log_likelihood[index, chosen]
        theta = theta[chosen]
        for move in range(_NUM_MOVES):
            seed = split_seed(self.seed, index, len(design), move)
            proposed, log_ratio = self._propose(theta, parents, chosen, seed)
            trial = history_log_likelihood(self.model, proposed[None], y, design)[0]
            accept = self._uniform(len(theta)).log() < log_ratio + trial - log_likelihood
            theta = proposed.where(accept[:, None], theta)
            log_likelihood = trial.where(accept, log_likelihood)
        self.theta[index], self.log_likelihood[index] = theta, log_likelihood
        log_weights.zero_()

    def _propose(
        self, theta: Tensor, parents: Tensor, chosen: Tensor, seed: int
    ) -> tuple[Tensor, Tensor]:
        """Metropolis proposals, and their log ratio without the likelihood."""
        prior, size = self.model.prior, len(theta)
        if not prior.has_density or prior.discrete.any():
            return prior.sample(size, seed), theta.new_zeros(size)
        # Differences between particles have the posterior's shape; shrinking some of them at
        # random suits a narrow mode among distant ones. Half come from before resampling, which
        # may have left few distinct particles.
        donors = prior.warp(parents[torch.cat([chosen[::2], torch.arange(1, size, 2)])])
        first, second = (donors[torch.randperm(size, generator=self.rng)] for _ in range(2))
        scale = (-math.log(10) * _JUMP_DECADES * self._uniform(size)).exp()
        start = prior.warp(theta)
        end = start + scale[:, None] * (first - second)
        after, before = prior.warped_log_prob(torch.stack([end, start]))
        return prior.warp.inverse(end).where(after.isfinite()[:, None], theta), after - before

    def _choose(self, log_weights: Tensor, num_samples: int) -> Tensor:
        """Systematic resampling of each row."""
        marks = (torch.arange(num_samples) + self._uniform(len(log_weights))[:, None]) / num_samples
        totals = log_weights.softmax(1).cumsum(1)
        return torch.searchsorted(totals / totals[:, -1:], marks)

    def _uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.rng, dtype=torch.float64)
