"""How much sooner, and on how many fewer simulations, `auto` reaches gain 0.9 than the baselines.

Run `python -m benchmarks.speedup --help`. Each row is printed as it is done.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import botorch_bed as bed
from botorch_bed.benchmark.cases import model_for
from botorch_bed.benchmark.truth import REFERENCE_EIG, gain, true_eig
from botorch_bed.core.errors import InputError
from botorch_bed.methods import Checkpoint, as_method
from botorch_bed.problems import PROBLEMS

TARGET_GAIN = 0.9
BASELINES = ("mine-bo", "mine-sgd", "sagabed-paper")
_NUM_SCORED = 6


class Scored(NamedTuple):
    gain: float
    seconds: float
    num_simulations: int

    def __str__(self) -> str:
        return (
            f"gain {self.gain:.2f} at {self.seconds:.1f} seconds and "
            f"{self.num_simulations:,} simulations"
        )


def history_of(problem: str, q: int, method: str, seed: int, **limits: Any) -> list[Checkpoint]:
    model, space = model_for(problem, as_method(method), True), PROBLEMS[problem]().space
    result = bed.optimize_design(
        model, space, q, method=method, seed=seed, progress=False, **limits
    )
    return result.history or [
        Checkpoint(result.num_simulations, limits["max_seconds"], result.eig, result.design)
    ]


def score(problem: str, history: list[Checkpoint]) -> list[Scored]:
    """A few evenly spread checkpoints, the first and the last among them."""
    scored = []
    for index in np.unique(np.linspace(0, len(history) - 1, _NUM_SCORED).round().astype(int)):
        point = history[index]
        value = gain(problem, len(point.design), true_eig(problem, point.design))
        assert value is not None
        scored.append(Scored(value, point.seconds, point.num_simulations))
    return scored


def first_on_target(scored: list[Scored]) -> Scored | None:
    return next((point for point in scored if point.gain >= TARGET_GAIN), None)


def describe(scored: list[Scored], auto: Scored) -> str:
    """Where a baseline got to, in multiples of what `auto` spent."""
    reached = first_on_target(scored)
    point = reached or scored[-1]
    return (
        f"{'reached' if reached else 'ended with'} {point}: "
        f"{point.seconds / auto.seconds:.1f} times the time, "
        f"{point.num_simulations / auto.num_simulations:,.0f} times the simulations. "
        f"Gains on the way: {' '.join(f'{point.gain:.2f}' for point in scored)}"
    )


def main(
    problem: Annotated[list[str] | None, typer.Option(help="Repeat it for several.")] = None,
    q: int = 100,
    seed: int = 0,
    max_simulations: Annotated[int, typer.Option(help="For auto alone.")] = 20_000,
    factor: Annotated[float, typer.Option(min=0.01, help="Baselines' time, in auto's.")] = 10.0,
) -> None:
    """Time auto to gain 0.9, then give each baseline `factor` times as long and any simulations."""
    names = problem or list(REFERENCE_EIG)
    if any(q not in REFERENCE_EIG.get(name, {}) for name in names):
        known = {name: list(sizes) for name, sizes in REFERENCE_EIG.items()}
        raise typer.BadParameter(f"Gain is known only for {known}.")
    for name in names:
        scored = score(name, history_of(name, q, "auto", seed, max_simulations=max_simulations))
        auto = first_on_target(scored) or scored[-1]
        print(f"{name} auto: {describe(scored, auto)}. In all: {scored[-1]}", flush=True)
        for method in BASELINES:
            try:
                history = history_of(name, q, method, seed, max_seconds=factor * auto.seconds)
            except InputError as error:
                print(f"{name} {method}: refused. {error}", flush=True)
            else:
                print(f"{name} {method}: {describe(score(name, history), auto)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
