"""What a design method is, and the one way in which all of them run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.optim import Optimizer
from botorch_bed.optim.blocks import Blocks, sorted_design

_MOST_COMPARED, _NO_LEAD = 100, 0.002  # distinct rows, and a share of the value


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
    if task.compares and settle and not acquisition.is_local:
        design = best_and_compared(objective, finalists)
    else:
        design = finalists[objective.best_of(finalists)]
    name = next((start.method for start in starts if torch.equal(start.design, design)), name)
    critic = objective.settle(design) if settle else None
    return Found(sorted_design(task.space, design) if objective.adds_up else design, name, critic)


def best_and_compared(objective: Objective, finalists: Tensor) -> Tensor:
    """The best of them. The task gets a note if an even or a random design seems as good."""
    task, space = objective.task, objective.task.space
    finalists = finalists[:1] if (finalists == finalists[0]).all() else finalists
    plain = {
        "an evenly spaced": space.evenly_spaced(task.q),
        "a random": space.sample(task.q, split_seed(task.seed, "baseline")),
    }
    if objective.adds_up:
        plain = {k: Blocks.thinned(space, d, _MOST_COMPARED).design() for k, d in plain.items()}
    others = [design.expand_as(finalists[0]) for design in plain.values()]
    terms = objective.judged(torch.cat([finalists, torch.stack(others)]))
    best, task.note = objective.best_by(terms[: len(finalists)]), ""
    for name, theirs in zip(plain, terms[len(finalists) :], strict=True):
        lead = (terms[best] - theirs).double()
        doubt = 0.0 if objective.is_exact else lead.std().item() / len(lead) ** 0.5
        if terms.any() and lead.mean() <= max(doubt, _NO_LEAD * terms[best].mean().abs().item()):
            task.note = (
                f"This design is no better than {name} one, as far as the search can tell: its "
                f"lead is {lead.mean():.3f} ± {doubt:.3f} nats. Either the design hardly matters "
                "here, or the search needs more simulations."
            )
            break
    return finalists[best]


def random_starts(task: Task, count: int) -> list[Found]:
    seeds = (split_seed(task.seed, "start", index) for index in range(count))
    return [Found(task.space.sample(task.q, seed), "random") for seed in seeds]
