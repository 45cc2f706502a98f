"""From the words on a command line to a model and a design space."""

import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, Self

from botorch_bed.cli.options import Failure, split_commas
from botorch_bed.core.errors import BedError, InputError
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators.base import OnFailure
from botorch_bed.problems import PROBLEMS, Problem
from botorch_bed.space import DesignSpace


@dataclass(frozen=True)
class Setup:
    """Where a model comes from, and what the options change in it. `None` changes nothing."""

    source: str
    targets: list[str] | None = None
    independent: bool | None = None
    on_failure: OnFailure | None = None

    @classmethod
    def from_options(
        cls,
        source: str,
        targets: list[str] | None,
        independent: bool | None,
        on_failure: Failure | None,
    ) -> Self:
        failure: Any = on_failure and on_failure.value
        return cls(source, split_commas(targets) or None, independent, failure)

    def load(self) -> tuple[SimulatorModel, Problem | None]:
        """The model, and the problem that it belongs to, if any. This runs a user's file."""
        found = PROBLEMS[self.source]() if self.source in PROBLEMS else _from_file(self.source)
        if isinstance(found, Problem):
            return self._changed(found.model), found
        return self._changed(found), None

    def _changed(self, model: SimulatorModel) -> SimulatorModel:
        if self.targets is not None:
            model = model.replace(targets=self.targets)
        if self.independent is not None:
            model = model.replace(independent=self.independent)
        if self.on_failure not in (None, model.simulator.on_failure):
            simulator = model.simulator.replace(on_failure=self.on_failure)
            # A likelihood says nothing of failures.
            model = model.replace(simulator=simulator, likelihood=None)
        return model


def load_cost(source: str) -> Callable[[Any], float]:
    file, name, found = _run_source(source, "my_sim.py:cost")
    functions = [key for key, value in found.items() if isinstance(value, FunctionType)]
    if not callable(found.get(name)):
        raise InputError(f"Expected {name!r} in {file} to be a function. Choose from {functions}.")
    return found[name]


def _run_source(source: str, example: str) -> tuple[str, str, dict[str, Any]]:
    file, _, name = source.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"Expected FILE.py:NAME, as in {example}, but got {source!r}.")
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}. Give its path from the current folder.")
    return file, name, _run_file(file)


def _from_file(source: str) -> SimulatorModel | Problem:
    file, name, found = _run_source(source, f"my_sim.py:model, or one of {list(PROBLEMS)}")
    if not isinstance(found.get(name), SimulatorModel | Problem):
        models = [
            key for key, value in found.items() if isinstance(value, SimulatorModel | Problem)
        ]
        what = f"it is a {type(found[name]).__name__}" if name in found else "there is no such name"
        fix = f"Choose from {models}." if models else "Make one with SimulatorModel.from_numpy."
        raise InputError(f"Expected {name!r} in {file} to be a SimulatorModel, but {what}. {fix}")
    return found[name]


def _run_file(file: str) -> dict[str, Any]:
    # As for `python FILE.py`, the file can import its neighbours.
    if (folder := str(Path(file).resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        return runpy.run_path(file, run_name="__simulator__")
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else file
        cause = error if isinstance(error, BedError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{where}: {cause}") from error


def build_space(
    problem: Problem | None,
    bounds: list[str] | None,
    min_gap: list[str] | None,
    per_run: list[str] | None = None,
) -> DesignSpace:
    """The problem's space or a box, as the options change it."""
    ranges = [named_numbers(text, "--bounds", "0:24") for text in split_commas(bounds)]
    gaps = dict(named_numbers(text, "--min-gap", "0.25") for text in split_commas(min_gap))
    changes: dict[str, Any] = {"per_run": split_commas(per_run)} if per_run else {}
    if gaps:
        if None in gaps and len(gaps) > 1:
            raise InputError("Name the variable of each --min-gap, as in t=0.25.")
        changes["min_gap"] = gaps[None][0] if None in gaps else {k: v[0] for k, v in gaps.items()}
    if problem is None and not ranges:
        raise InputError("Say where measurements can be taken, as in --bounds 0:24.")
    if problem is not None and len(ranges) not in (0, problem.space.dim):
        raise InputError(
            f"Expected --bounds for each of {list(problem.space.names)}, but got {len(ranges)}."
        )
    if ranges:
        usual = (
            problem.space if problem else DesignSpace([[0] * len(ranges), [1] * len(ranges)])
        ).names
        if {name for name, _ in ranges} == set(usual):
            ranges.sort(key=lambda named: usual.index(str(named[0])))
        changes["names"] = [name or other for (name, _), other in zip(ranges, usual, strict=True)]
        changes["bounds"] = [[pair[side] for _, pair in ranges] for side in (0, 1)]
    if problem is None:
        return DesignSpace(**changes)
    try:
        return DesignSpace.from_dict(problem.space.to_dict() | changes)
    except InputError as error:
        raise InputError(str(error.__cause__)) from error


def space_of_file(problem: Problem | None, variables: list[str] | None) -> DesignSpace:
    """A space that names a file's design columns. Its bounds mean nothing."""
    names = split_commas(variables)
    if problem is not None and len(names) not in (0, problem.space.dim):
        raise InputError(f"Expected --variables like {list(problem.space.names)}, not {names}.")
    if problem is not None and tuple(names) in ((), problem.space.names):
        return problem.space
    names = names or ["x"]
    return DesignSpace([[0] * len(names), [1] * len(names)], names=names)


def named_numbers(text: str, option: str, example: str) -> tuple[str | None, list[float]]:
    name, _, numbers = text.rpartition("=")
    try:
        pairs = zip(numbers.split(":"), example.split(":"), strict=True)
        return name.strip() or None, [float(number) for number, _ in pairs]
    except ValueError:
        raise InputError(
            f"Expected {option} like {example} or t={example}, but got {text!r}."
        ) from None


def outcome_names(given: list[str] | None, problem: Problem | None, count: int) -> list[str]:
    """A name for each of the simulator's `count` outcomes."""
    usual = ["y"] if count == 1 else [f"y{index + 1}" for index in range(count)]
    names = split_commas(given) or (list(problem.outcomes) if problem else usual)
    if len(names) != count:
        raise InputError(
            f"The simulator gives {count} outcomes a measurement, but the names are {names}. "
            "Give --outcomes one name for each."
        )
    return names
