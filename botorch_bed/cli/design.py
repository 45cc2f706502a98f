"""`botorch-bed design`: which measurements to take."""

import shlex
import shutil
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from botorch_bed.cli import options
from botorch_bed.cli.folder import (
    CONVERGENCE_PLOT,
    DESIGN_PLOT,
    PRECISION_PLOT,
    SHEET,
    add_picture,
    check_folder,
    prepare_folder,
    write_run,
)
from botorch_bed.cli.loading import Setup, build_space, load_cost, outcome_names
from botorch_bed.cli.tables import design_table, groups_table
from botorch_bed.core.errors import BedError, BedWarning, BudgetError, InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.estimators.estimation import LowerBound
from botorch_bed.methods import as_method
from botorch_bed.methods.description import precision_text
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.methods.result import DesignResult
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.plots import plot_convergence, plot_precision
from botorch_bed.plots.design import MAX_SIMULATIONS, draw_design
from botorch_bed.problems import PROBLEMS
from botorch_bed.sheets import read_design
from botorch_bed.sheets.names import column_names
from botorch_bed.sheets.runs import SUBJECT
from botorch_bed.space import DesignSpace

_FEWEST_FOR_RANDOM = 600
_MOST_PILOT_RUNS = 200


def design(
    source: options.Source,
    q: Annotated[int, typer.Option("-q", "--q", help="The number of measurements.")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = Path("run"),
    bounds: options.Bounds = None,
    min_gap: options.MinGap = None,
    outcomes: options.Outcomes = None,
    targets: options.Targets = None,
    independent: options.Independent = None,
    on_failure: options.OnFailure = None,
    method: options.MethodName = "auto",
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
    cache: options.Cache = None,
    runs: options.Runs = None,
    per_run: options.PerRun = None,
    given: options.Given = None,
    cost: Annotated[str | None, options.COST] = None,
    max_cost: Annotated[float | None, typer.Option(help="The most that --cost may be.")] = None,
    start: Annotated[
        Path | None, typer.Option(help="A file with your own design of one run, to improve on.")
    ] = None,
    windows: Annotated[
        float | None,
        typer.Option(metavar="LOSS", help="Print windows that lose this share of the EIG at most."),
    ] = None,
) -> None:
    """Find the q measurements that are expected to teach the most.

    Writes design.csv to fill in, the saved result and plots. Ctrl-C keeps the best so far.
    """
    began = time.perf_counter()
    check_folder(out)
    setup = Setup.from_options(source, targets, independent, on_failure)
    model, problem = setup.load()
    space, _ = build_space(problem, bounds, min_gap, per_run), as_method(method)
    space, sizes = model.narrowed(space), options.group_sizes(runs)
    space.check(q)
    price, own = load_cost(cost) if cost else None, read_design(start, space) if start else None
    pilot = Runner(model.simulator, q, max_simulations=max_simulations)
    names = outcome_names(outcomes, problem, _count_outcomes(model, space, pilot, seed))
    column_names([SUBJECT] * bool(sizes) + list(space.names), names)
    prepare_folder(out)

    for_search, for_plot = _shares(max_simulations, pilot.num_simulations)
    try:
        result = optimize_design(
            model,
            space,
            q,
            method=method,
            max_simulations=for_search,
            seed=seed,
            n_jobs=n_jobs,
            cache=cache,
            runs=sizes,
            given=options.given_values(given),
            cost=price,
            max_cost=max_cost,
            start=own,
        )
    except BudgetError as error:
        raise BudgetError(
            f"--max-simulations {max_simulations} leaves {for_search} for the search. {error}"
        ) from error
    # The table comes first, so that not even a full disk loses the design.
    typer.echo(f"{groups_table(result) if result.study else design_table(space, result.design)}\n")
    out, record = _save(out, result, setup, names)
    typer.echo(f'Found by the method "{result.method}". {result.pilot}')
    typer.echo(f"Wrote {out / SHEET}.\n\nEIG of this design:      {result.eig}")
    _report_worth(result, windows)
    if result.spreads is not None:
        add_picture(out / PRECISION_PLOT, plot_precision(result).png(), record)

    plotter = Runner(model.simulator, q, max_simulations=for_plot, n_jobs=n_jobs)
    add_picture(out / CONVERGENCE_PLOT, plot_convergence(result).png(), record)
    if result.interrupted:
        plotter.charge(for_plot)  # whoever pressed Ctrl-C will not wait for more
    picture = draw_design(result, names, plotter, split_seed(seed, "plot"))
    add_picture(out / DESIGN_PLOT, picture.png(), record)
    spent = {"the search": pilot.num_simulations + result.num_simulations}
    if not result.interrupted:
        spent["the plot"] = plotter.num_simulations
        left = max_simulations and max_simulations - sum(spent.values())
        if result.study is None and result.cost is None and result.improvement is None:
            spent["the random design"] = _compare_with_random(result, left, n_jobs, cache)
    parts = ", ".join(f"{count:,} for {purpose}" for purpose, count in spent.items())
    seconds = time.perf_counter() - began
    typer.echo(f"Cost: {sum(spent.values()):,} simulations ({parts}) in {seconds:.0f} s")
    typer.echo(f"Method: {result.method}, seed {seed}\n\n{_next_step(out, source, names)}")
    if result.interrupted:
        raise typer.Exit(130)


def _report_worth(result: DesignResult, loss: float | None) -> None:
    if result.cost is not None:
        typer.echo(f"Its cost: {result.cost:g}")
    if result.improvement is not None:
        typer.echo(result.improvement)
    if result.spreads is not None:
        typer.echo(f"\n{precision_text(result.spreads)}\n")
    if loss is not None and not result.interrupted:
        table = result.windows(loss).drop_duplicates()
        typer.echo(f"Sampling windows:\n{table.to_string(index=False, float_format='%.4g')}\n")


def _count_outcomes(model: SimulatorModel, space: DesignSpace, runner: Runner, seed: int) -> int:
    """Simulate until a run succeeds, so that wrong names are refused before the search."""
    for attempt in range(_MOST_PILOT_RUNS):
        if model.simulator.num_outcomes is not None:
            break
        own = split_seed(seed, "outcomes", attempt)
        # Several thetas, as a simulator that squeezes its output would lose a dimension with one.
        theta = model.prior.sample(2, own)
        runner.run(theta, space.sample(runner.q, own), own)
    return model.num_outputs


def _shares(limit: int | None, used: int) -> tuple[int | None, int]:
    """The limits for the search and for the plot. What they leave goes to the random design."""
    if limit is None:
        return None, MAX_SIMULATIONS
    for_plot = max(1, min(MAX_SIMULATIONS, limit // 50))
    for_random = limit // 4 if limit // 4 >= _FEWEST_FOR_RANDOM else 0
    return max(1, limit - used - for_plot - for_random), for_plot


def _save(
    folder: Path, result: DesignResult, setup: Setup, outcomes: list[str]
) -> tuple[Path, bytes]:
    """If the old run is in use or cannot be replaced, keep both it and the new one."""
    try:
        return folder, write_run(folder, result, setup, outcomes)
    except (InputError, OSError) as error:
        other = Path(tempfile.mkdtemp(prefix="new-", dir=folder))
        try:
            record = write_run(other, result, setup, outcomes)
        except OSError as failure:
            shutil.rmtree(other)
            raise InputError(
                f"Cannot write in {folder}: {failure}. What was there is unchanged."
            ) from failure
        warnings.warn(f"{error} The new design is in {other}.", BedWarning, stacklevel=1)
        return other, record


def _compare_with_random(
    result: DesignResult, limit: int | None, n_jobs: int, cache: Path | None
) -> int:
    """Print a random design's EIG, and return the simulations that it took."""
    report = partial(print, "EIG of a random design: ")
    if limit is not None and limit < _FEWEST_FOR_RANDOM:
        report(f"not estimated; that needs --max-simulations {4 * _FEWEST_FOR_RANDOM} or more")
        return 0
    if result.method == "random":
        report("the same, since this design is random")
        return 0
    runner = Runner(
        result.model.simulator,
        len(result.design),
        max_simulations=limit,
        n_jobs=n_jobs,
        cache=cache,
    )
    rows = result.space.sample(runner.q, split_seed(result.seed, "random design"))
    try:
        report(LowerBound().estimate(result.model, rows, runner, result.seed))
    except BedError as error:
        report(f"not estimated. {error}")
    return runner.num_simulations


def _next_step(folder: Path, source: str, outcomes: list[str]) -> str:
    words = ["botorch-bed", "infer", str(folder), str(folder / SHEET)]
    words += [] if source in PROBLEMS else ["--model", source]
    return (
        f"See {folder / DESIGN_PLOT} and the other pictures beside it.\n"
        f"Take the measurements, fill in {', '.join(outcomes)}, and run:\n  {shlex.join(words)}"
    )
