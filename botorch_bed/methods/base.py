"""What a design method is, and the one way in which all of them run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition
from botorch_bed.acquisition.task import Task
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.optim import Optimizer
from botorch_bed.optim.blocks import sorted_design


class Found(NamedTuple):
    """A design, the name of the method that found it, and a critic trained for it, if any."""

    design: Tensor
    method: str
    critic: Critic | None = None


@runtime_checkable
class Method(Protocol):
    """A way to search for a design."""

    def search(self, task: Task) -> Found: ...


def run(
    name: str,
    acquisition: DesignAcquisition,
    optimizer: Optimizer,
    task: Task,
    starts: Sequence[Found],
    *,
    keep: Found | None = None,
    settle: bool = True,
) -> Found:
    """The best design that `optimizer` reaches, or `keep` unless that is beaten.

    A design that the search did not change keeps the name of the method that it came from.
    """
    task.begin(name)
    ends, objective = optimizer.search(acquisition, task, torch.stack([s.design for s in starts]))
    finalists = ends if keep is None else torch.cat([keep.design[None], ends])
    design = finalists[objective.best_of(finalists)]
    name = next((start.method for start in starts if torch.equal(start.design, design)), name)
    critic = objective.settle(design) if settle else None
    return Found(sorted_design(task.space, design) if objective.adds_up else design, name, critic)


def random_starts(task: Task, count: int) -> list[Found]:
    seeds = (split_seed(task.seed, "start", index) for index in range(count))
    return [Found(task.space.sample(task.q, seed), "random") for seed in seeds]
