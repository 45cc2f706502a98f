"""Posteriors from an emulator's likelihood, checked and refined on the real simulator."""

from dataclasses import replace

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import Surrogate
from botorch_bed.critics.choice import learn_rows
from botorch_bed.critics.emulator.first_fit import FEWEST_TO_FIT, among
from botorch_bed.critics.regression import Regression
from botorch_bed.inference.diagnostics import check_size, is_unusual, posterior_error, report_error
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.posterior import Posterior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design

# Errors add up with the rows, so all are checked again whenever they have grown by this factor.
GROWTH_BETWEEN_CHECKS = 1.3
_FIT_RUNS, _CHECK_RUNS, _REFINE_RUNS = 15_000, 1000, 6000
_TOLERANCE = 0.12  # in the posterior's standard deviations
_MOST_LEFT, _FOR_A_CRITIC = 0.4, 6000
_MOST_REFINEMENTS = 4


def infer_by_emulator(
    runner: Runner,
    belief: Posterior,
    emulator: Surrogate | None,
    design: Design,
    y: Tensor,
    *,
    run: Tensor | None,
    defer: bool,
    seed: int,
) -> tuple[Posterior, Surrogate]:
    """Add independent rows to a belief. `run` is the design to simulate, if not just any rows.

    With `defer`, an emulator of the whole space is left for the caller to have `verified` later.
    """
    earlier = rows_under(belief, emulator)
    rows = torch.cat([earlier, design.rows])
    failed = any(part.y.isnan().any() for part in belief.evidence if part.critic is emulator)
    failed = failed or bool(y.isnan().any())
    known = emulator is not None and emulator.covers_rows(design.rows)
    known = known and not (failed and isinstance(emulator, Regression))
    with runner.using(q=len(rows if run is None else run)):
        if emulator is None or not known:
            count = min(runner.affordable(2 * _FIT_RUNS) // 2, _FIT_RUNS)
            fresh = learn_rows(
                runner,
                belief.base,
                rows,
                count,
                split_seed(seed, "fit"),
                promised=run is None,
                failed=failed,
            )
            belief, emulator = _rescored(belief, emulator, fresh, seed), fresh
        posterior = belief.updated(Evidence(emulator, design, y, emulator.by_row), seed)
        due = not known or _check_number(len(rows)) > _check_number(len(earlier))
        if emulator.explored and (not due or (defer and not is_unusual(posterior, belief.base))):
            return posterior, emulator
        checked = run if run is not None else rows if due else design.rows
        return verified(runner, posterior, emulator, checked, seed)


def infer_by_run(
    runner: Runner, belief: Posterior, emulator: Surrogate, design: Design, y: Tensor, seed: int
) -> tuple[Posterior, Surrogate] | None:
    """Add a run of coupled rows, unless the emulator stays wrong and a critic could do better."""
    posterior = belief.updated(Evidence(emulator, design, y), seed)
    spare = runner.affordable(0) // 2 * (runner.affordable(_FOR_A_CRITIC) >= _FOR_A_CRITIC)
    with runner.keeping(spare):
        posterior, refined, error = refined_until_right(
            runner, posterior, emulator, design.rows, seed
        )
    if error > _MOST_LEFT and runner.affordable(_FOR_A_CRITIC) >= _FOR_A_CRITIC // 2:
        return None
    report_error(error, was_refined=refined is not emulator)
    return posterior, refined


def verified(
    runner: Runner, posterior: Posterior, emulator: Surrogate, checked: Tensor, seed: int
) -> tuple[Posterior, Surrogate]:
    """Check the emulator at the rows `checked`; refine it, on runs of `runner.q`, if need be."""
    posterior, refined, error = refined_until_right(runner, posterior, emulator, checked, seed)
    report_error(error, was_refined=refined is not emulator)
    return posterior, refined


def refined_until_right(
    runner: Runner, posterior: Posterior, emulator: Surrogate, checked: Tensor, seed: int
) -> tuple[Posterior, Surrogate, float]:
    """The same, with the error that is left, in the posterior's standard deviations."""
    draw_rows = among(rows_under(posterior, emulator))
    if not emulator.by_row:
        draw_rows = lambda count, _: checked.repeat(count // len(checked), 1)  # noqa: E731
    # A regression's rounds are cheap, and each one may close in by a large factor.
    most = _MOST_REFINEMENTS * (2 if isinstance(emulator, Regression) else 1)
    for attempt in range(most + 1):
        own_seed = split_seed(seed, "refine", attempt)
        theta = posterior.sample(check_size(runner, _CHECK_RUNS), own_seed)
        y = runner.run(theta, checked, own_seed)
        error = posterior_error(emulator, posterior, theta, y, checked)
        count = min(_REFINE_RUNS, runner.affordable(2 * _REFINE_RUNS) * 3 // 4)
        # Each further refinement gains less, so it takes a larger error to earn one.
        is_right = error < _TOLERANCE * (1 + 2 * attempt / most)
        if is_right or attempt == most or count < FEWEST_TO_FIT:
            break
        around = posterior.widened(count, own_seed)
        refined = emulator.refined(runner, posterior.base, around, draw_rows, own_seed)
        posterior, emulator = _rescored(posterior, emulator, refined, own_seed), refined
    return posterior, emulator, error


def rows_under(belief: Posterior, emulator: Surrogate | None) -> Tensor:
    """The observed rows that this emulator scores."""
    return next(
        (part.design.rows for part in belief.evidence if part.critic is emulator), torch.zeros(0)
    )


def _check_number(num_rows: int) -> int:
    return int(torch.tensor(num_rows + 0.5).log() / torch.tensor(GROWTH_BETWEEN_CHECKS).log())


def _rescored(belief: Posterior, old: Surrogate | None, new: Surrogate, seed: int) -> Posterior:
    """The belief worked out again from its base, with `new` in the place of `old`."""
    if not any(part.critic is old for part in belief.evidence):
        return belief
    parts = [replace(part, critic=new) if part.critic is old else part for part in belief.evidence]
    return Posterior.given(belief.base, parts, seed)
