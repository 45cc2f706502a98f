"""Questions around a design: which of mine is better, how many measurements, which model?"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.estimators.estimation import LowerBound, held_out_size
from botorch_bed.estimators.held_out import summarize
from botorch_bed.methods import Method
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.methods.result import DesignResult
from botorch_bed.model import SimulatorModel
from botorch_bed.models.priors.distributions import RivalPriors
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.rival_models import RivalModels
from botorch_bed.space import DesignSpace, as_space


@dataclass(frozen=True)
class Comparison:
    """Each design's EIG, and how far it is behind the best, on shared random numbers."""

    eigs: dict[str, Estimate]
    behind: dict[str, Estimate]
    best: str
    num_simulations: int

    def summary(self) -> pd.DataFrame:
        """A row for each design, best first."""
        rows = {
            name: (eig.value, eig.stderr, self.behind[name].value, self.behind[name].stderr)
            for name, eig in self.eigs.items()
        }
        columns = ["eig", "stderr", "behind best", "stderr of difference"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return table.rename_axis("design").sort_values("behind best")

    def __repr__(self) -> str:
        return str(self.summary())


@one_thread()
def compare_designs(
    model: SimulatorModel,
    designs: Mapping[str, ArrayLike],
    *,
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
) -> Comparison:
    """Judge named designs with one estimator, on the same thetas and the same noise.

    The differences are then known better than the values. Designs share `max_simulations` equally.
    """
    if not isinstance(designs, Mapping) or not designs:
        raise InputError('Expected designs by name, as in {"mine": design, "even": other}.')
    rows, seed = {name: as_design(design) for name, design in designs.items()}, resolve_seed(seed)
    if len({design.shape[1] for design in rows.values()}) > 1:
        shapes = {name: tuple(design.shape) for name, design in rows.items()}
        raise InputError(f"Expected the same variables in every design, but got shapes {shapes}.")
    results, total = {}, 0
    for name, design in rows.items():
        runner = Runner(
            model.simulator,
            len(design),
            max_simulations=share_of(max_simulations, len(rows)),
            n_jobs=n_jobs,
        )
        model.check(runner, design, split_seed(seed, "checks"))
        size = held_out_size(max(map(len, rows.values())), runner.max_simulations)
        results[name] = LowerBound(size).terms(model, design, runner, seed)
        total += runner.num_simulations
    eigs = {name: summarize(*result) for name, result in results.items()}
    for name, eig in eigs.items():
        if eig.note:
            warnings.warn(f"{name}: {eig.note}", BedWarning, stacklevel=2)
    best = max(eigs, key=lambda name: eigs[name].value)
    behind = {
        name: Estimate.from_difference(results[best][0], terms)
        for name, (terms, _) in results.items()
    }
    return Comparison(eigs, behind, best, total)


@dataclass(frozen=True)
class EigCurve:
    """The best design found for each number of measurements, or for each limit on the cost."""

    results: dict[Any, DesignResult]
    axis: str = "q"

    @property
    def num_simulations(self) -> int:
        return sum(result.num_simulations for result in self.results.values())

    def enough_for(self, nats: float) -> int | None:
        """The fewest measurements whose bound is two standard errors above `nats`, if any is."""
        reached = (q for q, r in self.results.items() if r.eig.value - 2 * r.eig.stderr >= nats)
        return min(reached, default=None)

    def summary(self) -> pd.DataFrame:
        rows = {q: (r.eig.value, r.eig.stderr, r.eig.saturated) for q, r in self.results.items()}
        table = pd.DataFrame.from_dict(
            rows, orient="index", columns=["eig", "stderr", "at ceiling"]
        )
        return table.rename_axis(self.axis)

    def __repr__(self) -> str:
        return str(self.summary())


def eig_curve(
    model: SimulatorModel,
    space: DesignSpace | ArrayLike,
    sizes: Iterable[int],
    *,
    method: str | Method = "auto",
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    cache: str | Path | None = None,
    runs: int | Sequence[int] | None = None,
) -> EigCurve:
    """Design for each q of `sizes`, which share `max_simulations` equally.

    Ctrl-C returns the sizes that are done.
    """
    if not isinstance(sizes, Iterable):
        raise InputError(f"Expected a list of sizes, such as [1, 2, 5, 10], but got {sizes!r}.")
    space, qs = as_space(space), sorted({check_count("q", q, MAX_MEASUREMENTS) for q in sizes})
    check_count("the number of sizes", len(qs))
    for q in qs:
        space.check(q)
    options: dict[str, Any] = {"method": method, "seed": seed, "n_jobs": n_jobs, "cache": cache}
    options |= {"progress": progress, "max_simulations": share_of(max_simulations, len(qs))}
    return curve_of("q", qs, lambda q: optimize_design(model, space, q, runs=runs, **options))


def curve_of(axis: str, values: Sequence[Any], design: Callable[[Any], DesignResult]) -> EigCurve:
    results: dict[Any, DesignResult] = {}
    for value in values:
        try:
            if (result := design(value)).interrupted:
                raise KeyboardInterrupt
        except KeyboardInterrupt:
            if not results:
                raise
            message = f"Interrupted at {axis}={value}. These are the sizes that were done."
            warnings.warn(message, BedWarning, stacklevel=3)
            break
        results[value] = result
    return EigCurve(results, axis)


def which_model(
    models: Mapping[str, SimulatorModel], probabilities: ArrayLike | None = None
) -> SimulatorModel:
    """One model whose target is which of `models` is true. They are equally likely by default.

    Its first parameter, "model", is an index into them. Each one's own parameters follow, named as
    in "linear.slope". A posterior's summary gives the probability of each model, and each one's
    parameters given that it is the true one.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError('Expected at least two models by name, as in {"line": a, "curve": b}.')
    weights = torch.ones(len(models)) if probabilities is None else as_design(probabilities)[:, 0]
    if len(weights) != len(models) or not (weights > 0).all():
        raise InputError(f"Expected {len(models)} probabilities above 0, but got {probabilities}.")
    if "model" in models:
        raise InputError(
            'The name "model" is taken by the index of the true model. Choose another.'
        )
    blocks = {"model": torch.distributions.Categorical(weights)} | {
        name: m.prior for name, m in models.items()
    }
    names = ["model", *(f"{name}.{own}" for name, m in models.items() for own in m.parameter_names)]
    targets = {f"P({name})": _is_model(index) for index, name in enumerate(models)}
    simulator = RivalModels(
        [m.simulator for m in models.values()], [m.prior.dim for m in models.values()]
    )
    independent = all(m.independent for m in models.values())
    return SimulatorModel(
        simulator, RivalPriors(blocks, names), independent=independent, targets=targets
    )


def _is_model(index: int) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda theta: (theta[:, 0] == index).double()


def share_of(max_simulations: int | None, count: int) -> int | None:
    return None if max_simulations is None else max(1, int(max_simulations) // count)
