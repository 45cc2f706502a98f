"""Nested Monte Carlo (Rainforth et al. 2024, Eq. 7)."""

from dataclasses import dataclass

from botorch_bed.estimators.base import NestedEstimator, Runs, Terms
from botorch_bed.estimators.evidence import against_prior, upper_terms
from botorch_bed.model import SimulatorModel


@dataclass(frozen=True, kw_only=True)
class NMC(NestedEstimator):
    """E [log p(y | theta) - log mean p(y | theta_m)], over M = `num_contrastive` prior draws.

    An upper bound with a bias of order 1 / M, which explodes once the EIG nears log M.
    """

    num_contrastive: int = 10_000

    kind = "upper"

    def judge(self, model: SimulatorModel, runs: Runs, seed: int) -> Terms:
        return upper_terms(against_prior(model, runs, self.num_contrastive, seed))
