"""A critic that adds up over rows, for simulators whose measurements are independent.

The emulator gives each row a log-likelihood l. The critic is T = log(exp(l) / evidence), with

    evidence / exp(l) = mean_b exp(l_b - l) + exp(s' (I + F)^-1 s / 2) / (L + det(I + F)^(1/2))

over L draws b from the prior. The second part is Laplace's integral around the theta that is
scored, from the slope s of its log posterior and its Fisher information F. It takes over once the
posterior is narrower than the spacing of the draws, so the critic has no ceiling.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.moments import geometry, moments, natural_parameters, statistics
from botorch_bed.critics.emulator.network import distinct_rows
from botorch_bed.mi_bounds import log_mean_exp
from botorch_bed.models.priors import Prior

STEP = 0.01  # of the prior's spread, for finite differences
_OUTPUTS_AT_ONCE = 10_000_000
# No score is lower, so that one outcome that the emulator did not expect cannot swamp a mean.
_LEAST_SCORE = -8.0


class RatioCritic(ABC):
    """The log density ratio under an emulator, which it follows as that goes on learning."""

    normalized = False

    def __init__(
        self, emulator: Emulator | CoupledEmulator, prior: Prior, seed: int, num_draws: int = 512
    ) -> None:
        self.emulator, self.draws = emulator, emulator.theta_warp(prior.sample(num_draws, seed))
        smooth = self.draws * ~prior.listed
        variances, axes = torch.linalg.eigh(torch.atleast_2d(smooth.T.cov()))
        self.centre, self.root = smooth.mean(0), (axes * variances.clamp_min(0).sqrt()).T
        self.whitening = torch.linalg.pinv(self.root, rtol=1e-6)

    def __call__(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        warped, dim = self.emulator.theta_warp(theta), theta.shape[2]
        nudges = torch.cat([torch.zeros(1, dim), STEP * self.root])
        rivals, nearby, fisher = self.sums(warped[:, :, None] + nudges, y, design)
        own = nearby[..., 0]
        slope = (nearby[..., 1:] - own[..., None]) / STEP + fisher.diagonal(0, 2, 3) * STEP / 2
        place = (warped - self.centre) @ self.whitening
        root = torch.linalg.cholesky_ex(torch.eye(dim) + fisher).L
        misfit = torch.einsum("nkij,nkj->nki", torch.linalg.inv(root), slope - place)
        log_volume = root.diagonal(0, 2, 3).log().sum(2)
        local = (misfit.square().sum(2) - place.square().sum(2)) / 2 - torch.logaddexp(
            log_volume, torch.tensor(math.log(len(self.draws)))
        )
        return -torch.logaddexp(log_mean_exp(rivals)[:, None] - own, local).clamp_max(-_LEAST_SCORE)

    @abstractmethod
    def sums(self, points: Tensor, y: Tensor, design: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log-likelihoods at the draws and at `n x k x (1 + p) x p` points, and the latter's F."""


class RowCritic(RatioCritic):
    emulator: Emulator

    def sums(self, points: Tensor, y: Tensor, design: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, which = distinct_rows(design)
        warped = torch.cat([self.draws, points.flatten(0, 2)]).float()
        size = max(1, _OUTPUTS_AT_ONCE // (len(warped) * sum(self.emulator.sizes)))
        parts = []
        for start in range(0, len(rows), size):
            chosen = (which >= start) & (which < start + size)
            arguments = rows[start : start + size], y[:, chosen], which[chosen] - start
            parts.append(self._sums_over(warped, points.shape[:3], *arguments))
        rivals, nearby, fisher = (sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))
        return rivals, nearby, fisher

    def _sums_over(
        self, warped: Tensor, shape: torch.Size, rows: Tensor, y: Tensor, which: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        outcomes, count = moments(self.emulator, warped, rows), len(self.draws)
        seen = statistics(self.emulator, outcomes, y, which).flatten(1)
        natural = natural_parameters(outcomes).flatten(1)
        nearby = torch.einsum("nkjf,nf->nkj", natural[count:].unflatten(0, shape), seen)
        positions, metrics = (part[count:].unflatten(0, shape) for part in geometry(outcomes))
        weights = (metrics[:, :, :1] * which.bincount()[:, None]).sqrt() / STEP
        slopes = ((positions[:, :, 1:] - positions[:, :, :1]) * weights).flatten(3).double()
        return seen @ natural[:count].T, nearby, slopes @ slopes.mT
