"""What pilot runs find out about a simulator, and the test of whether seeds share noise."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators.noise import Noise
from botorch_bed.models.simulators.runner import Job, Runner

_FEWEST_RUNS, _FEWEST_VALUES = 6, 24
_MOST_VALUES = 4096  # of an outcome, to fit its warp to
_AGREEMENT, _UNEVEN = 0.88, 0.25
# Shares of the noise that are left in a difference: too little to mend, and what a warp must leave.
_ADDITIVE, _MENDED = 0.01, 0.5


@dataclass
class Pilot:
    """Each finding is `None` if the method that ran had no need of it.

    Attributes:
        seeds_share_noise: Runs with one seed get the same noise, whatever their thetas.
        rows_share_noise: At one theta, the measurements of a run are correlated.
        rows_disturb: A measurement depends on its place in the design, or on the other rows.
        longest_run: The most rows that the search put in one run.
    """

    seeds_share_noise: bool | None = None
    rows_share_noise: bool | None = None
    rows_disturb: bool | None = None
    longest_run: int | None = None

    def __str__(self) -> str:
        findings = [
            (self.seeds_share_noise, "runs with one seed {}share their noise"),
            (self.rows_share_noise, "the rows of a run {}share noise"),
            (self.rows_disturb, "rows {}disturb each other"),
        ]
        said = [
            text.format("" if holds else "do not ") for holds, text in findings if holds is not None
        ]
        if not said:
            return "It needed no pilot findings."
        length = f" Runs had up to {self.longest_run:,} rows." if self.longest_run else ""
        return f"Pilot runs found that {'; '.join(said)}.{length}"


class Sharing(NamedTuple):
    """Whether differences under one seed are free of noise, and the scale that best frees them."""

    is_shared: bool
    warp: Warp


def find_sharing(runner: Runner, prior: Prior, design: Tensor, seed: int) -> Sharing:
    """Under shared noise, a change of seed moves the outcomes of any two thetas the same way."""
    seed, noise = split_seed(seed, "sharing"), runner.simulator.noise
    theta = prior.covering.sample(2 * max(_FEWEST_RUNS, _FEWEST_VALUES // len(design)), seed)
    if noise is not None:
        return _of_solver(runner, noise, theta[: 2 * _FEWEST_RUNS], design)
    jobs = [Job(half, design, split_seed(seed, i)) for i in (0, 1) for half in theta.chunk(2)]
    y = torch.stack(runner.run_all(jobs)).unflatten(0, (2, 2))
    values, moves = _values(y), y[0] - y[1]
    varies = (y != y[0, 0, 0]).flatten(0, 2).any(0)
    agreement = (moves[0] * moves[1] > 0)[:, varies].double().mean()
    warp, is_shared = Warp.affine(values[0]), bool(agreement > _AGREEMENT and not y.isnan().any())
    if is_shared and (left := _left_over(y)).max() > _ADDITIVE:
        curved = Warp.fit(*values)
        warp.adopt(curved, (left > _ADDITIVE) & (_left_over(curved(y)) < _MENDED * left))
    return Sharing(is_shared, warp)


def takes(runner: Runner, prior: Prior, design: Tensor, seed: int) -> bool:
    """Whether the simulator runs at a design of this length. Some are written for just q rows."""
    try:
        return not runner.run(prior.sample(1, seed), design, seed).isnan().all()
    except SimulatorError:
        # A call that raises is made again, to find the theta at fault.
        runner.charge(2 * math.ceil(len(design) / runner.length))
        return False


def _of_solver(runner: Runner, noise: Noise, theta: Tensor, design: Tensor) -> Sharing:
    """Noise that grows with the value calls for a fit that is as good for small ones."""
    solved = runner.solve_all([Job(theta, design, 0)])[0]
    warp = Warp.affine(solved.flatten(0, 1))
    if solved.isnan().any():
        return Sharing(False, warp)
    sd = noise.resolution(solved, theta)
    log_sd = sd.log().nan_to_num(torch.nan, torch.nan, torch.nan).flatten(0, 1)
    if (is_uneven := (log_sd - log_sd.nanmean(0)).abs().nanmean(0) > _UNEVEN).any():
        signs = 1 - 2 * (torch.arange(len(solved)) % 2)[:, None, None]
        warp.adopt(Warp.fit(*_values(torch.stack([solved, solved + 1e-3 * sd * signs]))), is_uneven)
    return Sharing(True, warp)


def _values(y: Tensor) -> Tensor:
    """`2 x ... x m` twins as `2 x n x m`."""
    lines = y.flatten(1, -2)
    return lines[:, :: lines.shape[1] // _MOST_VALUES + 1]


def _left_over(y: Tensor) -> Tensor:
    """For each outcome, the share of its noise that a difference between thetas leaves."""
    first, second = y[0] - y[1]
    shares = (first - second).square().sum(0) / (first.square() + second.square()).sum(0)
    return shares.nanmean(0).nan_to_num(0.0)
