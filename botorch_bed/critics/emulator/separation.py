"""A fast, smooth stand-in for the EIG of independent measurements, computed from an emulator.

Two thetas are told apart to the extent that their outcomes differ. With D the sum over rows of
a share of the KL divergence between them, the criterion is

    -E_a log( mean_b exp(-D_ab) + 1 / (L + det(I + F_a / 2)^(1/2)) ),

for L draws b and Fisher information F. The mean sees far-off thetas that would be confused with
the true one, which Fisher information misses. The determinant takes over once the posterior is
narrower than the spacing of the draws, where a contrastive bound would saturate. Both D and F add
up over rows, so an exchange of rows costs a few matrix products.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.moments import geometry, moments
from botorch_bed.critics.emulator.network import distinct_rows
from botorch_bed.models.priors import Prior, Targets

_STEP = 0.05  # of the prior's spread, for finite differences
_FAR = 50.0
_OUTPUTS_AT_ONCE = 20_000_000
# Between 1, which is exact for weak signals, and 0.5, Bhattacharyya's rate for rare confusions.
_TEMPER = 0.7


class Table(NamedTuple):
    """For G rows: `L x G x r` positions, and the N anchors' metrics and whitened slopes."""

    positions: Tensor
    metrics: Tensor
    slopes: Tensor


class Totals(NamedTuple):
    """A design's `N x L` divergences and `N x p x p` Fisher information."""

    divergence: Tensor
    fisher: Tensor


class Separation:
    """The criterion for one set of draws, the first `num_anchors` of which play the truth."""

    def __init__(
        self,
        emulator: Emulator,
        prior: Prior,
        targets: Targets | None,
        *,
        num_draws: int,
        num_anchors: int,
        seed: int,
    ) -> None:
        self.emulator, self.num_draws, self.num_anchors = emulator, num_draws, num_anchors
        theta = prior.sample(num_draws, seed)
        warped = emulator.theta_warp(theta)
        variances, axes = torch.linalg.eigh(torch.atleast_2d((warped * ~prior.listed).T.cov()))
        nudged = warped[:num_anchors, None] + _STEP * (axes * variances.clamp_min(0).sqrt()).T
        self.points = torch.cat([warped, nudged.flatten(0, 1)]).float()
        # A posterior's particles repeat, and a copy of the truth is no rival to it.
        label = (
            torch.arange(num_draws)
            if prior.listed.all()
            else theta.unique(dim=0, return_inverse=True)[1]
        )
        self.rivals = (label[:num_anchors, None] != label).float() / num_draws
        self.question = None
        if targets is not None:
            self.question = _Question(targets, theta, emulator.theta_warp.inverse(nudged))

    def table(self, rows: Tensor) -> Table:
        size = max(1, _OUTPUTS_AT_ONCE // (len(rows) * sum(self.emulator.sizes)))
        parts = [geometry(moments(self.emulator, part, rows)) for part in self.points.split(size)]
        positions, metrics = map(torch.cat, zip(*parts, strict=True))
        draws, nudged = positions[: self.num_draws], positions[self.num_draws :]
        anchors, metrics = draws[: self.num_anchors], _TEMPER * metrics[: self.num_anchors]
        change = nudged.reshape(self.num_anchors, -1, *anchors.shape[1:]) - anchors[:, None]
        slopes = change * (metrics.sqrt() / _STEP)[:, None]
        return Table(draws - draws.mean(0), metrics, slopes)

    def totals(self, table: Table, counts: Tensor) -> Totals:
        """For the design that has `counts[g]` copies of the table's row g."""
        used = counts.nonzero()[:, 0]
        positions, counts = table.positions[:, used].flatten(1), counts[used, None].float()
        weights, anchors = (
            (table.metrics[:, used] * counts / 4).flatten(1),
            positions[: self.num_anchors],
        )
        divergence = torch.addmm(
            (weights * anchors**2).sum(1, keepdim=True),
            torch.cat([weights, -2 * weights * anchors], 1),
            torch.cat([positions**2, positions], 1).T,
        )
        slopes = (table.slopes[:, :, used] * counts.sqrt()).flatten(2).double()
        return Totals(divergence, slopes @ slopes.mT)

    def value(self, totals: Totals) -> Tensor:
        return self.terms(totals).mean()

    def terms(self, totals: Totals) -> Tensor:
        weights, own, root, log_unit = self._masses(totals)
        if self.question is None:
            return -((weights.sum(1) + own).log() + log_unit)
        return self.question.value(weights, own, torch.cholesky_inverse(root).float())

    def of_design(self, design: Tensor) -> Tensor:
        """Each anchor's rise in the criterion over a design with no rows: a guide to the EIG."""
        rows, which = distinct_rows(design)
        table, counts = self.table(rows), which.bincount()
        return self.terms(self.totals(table, counts)) - self.terms(self.totals(table, 0 * counts))

    def gains(self, totals: Totals, table: Table, copies: int) -> Tensor:
        """About how much `copies` of each of the table's rows would add. Good enough to rank."""
        weights, own, root, _ = self._masses(totals)
        mass = weights.sum(1) + own
        local = torch.cholesky_inverse(root).float() * (own / mass / 4)[:, None, None]
        expected = copies * self._first_order(weights / mass[:, None], local, table).clamp_min(
            1e-12
        )
        gains = (2 * expected).log1p() / 2
        if self.question is not None:
            with torch.enable_grad():
                leaves = Totals(*(total.detach().requires_grad_() for total in totals))
                by_divergence, by_fisher = torch.autograd.grad(self.value(leaves), leaves)
            linear = self._first_order(by_divergence, by_fisher.float(), table) * copies
            gains = linear * self.num_anchors * gains / expected
        return gains.mean(0)

    def _first_order(self, by_divergence: Tensor, by_fisher: Tensor, table: Table) -> Tensor:
        """`N x G`: each row's divergences and Fisher information, summed with these weights."""
        flat, anchors = table.positions.flatten(1), table.positions[: self.num_anchors]
        first, second = ((by_divergence @ power).view_as(anchors) for power in (flat, flat**2))
        spread = second - 2 * first * anchors + by_divergence.sum(1)[:, None, None] * anchors**2
        slopes = table.slopes.flatten(2)
        local = ((by_fisher @ slopes) * slopes).sum(1).view_as(anchors)
        return (table.metrics * spread / 4 + local).sum(2)

    def _masses(self, totals: Totals) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each rival's mass, that around the anchor, the precision's root, and the masses' unit."""
        eye = torch.eye(totals.fisher.shape[-1], dtype=torch.float64)
        root = torch.linalg.cholesky_ex(eye + totals.fisher / 2).L
        log_volume = root.diagonal(dim1=1, dim2=2).log().sum(1)
        own = -torch.logaddexp(log_volume, torch.tensor(float(self.num_draws)).log())
        # A smaller unit keeps the masses of a very narrow posterior within float32.
        log_unit = (own.detach() + _FAR / 2).clamp_max(0.0).float()
        scores = (-log_unit[:, None] - totals.divergence).clamp(-_FAR, _FAR)
        return scores.exp() * self.rivals, (own - log_unit).exp().float(), root, log_unit


class SeparationTable:
    """The criterion for any number of copies of each of `rows`, beside one of each `pending`."""

    def __init__(self, criterion: Separation, rows: Tensor, pending: Tensor) -> None:
        self.criterion, self.table = criterion, criterion.table(torch.cat([rows, pending]))
        self.pending = torch.ones(len(pending), dtype=torch.long)

    def value(self, counts: Tensor) -> float:
        return self.criterion.value(self._totals(counts)).item()

    def gains(self, counts: Tensor, copies: int) -> Tensor:
        return self.criterion.gains(self._totals(counts), self.table, copies)[: len(counts)]

    def _totals(self, counts: Tensor) -> Totals:
        return self.criterion.totals(self.table, torch.cat([counts, self.pending]))


class _Question:
    """Scores the same masses by what they leave unknown about the targets."""

    def __init__(self, targets: Targets, theta: Tensor, nudged: Tensor) -> None:
        values, moved = targets.warp(targets(theta)), targets.warp(targets(nudged))
        anchors, discrete = values[: len(nudged)], targets.listed
        self.same = (anchors[:, None, discrete] == values[:, discrete]).all(2).float()
        self.values = values[:, ~discrete].float()
        self.slopes = ((moved - anchors[:, None]) / _STEP)[..., ~discrete].nan_to_num(0.0).float()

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
