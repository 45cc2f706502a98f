"""Outcomes at nearby thetas with the noise held still, so that their differences are slopes."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.models.simulators.noise import Noise

_NUM_REPLICATES, _NUM_TWINS = 32, 3
_SAME_NOISE = 0.1  # the most that its log size may change between designs


class Pairing(ABC):
    """`extra_runs` for each anchor and design show the size of the noise there."""

    extra_runs = 0

    @abstractmethod
    def positions(self, points: Tensor, designs: Tensor) -> Tensor:
        """`b x N x k x K` in units of the noise, at `N x k x p` thetas and `b x q x d` designs."""


class SolverPairing(Pairing):
    """`packs(rows)` says whether these rows of several designs may share one run."""

    def __init__(self, runner: Runner, noise: Noise, packs: Callable[[Tensor], bool]) -> None:
        self.runner, self.noise, self.packs = runner, noise, packs

    def positions(self, points: Tensor, designs: Tensor) -> Tensor:
        runner, theta, rows = self.runner, points.flatten(0, 1), designs.flatten(0, 1)
        # A solver that takes one theta at a time gets a job for each, which workers can share.
        parts = [theta] if runner.simulator.vectorized else theta.split(1)
        if (len(parts) == 1 or runner.length > runner.q) and self.packs(rows.detach()):
            solved = torch.cat(runner.solve_all([Job(part, rows, 0) for part in parts]))
            values = solved.unflatten(1, designs.shape[:2]).transpose(0, 1).flatten(0, 1)
        else:
            values = torch.cat(runner.solve_all([Job(t, d, 0) for d in designs for t in parts]))
        positions, metric = self.noise.geometry(
            values.nan_to_num(1.0), theta.repeat(len(designs), 1)
        )
        positions = positions.masked_fill(values.isnan().any(2, keepdim=True), torch.nan)
        shape = (len(designs), *points.shape[:2], -1)
        return positions.reshape(shape) * metric.reshape(shape).mean(2, keepdim=True).sqrt()


class SeedPairing(Pairing):
    """It measures the noise at a `middle` theta, and sees if that differs among `designs`."""

    def __init__(
        self, runner: Runner, warp: Warp, middle: Tensor, designs: Tensor, seed: int
    ) -> None:
        self.runner, self.warp, self.reference = runner, warp, designs[:1]
        self.seeds = [split_seed(seed, "twin", index) for index in range(1 + _NUM_TWINS)]
        replicates = self._run(self.reference, [(middle.repeat(_NUM_REPLICATES, 1), seed)])
        self.variance, self.usual_spread = (
            replicates[0].var(0).clamp_min(1e-24),
            dict[int, Tensor](),
        )
        sizes = self._run(designs, [(middle, own) for own in self.seeds[:2]]).diff(dim=2).abs()
        changes = (sizes[1:] / sizes[0]).log().abs().nan_to_num(0.0, 1.0)
        self.extra_runs = _NUM_TWINS if changes.mean() > _SAME_NOISE else 0

    def positions(self, points: Tensor, designs: Tensor) -> Tensor:
        twins = [(points[:, 0], seed) for seed in self.seeds[: 1 + self.extra_runs]]
        y = self._run(
            designs, twins[::-1] + [(theta, self.seeds[0]) for theta in points.unbind(1)[1:]]
        )
        variance = self.variance
        if self.extra_runs:
            # The draws are the same at every design, so their spread scales as the noise does.
            if len(points) not in self.usual_spread:
                self.usual_spread[len(points)] = self._run(self.reference, twins).var(
                    2, keepdim=True
                )
            ratio = y[:, :, : len(twins)].var(2, keepdim=True) / self.usual_spread[len(points)]
            variance = variance * ratio.nan_to_num(1.0, 1.0).clamp_min(1e-4)
        return y[:, :, self.extra_runs :] / variance.sqrt()

    def _run(self, designs: Tensor, runs: list[tuple[Tensor, int]]) -> Tensor:
        """`b x N x runs x K` warped outcomes."""
        jobs = [Job(theta, design, seed) for design in designs for theta, seed in runs]
        y = self.warp(torch.stack(self.runner.run_all(jobs))).flatten(2)
        return y.unflatten(0, (len(designs), -1)).transpose(1, 2)
