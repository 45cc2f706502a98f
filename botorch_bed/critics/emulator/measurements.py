"""Simulated single measurements, on which an emulator is trained."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.models.simulators import Job, Runner

# A fit at given rows is too short to use more measurements than this.
MOST_KEPT = 250_000
_MOST_CALLS, _DISTINCT_ROWS, _ROWS_AT_ONCE = 400, 40_000, 2_000_000


class Measurements(NamedTuple):
    """One line for each measurement: `n x p` theta, `n x d` design rows and `n x m` outcomes."""

    theta: Tensor
    rows: Tensor
    y: Tensor

    @classmethod
    def from_runs(cls, theta: Tensor, design: Tensor, y: Tensor) -> Self:
        """Take `n x q x m` outcomes apart."""
        n, q = y.shape[:2]
        return cls(
            theta.repeat_interleave(q, 0), design.expand(n, -1, -1).flatten(0, 1), y.flatten(0, 1)
        )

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
        kept, parts = math.ceil(keep / len(theta)), []
        for jobs in _jobs(runner, theta, draw_rows, rows_per_run, seed):
            for job, y in zip(jobs, runner.run_all(jobs), strict=True):
                parts.append(cls.from_runs(job.theta, job.design[..., :kept, :], y[:, :kept]))
        return cls.join(*parts)

    def thinned(self, count: int) -> Self:
        """At most `count` of the lines, evenly spread."""
        lines = torch.linspace(0, len(self.y) - 1, min(count, len(self.y))).long()
        return type(self)(*(column[lines] for column in self))


def _jobs(
    runner: Runner, theta: Tensor, draw_rows: DrawRows, length: int, seed: int
) -> Iterator[list[Job]]:
    """A few at a time, so that long designs never sit in memory whole."""
    count, size = min(_MOST_CALLS, math.ceil(len(theta) / 8)), max(1, _ROWS_AT_ONCE // length)
    if batched := runner.simulator.batched_design:
        # More designs then take no more calls.
        count = min(len(theta), max(count, _DISTINCT_ROWS // length))
    designs = draw_rows(count * length, split_seed(seed, "rows")).unflatten(0, (count, length))
    if batched:
        for i, runs in enumerate(torch.arange(len(theta)).split(size)):
            yield [Job(theta[runs], designs[runs % count], split_seed(seed, i))]
        return
    pairs = enumerate(zip(theta.tensor_split(count), designs, strict=True))
    jobs = [Job(*pair, split_seed(seed, i)) for i, pair in pairs]
    step = max(1, size // len(jobs[0].theta))
    yield from (jobs[start : start + step] for start in range(0, count, step))
