"""Which measurements should be taken?"""

import math
import time
import warnings
from dataclasses import replace
from numbers import Real
from pathlib import Path

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.clock import OutOfTime, time_limit
from botorch_bed.core.errors import BedWarning, BudgetError, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.progress import Progress
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics.base import Critic, Surrogate
from botorch_bed.estimators.estimation import (
    held_out_size,
    held_out_terms,
    learn_critic,
    warn_of_note,
)
from botorch_bed.estimators.held_out import summarize
from botorch_bed.methods import Found, Method, Task, as_method
from botorch_bed.methods.result import DesignResult
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.witness import Recorder
from botorch_bed.space import DesignSpace, as_space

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
) -> DesignResult:
    """Find the q measurements that are expected to teach the most.

    Args:
        model: The simulator and the prior.
        space: `2 x d` bounds, or a `DesignSpace`.
        q: The number of measurements.
        method: A name from `methods.METHODS`, or a configured method.
        max_simulations: A limit on runs of one theta through q rows, every one included.
        seed: With the same seed, the result repeats exactly, for any `n_jobs`.
        n_jobs: Workers to simulate on, through joblib; -1 for all.
        progress: Whether to show progress: a bar, or a few lines where there is no terminal.
        max_seconds: A limit on the whole call. `result.timed_out` says if it cut the work short.
        cache: A folder in which simulations are kept, so that the same call resumes.

    Ctrl-C returns the best design so far.
    """
    began, seconds = time.perf_counter(), _checked_seconds(max_seconds)
    if not isinstance(model, SimulatorModel):
        raise InputError(
            f"Expected a SimulatorModel, but got {model!r}. Wrap the simulator first, as in "
            "SimulatorModel.from_numpy(simulator, prior)."
        )
    space, q, searcher = as_space(space), check_count("q", q, MAX_MEASUREMENTS), as_method(method)
    space.check(q)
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
        task = Task(
            model, space, q, runner, runner.resolve_seed(seed), reserve, paced, shown, began
        )
        task.compares = True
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


def _search_and_judge(task: Task, method: Method, seconds: float) -> DesignResult:
    def after(share: float) -> float:
        return task.began + share * seconds - time.perf_counter()

    with time_limit(after(_SEARCH_SHARE)) as searching:
        try:
            found, finished = search(task, method), True
        except OutOfTime:
            found, finished = _best_so_far(task), False
    with time_limit(after(1.0), _GRACE) as judging:
        try:
            eig, critic = _judge(task, found)
        except (OutOfTime, BudgetError):
            if not (searching.was_reached or judging.was_reached):
                raise
            eig, critic = _UNJUDGED, None
    timed_out = searching.was_reached or judging.was_reached
    if timed_out and not eig.saturated:
        # No EIG is below 0, so that is the better bound.
        eig = replace(eig, note=_MORE_TIME) if eig.value > 0 else _UNJUDGED
    if not finished and isinstance(critic, Surrogate) and critic.by_row:
        critic = None  # the rows of this design were never tested for independence
    return _result(task, found._replace(critic=critic), eig, timed_out=timed_out)


def _best_so_far(task: Task) -> Found:
    if not task.history:
        return Found(task.space.evenly_spaced(task.q), "even")
    return Found(task.history[-1].design, task.leader, task.critic)


def _judge(task: Task, found: Found) -> tuple[Estimate, Critic | None]:
    model, runner, critic = task.model, task.runner, found.critic
    rows = task.space.export(found.design).to(found.design)
    if critic is None and model.free_likelihood is None:
        critic = learn_critic(model, rows, runner, task.reserve, task.seed)
    scorer = model.free_likelihood or critic
    assert scorer is not None
    terms = held_out_terms(model, scorer, rows, runner, task.reserve, task.seed, stops_early=True)
    return summarize(*terms), critic


def _interrupted(task: Task) -> DesignResult:
    note = "The run was interrupted, so this is only the search's own guess. Call estimate_eig."
    found, eig = _best_so_far(task), replace(task.history[-1].estimate, note=note)
    return _result(task, found._replace(critic=None), eig, interrupted=True)


def _result(
    task: Task, found: Found, eig: Estimate, *, interrupted: bool = False, timed_out: bool = False
) -> DesignResult:
    return DesignResult(
        task.space.export(found.design),
        eig,
        task.runner.num_simulations,
        found.method,
        task.seed,
        interrupted,
        task.model,
        task.space,
        found.critic,
        task.history,
        timed_out,
        pilot=task.pilot,
        note=task.note,
    )


def _checked_seconds(max_seconds: float | None) -> float:
    if max_seconds is not None and not (isinstance(max_seconds, Real) and max_seconds >= 0):
        raise InputError(f"Expected max_seconds to be at least 0, but got {max_seconds!r}.")
    return math.inf if max_seconds is None else float(max_seconds)
