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


def start(one_thread: bool, *arguments: str) -> subprocess.Popen[bytes]:
    """A fresh process, since NumPy's and scikit-learn's threads are set as they load."""
    environment = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
    environment |= {"OMP_NUM_THREADS": "1"} if one_thread else {}
    command = [sys.executable, "-m", __spec__.name, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def seconds_of(process: subprocess.Popen[bytes]) -> float:
    return round(float(process.communicate()[0]), 2)


def compare(name: str) -> str:
    """The fastest run of each, since the other users of a shared processor only ever add time."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for pair in range(_NUM_PAIRS):
        # The order varies, so that a machine that is slowing down favours neither.
        for one_thread in (pair % 2 == 0, pair % 2 == 1):
            seconds[one_thread].append(seconds_of(start(one_thread, name)))
    default, one = seconds[False], seconds[True]
    return f"{min(default) / min(one):.2f}, from {default} seconds against {one} on one thread"


def compare_work(name: str) -> str:
    """CPU time, of both settings at once on one core, whose changes of speed they then share."""
    processes = [start(one_thread, name, "shared") for one_thread in (False, True)]
    default, one = map(seconds_of, processes)
    return f"{default / one:.3f}, from {default} CPU seconds against {one} on one thread"


def time_once(name: str, shared: str = "") -> float:
    clock = time.process_time if shared else time.perf_counter
    if shared:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    began = clock()
    WORK[name]()
    return clock() - began


def main() -> None:
    for name in WORK:
        print(f"sharing a core, {name}: {compare_work(name)}", flush=True)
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
        print(time_once(*sys.argv[1:]))
