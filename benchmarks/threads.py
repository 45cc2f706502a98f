"""Wall time with torch's default threads, over that on one: on an idle machine and a busy one."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

import torch
from botorch.optim import optimize_acqf

import botorch_bed as bed
from botorch_bed.acquisition import qMutualInformation
from botorch_bed.optim import gen_candidates_guided_es
from botorch_bed.problems import death, pk, sir

_NUM_PAIRS = 3


def _design() -> None:
    problem = pk()
    bed.optimize_design(problem.model, problem.space, 10, seed=0, progress=False)


def _coupled_design() -> None:
    problem = sir()
    options = {"max_simulations": 5000, "seed": 0, "progress": False}
    bed.optimize_design(problem.model, problem.space, 5, **options)  # type: ignore[arg-type]


def _posterior() -> None:
    problem = pk()
    design = problem.space.evenly_spaced(20)
    y = problem.model.simulate(problem.true_theta, design, seed=0)
    problem.model.condition_on_observations(design, y, max_simulations=5000, seed=0)


def _acquisition() -> None:
    problem = pk()
    torch.manual_seed(0)
    optimize_acqf(
        qMutualInformation(problem.model, seed=0),
        problem.space.bounds,
        q=10,
        num_restarts=1,
        raw_samples=16,
        gen_candidates=gen_candidates_guided_es,
        options={"maxiter": 20},
    )


def _policy() -> None:
    problem = death()
    bed.train_policy(problem.model, problem.space, 4, num_steps=200, seed=0)


WORK: dict[str, Callable[[], None]] = {
    "design": _design,
    "coupled design": _coupled_design,
    "posterior": _posterior,
    "optimize_acqf": _acquisition,
    "policy": _policy,
}


def seconds_of(name: str, one_thread: bool) -> float:
    """In a fresh process, since NumPy's and scikit-learn's threads are set as they load."""
    environment = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
    environment |= {"OMP_NUM_THREADS": "1"} if one_thread else {}
    command = [sys.executable, "-m", __spec__.name, name]
    return float(subprocess.check_output(command, env=environment))


def compare(name: str) -> str:
    """The fastest run of each, since the other users of a shared processor only ever add time."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for pair in range(_NUM_PAIRS):
        # The order varies, so that a machine that is slowing down favours neither.
        for one_thread in (pair % 2 == 0, pair % 2 == 1):
            seconds[one_thread].append(round(seconds_of(name, one_thread), 2))
    default, one = seconds.values()
    return f"{min(default) / min(one):.2f}, from {default} seconds against {one} on one thread"


def main() -> None:
    for num_busy in (0, os.cpu_count() or 1):
        with ExitStack() as stack:
            for _ in range(num_busy):
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(busy.kill)
            for name in WORK:
                print(f"{num_busy} busy, {name}: {compare(name)}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        began = time.perf_counter()
        WORK[sys.argv[1]]()
        print(time.perf_counter() - began)
