"""A posterior for each of many experiments, kept up to date as their histories grow."""

from functools import partial

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.inference.smc import Particles, temper
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.histories import history_log_likelihood

# A decision takes only a few of the particles, so they need less mixing than a reported posterior.
_MOST_SWEEPS = 4


class Beliefs:
    """`size` particles for each of `count` experiments, which start from the prior."""

    def __init__(self, model: SimulatorModel, count: int, size: int, seed: int) -> None:
        self.model, self.seed, self.rng = model, seed, generator(seed, "particles")
        theta, log_weights = model.prior.cover(count * size, seed)
        self.particles = list(map(Particles, theta.split(size), log_weights.split(size)))
        self.num_seen = 0

    def update(self, design: Tensor, y: Tensor) -> None:
        """Take in the rows of these `count` histories that have not been seen yet."""
        if design.shape[1] > self.num_seen:
            self.particles = [
                self._updated(particles, design[i], y[i], self.num_seen, split_seed(self.seed, i))
                for i, particles in enumerate(self.particles)
            ]
            self.num_seen = design.shape[1]

    def sample(self, num_samples: int) -> Tensor:
        """`count x num_samples x p` draws."""
        return torch.stack([p.theta[p.resample(num_samples, self.rng)] for p in self.particles])

    def _updated(
        self, particles: Particles, design: Tensor, y: Tensor, seen: int, seed: int
    ) -> Particles:
        old = partial(self._log_likelihood, design[:seen], y[:seen])
        new = partial(self._log_likelihood, design[seen:], y[seen:])
        if len(design) > seen + 1 and new(particles.theta).isinf().any():
            # Tempering cannot soften an impossibility, so such rows come one at a time.
            for end in range(seen + 1, len(design) + 1):
                particles = self._updated(particles, design[:end], y[:end], end - 1, seed)
            return particles
        try:
            prior, own_seed = self.model.prior, split_seed(seed, seen)
            return temper(particles, prior, old, new, own_seed, _MOST_SWEEPS)
        except InputError as error:
            raise InputError(
                f"No particle can explain the outcomes {y[seen:].tolist()} at "
                f"{design[seen:].tolist()}. Check them, widen the prior, or raise num_particles."
            ) from error

    def _log_likelihood(self, design: Tensor, y: Tensor, theta: Tensor) -> Tensor:
        if not len(design):
            return theta.new_zeros(len(theta))
        return history_log_likelihood(self.model, theta[None], y[None], design)[0]
