"""Does a design through Ax's client gain as much as one from `optimize_design`? On pk."""

import logging
import statistics
import time
from collections.abc import Callable
from typing import Annotated

import torch
import typer
from ax.api.configs import RangeParameterConfig
from torch import Tensor

from botorch_bed.ax import DesignClient
from botorch_bed.benchmark import REFERENCE_EIG, gain, true_eig
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.problems import pk


def through_client(q: int, seed: int) -> Tensor:
    problem = pk()
    low, high = problem.space.bounds[:, 0].tolist()
    client = DesignClient(problem.model, problem.outcomes, random_seed=seed)
    client.configure_experiment([RangeParameterConfig("t", (low, high), "float")])
    times = [[parameters["t"]] for parameters in client.get_next_trials(q).values()]
    return torch.tensor(times, dtype=torch.float64)


def directly(q: int, seed: int) -> Tensor:
    problem = pk()
    return optimize_design(problem.model, problem.space, q, seed=seed, progress=False).design


ROUTES: dict[str, Callable[[int, int], Tensor]] = {
    "DesignClient": through_client,
    "optimize_design": directly,
}


def measure(route: str, q: int, num_seeds: int) -> list[str]:
    gains, seconds = [], []
    for seed in range(num_seeds):
        start = time.process_time()
        design = ROUTES[route](q, seed)
        seconds.append(time.process_time() - start)
        gains.append(f"{gain('pk', q, true_eig('pk', design)):.2f}")
    return [str(q), route, ", ".join(gains), f"{statistics.mean(seconds):.0f}"]


def main(
    q: Annotated[int, typer.Option(help=f"One of {list(REFERENCE_EIG['pk'])}.")] = 10,
    num_seeds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Print a Markdown table. A gain of 0 is a random design's, and 1 the best known."""
    if q not in REFERENCE_EIG["pk"]:
        raise typer.BadParameter(f"Expected q to be one of {list(REFERENCE_EIG['pk'])}.")
    logging.disable(logging.INFO)
    print("| q | Route | Gain, by seed | CPU seconds |\n|" + " --- |" * 4)
    for route in ROUTES:
        print("|", " | ".join(measure(route, q, num_seeds)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
