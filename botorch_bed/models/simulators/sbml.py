"""An SBML model as a solver, through libroadrunner."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import read_bytes

TIME = "time"
_TIMES_A_RUN = 256  # which one integration gives
# Relative and absolute. A jump in a rate, such as a step in temperature, can defeat the first.
_TOLERANCES = ((1e-8, 1e-12), (1e-6, 1e-11), (1e-5, 1e-9))


class SbmlSolver:
    """Takes one theta and `q x d` rows to `q x m` outcomes, with one integration for each setting.

    A species stands for its concentration, unless the file gives it in amounts only. As a parameter
    or a design variable, it is the initial value.
    """

    def __init__(
        self,
        path: str | Path,
        parameters: Sequence[str],
        outcomes: str | Sequence[str],
        design: str | Sequence[str],
        times: ArrayLike | None,
    ) -> None:
        outcomes, design = ([v] if isinstance(v, str) else list(v) for v in (outcomes, design))
        self.path, root = str(path), _parsed(Path(path))
        self.source = read_bytes(Path(path))
        species = {node.get("id", ""): node for node in root.iterfind(".//{*}species")}
        others = [
            node.get("id", "")
            for kind in ("Parameters/{*}parameter", "Compartments/{*}compartment")
            for node in root.iterfind(f"{{*}}model/{{*}}listOf{kind}")
        ]
        ruled = {node.get("variable") for node in root.iterfind(".//{*}assignmentRule")}
        settable = [name for name in (*others, *species) if name not in ruled]
        self._require("The prior", parameters, settable)
        self._require("design", design, [TIME, *settable])
        self._require("outcomes", outcomes, [*species, *others])
        if both := set(parameters) & set(design):
            raise InputError(f"{sorted(both)} cannot be both in the prior and in the design.")
        if (TIME in design) == (times is not None):
            raise InputError(
                f'Say when the outcomes are read: put "{TIME}" in design, or give times=, not both.'
            )
        in_amounts = {
            n for n, s in species.items() if s.get("hasOnlySubstanceUnits") in ("true", "1")
        }
        self.species = {n: n if n in in_amounts else f"[{n}]" for n in species}
        self.outcomes = [self.species.get(name, name) for name in outcomes]
        self.design = design
        self.is_time = np.array([name == TIME for name in design])
        self.inputs = [*parameters, *(name for name in design if name != TIME)]
        self.times = None if times is None else as_float64(times, "times").flatten().numpy()
        self._runner  # noqa: B018, so that a file that it cannot load is refused now

    def __call__(self, theta: np.ndarray, design: np.ndarray) -> np.ndarray:
        if design.shape[1] != len(self.is_time):
            raise InputError(
                f"Expected {len(self.is_time)} design variables, as design= lists them, but got "
                f"{design.shape[1]}."
            )
        settings, which = np.unique(design[:, ~self.is_time], axis=0, return_inverse=True)
        y = np.empty(
            (len(design), len(self.outcomes) * (1 if self.times is None else len(self.times)))
        )
        for index, setting in enumerate(settings):
            rows = which.ravel() == index
            times = design[rows, self.is_time] if self.times is None else self.times
            values = self._solved(np.concatenate([theta, setting]), times)
            y[rows] = values if self.times is None else values.ravel()
        return y

    @property
    def rows_a_run(self) -> int:
        return _TIMES_A_RUN if self.design == [TIME] else 1

    def check_order(self, names: Sequence[str]) -> None:
        """Refuse a space that has one of the design's variables in another place."""
        if any(name in self.design[:j] + self.design[j + 1 :] for j, name in enumerate(names)):
            raise InputError(
                f"The space has the variables {list(names)}, but the model takes {self.design}. "
                "List them in that order."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_runner"}

    @cached_property
    def _runner(self) -> Any:
        try:
            import roadrunner
        except ImportError as error:
            raise InputError("from_sbml needs libroadrunner: pip install libroadrunner") from error
        try:
            runner = roadrunner.RoadRunner(self.source.decode("utf-8-sig"))
        except (RuntimeError, UnicodeDecodeError) as error:
            raise InputError(
                f"{self.path} is not an SBML model that can be run: {error}"
            ) from error
        runner.timeCourseSelections = self.outcomes
        return runner

    def _solved(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        if (times < 0).any():
            raise InputError(f"An SBML model starts at time 0, but a row has {times.min():g}.")
        model = self._runner.model
        for name, value in zip(self.inputs, values.tolist(), strict=True):
            # Initial values, so that whatever the file works out from them follows.
            model.setValue(f"init({self.species.get(name, name)})", value)
        grid, places = np.unique(np.append(times, 0.0), return_inverse=True)
        grid = np.append(grid, [1.0] * (len(grid) == 1))
        for tolerances in _TOLERANCES[:-1]:
            with suppress(RuntimeError):
                return self._integrated(grid, *tolerances)[places[:-1]]
        return self._integrated(grid, *_TOLERANCES[-1])[places[:-1]]

    def _integrated(self, times: np.ndarray, relative: float, absolute: float) -> np.ndarray:
        runner = self._runner
        runner.integrator.relative_tolerance = relative
        runner.integrator.absolute_tolerance = absolute
        runner.resetAll()
        return np.array(runner.simulate(times=times.tolist()))

    def _require(self, argument: str, names: Sequence[str], known: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{argument} names {unknown}, which {self.path} does not offer for that. Choose "
                f"from {list(known)}."
            )
        if not names or len(set(names)) < len(names):
            raise InputError(f"Expected {argument} to have distinct names from {list(known)}.")


def _parsed(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except (OSError, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path} as SBML: {error}.") from error
    if root.find("{*}model") is None:
        raise InputError(f"{path} is XML, but it holds no SBML model.")
    return root
