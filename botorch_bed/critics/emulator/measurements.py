"""Simulated single measurements, on which an emulator is trained."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.models.simulators import Job, Runner

# A fit at given rows is too short to use more measurements than this.
MOST_KEPT = 250_000
_MOST_CALLS = 400


class Measurements(NamedTuple):
    """One line for each measurement: `n x p` theta, `n x d` design rows and `n x m` outcomes."""

    theta: Tensor
    rows: Tensor
    y: Tensor

    @classmethod
    def from_runs(cls, theta: Tensor, design: Tensor, y: Tensor) -> Self:
        """Take `n x q x m` outcomes apart."""
        n, q = y.shape[:2]
        return cls(theta.repeat_interleave(q, 0), design.repeat(n, 1), y.flatten(0, 1))

    @classmethod
    def join(cls, *parts: "Measurements") -> Self:
        return cls(*(torch.cat(columns) for columns in zip(*parts, strict=True)))

    @classmethod
    def simulate(
        cls,
        runner: Runner,
        theta: Tensor,
        draw_rows: DrawRows,
        *,
        rows_per_run: int,
        keep: int,
        seed: int,
    ) -> Self:
        """Run each theta through `draw_rows(count, seed)`, and keep about `keep` measurements."""
        groups = theta.tensor_split(min(_MOST_CALLS, math.ceil(len(theta) / 8)))
        designs = draw_rows(len(groups) * rows_per_run, split_seed(seed, "rows")).split(
            rows_per_run
        )
        jobs = [
            Job(*pair, split_seed(seed, i))
            for i, pair in enumerate(zip(groups, designs, strict=True))
        ]
        kept = math.ceil(keep / len(theta))
        parts = []
        # Few jobs at a time, so that long designs never sit in memory whole.
        step = max(1, 4_000_000 // (len(groups[0]) * rows_per_run))
        for batch in (jobs[start : start + step] for start in range(0, len(jobs), step)):
            for job, y in zip(batch, runner.run_all(batch), strict=True):
                parts.append(cls.from_runs(job.theta, job.design[:kept], y[:, :kept]))
        return cls.join(*parts)

    def thinned(self, count: int) -> Self:
        """At most `count` of the lines, evenly spread."""
        lines = torch.linspace(0, len(self.y) - 1, min(count, len(self.y))).long()
        return type(self)(*(column[lines] for column in self))
