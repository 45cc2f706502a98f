"""Designs that take no search, against which others are measured."""

from dataclasses import dataclass

from botorch_bed.core.seeding import split_seed
from botorch_bed.methods.task import Found, Task


@dataclass(frozen=True)
class RandomDesign:
    """A feasible design, drawn uniformly."""

    def search(self, task: Task) -> Found:
        return Found(task.space.sample(task.q, split_seed(task.seed, "random design")), "random")


@dataclass(frozen=True)
class EvenDesign:
    """Even steps from bound to bound."""

    def search(self, task: Task) -> Found:
        return Found(task.space.evenly_spaced(task.q), "even")
