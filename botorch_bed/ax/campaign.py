"""A `DesignLoop` kept in step with an Ax experiment."""

import copy
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from ax.core.data import Data
from ax.core.experiment import Experiment
from torch import Tensor

from botorch_bed.ax.columns import Columns, Parameters
from botorch_bed.ax.trials import Run, design_of, read_runs
from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_OUTCOMES, check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.methods import Method, as_method
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.methods.result import DesignResult
from botorch_bed.methods.sequential import DesignLoop, Policy
from botorch_bed.model import SimulatorModel
from botorch_bed.space import Design, DesignSpace, LinearConstraint

ENVELOPE = Envelope(1, "Restore the experiment from a copy.", key="version")


class Campaign:
    """A model, its settings, and what it has made of an experiment's trials.

    The trials are the only state that matters. The loop is a cache: it is told what is new, and
    built again if something that it was told has changed. A loaded campaign has no model until
    `attach` gives it one.
    """

    def __init__(
        self,
        outcomes: str | Sequence[str],
        *,
        max_simulations: int | None = None,
        seed: int | None = None,
        n_jobs: int = 1,
        min_gap: float | Mapping[str, float] | None = None,
        total_constraints: LinearConstraint | Iterable[LinearConstraint] = (),
    ) -> None:
        self.outcomes = _checked_outcomes(outcomes)
        if max_simulations is not None:
            max_simulations = check_count("max_simulations", max_simulations)
        self.max_simulations, self.n_jobs = max_simulations, n_jobs
        self.min_gap = dict(min_gap) if isinstance(min_gap, Mapping) else min_gap
        single = isinstance(total_constraints, LinearConstraint)
        self.total_constraints: list[Any] = [total_constraints] if single else [*total_constraints]  # type: ignore[misc]
        self._seed = None if seed is None else resolve_seed(seed)
        self._model: SimulatorModel | None = None
        self.method: str | Method | Policy | None = None
        self._method_class: str | None = None
        self._parameter_names: tuple[str, ...] = ()
        self._column_names: tuple[str, ...] = ()
        self._forget()

    def attach(self, model: SimulatorModel, method: str | Method | Policy | None = None) -> Self:
        """Take a model, and a method unless a named one was saved."""
        if not isinstance(model, SimulatorModel):
            raise InputError(
                f"Expected a SimulatorModel, but got {model!r}. Wrap the simulator first, as in "
                "SimulatorModel.from_numpy(simulator, prior)."
            )
        if self._parameter_names not in ((), model.parameter_names):
            raise InputError(
                f"This experiment was designed for the parameters {list(self._parameter_names)}, "
                f"but the model has {list(model.parameter_names)}. Pass the same model."
            )
        method = self.method if method is None else method
        if method is None and self._method_class:
            raise InputError(
                f"This experiment was designed by a {self._method_class} object, which cannot be "
                "saved. Pass it again as method=, or name another method."
            )
        if not isinstance(method, Policy):
            as_method(method)  # type: ignore[arg-type]
        self._check_num_outcomes(model)
        self._model, self._parameter_names = model, model.parameter_names
        self.method = method
        self._method_class = None if isinstance(method, str) else type(method).__name__
        self._forget()
        return self

    @property
    def model(self) -> SimulatorModel:
        if self._model is None:
            raise InputError(
                "A simulator is never saved, so this loaded experiment has none. Call "
                "botorch_bed.ax.restore_model(client, model), or load it with DesignClient."
            )
        return self._model

    def ask_seed(self, *purpose: int) -> int:
        """`purpose` keeps an ask from repeating one whose trials came to nothing."""
        # `Client(random_seed=)` reaches a node only through the global generator, during an ask.
        if self._seed is None:
            self._seed = int(torch.randint(2**31, ()))
        return split_seed(self._seed, "ask", *purpose)

    def columns(self, experiment: Experiment) -> Columns:
        """In the order first seen, since a database need not return parameters in any."""
        columns = Columns(experiment.search_space, self._column_names)
        if columns.names != self._column_names:
            self._column_names = columns.names
            self._forget()
        return columns

    def space(self, experiment: Experiment, fixed: Parameters) -> DesignSpace:
        return self.columns(experiment).space(fixed, self.min_gap, self.total_constraints)

    def loop(
        self,
        experiment: Experiment,
        data: Data | None = None,
        growing: Container[int] = (),
        *,
        fixed: Parameters | None = None,
        issued: Sequence[tuple[int, Parameters]] = (),
    ) -> DesignLoop:
        """A loop that has been told every outcome, knows what is pending, and keeps to `fixed`.

        `growing` holds trials whose run has more trials to come. `issued` holds rows, with their
        runs, that are pending though they are not trials yet.
        """
        model, space, columns = self.model, self.space(experiment, {}), self.columns(experiment)
        runs = read_runs(
            experiment,
            experiment.lookup_data() if data is None else data,
            columns,
            self.outcomes,
            model.simulator.on_failure == "missing",
        )
        measurements = [m for run in runs for m in run]
        design = design_of([(i, m.row) for i, run in enumerate(runs) for m in run], space.dim)
        groups = model.runs_of(design).groups()
        units = [tuple(measurements[i] for i in group.tolist()) for group in groups]
        units = [unit for unit in units if any(m.has_data for m in unit)]
        growing = () if model.independent else growing  # later rows cannot join a row's own run
        unfinished = [unit for unit in units if any(m.pending or m.trial in growing for m in unit)]
        loop = self._settle(space, [unit for unit in units if unit not in unfinished])
        if unfinished:
            loop = self._preview(loop, unfinished)
        pending = design[torch.tensor([m.pending for m in measurements], dtype=torch.bool)]
        pending += design_of([(run, columns.row(row)) for run, row in issued], space.dim)
        loop.resume(self.space(experiment, fixed) if fixed else space, pending)
        return loop

    def ask(self, loop: DesignLoop, q: int, *purpose: int) -> Tensor:
        """The emulator is checked after each ask, for the sake of the next."""
        design = loop.ask(q, seed=self.ask_seed(*purpose))
        self._check_num_outcomes(loop.checked_model())
        return design

    def design_study(
        self, experiment: Experiment, q: int, per_run: Iterable[str], **options: Any
    ) -> DesignResult:
        """From the belief that the trials so far give."""
        model = self.loop(experiment).checked_model()
        result = optimize_design(
            model,
            self.space(experiment, {}).with_per_run(
                [per_run] if isinstance(per_run, str) else per_run
            ),
            q,
            **{"max_simulations": self.max_simulations, "n_jobs": self.n_jobs, **options},
            seed=self.ask_seed(len(experiment.trials)),
        )
        self._check_num_outcomes(model)
        return result

    def to_dict(self) -> dict[str, Any]:
        settings = {
            "outcomes": list(self.outcomes),
            "max_simulations": self.max_simulations,
            "seed": self._seed,
            "n_jobs": self.n_jobs,
            "min_gap": self.min_gap,
            "total_constraints": [asdict(constraint) for constraint in self.total_constraints],
            "method": self.method if isinstance(self.method, str) else None,
            "method_class": self._method_class,
            "parameter_names": list(self._parameter_names),
            "column_names": list(self._column_names),
        }
        return ENVELOPE.wrap(settings)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        with ENVELOPE.opened(saved, "The saved record of design settings"):
            campaign = cls(
                saved["outcomes"],
                total_constraints=[LinearConstraint(**each) for each in saved["total_constraints"]],
                **{key: saved[key] for key in ("max_simulations", "seed", "n_jobs", "min_gap")},
            )
            campaign.method, campaign._method_class = saved["method"], saved["method_class"]
            campaign._parameter_names = tuple(saved["parameter_names"])
            campaign._column_names = tuple(saved["column_names"])
        return campaign

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Ax copies strategies. A simulator need not allow that, and is never changed."""
        clone = copy.copy(self)
        clone._forget()
        return clone

    def _forget(self) -> None:
        self._settled: DesignLoop | None = None
        self._told: set[Run] = set()
        self._previewed: tuple[list[Run], DesignLoop] | None = None

    def _settle(self, space: DesignSpace, finished: list[Run]) -> DesignLoop:
        if self._settled is None or not self._told <= set(finished):
            self._forget()
            assert self.method is not None
            self._settled = DesignLoop(
                self.model,
                space,
                method=self.method,
                max_simulations=self.max_simulations,
                seed=self._seed or 0,
                n_jobs=self.n_jobs,
            )
        for group in self._grouped([unit for unit in finished if unit not in self._told]):
            _tell(self._settled, sum(group, ()))
            self._told.update(group)
            self._previewed = None
        return self._settled

    def _grouped(self, units: list[Run]) -> list[list[Run]]:
        """A study's runs are told together. So are independent rows: whole ones, then others."""
        if not self.model.independent or isinstance(self.method, Policy):
            study = [unit for unit in units if unit[0].study_run is not None]
            return [[unit] for unit in units if unit[0].study_run is None] + [study] * bool(study)
        whole = [unit for unit in units if None not in unit[0].y]
        return [group for group in (whole, [u for u in units if None in u[0].y]) if group]

    def _preview(self, settled: DesignLoop, unfinished: list[Run]) -> DesignLoop:
        """A run's rows count jointly, so one that is still under way is told only to a copy."""
        if self._previewed is None or self._previewed[0] != unfinished:
            loop = copy.copy(settled)
            loop.resume(loop.space, Design.one_run(loop.design[:0]))
            for group in (
                [[u] for u in unfinished] if self.model.independent else self._grouped(unfinished)
            ):
                _tell(loop, sum(group, ()))
            self._previewed = (unfinished, loop)
        return self._previewed[1]

    def _check_num_outcomes(self, model: SimulatorModel) -> None:
        if model.simulator.num_outcomes not in (None, len(self.outcomes)):
            raise InputError(
                f"The simulator gives {model.simulator.num_outcomes} outcomes a measurement, but "
                f"outcomes is {list(self.outcomes)}. Name each one, in the simulator's order."
            )


def _checked_outcomes(outcomes: str | Sequence[str]) -> tuple[str, ...]:
    names = (outcomes,) if isinstance(outcomes, str) else outcomes
    if not (
        isinstance(names, Sequence)
        and all(isinstance(name, str) for name in names)
        and 0 < len(set(names)) == len(names)
    ):
        raise InputError(f"Expected outcomes to list distinct metric names, but got {outcomes!r}.")
    check_count("the number of outcomes", len(names), MAX_OUTCOMES)
    return tuple(names)


def _tensor(rows: Sequence[Sequence[float]]) -> Tensor:
    return torch.tensor(rows, dtype=torch.float64)


def _tell(loop: DesignLoop, run: Run) -> None:
    y = _tensor([[math.nan if value is None else value for value in m.y] for m in run])
    skipped = [[value is None for value in m.y] for m in run]
    labels = [m.study_run for m in run]
    loop.tell(
        _tensor([m.row for m in run]), y, run=None if None in labels else labels, skipped=skipped
    )
