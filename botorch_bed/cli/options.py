"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from botorch_bed.methods import METHODS
from botorch_bed.problems import PROBLEMS


class Failure(StrEnum):
    RAISE = "raise"
    MISSING = "missing"


Source = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help=f"FILE.py:NAME of a SimulatorModel or a Problem, or one of {', '.join(PROBLEMS)}.",
    ),
]
Bounds = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]LOW:HIGH",
        help="A design variable's range, as in -10:10 or t=0:24. Repeat it for each variable.",
    ),
]
MinGap = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]GAP", help="The least difference between any two measurements."),
]
Outcomes = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="Names for the outcomes of a measurement.")
]
Targets = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="The parameters to learn about. The others are nuisances."),
]
Independent = Annotated[
    bool | None,
    Option(
        "--independent/--no-independent",
        help="Make or withdraw the promise that, given the parameters, each measurement depends "
        "only on its own row. By default the model decides.",
        show_default=False,
    ),
]
OnFailure = Annotated[
    Failure | None,
    Option(help="Whether a NaN or an exception in the simulator stops the run or is an outcome."),
]
MethodName = Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")]
MaxSimulations = Annotated[int | None, Option(min=1, help="A limit on all simulations together.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
NumJobs = Annotated[int, Option(help="Workers to simulate on; -1 for all.")]
Cache = Annotated[
    Path | None, Option(help="A folder that keeps simulations, so that the same command resumes.")
]


def split_commas(values: list[str] | None) -> list[str]:
    """The items of an option that may be repeated, or given as a list with commas."""
    return [item.strip() for value in values or [] for item in value.split(",")]
