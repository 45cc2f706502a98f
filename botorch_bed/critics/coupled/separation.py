"""The separation criterion of whole designs, under a coupled emulator."""

from typing import Any

import torch
from torch import Tensor

from botorch_bed.critics.coupled.network import CoupledEmulator, fisher_information
from botorch_bed.critics.criterion import STEP, Criterion, Totals
from botorch_bed.models.priors import Prior, Targets

_ENTRIES_AT_ONCE = 1_500_000


class CoupledSeparation(Criterion):
    def __init__(
        self, emulator: CoupledEmulator, prior: Prior, targets: Targets | None, **sizes: Any
    ) -> None:
        super().__init__(emulator.theta_warp, prior, targets, **sizes)
        self.emulator = emulator

    def of_designs(self, designs: Tensor) -> Tensor:
        """`b x N`: each anchor's rise over a design with no rows."""
        entries = len(self.points) * (designs.shape[1] * len(self.emulator.steps)) ** 2
        parts = designs.split(max(1, _ENTRIES_AT_ONCE // entries))
        totals = [Totals(*own) for part in parts for own in zip(*self._totals(part), strict=True)]
        nothing = self.terms(Totals(*(0 * total.detach() for total in totals[0])))
        return torch.stack([self.terms(own) for own in totals]) - nothing

    def _totals(self, designs: Tensor) -> Totals:
        means, covariances = self.emulator.at_designs(self.points.float(), designs)
        count, weight = self.num_anchors, self.temper * self.emulator.copies
        (mean, moved), (covariance, turned) = (
            part.tensor_split([self.num_draws], 1) for part in (means, covariances)
        )
        mean, moved = (part - mean.detach().mean(1, keepdim=True) for part in (mean, moved))
        precision = torch.linalg.inv_ex(covariance).inverse
        own, flat = precision[:, :count], precision.flatten(2)
        pulled = (own @ mean[:, :count, :, None])[..., 0]
        # The anchor's metric for the means, and half of each one's for the covariances.
        second = (mean[..., None] * mean[..., None, :] + covariance / 2).flatten(2)
        squares = flat[:, :count] @ second.mT + covariance[:, :count].flatten(2) @ flat.mT / 2
        squares = squares - 2 * pulled @ mean.mT + (pulled * mean[:, :count]).sum(2, keepdim=True)
        slopes = (moved.unflatten(1, (count, -1)) - mean[:, :count, None]) / STEP
        turns = (turned.unflatten(1, (count, -1)) - covariance[:, :count, None]) / STEP
        fisher = fisher_information(own, slopes, turns)
        return Totals(
            weight / 4 * (squares - mean.shape[2]).clamp_min(0.0), weight * fisher.double()
        )
