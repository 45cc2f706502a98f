"""A way to a narrow posterior of many parameters, which stages from the prior reach only slowly."""

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.inference.contrast import can_fit_locally, fit_from
from botorch_bed.inference.gaussian_fit import ALL, Lines
from botorch_bed.inference.smc import LogDensity, Particles, temper
from botorch_bed.models.priors import Prior

_FEW_PARAMETERS = 10
_NUM_TRIED, _FAR = 256, 30.0  # particles, and the spread of their scores that takes many stages
_NUM_STARTS, _SAME_MODE = 16, 3.0  # in standard deviations


def from_normal_fit(
    particles: Particles, prior: Prior, old: LogDensity, new: LogDensity, seed: int
) -> Particles | None:
    """As `temper`, but in stages from a normal fit. `None` unless all starts find one mode."""
    if prior.dim <= _FEW_PARAMETERS or not can_fit_locally(prior):
        return None
    rng = generator(seed, "shortcut")
    tried = particles.theta[particles.resample(_NUM_TRIED, rng)]
    if not new(tried).std() > _FAR:
        return None

    def score(theta: Tensor, lines: Lines = ALL) -> Tensor:
        flat = theta.flatten(0, 1)
        return (old(flat) + new(flat)).view(theta.shape[:2])

    fits = fit_from(score, prior, tried[:_NUM_STARTS])
    fit = type(fits)(*(part[:1] for part in fits))
    if not fit.standardize(fits.centre[None]).norm(dim=2).max() < _SAME_MODE:
        return None
    whitening = torch.linalg.inv(fit.root[0]).T

    def over_prior(theta: Tensor) -> Tensor:
        """The fit's log density, less the prior's."""
        radius = ((prior.warp(theta) - fit.centre) @ whitening).square().sum(1)
        return prior.warp.log_slope(theta).sum(1) - radius / 2 - prior.log_mass(theta)

    def rest(theta: Tensor) -> Tensor:
        values = -over_prior(theta)
        inside = values.isfinite()
        values[inside] += score(theta[None, inside])[0]
        return values

    standard = torch.randn(particles.theta.shape, dtype=torch.float64, generator=rng)
    start = Particles.equal(prior.warp.inverse(fit.points(standard)[0]))
    return temper(start, prior, over_prior, rest, split_seed(seed, "from a fit"))
