"""Which learned likelihood suits a simulator, for rows that are already decided."""

from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import Surrogate
from botorch_bed.critics.coupled import learner as coupled
from botorch_bed.critics.coupled.network import MOST_VALUES
from botorch_bed.critics.coupled.runs import DrawDesigns, Runs
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.emulator.first_fit import FEWEST_TO_FIT, among, fit_at, space_around
from botorch_bed.critics.mixed.learner import fit_mixed
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.learner import (
    fewest_runs,
    fits_in_memory,
    outgrows_network,
    regress_at,
)
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import OTHER_ROWS, SHARED_FAILURE
from botorch_bed.models.simulators.pilot import find_sharing
from botorch_bed.space import DesignSpace

_MOST_COUPLED_RUNS, _COUPLED_STEPS = 10_000, 1500
_MIXED_CALLS = 192
# With a promise of independence runs can be short, since only so many measurements are kept.
_MOST_PROMISED_ROWS = 64


def learn_rows(
    runner: Runner,
    prior: Prior,
    rows: Tensor,
    count: int,
    seed: int,
    *,
    promised: bool,
    failed: bool = False,
) -> Surrogate:
    """For independent rows, on up to `count` simulations. Unless `promised`, runs have q rows.

    If a measurement has `failed`, only an emulator can say what that teaches.
    """
    before, is_large = runner.num_simulations, outgrows_network(prior, runner)
    if not failed and (is_large or not prior.listed.any()):
        length = None if promised else runner.q
        regression = _regression(
            runner,
            prior,
            rows,
            count,
            seed,
            by_row=True,
            room=runner.length * promised,
            length=length,
        )
        left = count - (runner.num_simulations - before)
        if regression and (regression.quality.is_adequate or is_large or left < FEWEST_TO_FIT):
            return regression
        count = max(left, min(count, FEWEST_TO_FIT))
    length = min(runner.length, max(_MOST_PROMISED_ROWS, runner.simulator.rows_per_simulation))
    return fit_at(runner, prior, rows, count, length if promised else runner.q, seed)


def learn_run(
    runner: Runner, prior: Prior, design: Tensor, couplings: set[str], count: int, seed: int
) -> Surrogate | None:
    """For coupled rows, or `None` if their noise is too far from normal, or they are too many."""
    if SHARED_FAILURE in couplings or prior.has_rare_states:
        return None
    before, has_noise = runner.num_simulations, runner.simulator.noise is not None
    if has_noise or (couplings == {OTHER_ROWS} and not prior.listed.any()):
        regression = _regression(runner, prior, design, count, seed, by_row=False)
        if regression and (regression.quality.is_adequate or outgrows_network(prior, runner)):
            return regression
    # Half is kept for a critic of whole runs, in case that is needed.
    count = min(_MOST_COUPLED_RUNS, (count - (runner.num_simulations - before)) // 2)
    if len(design) > MOST_VALUES or count < coupled.FEWEST_RUNS:
        return None
    space, driven = space_around(design), OTHER_ROWS in couplings
    draw = coupled.of_one(design)
    if not driven:
        draw = coupled.among_rows(design, among(design))
    emulator = coupled.first_fit(
        runner,
        prior,
        space,
        draw,
        count=runner.in_time(count, coupled.FEWEST_RUNS),
        num_steps=_COUPLED_STEPS,
        q=len(design),
        driven=driven,
        explored=False,
        seed=split_seed(seed, "coupled"),
    )
    return emulator if emulator and coupled.is_normal_enough(emulator, seed) else None


def learn_any_run(
    runner: Runner,
    prior: Prior,
    space: DesignSpace,
    draw: DrawDesigns,
    *,
    count: int,
    num_steps: int,
    q: int,
    driven: bool,
    explored: bool,
    seed: int,
) -> RunSurrogate | None:
    """For a study: a mixed-effects emulator if that explains the runs, and else a coupled one.

    `None` if runs fail, or are driven and too long.
    """
    mixed = None
    if not driven:
        runs = Runs.simulate(runner, prior.covering.sample(count, seed), draw, seed, _MIXED_CALLS)
        if runs.y.isnan().any():
            return None
        mixed, fits = fit_mixed(
            runs, prior, space, num_steps=num_steps, explored=explored, seed=seed
        )
        count = min(count, runner.affordable(3 * count) // 3)
        if fits or count < coupled.FEWEST_RUNS:
            return mixed
    emulator = coupled.first_fit(
        runner,
        prior,
        space,
        draw,
        count=count,
        num_steps=_COUPLED_STEPS,
        q=q,
        driven=driven,
        explored=explored,
        seed=split_seed(seed, "coupled"),
    )
    return emulator if emulator and (driven or coupled.is_normal_enough(emulator, seed)) else mixed


def _regression(
    runner: Runner,
    prior: Prior,
    design: Tensor,
    count: int,
    seed: int,
    *,
    by_row: bool,
    room: int = 0,
    length: int | None = None,
) -> Regression | None:
    if count < 2 * fewest_runs(prior, runner) + 50 or not fits_in_memory(
        prior, runner, len(design)
    ):
        return None
    before, sharing = runner.num_simulations, find_sharing(runner, prior, design[: runner.q], seed)
    if not (sharing.is_shared or outgrows_network(prior, runner)):
        return None
    if (count := count - (runner.num_simulations - before)) < fewest_runs(prior, runner):
        return None
    found = regress_at(
        runner, prior, design, sharing.warp, count, seed, by_row=by_row, room=room, length=length
    )
    return None if found.quality.has_failures else found
