"""The arguments and options that several commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from botorch_bed.core.errors import InputError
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
PerRun = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="The variables, such as a dose, that have one value in a run."),
]
Runs = Annotated[
    str | None,
    Option(
        metavar="SIZE,...",
        help="The number of runs, such as subjects, in each group. 32 is one group of 32.",
    ),
]
Given = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE,...",
        help="A variable that is not chosen, with a value for each group or for each run.",
    ),
]
COST = Option(metavar="FILE.py:NAME", help="A function that gives the cost of a design's rows.")
Variables = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="The file's design columns, in the model's order."),
]
RunColumn = Annotated[
    str | None, Option(metavar="TITLE", help="The column that names each row's run or subject.")
]
NUM_DRAWS = 4000
Draws = Annotated[Path | None, Option(help=f"A new CSV file for {NUM_DRAWS:,} posterior draws.")]
Columns = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=TITLE",
        help="What the file calls a column, as in concentration=DV. Repeat it for each.",
    ),
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The file's decimal mark.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's encoding, as in cp1251.")]
Percent = Annotated[
    str | None, Option(metavar="fraction|number", help="Whether 25% is read as 0.25 or as 25.")
]
RowNames = Annotated[
    bool | None,
    Option(
        "--row-names/--no-row-names",
        help="Whether each row starts with a cell that has no title above it.",
        show_default=False,
    ),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
SummaryRows = Annotated[
    str | None,
    Option(metavar="LINE,...|none", help="The lines that hold summaries, such as a mean."),
]


def file_options(
    columns: list[str] | None,
    decimal: str | None,
    encoding: str | None,
    percent: str | None,
    row_names: bool | None,
    sheet: str | None,
    summary_rows: str | None,
) -> dict[str, Any]:
    """The keyword arguments of `read_observations` and `read_design`."""
    # A title may have a comma of its own, so only one before another NAME= parts two of them.
    pairs = [pair for value in columns or [] for pair in re.split(r",(?=[^,=]+=)", value)]
    if not all("=" in pair for pair in pairs):
        raise InputError(f"Expected --columns like concentration=DV, but got {columns}.")
    lines = [] if summary_rows in (None, "none") else split_commas([str(summary_rows)])
    if not all(line.isdecimal() for line in lines):
        raise InputError(f"Expected --summary-rows like 12,13 or none, but got {summary_rows!r}.")
    return {
        "columns": {name.strip(): title for name, title in (p.split("=", 1) for p in pairs)},
        "decimal": decimal,
        "encoding": encoding,
        "percent": percent,
        "row_names": row_names,
        "sheet": sheet,
        "summary_rows": None if summary_rows is None else list(map(int, lines)),
    }


def group_sizes(runs: str | None) -> list[int] | None:
    if runs is not None and not all(word.isdecimal() for word in split_commas([runs])):
        raise InputError(f"Expected --runs like 32 or 16,16, but got {runs!r}.")
    return None if runs is None else list(map(int, split_commas([runs])))


def given_values(given: list[str] | None) -> dict[str, list[str]]:
    pairs = [text.partition("=") for text in given or []]
    if not all(values for _, _, values in pairs):
        raise InputError(f"Expected --given like weight=55,70,90, but got {given}.")
    return {name.strip(): split_commas([values]) for name, _, values in pairs}


def split_commas(values: list[str] | None) -> list[str]:
    """The items of an option that may be repeated, or given as a list with commas."""
    return [item.strip() for value in values or [] for item in value.split(",")]
