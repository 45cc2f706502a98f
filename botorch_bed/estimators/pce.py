"""Prior contrastive estimation (Foster et al. 2020)."""

import math
from dataclasses import dataclass

from botorch_bed.core.errors import InputError
from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import against_prior
from botorch_bed.estimators.held_out import contrastive_terms
from botorch_bed.inference.contrast import Contrast
from botorch_bed.model import SimulatorModel

_MOST_WITH_TARGETS = 16_384  # their weights are all held at once


@dataclass(frozen=True, kw_only=True)
class PCE(NestedEstimator):
    """NMC with the true theta among its L = `num_contrastive` prior draws.

    A lower bound that stops at log(L + 1). With targets, the draws weigh a fit to their posterior.
    """

    num_contrastive: int = 10_000

    kind = "lower"
    honours_targets = True

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        count = self.num_contrastive
        if model.targets is None:
            values = against_prior(model, runs, count, seed).lower()
        else:
            score = runs.scorer(model)
            contrast = Contrast.draw(score, model.prior, count, seed, local=False)
            values, _ = contrastive_terms(score, contrast, model.targets, runs.theta, seed)
        return Terms(values, math.log(count + 1))

    def check(self, model: SimulatorModel) -> None:
        super().check(model)
        if model.targets is not None and self.num_contrastive > _MOST_WITH_TARGETS:
            raise InputError(
                f"With targets the limit for num_contrastive is {_MOST_WITH_TARGETS:,}, but got "
                f'{self.num_contrastive:,}. Use fewer, or "ace".'
            )
