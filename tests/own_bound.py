"""A bound from outside the library."""

import math
from dataclasses import dataclass

import torch

from botorch_bed.mi_bounds import Bound, log_mean_exp


@dataclass(frozen=True)
class Interpolated(Bound):
    """Halfway between InfoNCE and NWJ (Poole et al. 2019), as a user would write it."""

    kind = "lower"

    def terms(self, joint, marginal):
        scores = torch.cat([joint[:, None], marginal], 1)
        mean = log_mean_exp(scores)
        baseline = torch.logaddexp(mean, torch.zeros(())) - math.log(2)
        return 1 + joint - baseline - (mean - baseline).exp()
