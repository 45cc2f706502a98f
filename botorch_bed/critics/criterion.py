"""A fast, smooth stand-in for the EIG, computed from a surrogate.

Two thetas are told apart to the extent that their outcomes differ. With D
a share of the KL divergence between them, the criterion is

    -E_a log( mean_b exp(-D_ab) + 1 / (L + det(I + F_a / 2)^(1/2)) ),

for L draws b and Fisher information F. The mean sees far-off thetas that would be confused with
the true one, which Fisher information misses. The determinant takes over once the posterior is
narrower than the spacing of the draws, where a contrastive bound would saturate.
"""

from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

from botorch_bed.core.warp import Warp
from botorch_bed.models.priors import Prior, Targets

STEP = 0.05  # of the prior's spread, for finite differences
_DRAWS_A_STRATUM = 4
_FAR = 50.0
# Between 1, which is exact for weak signals, and 0.5, Bhattacharyya's rate for rare confusions.
TEMPER = 0.8


class Totals(NamedTuple):
    """A design's `N x L` divergences and `N x p x p` Fisher information."""

    divergence: Tensor
    fisher: Tensor


class Criterion:
    """The criterion for one set of draws, the first `num_anchors` of which play the truth.

    `points` are the warped draws, and then a step from each anchor along each of p directions.
    """

    def __init__(
        self,
        warp: Warp,
        prior: Prior,
        targets: Targets | None,
        *,
        num_draws: int,
        num_anchors: int,
        seed: int,
        temper: float = TEMPER,
    ) -> None:
        self.temper = temper
        self.num_draws, self.num_anchors = num_draws, num_anchors
        theta = _stratified(prior, warp, num_draws, num_anchors, seed)
        warped = warp(theta)
        variances, axes = torch.linalg.eigh(torch.atleast_2d((warped * ~prior.listed).T.cov()))
        nudged = warped[:num_anchors, None] + STEP * (axes * variances.clamp_min(0).sqrt()).T
        self.points = torch.cat([warped, nudged.flatten(0, 1)])
        # A posterior's particles repeat, and a copy of the truth is no rival to it.
        label = (
            torch.arange(num_draws)
            if prior.listed.all()
            else theta.unique(dim=0, return_inverse=True)[1]
        )
        self.rivals = (label[:num_anchors, None] != label).float() / num_draws
        self.question = None
        if targets is not None:
            self.question = _Question(targets, theta, warp.inverse(nudged))

    def value(self, totals: Totals) -> Tensor:
        return self.terms(totals).mean()

    def terms(self, totals: Totals) -> Tensor:
        weights, own, root, log_unit = self._masses(totals)
        if self.question is None:
            return -((weights.sum(1) + own).log() + log_unit)
        return self.question.value(weights, own, torch.cholesky_inverse(root).float())

    def _masses(self, totals: Totals) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each rival's mass, that around the anchor, the precision's root, and the masses' unit."""
        eye = torch.eye(totals.fisher.shape[-1], dtype=torch.float64)
        root = torch.linalg.cholesky_ex(eye + totals.fisher / 2).L
        log_volume = root.diagonal(dim1=1, dim2=2).log().sum(1)
        own = -torch.logaddexp(log_volume, torch.tensor(float(self.num_draws)).log())
        # A smaller unit keeps the masses of a very narrow posterior within float32.
        log_unit = (own.detach() + _FAR / 2).clamp_max(0.0).float()
        scores = (-log_unit[:, None] - totals.divergence).clamp_(-_FAR, _FAR)
        return scores.exp_() * self.rivals, (own - log_unit).exp().float(), root, log_unit


def _stratified(prior: Prior, warp: Warp, count: int, num_first: int, seed: int) -> Tensor:
    """Draws that cover the prior more evenly than random ones, as do the first few alone."""
    theta = prior.sample(_DRAWS_A_STRATUM * count, seed)
    order = torch.from_numpy(KDTree(warp(theta).numpy(), _DRAWS_A_STRATUM).indices)
    # The earliest draw of each stretch is as likely to be any of them.
    chosen = order.view(count, -1).amin(1)
    first = torch.stack([part.min() for part in chosen.tensor_split(num_first)])
    return theta[torch.cat([first, chosen[~torch.isin(chosen, first)]])]


class _Question:
    """Scores the same masses by what they leave unknown about the targets."""

    def __init__(self, targets: Targets, theta: Tensor, nudged: Tensor) -> None:
        values, moved = targets.warp(targets(theta)), targets.warp(targets(nudged))
        anchors, discrete = values[: len(nudged)], targets.listed
        self.same = (anchors[:, None, discrete] == values[:, discrete]).all(2).float()
        self.values = values[:, ~discrete].float()
        self.slopes = ((moved - anchors[:, None]) / STEP)[..., ~discrete].nan_to_num(0.0).float()

    def value(self, weights: Tensor, own: Tensor, local_covariance: Tensor) -> Tensor:
        alike = weights * self.same
        mass, size = alike.sum(1) + own, self.values.shape[1]
        value = (mass / (weights.sum(1) + own)).log()
        anchors = self.values[: len(own)]
        outer = (self.values[:, :, None] * self.values[:, None]).flatten(1)
        cross = (alike @ self.values)[:, :, None] * anchors[:, None]
        about = alike.sum(1)[:, None, None] * anchors[:, :, None] * anchors[:, None]
        spread = (alike @ outer).view(len(own), size, size) - cross - cross.mT + about
        spread = spread + own[:, None, None] * self.slopes.mT @ local_covariance @ self.slopes
        covariance = spread / mass[:, None, None] + 1e-6 * torch.eye(size)
        return value - torch.linalg.slogdet(covariance)[1] / 2
