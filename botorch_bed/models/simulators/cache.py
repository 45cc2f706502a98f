"""Replaying stored simulations, but only for a simulator that would still give them."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from botorch_bed.core.errors import BedWarning
from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.fingerprint import (
    Fingerprint,
    fingerprint,
    fingerprint_around,
    settled,
    telling_edits,
)
from botorch_bed.models.simulators.jobs import Attempt, Job, attempt_all
from botorch_bed.models.simulators.store import SimulationStore, Stored

# A fingerprint cannot see another program or a database, so this share is run again all the same.
_SPOT_CHECKED = 0.02


class SimulationCache:
    """Chunks whose simulator has since been edited are all run again, and compared."""

    def __init__(self, folder: str | Path, simulator: Simulator, n_jobs: int) -> None:
        self.store, self.simulator, self.n_jobs = (
            SimulationStore(folder, simulator),
            simulator,
            n_jobs,
        )
        self._fingerprint: Fingerprint = fingerprint(simulator)
        self._maker: str | None = None
        self._edited: dict[str, list[str]] = {}
        self._written: set[str] = set()
        self._credit, self._warned = 0.0, False

    def attempt_all(self, jobs: list[Job]) -> Iterator[tuple[int, Attempt]]:
        """Each job's index and attempt. Nothing stored is given out before its checks."""
        keys = [job.key() for job in jobs]
        # The pilot repeats a job to see whether the simulator does, which a copy would hide.
        found = enumerate(self.store.get(keys))
        hits = {i: hit for i, hit in found if hit is not None and keys[i] not in self._written}
        checked = self._first_check(jobs, hits) if hits and not self._edited else []
        doubted = [
            i for i, hit in hits.items() if self._edits_since(hit.makers) and i not in checked
        ]
        trusted = {i: hit for i, hit in hits.items() if i not in {*doubted, *checked}}
        fresh = [*doubted, *self._spot_checks(jobs, trusted)]
        fresh += [i for i in range(len(jobs)) if i not in hits]
        attempts = attempt_all(self.simulator, [jobs[i] for i in fresh], self.n_jobs)
        for index, (blocks, cost) in zip(fresh, attempts, strict=True):
            y = self.simulator.stack(blocks, jobs[index].design.shape[-2])
            makers = []
            if index in hits:
                self._compare(y, stored := hits.pop(index))
                makers = stored.makers.split()
            if keys[index] not in self._written and index not in trusted:
                self.store.put(keys[index], Stored(y, cost, " ".join([*makers, self._own_maker()])))
                self._written.add(keys[index])
            yield index, ([y], cost)
        for index, hit in hits.items():
            yield index, ([hit.y], hit.cost)

    def _first_check(self, jobs: list[Job], hits: dict[int, Stored]) -> list[int]:
        """Run the smallest chunk here, which also shows what the simulator changes by itself."""
        index, runs = min(hits, key=lambda i: len(jobs[i].theta)), []
        with torch.no_grad():
            now = fingerprint_around(
                self.simulator, lambda: runs.append(self.simulator.solve(*jobs[index]))
            )
        self._fingerprint = settled(self._fingerprint, now)
        self._compare(runs[0], hits[index])
        return [index]

    def _spot_checks(self, jobs: list[Job], hits: dict[int, Stored]) -> list[int]:
        """Those with the most extreme outcomes first, which a new limit would meet first."""
        self._credit += _SPOT_CHECKED * sum(len(jobs[index].theta) for index in hits)
        highest = sorted(hits, key=lambda i: -hits[i].y.nan_to_num(-torch.inf).max().item())
        lowest = sorted(hits, key=lambda i: hits[i].y.nan_to_num(torch.inf).min().item())
        chosen = []
        for index in dict.fromkeys(i for pair in zip(highest, lowest, strict=True) for i in pair):
            if len(jobs[index].theta) <= self._credit:
                self._credit -= len(jobs[index].theta)
                chosen.append(index)
        return chosen

    def _compare(self, y: torch.Tensor, stored: Stored) -> None:
        edited = self._edits_since(stored.makers)
        # A chunk that failed whole may not have shown how many outcomes there are.
        same = (y.isnan().all() and stored.y.isnan().all()) or (
            y.shape == stored.y.shape and torch.allclose(y, stored.y, 1e-9, 0, equal_nan=True)
        )
        if not same:
            raise self.store.stale(edited)
        if edited and not self._warned:
            self._warned = True
            warnings.warn(
                f"Since the simulations in {self.store.folder} were made, {', '.join(edited[:5])} "
                "changed. They are all being run again; undo the change to use them as they are.",
                BedWarning,
                stacklevel=1,
            )

    def _edits_since(self, makers: str) -> list[str]:
        """The fewest edits from any of the simulators that have given a chunk."""
        if makers not in self._edited:
            saved = map(self.store.fingerprint_of, makers.split())
            found = (
                ["its record"] if s is None else telling_edits(s, self._fingerprint) for s in saved
            )
            self._edited[makers] = min(found, key=len)
        return self._edited[makers]

    def _own_maker(self) -> str:
        if self._maker is None:
            self._fingerprint = settled(self._fingerprint, fingerprint(self.simulator))
            self._maker = self.store.register(self._fingerprint)
        return self._maker
