"""Running simulations within a budget, on any number of workers, with the same result."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import joblib
import torch
from torch import Tensor

from botorch_bed.errors import BudgetError, InputError
from botorch_bed.limits import check_count
from botorch_bed.seeding import resolve_seed, split_seed
from botorch_bed.simulators.base import Simulator
from botorch_bed.simulators.store import SimulationStore

Attempt = tuple[list[Tensor | None], int]
# Chunks fix the random numbers, so their size must never depend on the number of workers.
_VECTORIZED_CHUNK = 256
_LOOPED_CHUNK = 8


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


class Runner:
    """Runs jobs and counts them. One simulation is one theta through up to `q` design rows."""

    def __init__(
        self,
        simulator: Simulator,
        q: int,
        *,
        max_simulations: int | None = None,
        n_jobs: int = 1,
        cache: str | Path | None = None,
    ) -> None:
        if not isinstance(n_jobs, int | Integral) or n_jobs == 0:
            raise InputError(f"Expected n_jobs to be 1, 2, ... or -1 for all, but got {n_jobs!r}.")
        if isinstance(max_simulations, float) and max_simulations.is_integer():
            max_simulations = int(max_simulations)
        if max_simulations is not None:
            check_count("max_simulations", max_simulations)
        self.simulator, self.q, self.n_jobs = simulator, q, n_jobs
        self.max_simulations = max_simulations
        self.store = None if cache is None else SimulationStore(cache, simulator)
        self.num_simulations = 0
        self.on_progress: Callable[[int], object] = lambda count: None
        self._retries = False
        self._store_checked = False

    def resolve_seed(self, seed: int | None) -> int:
        """Without a seed, a run that has a cache resumes with the seed that it began with."""
        if seed is None and self.store is not None:
            return int(self.store.remember("seed", resolve_seed(None)))
        return resolve_seed(seed)

    def affordable(self, default: int) -> int:
        """How many more simulations to plan for: what is left, or `default` without a limit."""
        if self.max_simulations is None:
            return default
        left = self.max_simulations - self.num_simulations
        return left // 2 if self._retries else left

    def run(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        """`n x q x m` outcomes."""
        return self.run_all([Job(theta, design, seed)])[0]

    def run_all(self, jobs: Sequence[Job]) -> list[Tensor]:
        """The outcomes of each job. Giving many at once lets workers share them."""
        self._require(sum(self._cost(len(job.theta), job) for job in jobs))
        groups = [self._split(job) for job in jobs]
        chunks = [chunk for group in groups for chunk in group]
        attempts = self._obtain(chunks)
        for chunk, (_, count) in zip(chunks, attempts, strict=True):
            self.num_simulations += self._cost(count, chunk)
            self.on_progress(self._cost(count, chunk))
            self._retries |= count > len(chunk.theta)
        # Stacking the successes first tells the simulator how wide a failure's NaN row is.
        stacked = [
            self.simulator.stack(a[0], c.design.shape[-2])
            for c, a in zip(chunks, attempts, strict=True)
        ]
        width = self.simulator.num_outcomes or 1
        blocks = iter(block.expand(-1, -1, width) for block in stacked)
        return [torch.cat([next(blocks) for _ in group]) for group in groups]

    def _cost(self, count: int, job: Job) -> int:
        return math.ceil(count * max(1.0, job.design.shape[-2] / self.q))

    def _require(self, cost: int) -> None:
        if self.max_simulations is not None and self.num_simulations + cost > self.max_simulations:
            raise BudgetError(
                f"This needs at least {self.num_simulations + cost:,} simulations, but "
                f"max_simulations is {self.max_simulations:,}. Raise it."
            )

    def _split(self, job: Job) -> list[Job]:
        size = _VECTORIZED_CHUNK if self.simulator.vectorized else _LOOPED_CHUNK
        return [
            Job(
                job.theta[start : start + size],
                job.design[start : start + size] if job.design.ndim == 3 else job.design,
                split_seed(job.seed, "chunk", start),
            )
            for start in range(0, len(job.theta), size)
        ]

    def _obtain(self, chunks: list[Job]) -> list[Attempt]:
        if torch.is_grad_enabled() and any(chunk.design.requires_grad for chunk in chunks):
            # Neither a worker nor the cache can hand back a gradient.
            return [self.simulator.attempt(*chunk) for chunk in chunks]
        if self.store is None:
            return list(self._simulate(chunks))
        keys = [chunk.key() for chunk in chunks]
        found = [self.store.get(key) for key in keys]
        if not self._store_checked and found[0] is not None:
            self._check_store(chunks[0], found[0][0])
        self._store_checked = True
        missing = [index for index, hit in enumerate(found) if hit is None]
        fresh = self._simulate([chunks[index] for index in missing])
        for index, (blocks, count) in zip(missing, fresh, strict=True):
            y = self.simulator.stack(blocks, chunks[index].design.shape[-2])
            self.store.put(keys[index], y, count)
            found[index] = (y, count)
        return [([hit[0]], hit[1]) for hit in found if hit is not None]

    def _check_store(self, chunk: Job, stored: Tensor) -> None:
        """Replay one chunk, since a simulator can change while its own source does not."""
        assert self.store is not None
        with torch.no_grad():
            y = self.simulator(*chunk)
        if y.shape != stored.shape or not torch.allclose(y, stored, 1e-9, 0, equal_nan=True):
            raise self.store.stale()

    def _simulate(self, chunks: list[Job]) -> Iterator[Attempt]:
        if self.n_jobs == 1 or not chunks:
            return (_attempt(self.simulator, chunk) for chunk in chunks)
        # Slices would carry the whole of their parent's storage to the worker.
        jobs = (Job(chunk.theta.clone(), chunk.design.clone(), chunk.seed) for chunk in chunks)
        parallel = joblib.Parallel(n_jobs=self.n_jobs, return_as="generator")
        return parallel(joblib.delayed(_attempt)(self.simulator, job) for job in jobs)


def _attempt(simulator: Simulator, job: Job) -> Attempt:
    with torch.no_grad():
        return simulator.attempt(*job)
