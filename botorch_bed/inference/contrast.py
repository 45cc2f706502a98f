"""Importance samples with which to contrast each outcome's true theta.

Draws from the prior find every mode of a wide posterior, but stop helping at log L nats. Draws
from a fit to each outcome's own posterior remove that ceiling. The fit never sees the true theta,
so the bound stays a bound (Foster et al. 2020, likelihood-free ACE).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import CriticFunction
from botorch_bed.inference.gaussian_fit import ALL, Gaussians, Lines, Scorer, fit_gaussians
from botorch_bed.mi_bounds import ContrastiveSum
from botorch_bed.models.priors import Prior
from botorch_bed.models.priors.base import FAR_OUT

_NUM_STARTS = 384
_LEAST_FREEDOM = 6
# In the prior's deviations: fits start narrow, to stay in the mode of their best start.
_FIRST_WIDTH = 0.2
# Further out a likelihood may refuse a fit's probes, and the warp's inverse may overflow.
_FURTHEST_DRAW = 30.0


class Contrast(NamedTuple):
    """Draws shared by all outcomes, and each outcome's own from a Student-t, if there are any."""

    prior: Prior
    shared: Tensor
    fits: Gaussians | None
    own: Tensor | None

    @classmethod
    def draw(
        cls,
        score: Scorer,
        prior: Prior,
        num_shared: int,
        seed: int,
        *,
        local: bool,
        num_own: int = 96,
        num_starts: int = _NUM_STARTS,
    ) -> "Contrast":
        fits = fit_posteriors(score, prior, seed, num_starts) if local else None
        return cls.around(prior, fits, num_shared, num_own, seed)

    @classmethod
    def around(
        cls, prior: Prior, fits: Gaussians | None, num_shared: int, num_own: int, seed: int
    ) -> "Contrast":
        """Draws near each of any fits, with draws from the prior to find the modes they miss."""
        shared = prior.sample(num_shared, split_seed(seed, "shared"))[None]
        if fits is None:
            return cls(prior, shared, None, None)
        rng, shape = generator(seed, "own"), (len(fits.centre), num_own)
        size = prior.dim + _freedom(prior)
        normal = torch.randn(*shape, size, dtype=torch.float64, generator=rng)
        scale = normal[..., prior.dim :].square().mean(2, keepdim=True).sqrt()
        warped = fits.points(normal[..., : prior.dim] / scale)
        own = prior.warp.inverse(warped.clamp(-_FURTHEST_DRAW, _FURTHEST_DRAW))
        return cls(prior, shared, fits, own)

    @property
    def freedom(self) -> int:
        return _freedom(self.prior)

    def against(self, score: Scorer, truth: Tensor) -> ContrastiveSum:
        """The sum that contrasts `n x p` true thetas with these draws."""
        joint = score(truth[:, None]).double()[:, 0]
        if self.fits is None:
            others = score(self.shared).double()
            return ContrastiveSum.from_prior(joint, others, others.shape[1])
        own = self.log_weights(score, truth[:, None])[:, 0]
        return ContrastiveSum(joint, own, self.weigh(score))

    def weigh(self, score: Scorer) -> Tensor:
        """The `log_weights` of all the `parts`, side by side."""
        return torch.cat([self.log_weights(score, part) for part in self.parts()], 1)

    def log_weights(self, score: Scorer, theta: Tensor) -> Tensor:
        """`n x k` logs of terms whose sum over all draws estimates the prior mean of exp(score)."""
        if self.fits is None or self.own is None:
            return score(theta).double() - math.log(self.shared.shape[1])
        warped, dim, freedom = self.prior.warp(theta), self.prior.dim, _freedom(self.prior)
        log_prior = self.prior.warped_log_prob(warped)
        radius = self.fits.standardize(warped).square().sum(2)
        constant = math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2)
        constant += math.log(self.own.shape[1]) - dim / 2 * math.log(freedom * math.pi)
        log_own = (
            constant - self.fits.log_volume() - (freedom + dim) / 2 * (radius / freedom).log1p()
        )
        possible = log_prior.isfinite()
        scores = score(torch.where(possible[..., None], theta, self.shared[0, 0])).double()
        crowding = torch.logaddexp(
            log_own - log_prior, torch.tensor(math.log(self.shared.shape[1]))
        )
        return (scores - crowding).masked_fill(~possible, -torch.inf)

    def parts(self) -> list[Tensor]:
        return [self.shared] if self.own is None else [self.shared, self.own]


def scorer(critic: CriticFunction, y: Tensor, design: Tensor) -> Scorer:
    """For these `n x q x m` outcomes of a design, or of one for each."""

    def score(theta: Tensor, lines: Lines = ALL) -> Tensor:
        return critic(theta, y[lines], design[lines] if design.ndim == 3 else design)

    return score


def fit_posteriors(
    score: Scorer, prior: Prior, seed: int, num_starts: int = _NUM_STARTS
) -> Gaussians:
    """A normal approximation to each outcome's posterior, in the prior's warped coordinates."""
    starts = prior.sample(num_starts, split_seed(seed, "starts"))
    # Among many parameters, no draw is as near to most others as the middle is.
    starts[0] = _inside(prior, torch.zeros_like(starts[0]))
    return fit_from(score, prior, starts[score(starts[None]).argmax(1)])


def fit_from(score: Scorer, prior: Prior, starts: Tensor) -> Gaussians:
    """The same, each from one of `n x p` thetas."""
    shape = prior.correlation_root
    centre = torch.linalg.solve(shape, prior.warp(starts).T).T
    root = _FIRST_WIDTH * torch.eye(prior.dim, dtype=torch.float64).expand(len(centre), -1, -1)
    fits = fit_gaussians(
        lambda z, lines=ALL: score(_inside(prior, z @ shape), lines), Gaussians(centre, root)
    )
    return Gaussians(fits.centre @ shape, shape @ fits.root)


def can_fit_locally(prior: Prior) -> bool:
    return prior.normalized and not prior.discrete.any()


def _freedom(prior: Prior) -> int:
    """Among many parameters, tails as heavy as suit a few would put most draws far out."""
    return max(_LEAST_FREEDOM, prior.dim)


def _inside(prior: Prior, warped: Tensor) -> Tensor:
    """Thetas for these coordinates, pulled in where a likelihood might refuse them."""
    theta = prior.warp.inverse(warped := warped.clamp(-FAR_OUT, FAR_OUT))
    if warped.abs().max() <= prior.safe_reach:
        return theta
    low, high = prior.reference_draws.aminmax(dim=0)
    return torch.where(prior.log_prob(theta).isfinite()[..., None], theta, theta.clamp(low, high))
