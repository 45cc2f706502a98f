"""`botorch-bed benchmark`."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from botorch_bed.benchmark import REFERENCE_EIG, grid, run_benchmark
from botorch_bed.benchmark.routes import ROUTES
from botorch_bed.benchmark.truth import KNOWN_EIG
from botorch_bed.cli.options import split_commas
from botorch_bed.core.errors import InputError
from botorch_bed.methods import METHODS
from botorch_bed.mi_bounds import BOUNDS
from botorch_bed.optim import OPTIMIZERS

_DEFAULT_METHODS = ("auto", "mine-bo", "random")
_CROSSED = ("guided-es", "bo")


def benchmark(
    methods: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...",
            help=f"Any of {', '.join(METHODS)}; {','.join(_DEFAULT_METHODS)} if none.",
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help=f"Any of {', '.join(BOUNDS)}, each under each optimizer."),
    ] = None,
    optimizers: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help=f"Any of {', '.join(OPTIMIZERS)}, each on each bound."),
    ] = None,
    through: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help=f"Any of {', '.join(ROUTES)}; python if none."),
    ] = None,
    problems: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help=f"Any of {', '.join(KNOWN_EIG)}; the first three if none."),
    ] = None,
    q: Annotated[
        list[str] | None,
        Option(
            "-q", "--q", metavar="Q,...", help='Sizes; 10 if none. "all" is every size with a gain.'
        ),
    ] = None,
    seeds: Annotated[list[str] | None, Option(metavar="SEED,...", help="0 if none.")] = None,
    max_simulations: Annotated[
        int | None, Option(min=1, help="The same limit on simulations for every run.")
    ] = None,
    max_seconds: Annotated[
        float | None, Option(help="The same limit on search time for every run.")
    ] = None,
    independent: Annotated[
        bool, Option(help="Whether the models promise independent measurements.")
    ] = True,
    out: Annotated[
        Path, Option(help="The folder for the results. The same command resumes there.")
    ] = Path("benchmark"),
) -> None:
    """Compare design methods by the true information gain of their designs."""
    sizes = split_commas(q) or ["10"]
    names = split_commas(methods)
    if bounds or optimizers:
        pairs = product(split_commas(bounds) or ["smile"], split_commas(optimizers) or _CROSSED)
        names += [f"{bound}+{optimizer}" for bound, optimizer in pairs]
    routes = product(names or _DEFAULT_METHODS, split_commas(through) or ["python"])
    cases = grid(
        [name if route == "python" else f"{name}@{route}" for name, route in routes],
        split_commas(problems) or list(REFERENCE_EIG),
        None if sizes == ["all"] else _whole_numbers("-q", sizes),
        _whole_numbers("--seeds", split_commas(seeds) or ["0"]),
        independent=independent,
        max_simulations=max_simulations,
        max_seconds=max_seconds,
    )
    typer.echo(str(run_benchmark(cases, out, log=partial(typer.echo, err=True))))
    typer.echo(f"Wrote results.json, table.txt, eig.png and cost.png to {out}.", err=True)


def _whole_numbers(option: str, items: list[str]) -> list[int]:
    try:
        return [int(item) for item in items]
    except ValueError:
        raise InputError(
            f"Expected {option} to be whole numbers with commas between, but got {','.join(items)}."
        ) from None
