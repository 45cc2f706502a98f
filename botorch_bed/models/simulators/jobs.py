"""Jobs for a simulator, and running them here or on joblib's workers."""

import hashlib
import math
import multiprocessing
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import NamedTuple

import joblib
import torch
from joblib.parallel import get_active_backend
from torch import Tensor

from botorch_bed.core.clock import OutOfTime, check_time, cut_short, seconds_to_abandon
from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.threads import one_thread
from botorch_bed.models.simulators.base import Simulator

# Blocks of outcomes, with `None` for a theta that raised, and the simulations that they took.
Attempt = tuple[list[Tensor | None], int]
_JOBS_A_WORKER = 8


class Job(NamedTuple):
    """`n x p` theta, to be run through one design. Jobs with one seed share their noise."""

    theta: Tensor
    design: Tensor
    seed: int

    def key(self) -> str:
        digest = hashlib.sha256(repr((self.theta.shape, self.design.shape, self.seed)).encode())
        for tensor in (self.theta, self.design):
            digest.update(tensor.detach().numpy().tobytes())
        return digest.hexdigest()


def attempt_all(simulator: Simulator, jobs: Sequence[Job], n_jobs: int) -> Iterator[Attempt]:
    """Each job's attempt, in order, as it finishes."""
    if n_jobs != 1 and jobs:
        yield from _shared_out(simulator, jobs, n_jobs)
        return
    for job in jobs:
        check_time(simulator.seconds_for(len(job.theta)))
        yield _attempt(simulator, job)


def _shared_out(simulator: Simulator, jobs: Sequence[Job], n_jobs: int) -> Iterator[Attempt]:
    """Too few chunks would leave workers idle, so their thetas go singly, with the same noise."""
    if simulator.vectorized or len(jobs) >= _JOBS_A_WORKER * joblib.effective_n_jobs(n_jobs):
        yield from _on_workers(simulator, [(job, 0) for job in jobs], n_jobs)
        return
    singles = [
        (Job(theta, job.design[i : i + 1] if job.design.ndim == 3 else job.design, job.seed), i)
        for job in jobs
        for i, theta in enumerate(job.theta.split(1))
    ]
    sizes, blocks = [len(job.theta) for job in reversed(jobs)], []
    for own, _ in _on_workers(simulator, singles, n_jobs):
        blocks += own
        if len(blocks) == sizes[-1]:
            yield blocks, sizes.pop()
            blocks = []


def _on_workers(
    simulator: Simulator, jobs: Sequence[tuple[Job, int]], n_jobs: int
) -> Iterator[Attempt]:
    check_time()
    left, task = seconds_to_abandon(), joblib.delayed(_attempt)
    if streams := get_active_backend()[0].supports_return_generator:
        batches, sent = [jobs], simulator
    else:
        # Such a back end returns nothing before it has all, and cannot send a lambda by itself.
        size = _JOBS_A_WORKER * joblib.effective_n_jobs(n_jobs)
        batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        sent = joblib.wrap_non_picklable_objects(simulator, keep_wrapper=False)
    try:
        with joblib.Parallel(
            n_jobs,
            return_as="generator" if streams else "list",
            timeout=left if left < math.inf else None,
        ) as parallel:
            for batch in batches:
                # Slices would carry the whole of their parent's storage to the worker.
                own = ((Job(j.theta.clone(), j.design.clone(), j.seed), i) for j, i in batch)
                for attempt in parallel(task(sent, *part) for part in own):
                    yield attempt
                    check_time()
    except (TimeoutError, multiprocessing.TimeoutError):
        cut_short()
        raise OutOfTime from None
    except (pickle.PicklingError, TypeError) as error:
        raise SimulatorError(
            "The simulator cannot be sent to a worker, because something that it uses cannot be "
            "pickled, such as a lock or an open file. Open that inside it, or leave n_jobs at 1."
        ) from error
    except BrokenExecutor as error:
        raise SimulatorError(
            "A worker died, as it does if the simulator crashes or runs out of memory. Run with "
            "n_jobs=1 to see why. With cache=, what has been simulated is kept."
        ) from error


@one_thread()
def _attempt(simulator: Simulator, job: Job, first: int = 0) -> Attempt:
    with torch.no_grad():
        return simulator.attempt(*job, first)
