"""Running simulations within a budget, on any number of workers, with the same result."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path

import torch
from torch import Tensor

from botorch_bed.core.clock import OutOfTime, cut_short, seconds_left
from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.cache import SimulationCache
from botorch_bed.models.simulators.jobs import Attempt, Job, attempt_all
from botorch_bed.models.simulators.witness import Recorder

# Chunks fix the random numbers, so their size must never depend on the number of workers.
_VECTORIZED_CHUNK = 256
_LOOPED_CHUNK = 8
_PAYING: ContextVar["Runner | None"] = ContextVar("the paying runner", default=None)


class Runner:
    """Runs jobs and counts them. One simulation is one theta through up to `length` rows."""

    def __init__(
        self,
        simulator: Simulator,
        q: int,
        *,
        max_simulations: int | None = None,
        n_jobs: int = 1,
        cache: str | Path | None = None,
        recorder: Recorder | None = None,
        on_progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        if not isinstance(n_jobs, int | Integral) or n_jobs == 0:
            raise InputError(f"Expected n_jobs to be 1, 2, ... or -1 for all, but got {n_jobs!r}.")
        if isinstance(max_simulations, float) and max_simulations.is_integer():
            max_simulations = int(max_simulations)
        if max_simulations is not None:
            check_count("max_simulations", max_simulations)
        self.simulator, self.q, self.n_jobs = simulator, q, n_jobs
        self.max_simulations, self.recorder = max_simulations, recorder
        self.cache = None if cache is None else SimulationCache(cache, simulator, n_jobs)
        self.num_simulations, self.on_progress = 0, on_progress
        self._retries = False
        self._kept = 0
        self._seconds_each = 0.0

    @property
    def length(self) -> int:
        return max(self.q, self.simulator.rows_per_simulation)

    def resolve_seed(self, seed: int | None) -> int:
        """Without a seed, a run that has a cache resumes with the seed that it began with."""
        if seed is None and self.cache is not None:
            return int(self.cache.store.remember("seed", resolve_seed(None)))
        return resolve_seed(seed)

    def affordable(self, default: int) -> int:
        """How many more simulations to plan for: what is left, or `default` without a limit."""
        if self.max_simulations is None:
            return default
        left = self.max_simulations - self.num_simulations
        return (left // 2 if self._retries else left) - self._kept

    @contextmanager
    def keeping(self, count: int) -> Iterator[None]:
        """Within this block, `count` simulations are not there to be planned for."""
        self._kept += count
        try:
            yield
        finally:
            self._kept -= count

    @contextmanager
    def using(self, *, simulator: Simulator | None = None, q: int | None = None) -> Iterator[None]:
        """Within this block, the same budget pays for another simulator or length of run."""
        usual = self.simulator, self.q, self.cache, self.recorder
        if simulator not in (None, self.simulator):
            self.cache = self.recorder = None  # they vouch for the usual one
        self.simulator, self.q = simulator or self.simulator, q or self.q
        try:
            yield
        finally:
            self.simulator, self.q, self.cache, self.recorder = usual

    @contextmanager
    def paying(self) -> Iterator[None]:
        """Within this block, it also runs and counts what a solver's likelihood needs."""
        token = _PAYING.set(self)
        try:
            yield
        finally:
            _PAYING.reset(token)

    def charge(self, count: int) -> None:
        """Count simulations as spent."""
        self.num_simulations += count
        self.on_progress(count)

    def in_time(self, count: int, fewest: int) -> int:
        """`count`, or as few as `fewest` if more would take over half of the time that is left."""
        most = seconds_left() / 2 / max(self._seconds_each, 1e-12)
        if count <= max(most, fewest):
            return count
        cut_short()
        return max(int(most), fewest)

    def run(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        """`n x q x m` outcomes."""
        return self.run_all([Job(theta, design, seed)])[0]

    def run_all(self, jobs: Sequence[Job]) -> list[Tensor]:
        """The outcomes of each job. Giving many at once lets workers share them."""
        return self._by_chunk(jobs, self._run_chunks)

    def solve_all(self, jobs: Sequence[Job]) -> list[Tensor]:
        """The same, before any noise that the model declares."""
        return self._by_chunk(jobs, self._solve_chunks)

    def replay(self, chunk: Job) -> Tensor:
        """The outcomes of a chunk that some runner has run before."""
        return self._run_chunks([chunk])[0]

    def _by_chunk(
        self, jobs: Sequence[Job], run: Callable[[list[Job]], list[Tensor]]
    ) -> list[Tensor]:
        groups = [self._split(job) for job in jobs]
        blocks = iter(run([chunk for group in groups for chunk in group]))
        return [torch.cat([next(blocks) for _ in group]) for group in groups]

    def _run_chunks(self, chunks: list[Job]) -> list[Tensor]:
        pairs = zip(chunks, self._solve_chunks(chunks), strict=True)
        outcomes = [self.simulator.observe(y, chunk.theta, chunk.seed) for chunk, y in pairs]
        if self.recorder is not None:
            for chunk, y in zip(chunks, outcomes, strict=True):
                self.recorder.add(chunk, y)
        return outcomes

    def _solve_chunks(self, chunks: list[Job]) -> list[Tensor]:
        self._require(sum(self._cost(len(chunk.theta), chunk) for chunk in chunks))
        began, before, stacked = time.perf_counter(), self.num_simulations, {}
        try:
            for index, (blocks, count) in self._obtain(chunks):
                self.charge(self._cost(count, chunks[index]))
                self._retries |= count > len(chunks[index].theta)
                stacked[index] = self.simulator.stack(blocks, chunks[index].design.shape[-2])
        except OutOfTime as error:
            self.charge(error.num_simulations)
            raise
        self._seconds_each = (time.perf_counter() - began) / max(1, self.num_simulations - before)
        # A chunk that failed whole is only as wide as was known at the time.
        width = self.simulator.num_outcomes or 1
        return [stacked[index].expand(-1, -1, width) for index in range(len(chunks))]

    def _cost(self, count: int, job: Job) -> int:
        return math.ceil(count * max(1.0, job.design.shape[-2] / self.length))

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

    def _obtain(self, chunks: list[Job]) -> Iterator[tuple[int, Attempt]]:
        tracked = (chunk.design.requires_grad or chunk.theta.requires_grad for chunk in chunks)
        if torch.is_grad_enabled() and any(tracked):
            # Neither a worker nor the cache can hand back a gradient.
            return enumerate(self.simulator.attempt(*chunk) for chunk in chunks)
        if self.cache is not None:
            return self.cache.attempt_all(chunks)
        return enumerate(attempt_all(self.simulator, chunks, self.n_jobs))


def paying_runner() -> Runner | None:
    return _PAYING.get()
