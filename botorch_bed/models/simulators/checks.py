"""A few dozen pilot simulations that catch a simulator which would give wrong answers silently.

Each check first looks cheaply for a sign of trouble, and pays for proof only if it sees one.
"""

import warnings

import torch
from scipy.stats import rankdata
from torch import Tensor

from botorch_bed.core.errors import BedWarning, SimulatorError
from botorch_bed.core.seeding import split_seed
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators.runner import Job, Runner

_TOLERANCE = 0.1  # of the noise's standard deviation
_MIXING = (
    "The simulator mixes up particles: the outcomes for one row of theta change with the other "
    "rows. Take a parameter as theta[:, 0] or theta[..., 0], not theta[0], and do not sum or "
    "average over rows; or write it for one theta and pass vectorized=False."
)


def check_simulator(runner: Runner, prior: Prior, design: Tensor, seed: int) -> None:
    """Raise a `SimulatorError` unless each theta gets its own outcomes, with its own noise."""
    # A size that no other dimension has, so that a transposed result cannot pass.
    count = next(n for n in range(7, 20, 2) if n not in (prior.dim, *design.shape))
    theta = prior.sample(count, split_seed(seed, "theta"))
    first = runner.run(theta, design, seed)
    if runner.simulator.noise is not None:
        return _check_solver(runner, prior, design, theta[: count // 2], seed)
    again, other = runner.run_all([Job(theta, design, seed), Job(theta, design, seed + 1)])
    if _same(first, other):
        _check_noise(runner, prior, design, split_seed(seed, "noise"))
    repeatable = _same(first, again)
    if not repeatable:
        warnings.warn(
            "The simulator gives different outcomes for the same seed, so results will not repeat "
            "and the search is noisier. Add an argument named rng and draw all noise from it.",
            BedWarning,
            stacklevel=4,
        )
    if runner.simulator.vectorized:
        theta[::2] = prior.sample(len(theta[::2]), split_seed(seed, "company"))
        if not (repeatable and _same(first[1::2], runner.run(theta, design, seed)[1::2])):
            _check_mixing(runner, prior, design, split_seed(seed, "mixing"))
        _check_sharing(runner, theta[1], design, count, split_seed(seed, "sharing"))


def _check_solver(runner: Runner, prior: Prior, design: Tensor, theta: Tensor, seed: int) -> None:
    """With no noise in the way, a few runs are proof."""
    others = theta.clone()
    others[::2] = prior.sample(len(theta[::2]), split_seed(seed, "company"))
    jobs = [Job(theta, design, seed), Job(theta, design, seed + 1), Job(others, design, seed)]
    first, again, mixed = runner.solve_all(jobs)
    if not is_negligible(runner, first, again, theta):
        raise SimulatorError(
            "The model has noise=, but the simulator has noise of its own: one theta gives "
            "different outcomes. Return the values without noise, or leave out noise=."
        )
    if not is_negligible(runner, first[1::2], mixed[1::2], theta[1::2]):
        raise SimulatorError(_MIXING)


def is_negligible(runner: Runner, solved: Tensor, other: Tensor, theta: Tensor) -> bool:
    """Whether two results differ by no more than a solver's tolerance, beside the noise."""
    assert runner.simulator.noise is not None
    if not (whole := (solved + other).isfinite().flatten(1).all(1)).any():
        return True
    (first, metric), (second, _) = (
        runner.simulator.noise.geometry(values[whole], theta[whole]) for values in (solved, other)
    )
    return bool(((first - second).square() * metric).max() < _TOLERANCE**2)


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


def _check_noise(runner: Runner, prior: Prior, design: Tensor, seed: int) -> None:
    theta = prior.sample(101, seed)
    first, second = runner.run_all([Job(theta, design, seed), Job(theta, design, seed + 1)])
    # Outcomes with few values carry finite information even without noise.
    levels = max(len(column.nan_to_num(0.0).unique()) for column in first.flatten(1).T)
    if not _same(first, second) or levels <= len(theta) / 2:
        return
    if _same(first[:1].expand_as(first), runner.run(theta[:1].repeat(101, 1), design, seed)):
        raise SimulatorError(
            "The simulator has no noise: a theta always gives the same outcomes. One measurement "
            "would then fix theta exactly, so the EIG has no limit and no design is best. Give "
            "measurement noise as noise=lambda mean, theta: Normal(mean, 0.1), or add it in the "
            "simulator, and do not fix a seed inside it."
        )
    raise SimulatorError(
        "The simulator repeats the same noise in every call, so it must set its own seed. Add an "
        "argument named rng and draw all noise from it."
    )


def _check_mixing(runner: Runner, prior: Prior, design: Tensor, seed: int) -> None:
    """Run one theta in two kinds of company. Its outcomes must not shift between them."""
    draws = prior.reference_draws[:32]
    order = prior.warp(draws).sum(1).argsort()
    is_company = torch.arange(73) % 3 == 0
    jobs = [
        Job(torch.where(is_company[:, None], draws[other], draws[order[16]]), design, seed)
        for other in (order[1], order[-2])
    ]
    low, high = runner.run_all(jobs)
    signs = (high - low)[~is_company].nan_to_num(0.0).sign().flatten(1)
    if (signs.sum(0).abs() > 5.5 * signs.abs().sum(0).sqrt()).any():
        raise SimulatorError(_MIXING)


def _check_sharing(runner: Runner, theta: Tensor, design: Tensor, count: int, seed: int) -> None:
    """Copies of one theta must differ as much within a call as between calls."""
    for num_calls, size in ((4, count), (12, 13)):
        jobs = [
            Job(theta.repeat(size, 1), design, split_seed(seed, num_calls, call))
            for call in range(num_calls)
        ]
        ranks = centred_ranks(torch.cat(runner.run_all(jobs))).reshape(num_calls, size, -1)
        total = ranks.square().mean((0, 1))
        between = ranks.mean(1).square().mean(0)[total > 0] / total[total > 0]
        if not between.mean() > 0.33:
            return
    raise SimulatorError(
        "The simulator shares noise between particles: copies of one theta in a call get the same "
        "random numbers. Draw noise with a row for each theta, as in "
        "rng.normal(size=(len(theta), len(design))), not with the shape of the design."
    )


def centred_ranks(y: Tensor) -> Tensor:
    """Ranks along the first dimension, less their mean. A failure ranks lowest."""
    ranks = torch.from_numpy(rankdata(y.nan_to_num(-torch.inf).numpy(), axis=0))
    return ranks - ranks.mean(0)
