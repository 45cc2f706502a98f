"""The bound that normalises the critic for each outcome."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.mi_bounds.base import Bound, log_mean_exp


@dataclass(frozen=True)
class InfoNCE(Bound):
    """E [T_0 - log mean(exp T_0, ..., exp T_k)], a lower bound that stops at log(k + 1).

    It ignores any function of y alone, so a log-likelihood is a perfect critic: that is PCE.
    """

    kind = "lower"

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return joint - log_mean_exp(torch.cat([joint[..., None], marginal], -1))

    def ceiling(self, num_contrastive: int) -> float:
        return math.log(num_contrastive + 1)
