"""The nested Laplace approximation (Long et al. 2013)."""

import math
from dataclasses import dataclass

from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import laplace_fits
from botorch_bed.model import SimulatorModel

_PRIOR_DRAWS = 32
_MISFIT = 0.25


@dataclass(frozen=True, kw_only=True)
class Laplace(NestedEstimator):
    """The prior's entropy, less that of a normal fit to each posterior. Neither bound.

    The fit is in coordinates that make the prior nearly normal, and needs no derivatives. It is
    exact for a linear model with normal noise, and far too high if the posterior has several modes.
    """

    kind = "point"
    differentiable = False
    needs_density = True

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        prior, fits = model.prior, laplace_fits(model, runs, seed)
        draws = prior.warp(prior.sample(len(runs.y) * _PRIOR_DRAWS, split_seed(seed, "entropy")))
        entropy = -prior.warped_log_prob(draws).view(len(runs.y), -1).mean(1)
        values = entropy - fits.log_volume()[:, 0] - prior.dim * math.log(math.tau * math.e) / 2
        # If the fits were the posteriors, the true thetas would be standard normal under them.
        misfit = (fits.standardize(prior.warp(runs.theta)[:, None]).square().sum(2) - prior.dim) / 2
        note = (
            "The posteriors are far from normal, so the Laplace approximation is not to be "
            "trusted. Use bracket_eig."
        )
        chance = 4 * (prior.dim / 2 / len(runs.y)) ** 0.5
        return Terms(values, note=note if misfit.mean().abs() > _MISFIT + chance else "")
