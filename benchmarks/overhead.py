"""How much of a call its workers spend simulating, when a simulation takes from 1 ms to 1 s."""

import time
from functools import partial
from typing import Any

import numpy as np
import typer

import botorch_bed as bed
from botorch_bed.benchmark.truth import LABORATORY_EIG
from botorch_bed.models.simulators import Runner
from botorch_bed.problems import PROBLEMS


def slowed(function: Any, seconds: float, theta: np.ndarray, design: np.ndarray, rng: Any) -> Any:
    """It sleeps, so that a few cores can stand in for many."""
    time.sleep(seconds)
    return function(theta[None], design, rng)[0]


def main(names: list[str], seconds: str = "0.001,0.03,1", n_jobs: int = 8) -> None:
    """Any of the laboratory problems, at 2,000 simulations."""
    for name in names:
        problem, (q,) = PROBLEMS[name](), LABORATORY_EIG[name]
        for each in map(float, seconds.split(",")):
            model = bed.SimulatorModel.from_numpy(
                partial(slowed, problem.model.simulator.function, each),
                problem.model.prior,
                vectorized=False,
                independent=problem.model.independent,
                rows_per_simulation=problem.model.simulator.rows_per_simulation,
            )
            theta, rows = model.sample_parameters(2 * n_jobs, seed=0), problem.space.sample(q, 0)
            Runner(model.simulator, q, n_jobs=n_jobs).run(theta, rows, 0)  # starts the workers
            began = time.perf_counter()
            result = bed.optimize_design(
                model, problem.space, q, max_simulations=2000, seed=0, n_jobs=n_jobs, progress=False
            )
            wall = time.perf_counter() - began
            busy = result.num_simulations * each / n_jobs / wall
            print(f"{name}, {each} s each: {wall:.0f} s, workers busy {busy:.0%}", flush=True)


if __name__ == "__main__":
    typer.run(main)
