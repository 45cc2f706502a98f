"""Adaptive contrastive estimation (Foster et al. 2020; Rainforth et al. 2024, Eq. 15)."""

from dataclasses import dataclass

from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import laplace_fits
from botorch_bed.estimators.held_out import contrastive_terms
from botorch_bed.inference.contrast import Contrast
from botorch_bed.model import SimulatorModel


@dataclass(frozen=True, kw_only=True)
class ACE(NestedEstimator):
    """`ImportanceNMC` with the true theta among its draws: a lower bound with no fixed ceiling.

    The proposal is a Laplace fit to each outcome, in place of the paper's trained network.
    """

    num_proposed: int = 64
    num_contrastive: int = 512

    kind = "lower"
    needs_density = True
    honours_targets = True

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        score, fits = runs.scorer(model), laplace_fits(model, runs, seed)
        contrast = Contrast.around(model.prior, fits, self.num_contrastive, self.num_proposed, seed)
        values, ceilings = contrastive_terms(score, contrast, model.targets, runs.theta, seed)
        return Terms(values, ceilings.mean().item())
