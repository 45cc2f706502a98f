"""`botorch-bed infer`: what the measurements say about the parameters."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
import typer
from torch import Tensor

from botorch_bed.cli import options
from botorch_bed.cli.folder import POSTERIOR, read_command
from botorch_bed.cli.loading import Setup
from botorch_bed.cli.matching import Run, match_by_run, match_to_plan
from botorch_bed.cli.tables import summary_table
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import write_atomically
from botorch_bed.critics.base import Surrogate
from botorch_bed.inference import Posterior
from botorch_bed.methods.result import DesignResult
from botorch_bed.methods.storage import read_record, read_result
from botorch_bed.models.simulators import Runner
from botorch_bed.plots import plot_posterior
from botorch_bed.problems import PROBLEMS
from botorch_bed.sheets import read_observations
from botorch_bed.sheets.names import escape
from botorch_bed.sheets.runs import SUBJECT

_MOST_EDITS_SHOWN = 10


def infer(
    folder: Annotated[Path, typer.Argument(help="The folder that `design` wrote.")],
    observations: Annotated[Path, typer.Argument(help="The filled-in text file or workbook.")],
    source: Annotated[
        str | None,
        typer.Option("--model", metavar="FILE.py:NAME", help="The model, unless it is built in."),
    ] = None,
    outcomes: options.Outcomes = None,
    run_column: Annotated[
        str | None,
        typer.Option(
            "--run", metavar="TITLE", help="The column of the runs, if it is not subject."
        ),
    ] = None,
    draws: options.Draws = None,
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
    reestimate: Annotated[
        bool, typer.Option("--reestimate", help="Keep the design, though the model has changed.")
    ] = False,
    columns: options.Columns = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    percent: options.Percent = None,
    row_names: options.RowNames = None,
    sheet: options.Sheet = None,
    summary_rows: options.SummaryRows = None,
) -> None:
    """Print and plot the posterior, given the measured outcomes.

    Rows may be sorted, left empty, or edited to what was really done.
    """
    check_draws_path(draws)
    how = options.file_options(columns, decimal, encoding, percent, row_names, sheet, summary_rows)
    result, saved_names = _load(folder, source, reestimate)
    names = options.split_commas(outcomes) or saved_names
    model, space, plan = result.model, result.space, result.design.to(torch.float64)
    can_fail = model.simulator.on_failure == "missing"
    how["run"] = run_column or (SUBJECT if result.run.any() else None)
    found = read_observations(observations, space, names, allow_failures=can_fail, **how)
    typer.echo(found.reading)
    checker = Runner(model.simulator, len(plan), max_simulations=max_simulations)
    if not reestimate:
        result.check_simulator(folder, checker)
    if found.run is None:
        by_row = isinstance(result.critic, Surrogate) and result.critic.by_row
        run, labels = (
            match_to_plan(plan, found, space, independent=model.independent or by_row),
            None,
        )
        typer.echo(_account(plan, run, space.names))
    else:
        run, labels = match_by_run(result, found)
        typer.echo(f"Measurements: {len(found.design)} read, {len(plan)} planned.")
    posterior = result.posterior(
        run.y,
        run.design,
        run=labels,
        skipped=run.skipped,
        seed=seed,
        max_simulations=max_simulations and max(1, checker.affordable(0)),
        n_jobs=n_jobs,
    )
    report_posterior(posterior, folder, draws, seed)


def check_draws_path(draws: Path | None) -> None:
    if draws is not None and (draws.exists() or not draws.parent.is_dir()):
        raise InputError(f"Expected --draws to be a new file in an existing folder, not {draws}.")


def report_posterior(posterior: Posterior, folder: Path, draws: Path | None, seed: int) -> None:
    typer.echo(f"\n{summary_table(posterior.summary())}\n")
    if draws is not None:
        _write_draws(draws, posterior, seed)
    write_atomically(folder / POSTERIOR, plot_posterior(posterior).png())
    typer.echo(f"See {folder / POSTERIOR}.")


def _load(folder: Path, source: str | None, reestimate: bool) -> tuple[DesignResult, list[str]]:
    """The result and its outcomes' names. Only `source`, which the user typed, is ever run."""
    read_record(folder)
    setup, names = read_command(folder) or (Setup("FILE.py:NAME"), [])
    if source is None and setup.source not in PROBLEMS:
        raise InputError(
            f"The result in {folder} came from your own model, and a saved folder never runs "
            f"code. Name it again, as in --model {setup.source!r}."
        )
    model, problem = replace(setup, source=source or setup.source).load()
    result = DesignResult(**read_result(folder, model, design_only=reestimate))
    return result, names or list(problem.outcomes if problem else ["y"])


def _account(plan: Tensor, run: Run, variables: tuple[str, ...]) -> str:
    """How the rows compare with the plan, so that a slip in them can be seen."""
    taken = ~run.skipped.all(1)
    edited = (run.design[: len(plan)] != plan).any(1).nonzero().flatten().tolist()
    counts = {
        "not taken": int((~taken).sum()),
        "partly taken": int((taken & run.skipped.any(1)).sum()),
        "edited": len(edited),
        "added": len(run.design) - len(plan),
    }
    changes = "".join(f", {count} {change}" for change, count in counts.items() if count)
    lines = [f"Measurements: {int(taken.sum())} read, {len(plan)} planned{changes}."]
    for row in edited[:_MOST_EDITS_SHOWN]:
        values = zip(variables, run.design[row].tolist(), plan[row].tolist(), strict=True)
        parts = [f"{name} = {new:.10g}, not {old:.10g}" for name, new, old in values if new != old]
        lines.append(f"  Row {row + 1} of the plan was done at {'; '.join(parts)}.")
    return "\n".join(lines)


def _write_draws(path: Path, posterior: Posterior, seed: int) -> None:
    columns = [escape(name) for name in posterior.names]
    theta = posterior.sample(options.NUM_DRAWS, seed)
    # Under another model, a rival's parameters mean nothing, so their cells stay empty.
    table = pd.DataFrame(theta.where(posterior.in_play(theta), torch.nan).numpy(), columns=columns)
    write_atomically(path, table.to_csv(index=False).encode())
    typer.echo(f"Wrote {path}.")
