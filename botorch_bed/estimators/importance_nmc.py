"""Nested Monte Carlo with importance sampling (Rainforth et al. 2024, Eq. 8)."""

from dataclasses import dataclass

from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import laplace_fits, upper_terms
from botorch_bed.inference.contrast import Contrast
from botorch_bed.model import SimulatorModel


@dataclass(frozen=True, kw_only=True)
class ImportanceNMC(NestedEstimator):
    """NMC with `num_proposed` draws near each posterior's Laplace fit, beside those from the prior.

    An upper bound that stays tight however large the EIG, if the posterior has one mode.
    """

    num_proposed: int = 64
    num_contrastive: int = 512

    kind = "upper"
    needs_density = True

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        fits = laplace_fits(model, runs, seed)
        contrast = Contrast.around(model.prior, fits, self.num_contrastive, self.num_proposed, seed)
        return upper_terms(contrast.against(runs.scorer(model), runs.theta))
