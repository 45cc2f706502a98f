"""The bound that needs no contrast, because its critic is normalised already."""

from dataclasses import dataclass

from torch import Tensor

from botorch_bed.mi_bounds.base import Bound


@dataclass(frozen=True)
class BarberAgakov(Bound):
    """E_joint T for T = log q(theta | y) - log p(theta). A lower bound with no ceiling."""

    kind = "lower"
    needs_normalized_critic = True

    def terms(self, joint: Tensor, marginal: Tensor) -> Tensor:
        return joint
