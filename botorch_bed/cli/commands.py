"""The commands by name, and the way that errors and warnings reach the terminal."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import typer
from tqdm.auto import tqdm

from botorch_bed.cli.benchmark import benchmark
from botorch_bed.cli.design import design
from botorch_bed.cli.infer import infer
from botorch_bed.cli.questions import compare, how_many
from botorch_bed.cli.studies import cost_curve, fit, how_many_runs
from botorch_bed.core.errors import BedError
from botorch_bed.core.threads import one_thread

app = typer.Typer(
    help="Choose the measurements that teach the most about a simulator's parameters.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def register(command: Callable[..., None]) -> None:
    """Add a command whose errors and warnings print as plain messages."""

    @functools.wraps(command)
    def reported(**arguments: Any) -> None:
        with warnings.catch_warnings(), one_thread():
            warnings.showwarning = _show_warning
            try:
                command(**arguments)
            except BrokenPipeError:
                raise
            except (BedError, OSError) as error:
                typer.echo(f"Error: {error}", err=True)
                raise typer.Exit(1) from error
            except KeyboardInterrupt:
                typer.echo("Interrupted.", err=True)
                raise typer.Exit(130) from None

    app.command()(reported)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    tqdm.write(f"Warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    app(arguments, prog_name="botorch-bed")


register(design)
register(infer)
register(fit)
register(how_many)
register(how_many_runs)
register(cost_curve)
register(compare)
register(benchmark)
