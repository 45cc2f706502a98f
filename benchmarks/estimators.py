"""The EIG estimators against exact answers and `pyro.contrib.oed`, and their time and memory.

Run `python -m benchmarks.estimators --help`. Rows are printed as they are done.
"""

import math
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pyro
import torch
import typer
from pyro.contrib.oed.eig import nmc_eig
from torch import Tensor

from botorch_bed.benchmark.truth import gain, true_eig
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.core.seeding import seeded
from botorch_bed.estimators import ESTIMATORS, NMC, PCE, ImportanceNMC, bracket_eig
from botorch_bed.estimators.estimation import estimate_eig
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.model import SimulatorModel
from botorch_bed.problems import pk, rabi

app = typer.Typer(add_completion=False, help=__doc__)
Result = TypeVar("Result")
_PYRO_VALUES_AT_ONCE = 20_000_000
_PK_MEDIANS = torch.tensor([20.0, 1.0, 0.1])


def pk_design(q: int) -> Tensor:
    """Three times, in about the best shares."""
    counts = torch.tensor([4, 3, 3]) * q // 10
    return torch.tensor([0.37, 4.75, 21.0], dtype=torch.float64).repeat_interleave(counts)[:, None]


def line_model(design: Tensor) -> Tensor:
    intercept, slope = (pyro.sample(name, pyro.distributions.Normal(0.0, 1.0)) for name in "ab")
    with pyro.plate("measurements", design.shape[-2], dim=-1):
        return pyro.sample("y", pyro.distributions.Normal(intercept + slope * design[..., 0], 1.0))


def pyro_nmc(design: Tensor, num_outer: int, num_inner: int, seed: int) -> float:
    """Pyro's estimate on pk, in its default float32, in as few calls as memory allows."""

    def plated(rows: Tensor) -> Tensor:
        sizes = rows.shape[:-2]
        with pyro.plate_stack("draws", sizes):
            scale = math.sqrt(0.05)
            theta = pyro.sample(
                "theta", pyro.distributions.LogNormal(_PK_MEDIANS.log(), scale).to_event(1)
            )
            volume, k_a, k_e = theta.split(1, -1)
            t = rows[..., 0]
            mean = 400 / volume * k_a / (k_a - k_e) * ((-k_e * t).exp() - (-k_a * t).exp())
            noise = pyro.distributions.Normal(mean, (0.01 * mean**2 + 0.1).sqrt())
            return pyro.sample("y", noise.to_event(1))

    num_calls = math.ceil(num_outer * num_inner * len(design) / _PYRO_VALUES_AT_ONCE)
    size = math.ceil(num_outer / num_calls)
    with seeded(seed), torch.no_grad(), pyro.validation_enabled(False):
        values = [
            nmc_eig(plated, design.float(), "y", "theta", N=size, M=num_inner).item()
            for _ in range(num_calls)
        ]
    return sum(values) / num_calls


@app.command()
def accuracy(seed: int = 0) -> None:
    """Every estimator at its defaults, on a linear model with normal noise and on pk."""
    design = torch.tensor([[-2.0], [0.0], [1.0], [3.0]], dtype=torch.float64)
    basis = torch.cat([torch.ones_like(design), design], 1)
    cases = [(SimulatorModel.from_pyro(line_model), design)]
    cases += [(pk(black_box=False).model, pk_design(q)) for q in (10, 100)]
    truths = [(torch.eye(2) + basis.T @ basis).logdet().item() / 2]
    truths += [true_eig("pk", rows) for _, rows in cases[1:]]
    _row("estimator", "linear, q=4", "pk, q=10", "pk, q=100")
    _row("exact", *(f"{truth:.3f}" for truth in truths))
    for name in (None, *ESTIMATORS):
        _row(name or "default", *(_cell(model, rows, name, seed) for model, rows in cases))
    brackets = [bracket_eig(model, rows, seed=seed) for model, rows in cases]
    _row("bracket", *(f"{b.lower.value:.3f} to {b.upper.value:.3f}" for b in brackets))


@app.command()
def against_pyro(num_repeats: int = 5) -> None:
    """Root mean square error and CPU time on pk. Our times include the pilot checks."""
    model = pk(black_box=False).model
    estimate_eig(model, pk_design(10), estimator=ImportanceNMC(num_samples=16))
    _row("q", "N", "estimator", "mean error", "RMSE", "CPU s")
    for q, num_samples, num_inner in ((10, 1000, 2000), (10, 2000, 10_000), (100, 400, 10_000)):
        design, runs = pk_design(q), {}
        runs[f"Pyro NMC, M={num_inner:,}"] = partial(pyro_nmc, design, num_samples, num_inner)
        ours = NMC(num_samples=num_samples, num_contrastive=num_inner)
        runs[f"NMC, M={num_inner:,}"] = partial(_value, model, design, ours)
        runs["ImportanceNMC"] = partial(
            _value, model, design, ImportanceNMC(num_samples=num_samples)
        )
        truth = true_eig("pk", design)
        for label, run in runs.items():
            values, seconds = _timed(partial(_repeat, run, num_repeats))
            errors = torch.tensor(values) - truth
            rmse = errors.square().mean().sqrt()
            _row(
                q,
                num_samples,
                label,
                f"{errors.mean():+.3f}",
                f"{rmse:.3f}",
                f"{seconds / num_repeats:.2f}",
            )


@app.command()
def memory(q: int = 100, num_samples: int = 500) -> None:
    """The peak memory of this whole process, with a million contrastive samples."""
    model, before = pk(black_box=False).model, _peak_megabytes()
    estimator = PCE(num_samples=num_samples, num_contrastive=1_000_000)
    estimate, seconds = _timed(
        lambda: estimate_eig(model, pk_design(q), estimator=estimator, seed=0)
    )
    _row(estimate, f"{seconds:.0f} CPU s", f"{before} MB after imports", f"{_peak_megabytes()} MB")


@app.command()
def designs(seed: int = 0, black_box: bool = False) -> None:
    """What `method="auto"` finds, as a share of the way from a random design to the best known."""
    _row("problem", "q", "method", "EIG", "gain", "simulations", "CPU s")
    for make, q in ((pk, 10), (pk, 100), (rabi, 10)):
        problem = make(black_box=black_box)
        search = partial(
            optimize_design, problem.model, problem.space, q, seed=seed, progress=False
        )
        result, seconds = _timed(search)
        eig = true_eig(problem.name, result.design)
        scores = f"{eig:.3f}", f"{gain(problem.name, q, eig):.3f}"
        _row(problem.name, q, result.method, *scores, result.num_simulations, f"{seconds:.0f}")


def _repeat(run: Callable[[int], float], count: int) -> list[float]:
    return [run(seed) for seed in range(count)]


def _value(
    model: SimulatorModel, design: Tensor, estimator: NMC | ImportanceNMC, seed: int
) -> float:
    return estimate_eig(model, design, estimator=estimator, seed=seed).value


def _cell(model: SimulatorModel, design: Tensor, name: str | None, seed: int) -> str:
    try:
        result, seconds = _timed(lambda: estimate_eig(model, design, estimator=name, seed=seed))
    except InputError:
        return "refused"
    return f"{result.value:.3f} ± {result.stderr:.3f}{'*' * bool(result.note)}, {seconds:.1f} s"


def _timed(call: Callable[[], Result]) -> tuple[Result, float]:
    began = time.process_time()
    with warnings.catch_warnings(category=BedWarning, action="ignore"):
        return call(), time.process_time() - began


def _peak_megabytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    app()
