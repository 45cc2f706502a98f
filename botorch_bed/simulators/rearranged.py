"""Simulators made from another by rearranging the rows of a design."""

from collections.abc import Sequence

import torch
from torch import Tensor

from botorch_bed.seeding import split_seed
from botorch_bed.simulators.base import Simulator


class SeparateRuns(Simulator):
    """Runs each group of a design's rows, in the order listed, as a run of its own."""

    def __init__(self, simulator: Simulator, groups: Sequence[Tensor]) -> None:
        super().__init__(
            simulator.function,
            vectorized=simulator.vectorized,
            batched_design=simulator.batched_design,
            on_failure=simulator.on_failure,
        )
        self.inner, self.groups = simulator, groups
        self.order = torch.cat(list(groups)).argsort()

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        rows = torch.atleast_2d(theta)
        runs = [
            self.inner(rows, design[..., group, :], split_seed(seed, i))
            for i, group in enumerate(self.groups)
        ]
        y = torch.cat(runs, 1)[:, self.order]
        return y if theta.ndim == 2 else y[0]
