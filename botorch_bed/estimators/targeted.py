"""A bound on the information about targets, from a critic that scores all of theta."""

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.inference.contrast import Contrast, Scorer, fit_posteriors
from botorch_bed.inference.gaussian_fit import ALL, Lines
from botorch_bed.mi_bounds import ContrastiveSum
from botorch_bed.models.priors import Targets

_NUM_TARGET_DRAWS, _NUM_SHARED, _NUM_OWN = 16_384, 128, 96
# A fit to few weighted draws needs heavy tails, and a part of one draw spread over unseen levels.
_FREEDOM, _UNSEEN_DRAWS = 20, 0.3


def against_targets(
    score: Scorer, contrast: Contrast, targets: Targets, truth: Tensor, seed: int, *, local: bool
) -> ContrastiveSum:
    """The critic is a fit to the targets of each outcome's weighted draws.

    Its contrasts come from the prior. If `local`, some come from near the thetas that this fit
    favours, which removes the ceiling. They are placed by the fit alone, never by the outcome,
    which would also tell of the other parameters.
    """

    def values_of(theta: Tensor) -> Tensor:
        return targets.warp(targets(theta)).nan_to_num(0.0, 0.0, 0.0)

    prior, values = contrast.prior, [values_of(part) for part in contrast.parts()]
    values = [value.expand(len(truth), -1, -1) for value in values]
    rivals = values_of(prior.sample(_NUM_TARGET_DRAWS, split_seed(seed, "rivals")))[None]
    fit = _Fit(torch.cat(values, 1), contrast.weigh(score).softmax(1), targets.listed)
    flat = torch.full((1, _NUM_TARGET_DRAWS), 1 / _NUM_TARGET_DRAWS, dtype=torch.float64)
    reference = _Fit(rivals, flat, targets.listed)

    def ratio(points: Tensor) -> Tensor:
        return fit.log_density(points) - reference.log_density(points.flatten(0, 1)[None]).view(
            points.shape[:2]
        )

    if not local:
        return ContrastiveSum.from_prior(
            ratio(values_of(truth[:, None]))[:, 0], ratio(rivals), _NUM_TARGET_DRAWS
        )
    seed = split_seed(seed, "near the targets")
    fits = fit_posteriors(
        lambda theta, lines=ALL: fit.radius(values_of(theta), lines) / -2, prior, seed
    )
    near = Contrast.around(prior, fits, _NUM_SHARED, _NUM_OWN, seed)
    return near.against(lambda theta, lines=ALL: ratio(values_of(theta)), truth)


class _Fit:
    """For n sets of weighted values: a Student-t for the smooth ones, frequencies for the rest."""

    def __init__(self, values: Tensor, weights: Tensor, discrete: Tensor) -> None:
        self.values, self.weights, self.discrete = values, weights, discrete
        self.floor, smooth = (
            _UNSEEN_DRAWS * weights.square().sum(1, keepdim=True),
            values[..., ~discrete],
        )
        self.centre = weights[:, None] @ smooth
        covariance = ((smooth - self.centre) * weights[..., None]).mT @ (smooth - self.centre)
        ridge = 1e-18 + 1e-3 * self.floor**4 + 1e-9 * covariance.diagonal(0, 1, 2)
        self.whitening = torch.linalg.inv(
            torch.linalg.cholesky(covariance + torch.diag_embed(ridge))
        ).mT.contiguous()

    def radius(self, points: Tensor, lines: Lines = ALL) -> Tensor:
        return (
            ((points[..., ~self.discrete] - self.centre[lines]) @ self.whitening[lines])
            .square()
            .sum(2)
        )

    def log_density(self, points: Tensor) -> Tensor:
        """`n x k`, up to a constant for each set, at `n x k` points or `1 x k`."""
        power = (_FREEDOM + self.centre.shape[2]) / 2
        log_density = -power * (self.radius(points) / _FREEDOM).log1p()
        for column in self.discrete.nonzero()[:, 0]:
            levels, which = points[..., column].unique(return_inverse=True)
            own = self.values[..., column]
            shares = torch.stack([(self.weights * (own == level)).sum(1) for level in levels], 1)
            shares = shares + self.floor / 2
            log_density += shares.log().gather(1, which.expand(len(shares), -1))
        return log_density
