"""Runs of one design in groups, each of which meets the same noise at several thetas."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.models.simulators import Job, Runner

GROUP = 4
MOST_VALUES = 10_000_000  # in all the runs of one fit


class SharedRuns(NamedTuple):
    """`n x p` theta and `n x L x m` outcomes, of which each `group` in turn had one seed.

    A solver's are its values without noise, in groups of one.
    """

    theta: Tensor
    design: Tensor
    y: Tensor
    group: int
    length: int

    @classmethod
    def simulate(
        cls, runner: Runner, theta: Tensor, design: Tensor, length: int, seed: int
    ) -> Self:
        """Independent rows may be run `length` at a time. Thetas beyond whole groups are left."""
        group = GROUP if runner.simulator.noise is None else 1
        theta = theta[: len(theta) // group * group]
        # The last part is filled up, since some simulators take just one length.
        parts = (torch.arange(-(-len(design) // length) * length) % len(design)).split(length)
        jobs = [
            Job(theta[member::group], design[part], split_seed(seed, index))
            for member in range(group)
            for index, part in enumerate(parts)
        ]
        blocks = runner.solve_all(jobs)
        members = [
            torch.cat(blocks[i : i + len(parts)], 1) for i in range(0, len(jobs), len(parts))
        ]
        return cls(
            theta, design, torch.stack(members, 1).flatten(0, 1)[:, : len(design)], group, length
        )

    def __add__(self, more: "SharedRuns") -> "SharedRuns":  # type: ignore[override]
        theta, y = torch.cat([self.theta, more.theta]), torch.cat([self.y, more.y])
        return self._replace(theta=theta, y=y)
