"""Posteriors from an emulator's likelihood, checked and refined on the real simulator."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator, Measurements
from botorch_bed.critics.emulator.first_fit import among, first_fit
from botorch_bed.inference.diagnostics import check_size, is_unusual, posterior_error, report_error
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

_CHECK_RUNS, _REFINE_RUNS = 1000, 6000
_FEWEST_TO_FIT = 100
_TOLERANCE = 0.12
_MOST_REFINEMENTS = 4
_GROWTH_BETWEEN_CHECKS = 1.3
_KEPT = 250_000


def fit_at(
    runner: Runner, prior: Prior, rows: Tensor, count: int, rows_per_run: int, seed: int
) -> Emulator:
    """An emulator for just these rows, with room in its inputs for others around them."""
    if count < _FEWEST_TO_FIT:
        raise BudgetError(
            f"max_simulations={runner.max_simulations} leaves too few to learn the likelihood "
            "from, after the checks on the simulator. Allow at least 1,000."
        )
    low, high = rows.aminmax(dim=0)
    space = DesignSpace(torch.stack([low - (high - low) / 2, high + (high - low) / 2]))
    return first_fit(
        runner,
        prior,
        space,
        among(rows),
        count=count,
        rows_per_run=rows_per_run,
        keep=_KEPT,
        num_steps=1500 if len(rows) > 1 else 800,
        seed=seed,
    )


def infer_by_emulator(
    runner: Runner,
    belief: Posterior,
    emulator: Emulator | None,
    design: Tensor,
    y: Tensor,
    *,
    run: Tensor | None,
    defer: bool,
    seed: int,
) -> tuple[Posterior, Emulator]:
    """Add independent rows to a belief. `run` is the design to simulate, if not just any rows.

    With `defer`, an emulator of the whole space is left for the caller to have `verified` later.
    """
    earlier = rows_under(belief, emulator)
    rows = torch.cat([earlier, design])
    length = len(rows) if run is None else len(run)
    runner.q = length
    known = emulator is not None and _contains(emulator.space, design)
    if emulator is None or not known:
        count = min(runner.affordable(30_000) // 2, 15_000)
        fresh = fit_at(runner, belief.base, rows, count, length, split_seed(seed, "fit"))
        belief, emulator = _rescored(belief, emulator, fresh, seed), fresh
    posterior = belief.updated(Evidence(emulator, design, y, by_row=True), seed)
    due = not known or _check_number(len(rows)) > _check_number(len(earlier))
    if emulator.explored and (not due or (defer and not is_unusual(posterior, belief.base, 0.99))):
        return posterior, emulator
    checked = run if run is not None else rows if due else design
    return verified(runner, posterior, emulator, checked, length, seed)


def verified(
    runner: Runner,
    posterior: Posterior,
    emulator: Emulator,
    checked: Tensor,
    length: int,
    seed: int,
) -> tuple[Posterior, Emulator]:
    """Check the emulator at the rows `checked`; refine it on runs of `length` until it holds."""
    rows = rows_under(posterior, emulator)
    for attempt in range(_MOST_REFINEMENTS + 1):
        own_seed = split_seed(seed, "refine", attempt)
        theta = posterior.sample(check_size(runner, _CHECK_RUNS), own_seed)
        y = runner.run(theta, checked, own_seed)
        error = posterior_error(emulator, posterior, theta, y, checked)
        count = min(_REFINE_RUNS, runner.affordable(2 * _REFINE_RUNS) * 3 // 4)
        # Each further refinement gains less, so it takes a larger error to earn one.
        if error < _TOLERANCE * (1 + attempt / 2):
            break
        if attempt == _MOST_REFINEMENTS or count < _FEWEST_TO_FIT:
            report_error(error, was_refined=attempt > 0)
            break
        refined = _refined(runner, posterior, emulator, rows, count, length, own_seed)
        posterior, emulator = _rescored(posterior, emulator, refined, own_seed), refined
    return posterior, emulator


def rows_under(belief: Posterior, emulator: Emulator | None) -> Tensor:
    """The observed rows that this emulator scores."""
    return next(
        (part.design for part in belief.evidence if part.critic is emulator), torch.zeros(0)
    )


def _check_number(num_rows: int) -> int:
    """Errors add up with the rows, so all are checked again whenever they have grown by a share."""
    return int(torch.tensor(num_rows + 0.5).log() / torch.tensor(_GROWTH_BETWEEN_CHECKS).log())


def _contains(space: DesignSpace, design: Tensor) -> bool:
    low, high = space.bounds
    margin = (high - low) * 0.02
    inside = ((design >= low - margin) & (design <= high + margin)).all(1)
    if not (inside | (design[:, None] == space.fixed).all(2).any(1)).all():
        return False
    return bool((design > 0)[:, [name in space.log_scale for name in space.names]].all())


def _refined(
    runner: Runner,
    posterior: Posterior,
    emulator: Emulator,
    rows: Tensor,
    count: int,
    length: int,
    seed: int,
) -> Emulator:
    """A copy trained further around the posterior, and on enough else not to forget the rest."""
    base, theta = posterior.base, posterior.widened(count, seed)
    if emulator.measurements is None:
        theta[::4] = base.covering.sample(len(theta[::4]), split_seed(seed, "far"))
    data = Measurements.simulate(
        runner, theta, among(rows), rows_per_run=length, keep=_KEPT, seed=seed
    )
    refined = copy.deepcopy(emulator, {id(emulator.measurements): emulator.measurements})
    if refined.measurements is None:
        refined.explored = False
    else:
        refined.measurements = refined.measurements.thinned(max(50_000, len(data.y) // 2))
    refined.learn(data, num_steps=600, rate=2e-3, seed=seed)
    return refined


def _rescored(belief: Posterior, old: Emulator | None, new: Emulator, seed: int) -> Posterior:
    """The belief worked out again from its base, with `new` in the place of `old`."""
    if not any(part.critic is old for part in belief.evidence):
        return belief
    parts = [replace(part, critic=new) if part.critic is old else part for part in belief.evidence]
    return Posterior.given(belief.base, parts, seed)
