"""A posterior with a density that integrates to one, so that a bound under it has no ceiling."""

import math

import torch
from torch import Tensor

from botorch_bed.core.normal_mixtures import fit_mixture
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.inference.contrast import can_fit_locally
from botorch_bed.inference.posterior import Posterior
from botorch_bed.models.priors import Prior

_NUM_DRAWS = 16_384
_FEW_PARAMETERS = 10  # with more, the particles cannot place several components


class NormalizedPosterior(Prior):
    """Its constant comes from importance sampling, whose errors lower a bound on average."""

    has_density = normalized = True

    def __init__(self, posterior: Posterior, seed: int) -> None:
        super().__init__(posterior.names, posterior.supports)
        self.posterior, self.log_constant = posterior, 0.0
        sizes = (1, 3, 8) if self.dim <= _FEW_PARAMETERS else (1,)
        mixture = fit_mixture(self.warp(self.reference_draws), sizes)
        with seeded(split_seed(seed, "constant")):
            warped = mixture.sample(torch.Size([_NUM_DRAWS]))
        log_weights = self.warped_log_prob(warped) - mixture.log_prob(warped)
        self.log_constant = log_weights.logsumexp(0).item() - math.log(_NUM_DRAWS)

    def sample(self, count: int, seed: int) -> Tensor:
        return self.posterior.sample(count, seed)

    def log_mass(self, theta: Tensor) -> Tensor:
        return self.posterior.log_mass(theta) - self.log_constant


def with_density(prior: Prior, seed: int) -> Prior | None:
    """The same belief in a form that allows local fits, if there is one."""
    if isinstance(prior, Posterior) and can_fit_locally(prior.base):
        return NormalizedPosterior(prior, seed)
    return prior if can_fit_locally(prior) else None
