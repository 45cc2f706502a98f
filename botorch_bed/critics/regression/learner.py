"""Fitting a regression on no more runs than it needs."""

import math
from typing import NamedTuple

from torch import Tensor

from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.regression.runs import GROUP, MOST_VALUES, SharedRuns
from botorch_bed.critics.regression.surrogate import Regression
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner

# A network learns what a regression cannot, such as counts, but only up to these sizes.
_MOST_NETWORK_PARAMETERS = _MOST_NETWORK_OUTCOMES = 8
# The noise's level and shape need these many runs; a solver's need only its slopes.
_FIRST_RUNS, _RUNS_A_PARAMETER, _FIRST_SOLVER_RUNS, _MOST_RUNS = 2000, 60, 300, 10_000
_MOST_REPEATS = 16
_GROWTH, _LEAST_GROWTH, _PROGRESS = 3, 1.7, 0.7
_CLOSE_ENOUGH = 0.01  # of the noise's variance


def outgrows_network(prior: Prior, runner: Runner) -> bool:
    num_outcomes = runner.simulator.num_outcomes or 1
    return prior.dim > _MOST_NETWORK_PARAMETERS or num_outcomes > _MOST_NETWORK_OUTCOMES


def fewest_runs(prior: Prior, runner: Runner) -> int:
    return (prior.dim + 4) * (GROUP if runner.simulator.noise is None else 2)


def fits_in_memory(prior: Prior, runner: Runner, num_rows: int) -> bool:
    width = num_rows * (runner.simulator.num_outcomes or 1)
    return 2 * fewest_runs(prior, runner) * width <= MOST_VALUES


class Sampling(NamedTuple):
    """Runs of `length` rows each: `first` thetas, and up to `most` while the misfit is above
    `enough`, as a share of the noise's variance or, in a search, of the signal's."""

    length: int
    first: int
    most: int
    enough: float = _CLOSE_ENOUGH

    def step(self, count: int) -> int:
        """A count that is close to the most is not worth a fit of its own."""
        return count if _LEAST_GROWTH * count < self.most else self.most


def learn_regression(
    runner: Runner,
    prior: Prior,
    design: Tensor,
    y_warp: Warp,
    plan: Sampling,
    seed: int,
    *,
    by_row: bool = True,
    earlier: Regression | None = None,
    row_features: Tensor | None = None,
) -> Regression:
    """`row_features` mark a search, whose rows are many and have few runs each."""
    source, allowance = prior.covering, Allowance()
    runs, misfit, count = None, float("inf"), plan.step(plan.first)
    while True:
        own_seed = split_seed(seed, "regression", count)
        theta = source.sample(count - (len(runs.y) if runs else 0), own_seed)
        more = SharedRuns.simulate(runner, theta, design, plan.length, own_seed)
        y_warp = y_warp if runs else y_warp.standardized(more.y[:_FIRST_SOLVER_RUNS].flatten(0, 1))
        runs = runs + more if runs else more
        earlier = Regression.fit(
            runs,
            (prior.warp, y_warp),
            source.reference_draws,
            runner.simulator.noise,
            by_row=by_row,
            earlier=earlier,
            row_features=row_features,
        )
        quality, before = earlier.quality, misfit
        misfit = quality.beside_noise
        if row_features is not None:
            misfit = min(misfit, quality.beside_signal)
        count = plan.step(_GROWTH * len(runs.y))
        is_stuck = (
            quality.has_atoms
            or (misfit > _PROGRESS * before and not quality.is_unresolved)
            or count < len(runs.y) + GROUP
        )
        if misfit < plan.enough or is_stuck or allowance.is_spent():
            return earlier


def regress_at(
    runner: Runner,
    prior: Prior,
    design: Tensor,
    y_warp: Warp,
    count: int,
    seed: int,
    *,
    by_row: bool,
    room: int = 0,
    length: int | None = None,
    earlier: Regression | None = None,
) -> Regression:
    """For one design, on at most `count` simulations. Copies of its rows fill a run's `room`.

    Its rows are run together, or `length` at a time.
    """
    first = max(_FIRST_RUNS, _RUNS_A_PARAMETER * prior.dim)
    if runner.simulator.noise is not None:
        first = max(_FIRST_SOLVER_RUNS, 2 * fewest_runs(prior, runner))
    elif by_row:
        repeats = max(1, min(_MOST_REPEATS, room // len(design)))
        design, first = design.repeat(repeats, 1), max(first // repeats, first // 4)
    length = length or len(design)
    cost = math.ceil(len(design) / length) * max(1.0, length / runner.length)
    # Chunks are charged in whole simulations, so their costs round up.
    count = int(count / cost) if cost == int(cost) else int(0.95 * count / cost) - GROUP
    most = min(
        count, _MOST_RUNS, MOST_VALUES // len(design) // (runner.simulator.num_outcomes or 1)
    )
    most = runner.in_time(most, fewest_runs(prior, runner))
    plan = Sampling(length, first, most)
    return learn_regression(
        runner, prior, design, y_warp, plan, seed, by_row=by_row, earlier=earlier
    )
