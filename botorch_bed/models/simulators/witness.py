"""A few of a search's simulations, kept to tell later whether a simulator is still the same."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.fingerprint import (
    NUMBER,
    WHOLE,
    Fingerprint,
    edits,
    fingerprint,
    fingerprint_around,
    sealed,
    settled,
    telling_edits,
)
from botorch_bed.models.simulators.jobs import Job

_NUM_SUMS = 8
_MOST_RUNS, _MOST_VALUES = 256, 500_000
_BEYOND_CHANCE = 4.5
# Of the noise: another processor or solver rounds differently, but by far less than this.
_ROUNDING = 1e-3


class Sample(NamedTuple):
    """One chunk, with a few sums of each run's outcomes in place of them all."""

    job: Job
    sums: Tensor


@dataclass(frozen=True, eq=False)
class Witness:
    """The simulator's fingerprint, the search's first chunk, and a few others."""

    fingerprint: Fingerprint
    samples: list[Sample]

    def find_change(
        self, simulator: Simulator, replay: Callable[[Job], Tensor], *, thorough: bool
    ) -> str | None:
        """How this simulator differs from the one that was witnessed, if it does.

        One that repeats the first chunk and has not been edited costs only that chunk. One that
        ignores its seed is compared by its statistics, if `thorough`.
        """
        first, runs = self.samples[0], []
        now = fingerprint_around(simulator, lambda: runs.append(sums_of(replay(first.job))))
        if constants := telling_edits(self.fingerprint, now, NUMBER + WHOLE):
            return f"{', '.join(constants[:5])} changed"
        edited, repeats = edits(self.fingerprint, now), _same(runs[0], first.sums)
        if repeats and not edited:
            return None
        if not (repeats or thorough or edited):
            is_seeded = _same(runs[0], sums_of(replay(first.job)))
            return "it gives other outcomes" if is_seeded else None
        runs += [sums_of(replay(sample.job)) for sample in self.samples[1:]]
        saved, found = torch.cat([sample.sums for sample in self.samples]), torch.cat(runs)
        if _same(found, saved):
            return None
        jobs = [s.job._replace(seed=split_seed(s.job.seed, "noise")) for s in self.samples]
        other = torch.cat([sums_of(replay(job)) for job in jobs])
        if ((found - saved).abs() <= _ROUNDING * (found - other).abs().mean(0)).all():
            return None
        if edited := telling_edits(self.fingerprint, now):
            return f"{', '.join(edited[:5])} changed, and it gives other outcomes"
        return None if _are_alike(saved, found, other) else "it gives other outcomes"


class Recorder:
    """Keeps a search's first chunk, the latest ones, which are at its final design, and those with
    its highest and its lowest outcome, which a new limit would meet first."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator, self.before = simulator, fingerprint(simulator)
        self.chunks: list[tuple[Job, Tensor]] = []
        self.extremes: dict[int, tuple[float, tuple[Job, Tensor]]] = {}

    def add(self, job: Job, y: Tensor) -> None:
        if job.design.ndim == 3 or y.requires_grad:
            return
        self.chunks.append((Job(job.theta.clone(), job.design.clone(), job.seed), y))
        for sign in (1, -1):
            reach = (sign * y).nan_to_num(-torch.inf).max().item()
            if reach > self.extremes.get(sign, (-torch.inf,))[0]:
                self.extremes[sign] = reach, self.chunks[-1]
        while len(later := self.chunks[2:]) and (
            sum(len(job.theta) for job, _ in later) >= _MOST_RUNS
            or sum(job.design.numel() for job, _ in later) > _MOST_VALUES
        ):
            del self.chunks[1]

    def witness(self) -> Witness | None:
        chunks = {id(c): c for c in (*self.chunks, *(c for _, c in self.extremes.values()))}
        samples = [Sample(job, sums_of(y)) for job, y in chunks.values()]
        now = settled(self.before, fingerprint(self.simulator))
        return Witness(sealed(now), samples) if samples else None


def sums_of(y: Tensor) -> Tensor:
    """For each run: sums of its outcomes, dealt out in turn, and the number of failures."""
    flat = y.flatten(1)
    hands = torch.arange(flat.shape[1]) % _NUM_SUMS
    sums = flat.new_zeros(len(y), _NUM_SUMS).index_add(1, hands, flat.nan_to_num(0.0))
    return torch.cat([sums, y.isnan().any(2).sum(1, keepdim=True)], 1)


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, 1e-12, 0)


def _are_alike(saved: Tensor, found: Tensor, other: Tensor) -> bool:
    """Whether the three could be independent runs of one simulator, by sign tests.

    The same random numbers through a changed simulator leave `found` too close to `saved`.
    """
    distance, usual = (found - saved).abs(), (found - other).abs()
    signs = torch.cat([other - saved, distance - usual, (other - saved).abs() - usual], 1).sign()
    return bool((signs.sum(0).abs() <= _BEYOND_CHANCE * signs.abs().sum(0).sqrt()).all())
