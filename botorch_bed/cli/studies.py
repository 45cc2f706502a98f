"""`botorch-bed fit`, `how-many-runs` and `cost-curve`."""

from pathlib import Path
from typing import Annotated

import typer

from botorch_bed.cli import options
from botorch_bed.cli.folder import prepare_folder
from botorch_bed.cli.infer import check_draws_path, report_posterior
from botorch_bed.cli.loading import Setup, build_space, load_cost, named_numbers, space_of_file
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import write_atomically
from botorch_bed.inference import Posterior
from botorch_bed.methods import sizing
from botorch_bed.plots import plot_eig_curve
from botorch_bed.sheets import read_observations


def fit(
    source: options.Source,
    observations: Annotated[Path, typer.Argument(help="A text file or a workbook of data.")],
    variables: options.Variables = None,
    outcomes: options.Outcomes = None,
    run: options.RunColumn = None,
    out: Annotated[Path, typer.Option(help="The folder for posterior.png.")] = Path("."),
    draws: options.Draws = None,
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
    columns: options.Columns = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    percent: options.Percent = None,
    row_names: options.RowNames = None,
    sheet: options.Sheet = None,
    summary_rows: options.SummaryRows = None,
) -> None:
    """Print and plot the posterior, given measurements that were not designed here."""
    check_draws_path(draws)
    how = options.file_options(columns, decimal, encoding, percent, row_names, sheet, summary_rows)
    model, problem = Setup(source).load()
    names = options.split_commas(outcomes) or list(problem.outcomes if problem else ["y"])
    can_fail, space = model.simulator.on_failure == "missing", space_of_file(problem, variables)
    found = read_observations(observations, space, names, run=run, allow_failures=can_fail, **how)
    typer.echo(found.reading)
    prepare_folder(out)
    posterior = model.condition_on_observations(
        found.design,
        found.y,
        run=found.run,
        skipped=found.skipped,
        seed=seed,
        max_simulations=max_simulations,
        n_jobs=n_jobs,
    ).prior
    assert isinstance(posterior, Posterior)
    report_posterior(posterior, out, draws, seed)


def how_many_runs(
    source: options.Source,
    q: Annotated[int, typer.Option("-q", "--q", help="The number of measurements in a run.")],
    precision: Annotated[
        list[str],
        typer.Option(metavar="NAME=SD", help="The sd to reach. Repeat it for each parameter."),
    ],
    groups: Annotated[int, typer.Option(min=1, help="Groups of equal size.")] = 1,
    bounds: options.Bounds = None,
    min_gap: options.MinGap = None,
    per_run: options.PerRun = None,
    targets: options.Targets = None,
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
) -> None:
    """Find the fewest runs, such as subjects, that reach a stated precision."""
    pairs = (named_numbers(text, "--precision", "0.1") for text in options.split_commas(precision))
    wanted = {str(name): sd for name, (sd,) in pairs}
    model, problem = Setup.from_options(source, targets, None, None).load()
    space = build_space(problem, bounds, min_gap, per_run)
    result = sizing.fewest_runs(
        model,
        space,
        q,
        wanted,
        groups=groups,
        max_simulations=max_simulations,
        seed=seed,
        n_jobs=n_jobs,
    )
    assert result.study is not None
    sizes = ",".join(map(str, result.study.sizes))
    typer.echo(f"{result}\n\nThe fewest runs: {result.study.num_runs}. Design with --runs {sizes}.")


def cost_curve(
    source: options.Source,
    q: Annotated[int, typer.Option("-q", "--q", help="The most measurements, in each run.")],
    cost: Annotated[str, options.COST],
    max_cost: Annotated[list[str], typer.Option(metavar="COST,...", help="The limits to try.")],
    out: Annotated[Path, typer.Option(help="The folder for cost-curve.png.")] = Path("."),
    bounds: options.Bounds = None,
    min_gap: options.MinGap = None,
    per_run: options.PerRun = None,
    runs: options.Runs = None,
    targets: options.Targets = None,
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
) -> None:
    """Print and plot the EIG against the money that may be spent."""
    try:
        limits = [float(word) for word in options.split_commas(max_cost)]
    except ValueError:
        raise InputError(f"Expected --max-cost like 100,200,400, but got {max_cost}.") from None
    model, problem = Setup.from_options(source, targets, None, None).load()
    space, price = build_space(problem, bounds, min_gap, per_run), load_cost(cost)
    prepare_folder(out)
    settings = {"max_simulations": max_simulations, "seed": seed, "n_jobs": n_jobs}
    curve = sizing.cost_curve(
        model, space, q, price, limits, runs=options.group_sizes(runs), **settings
    )
    table = curve.summary().reset_index().to_string(index=False, float_format="{:.3f}".format)
    write_atomically(out / "cost-curve.png", plot_eig_curve(curve).png())
    typer.echo(f"The EIG, in nats:\n{table}\n\nSee {out / 'cost-curve.png'}.")
    if len(curve.results) < len(set(limits)):
        raise typer.Exit(130)
