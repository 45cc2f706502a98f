"""`botorch-bed how-many` and `botorch-bed compare`."""

from pathlib import Path
from typing import Annotated

import typer

from botorch_bed.cli import options
from botorch_bed.cli.folder import prepare_folder
from botorch_bed.cli.loading import Setup, build_space, space_of_file
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import write_atomically
from botorch_bed.methods import as_method
from botorch_bed.methods.questions import compare_designs, eig_curve
from botorch_bed.plots import plot_eig_curve
from botorch_bed.sheets import read_design

_DEFAULT_SIZES = ("1", "2", "5", "10", "20")


def how_many(
    source: options.Source,
    q: Annotated[
        list[str] | None,
        typer.Option(
            "-q", "--q", metavar="Q,...", help=f"Sizes to try; {','.join(_DEFAULT_SIZES)} if none."
        ),
    ] = None,
    nats: Annotated[
        float | None, typer.Option(help="Name the fewest measurements that teach this much.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for how-many.png.")] = Path("."),
    bounds: options.Bounds = None,
    min_gap: options.MinGap = None,
    targets: options.Targets = None,
    independent: options.Independent = None,
    on_failure: options.OnFailure = None,
    method: options.MethodName = "auto",
    max_simulations: options.MaxSimulations = None,
    seed: options.Seed = 0,
    n_jobs: options.NumJobs = 1,
    cache: options.Cache = None,
) -> None:
    """Print and plot the EIG against the number of measurements."""
    words = options.split_commas(q) or _DEFAULT_SIZES
    if not all(word.isdecimal() for word in words):
        raise InputError(f"Expected -q like 1,2,5,10, but got {','.join(words)!r}.")
    model, problem = Setup.from_options(source, targets, independent, on_failure).load()
    space, sizes = build_space(problem, bounds, min_gap), set(map(int, words))
    as_method(method)
    prepare_folder(out)
    curve = eig_curve(
        model,
        space,
        sizes,
        method=method,
        max_simulations=max_simulations,
        seed=seed,
        n_jobs=n_jobs,
        cache=cache,
    )
    table = curve.summary().reset_index().to_string(index=False, float_format="{:.3f}".format)
    typer.echo(f"Lower bounds on the EIG, in nats:\n{table}\n")
    if nats is not None:
        enough = curve.enough_for(nats) or "none of these"
        typer.echo(f"The fewest measurements shown to teach {nats:g} nats: {enough}")
    write_atomically(out / "how-many.png", plot_eig_curve(curve).png())
    typer.echo(f"Cost: {curve.num_simulations:,} simulations\nSee {out / 'how-many.png'}.")
    if len(curve.results) < len(sizes):
        raise typer.Exit(130)


def compare(
    source: options.Source,
    designs: Annotated[
        list[str], typer.Argument(metavar="[NAME=]FILE.csv...", help="The designs to compare.")
    ],
    variables: options.Variables = None,
    targets: options.Targets = None,
    independent: options.Independent = None,
    on_failure: options.OnFailure = None,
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
    """Judge designs in text files or workbooks on the same random numbers."""
    how = options.file_options(columns, decimal, encoding, percent, row_names, sheet, summary_rows)
    model, problem = Setup.from_options(source, targets, independent, on_failure).load()
    space = space_of_file(problem, variables)
    rows = {name: read_design(path, space, **how) for name, path in _named_files(designs).items()}
    found = compare_designs(model, rows, max_simulations=max_simulations, seed=seed, n_jobs=n_jobs)
    table = found.summary().rename_axis(None)
    table.insert(0, "q", [len(rows[name]) for name in table.index])
    typer.echo(f"Lower bounds on the EIG, in nats:\n{table.to_string(float_format='%.3f')}\n")
    typer.echo(f"Cost: {found.num_simulations:,} simulations")


def _named_files(words: list[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for word in words:
        name, _, file = (word, "", word) if Path(word).exists() else word.partition("=")
        if name in files:
            raise InputError(f"Two designs are called {name!r}. Name them, as in mine=design.csv.")
        files[name] = Path(file or word)
    return files
