"""The log density ratio under a coupled emulator, by the formula of `RowCritic`."""

import torch
from torch import Tensor

from botorch_bed.critics.coupled.network import CoupledEmulator, fisher_information
from botorch_bed.critics.row import STEP, RatioCritic


class CoupledCritic(RatioCritic):
    emulator: CoupledEmulator

    def sums(self, points: Tensor, y: Tensor, design: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        emulator, shape = self.emulator, points.shape[:3]
        rivals = emulator.scores(y, *emulator.at_design(self.draws, design))
        means, covariances = emulator.at_design(points.flatten(0, 2), design)
        if len(points) == 1:
            nearby = emulator.scores(y, means, covariances)
        else:
            each = zip(y[:, None], means.chunk(len(y)), covariances.chunk(len(y)), strict=True)
            nearby = torch.cat([emulator.scores(*own) for own in each])
        means, covariances = (part.unflatten(0, shape) for part in (means, covariances))
        precision = torch.linalg.inv_ex(covariances[:, :, 0]).inverse
        changes = ((part[:, :, 1:] - part[:, :, :1]) / STEP for part in (means, covariances))
        fisher = emulator.copies * fisher_information(precision, *changes)
        return rivals, nearby.unflatten(1, shape[1:]), fisher.double()
