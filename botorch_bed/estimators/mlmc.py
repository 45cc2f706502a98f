"""Unbiased multilevel Monte Carlo (Goda et al. 2022; Rainforth et al. 2024, Eq. 9 to 11)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import laplace_fits, require_explained
from botorch_bed.inference.contrast import Contrast, can_fit_locally
from botorch_bed.inference.gaussian_fit import Gaussians
from botorch_bed.mi_bounds import log_mean_exp, log_sum_exp
from botorch_bed.model import SimulatorModel

_HEAVY_TAILS = 0.5


@dataclass(frozen=True, kw_only=True)
class MLMC(NestedEstimator):
    """NMC plus antithetic corrections up to a random level. It and its gradient are unbiased.

    Level l has 2^l times the inner draws, and is reached with probability 2^(-`decay` l). Each run
    adds every correction up to its level, which varies less than the single term of Eq. 11.
    Without a prior density there are no proposed draws, and only the prior's are used.
    """

    num_proposed: int = 16
    num_contrastive: int = 256
    decay: float = 1.5

    kind = "point"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 < self.decay < 2:
            raise InputError(
                "Expected decay between 1 and 2, where both the cost and the variance are finite, "
                f"but got {self.decay}."
            )

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        fits = laplace_fits(model, runs, seed) if can_fit_locally(model.prior) else None
        chance = torch.rand(len(runs.y), dtype=torch.float64, generator=generator(seed, "levels"))
        levels = (-(1 - chance).log2() / self.decay).floor().long()
        joint = runs.joint(model)
        log_evidence, gaps = torch.zeros_like(joint), torch.zeros_like(joint)
        for level in levels.unique().tolist():
            rows = (levels == level).nonzero()[:, 0]
            group = Runs(runs.theta[rows], runs.y[rows], runs.design)
            own = None if fits is None else Gaussians(fits.centre[rows], fits.root[rows])
            units, gaps[rows] = self._units(model, group, own, level, split_seed(seed, level))
            log_evidence = log_evidence.index_put((rows,), self._telescope(units, level))
        note = (
            "The inner draws miss the posterior, so rare terms carry this estimate and its "
            "standard error is too small. Raise num_contrastive, or use bracket_eig."
        )
        return Terms(joint - log_evidence, note=note if gaps.mean() > _HEAVY_TAILS else "")

    def _units(
        self, model: SimulatorModel, runs: Runs, fits: Gaussians | None, level: int, seed: int
    ) -> tuple[Tensor, Tensor]:
        """`n x 2^level` logs of independent estimates of p(y), and their gap to a lower bound."""
        score, count = runs.scorer(model), 2**level
        num_prior, num_own = count * self.num_contrastive, count * self.num_proposed
        contrast = Contrast.around(model.prior, fits, num_prior, num_own, seed)
        weights = [contrast.log_weights(score, part) for part in contrast.parts()]
        units = log_sum_exp(torch.cat([part.unflatten(1, (count, -1)) for part in weights], 2))
        require_explained(units)
        with torch.no_grad():
            truth = contrast.log_weights(score, runs.theta[:, None])
            gap = (torch.logaddexp(units, truth) - units).mean(1)
        return units + math.log(count), gap

    def _telescope(self, units: Tensor, level: int) -> Tensor:
        """Level 0, plus each further level's change over the chance of reaching it."""
        total = units.mean(1)
        for step in range(1, level + 1):
            merged = log_mean_exp(units.unflatten(1, (-1, 2)))
            total = total + (merged.mean(1) - units.mean(1)) * 2 ** (self.decay * step)
            units = merged
        return total
