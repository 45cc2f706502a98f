"""The belief about theta after observations. It serves as the prior of the next round."""

import warnings
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_bed.errors import BedWarning, InputError
from botorch_bed.inference.evidence import Evidence, with_evidence
from botorch_bed.inference.smc import Particles, effective_size, move, temper
from botorch_bed.limits import check_count
from botorch_bed.priors import DrawsPrior, Prior, Targets
from botorch_bed.seeding import generator, resolve_seed, split_seed

NUM_PARTICLES = 4096
_FEW_PARTICLES = 50


class Posterior(Prior):
    """Weighted particles for `base` times all the `evidence`. `names` gives their columns."""

    def __init__(self, base: Prior, evidence: tuple[Evidence, ...], particles: Particles) -> None:
        super().__init__(base.names)
        self.base, self.evidence, self.particles = base, evidence, particles
        self.has_density, self.device = base.has_density, base.device
        self.num_atoms = effective_size(particles.log_weights)
        self.targets: Targets | None = None

    @classmethod
    def of(cls, belief: Prior, seed: int) -> "Posterior":
        """A belief as particles, if it is not so already."""
        if isinstance(belief, Posterior):
            return belief
        if isinstance(belief, DrawsPrior):
            return cls(belief, (), Particles.equal(belief.draws))
        # Without a density no particle can move, so there must be more to choose from.
        count = NUM_PARTICLES * (1 if belief.has_density else 16)
        return cls(belief, (), Particles.equal(belief.sample(count, split_seed(seed, "particles"))))

    def updated(self, new: Evidence, seed: int) -> Self:
        """The belief after `new` too."""
        particles = temper(self.particles, self.base, self.log_likelihood, new, seed)
        return type(self)(self.base, with_evidence(self.evidence, new), particles)

    def widened(self, count: int, seed: int) -> Tensor:
        """Draws about twice as spread out, within the base's support: where to train further."""
        theta, base = self.sample(count, split_seed(seed, "centres")), self.base
        if not base.has_density:
            return theta
        warped, other = base.warp(theta), base.warp(self.sample(count, split_seed(seed, "offsets")))
        wider = base.warp.inverse(warped + 1.8 * (other - warped.mean(0)))
        wider = torch.where(base.discrete, theta, wider)
        return torch.where(base.log_prob(wider).isfinite()[:, None], wider, theta)

    def log_likelihood(self, theta: Tensor) -> Tensor:
        return sum(
            (part(theta) for part in self.evidence), torch.zeros(len(theta), dtype=torch.float64)
        )

    def log_prob(self, theta: Tensor) -> Tensor:
        """Log density up to a constant."""
        rows = theta.reshape(-1, self.dim)
        total = self.base.log_prob(rows)
        if (inside := total.isfinite()).any():
            total[inside] += self.log_likelihood(rows[inside])
        return total.reshape(theta.shape[:-1])

    @cached_property
    def discrete(self) -> Tensor:
        return self.base.discrete

    def sample(
        self,
        count: int,
        seed: int | None = None,
        *,
        method: Literal["resampling", "mcmc"] = "resampling",
    ) -> Tensor:
        """`count x p` draws.

        "resampling" picks particles by their weights, so draws can repeat. "mcmc" then runs a
        Markov chain from each on the posterior's density, which needs a prior with one.
        """
        if method not in ("resampling", "mcmc"):
            raise InputError(f'Expected method to be "resampling" or "mcmc", but got {method!r}.')
        count, rng = (
            check_count("the number of draws", count),
            generator(resolve_seed(seed), "draws"),
        )
        if method == "resampling":
            return self.particles.theta[self.particles.resample(count, rng)]
        theta = self.particles.theta[self.particles.resample(max(count, 256), rng)]
        for _ in range(4):
            theta, _ = move(
                theta, self.base, lambda rows: torch.zeros(len(rows)), self.log_likelihood, 1.0, rng
            )
        return theta[:count]

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, median and central interval; then each derived target's."""
        if not 0 < level < 1:
            raise InputError(f"Expected a level between 0 and 1, such as 0.9, but got {level}.")
        values, names = self.particles.theta, list(self.names)
        if self.targets is not None and self.targets.functions:
            values, names = torch.cat([values, self.targets(values)], 1), names + self.targets.names
        weights = self.particles.log_weights.softmax(0)
        mean = weights @ values
        table = {"mean": mean.numpy(), "sd": (weights @ (values - mean) ** 2).sqrt().numpy()}
        ordered, order = values.sort(0)
        shares = weights[order].cumsum(0)
        for share in ((1 - level) / 2, 0.5, (1 + level) / 2):
            index = (shares < share).sum(0, keepdim=True).clamp_max(len(values) - 1)
            table[f"{100 * share:.4g}%"] = np.asarray(ordered.gather(0, index)[0])
        return pd.DataFrame(table, index=pd.Index(names, name="parameter"))

    def warn_if_thin(self) -> None:
        if self.num_atoms < _FEW_PARTICLES:
            warnings.warn(
                f"The posterior rests on about {self.num_atoms:.0f} of the prior's draws, too few "
                "to trust. Give more draws, or give the prior as distributions.",
                BedWarning,
                stacklevel=4,
            )

    def __repr__(self) -> str:
        return f"Posterior\n{self.summary()}"
