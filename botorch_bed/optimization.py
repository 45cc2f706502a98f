"""Which measurements should be taken?"""

import warnings
from dataclasses import replace
from pathlib import Path

from tqdm.auto import tqdm

from botorch_bed.arrays import ArrayLike
from botorch_bed.errors import BedWarning, InputError
from botorch_bed.estimation import held_out_size, held_out_terms, learn_critic, warn_of_note
from botorch_bed.evaluation.held_out import summarize
from botorch_bed.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.methods import Found, Method, Task, as_method
from botorch_bed.methods.task import OutOfTime
from botorch_bed.model import SimulatorModel
from botorch_bed.result import DesignResult
from botorch_bed.seeding import split_seed
from botorch_bed.simulators import Runner
from botorch_bed.space import DesignSpace, as_space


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
        progress: Whether to show a progress bar.
        max_seconds: Stop searching at the first checkpoint after this long.
        cache: A folder in which simulations are kept, so that the same call resumes.

    Ctrl-C returns the best design so far.
    """
    if not isinstance(model, SimulatorModel):
        raise InputError(
            f"Expected a SimulatorModel, but got {model!r}. Wrap the simulator first, as in "
            "SimulatorModel.from_numpy(simulator, prior)."
        )
    space, q, searcher = as_space(space), check_count("q", q, MAX_MEASUREMENTS), as_method(method)
    space.check(q)
    runner = Runner(model.simulator, q, max_simulations=max_simulations, n_jobs=n_jobs, cache=cache)
    task = Task(
        model,
        space,
        q,
        runner,
        runner.resolve_seed(seed),
        held_out_size(q, runner.max_simulations),
        max_seconds,
    )
    name = method if isinstance(method, str) else type(method).__name__
    with tqdm(desc="Designing", unit=" simulations", disable=not progress, leave=False) as bar:
        task.bar, runner.on_progress = bar, bar.update
        try:
            result = _finish(task, search(task, searcher, name))
            warn_of_note(result.eig)
            return result
        except KeyboardInterrupt:
            if not task.history:
                raise
    warnings.warn("Interrupted. This is the best design so far.", BedWarning, stacklevel=2)
    last = task.history[-1]
    note = "The run was interrupted, so this is only the search's own guess. Call estimate_eig."
    eig, design = replace(last.estimate, note=note), space.export(last.design)
    return DesignResult(
        design, eig, runner.num_simulations, name, task.seed, True, model, space, None, task.history
    )


def search(task: Task, method: Method, name: str) -> Found:
    """Check the simulator, then run the method until it is done or out of time."""
    pilot = task.space.sample(task.q, split_seed(task.seed, "pilot"))
    task.model.check(task.runner, pilot, split_seed(task.seed, "checks"))
    if len(task.space.fixed) == task.q:
        return Found(task.space.fixed, name)
    try:
        return method.search(task)
    except OutOfTime:
        return Found(task.history[-1].design, name)


def _finish(task: Task, found: Found) -> DesignResult:
    model, runner, design = task.model, task.runner, task.space.export(found.design)
    rows, critic = design.to(found.design), found.critic
    if critic is None and model.likelihood is None:
        critic = learn_critic(model, rows, runner, task.reserve, task.seed)
    scorer = model.likelihood or critic
    assert scorer is not None
    eig = summarize(*held_out_terms(model, scorer, rows, runner, task.reserve, task.seed))
    return DesignResult(
        design,
        eig,
        runner.num_simulations,
        found.method,
        task.seed,
        False,
        model,
        task.space,
        critic,
        task.history,
    )
