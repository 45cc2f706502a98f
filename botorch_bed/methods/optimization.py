"""Which measurements should be taken?"""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.clock import OutOfTime, time_limit
from botorch_bed.core.errors import BedWarning, BudgetError, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.progress import Progress
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics.base import Surrogate
from botorch_bed.estimators.assessment import Assessment
from botorch_bed.estimators.estimation import held_out_size, warn_of_note
from botorch_bed.estimators.study import held_out_runs
from botorch_bed.methods import (
    Auto,
    EvenDesign,
    Found,
    Method,
    RandomDesign,
    StudyDesign,
    Task,
    as_method,
)
from botorch_bed.methods.improvement import (
    KEPT_SHARE,
    NO_IMPROVEMENT,
    Improvement,
    against_start,
    checked_start,
    judged,
)
from botorch_bed.methods.result import DesignResult
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.witness import Recorder
from botorch_bed.space import DesignSpace, as_space
from botorch_bed.space.study import Cost, Runs, Study

# Shares of max_seconds: by which open-ended methods wind up, and at which any search is abandoned.
_PACED_SHARE, _SEARCH_SHARE = 0.7, 0.8
# How long a final estimate that is under way may overrun, in seconds.
_GRACE = 1.0
_MORE_TIME = "More time may find a better design, and a tighter bound."
_UNJUDGED = Estimate(
    0.0, 0.0, "lower", note="There was no time to estimate this design's EIG. Call estimate_eig."
)


@one_thread()
def optimize_design(
    model: SimulatorModel,
    space: DesignSpace | ArrayLike,
    q: int,
    *,
    method: str | Method = "auto",
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    max_seconds: float | None = None,
    cache: str | Path | None = None,
    runs: Runs | None = None,
    given: Mapping[str, ArrayLike] | None = None,
    cost: Callable[[np.ndarray], float] | None = None,
    max_cost: float | None = None,
    start: ArrayLike | None = None,
) -> DesignResult:
    """Find the q measurements that are expected to teach the most.

    Args:
        model: The simulator and the prior.
        space: `2 x d` bounds, or a `DesignSpace`.
        q: The number of measurements, in each run if there are several. With a cost, the most.
        method: A name from `methods.METHODS`, or a configured method.
        max_simulations: A limit on runs of one theta through q rows, every one included.
        seed: With the same seed, the result repeats exactly, for any `n_jobs`.
        n_jobs: Workers to simulate on, through joblib; -1 for all.
        progress: Whether to show progress: a bar, or a few lines where there is no terminal.
        max_seconds: A limit on the whole call. `result.timed_out` says if it cut the work short.
        cache: A folder in which simulations are kept, so that the same call resumes.
        runs: The number of runs, such as subjects, in each group. A plain 3 means `[1, 1, 1]`.
        given: Values that are not chosen, by variable: one for each group, or for each run.
        cost: A function of all of the design's rows as an array, which must not pass `max_cost`.
        start: A design of your own, `q x d` or `groups x q x d`. The result is never worse.

    Ctrl-C returns the best design so far.
    """
    began, seconds = time.perf_counter(), _checked_seconds(max_seconds)
    if not isinstance(model, SimulatorModel):
        raise InputError(
            f"Expected a SimulatorModel, but got {model!r}. Wrap the simulator first, as in "
            "SimulatorModel.from_numpy(simulator, prior)."
        )
    space, q, searcher = as_space(space), check_count("q", q, MAX_MEASUREMENTS), as_method(method)
    space = model.narrowed(space)
    study, price = None, Cost.checked(cost, max_cost)
    if runs is not None or given or space.per_run:
        study = Study.checked(1 if runs is None else runs, given, space, q)
        space = space.with_per_run(study.given_columns)
    _check_request(space, q, searcher, study, price)
    recorder = Recorder(model.simulator)
    paced = _PACED_SHARE * seconds if seconds < math.inf else None
    with Progress("Designing", "simulations", progress) as shown:
        runner = Runner(
            model.simulator,
            q,
            max_simulations=max_simulations,
            n_jobs=n_jobs,
            cache=cache,
            recorder=recorder,
            on_progress=shown.advance,
        )
        reserve = held_out_size(q, runner.max_simulations)
        if study is not None:
            reserve = held_out_runs(study.num_runs, runner.max_simulations)
        task = Task(
            model, space, q, runner, runner.resolve_seed(seed), reserve, paced, shown, began
        )
        task.compares, task.study, task.cost = True, study, price
        task.plain_design()  # refuses a cost that no design meets
        task.start = None if start is None else checked_start(space.by_name(start), task)
        try:
            with runner.paying():
                result = _search_and_judge(task, searcher, seconds)
        except KeyboardInterrupt:
            if not task.history:
                raise
            result = _interrupted(task)
    result = replace(result, witness=recorder.witness())
    if result.interrupted:
        warnings.warn("Interrupted. This is the best design so far.", BedWarning, stacklevel=3)
    elif result.timed_out:
        message = f"max_seconds={max_seconds:g} cut the work short. {result.eig.note}"
        warnings.warn(message, BedWarning, stacklevel=3)
    else:
        warn_of_note(result.eig)
        if result.note and not result.eig.note:
            warnings.warn(result.note, BedWarning, stacklevel=3)
    return result


def search(task: Task, method: Method) -> Found:
    """Check the simulator, then run the method."""
    pilot = task.space.sample(task.q, split_seed(task.seed, "pilot"))
    task.model.check(task.runner, pilot, split_seed(task.seed, "checks"))
    if len(task.space.fixed) == task.q:
        return Found(task.space.fixed, "fixed")
    return method.search(task)


def _check_request(
    space: DesignSpace, q: int, method: Method, study: Study | None, cost: Cost | None
) -> None:
    space.check(q)
    if cost is not None and space.couples_rows:
        raise InputError(
            "With a cost the number of rows varies, so the space cannot have total_constraints. "
            "Make the cost infinite where they are broken."
        )
    takes_both = isinstance(method, Auto | StudyDesign)
    if not takes_both and (cost or (study and not isinstance(method, EvenDesign | RandomDesign))):
        raise InputError(
            f"{type(method).__name__} designs one run of q rows. With runs, per_run or a cost, "
            'use method="auto".'
        )


def _search_and_judge(task: Task, method: Method, seconds: float) -> DesignResult:
    def after(share: float) -> float:
        return task.began + share * seconds - time.perf_counter()

    has_rival = task.start is not None and task.study is None
    kept = int(has_rival * KEPT_SHARE * (task.runner.max_simulations or 0))
    with time_limit(after(_SEARCH_SHARE)) as searching, task.runner.keeping(kept):
        try:
            found, finished = search(task, method), True
        except OutOfTime:
            found, finished = _best_so_far(task), False
    if not task.affords(found.design):  # rounding to the space's dtype took it over
        found = Found(_within_cost(task), found.method)
    improvement = None if task.start is None else NO_IMPROVEMENT
    with time_limit(after(1.0), _GRACE) as judging:
        try:
            if task.start is None or found.design is task.start:
                verdict = judged(task, found)
            else:
                found, verdict, improvement = against_start(task, found)
        except (OutOfTime, BudgetError):
            if not (searching.was_reached or judging.was_reached):
                raise
            verdict = Assessment(_UNJUDGED, None, None)
            found = found if task.start is None else Found(task.start, "start")
    timed_out, eig, critic = searching.was_reached or judging.was_reached, *verdict[:2]
    if timed_out and not eig.saturated:
        # No EIG is below 0, so that is the better bound.
        eig = replace(eig, note=_MORE_TIME) if eig.value > 0 else _UNJUDGED
    if not finished and isinstance(critic, Surrogate) and critic.by_row:
        critic = None  # the rows of this design were never tested for independence
    result = _result(task, found._replace(critic=critic), eig, improvement)
    return replace(result, timed_out=timed_out, spreads=verdict.precision)


def _within_cost(task: Task) -> Tensor:
    designs = (point.design for point in reversed(task.history) if task.affords(point.design))
    return next(designs, task.plain_design())


def _best_so_far(task: Task) -> Found:
    """Until it has been judged against the user's start, nothing is known to be better."""
    if task.start is not None:
        return Found(task.start, "start")
    if not task.history:
        return Found(task.plain_design(), "even" if task.cost is None else "cheapest")
    return Found(task.history[-1].design, task.leader, task.critic)


def _interrupted(task: Task) -> DesignResult:
    note = "The run was interrupted, so this is only the search's own guess. Call estimate_eig."
    found, eig = _best_so_far(task), replace(task.history[-1].estimate, note=note)
    improvement = None if task.start is None else NO_IMPROVEMENT
    result = _result(
        task, found._replace(critic=None), _UNJUDGED if improvement else eig, improvement
    )
    return replace(result, interrupted=True)


def _result(
    task: Task, found: Found, eig: Estimate, improvement: Improvement | None
) -> DesignResult:
    design = task.design_of(found.design).rows
    history = task.history
    if task.study is not None:
        history = [point._replace(design=task.design_of(point.design).rows) for point in history]
    return DesignResult(
        design.to(task.space.device, task.space.dtype),
        eig,
        task.runner.num_simulations if task.model.simulator.rows is None else 0,
        found.method,
        task.seed,
        False,
        task.model,
        task.space,
        found.critic,
        history,
        pilot=task.pilot,
        note="" if found.method == "start" else task.note,
        study=task.study,
        cost=task.cost(design) if task.cost else None,
        improvement=improvement,
    )


def _checked_seconds(max_seconds: float | None) -> float:
    if max_seconds is not None and not (isinstance(max_seconds, Real) and max_seconds >= 0):
        raise InputError(f"Expected max_seconds to be at least 0, but got {max_seconds!r}.")
    return math.inf if max_seconds is None else float(max_seconds)
