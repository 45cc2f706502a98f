"""Simulated runs, each with a design of its own, and what repeats of a few of them show."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.emulator.head import Head
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.models.simulators.checks import centred_ranks

DrawDesigns = Callable[[int, int], Tensor]  # from a count and a seed to that many designs
_RUNS_A_CALL, MOST_CALLS = 4, 500
_BEYOND_CHANCE = 4.2
_MOST_INSPECTED = 8192
_WORTH_A_WARP = 0.01  # nats a value


class Runs(NamedTuple):
    """`n x p` theta, `n x L x d` designs and `n x L x m` outcomes."""

    theta: Tensor
    designs: Tensor
    y: Tensor

    @classmethod
    def simulate(
        cls, runner: Runner, theta: Tensor, draw: DrawDesigns, seed: int, most: int = MOST_CALLS
    ) -> Self:
        """In at most `most` calls, each with a design of its own."""
        parts = theta.tensor_split(min(most, math.ceil(len(theta) / _RUNS_A_CALL)))
        pairs = zip(parts, draw(len(parts), split_seed(seed, "designs")), strict=True)
        return cls.of(runner, [Job(*pair, split_seed(seed, i)) for i, pair in enumerate(pairs)])

    @classmethod
    def of(cls, runner: Runner, jobs: list[Job]) -> Self:
        designs = torch.cat([job.design.expand(len(job.theta), -1, -1) for job in jobs])
        return cls(torch.cat([job.theta for job in jobs]), designs, torch.cat(runner.run_all(jobs)))

    @classmethod
    def join(cls, *parts: "Runs") -> Self:
        return cls(*(torch.cat(columns) for columns in zip(*parts, strict=True)))


def cut(runs: Runs, length: int) -> Runs:
    """The first `length` rows of each, which are a run too unless rows disturb each other."""
    return Runs(runs.theta, runs.designs[:, :length], runs.y[:, :length])


class Outcomes(NamedTuple):
    """Whether a row's outcomes are independent `copies` of one, and each kind's warp and step."""

    copies: int
    warp: Warp
    steps: list[float]

    @classmethod
    def of(cls, repeats: Tensor) -> Self:
        """From `R x n x L x m` outcomes: R runs at each of n thetas and designs."""
        copies = repeats.shape[3] if _are_copies(repeats) else 1
        if copies > 1:
            repeats = repeats.movedim(3, 0).flatten(0, 1)[..., None]
        twins = repeats[: len(repeats) // 2 * 2].unflatten(0, (2, -1)).flatten(1, 3)
        twins = twins[:, :: twins.shape[1] // _MOST_INSPECTED + 1]
        steps = [Head.fit(column, False).step for column in twins[0].T]
        warp, curved = Warp.affine(twins[0]), Warp.fit(*twins)
        gains = _normality(curved, repeats) - _normality(warp, repeats)
        warp.adopt(curved, (gains > _WORTH_A_WARP) & (torch.tensor(steps) == 0))
        return cls(copies, warp, steps)


def _normality(warp: Warp, repeats: Tensor) -> Tensor:
    """Each outcome's log-likelihood, if it is normal in each cell with a variance of its own."""
    terms = warp.log_slope(repeats).mean(0) - warp(repeats).std(0).log()
    return terms.nan_to_num(torch.nan, torch.nan, torch.nan).nanmean((0, 1))


def _are_copies(repeats: Tensor) -> bool:
    """No outcome lies higher or wider than the others, and none moves with the others."""
    if repeats.shape[3] == 1:
        return False
    among = centred_ranks(repeats.movedim(3, 0)).movedim(0, 3)
    extremes = among.abs() - among.abs().mean(3, keepdim=True)
    slopes = centred_ranks(repeats.mean((0, 3)).T).T[..., None]  # rows by their level
    own = centred_ranks(repeats)
    together = [own.sum(3).square() - own.square().sum(3), (own[..., 1:] * own[..., :-1]).sum(3)]
    terms = [among, extremes, among * slopes, torch.stack(together, 3)]
    sums = torch.cat(terms, 3).sum(2).flatten(0, 1)
    return bool((sums.sum(0).abs() <= _BEYOND_CHANCE * sums.square().sum(0).sqrt()).all())
