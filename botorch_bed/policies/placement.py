"""Turning the row that a policy wishes for into one that the space allows after the history."""

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.space import DesignSpace

_NUM_TEST_ROWS = 256


def check_sequential(space: DesignSpace, horizon: int) -> None:
    """Refuse a space in which a choice that is allowed now could leave none for later."""
    if space.couples_rows:
        raise InputError(
            "A policy cannot honour total constraints, since it commits to one row at a time. "
            "Restate them as bounds or row constraints, or plan all rows with optimize_design."
        )
    space.check(horizon)
    if space.allows_repeats or not space.to_dict()["min_gap"]:
        return
    rows = space.candidate_rows(_NUM_TEST_ROWS, seed=0)
    most_blocked = max(int((~space.allows(row[None], rows)).sum()) for row in rows)
    if (horizon - 1) * most_blocked >= len(rows):
        raise InputError(
            f"With this min_gap, early choices could leave no room for all {horizon} measurements. "
            "Lower the gap or the horizon, or plan all rows with optimize_design."
        )


def place(space: DesignSpace, wishes: Tensor, history: Tensor) -> Tensor:
    """The allowed rows nearest to `n x d` wishes, each after its `n x t x d` history."""
    fixed, step = space.fixed, history.shape[1]
    if step < len(fixed):
        return fixed[step].repeat(len(wishes), 1)
    rows = space.snap(wishes)
    if space.allows_repeats:
        return rows
    for index, done in enumerate(history.detach()):
        if not space.allows(done, rows[index, None]):
            # The space knows its fixed rows already, if they were done as planned.
            head, tail = done[: len(fixed)], done[len(fixed) :]
            taken = space.with_fixed(torch.cat([head[(head != fixed).any(1)], tail]))
            rows[index] = taken.project(torch.cat([taken.fixed, wishes[index, None].detach()]))[-1]
    return rows


def rowwise(space: DesignSpace) -> DesignSpace:
    """The space without its fixed rows and its rules between rows."""
    settings = space.to_dict()
    settings.update(min_gap={}, fixed=[], total_constraints=[])
    if settings["pool"]:
        settings["pool"]["replace"] = True
    return DesignSpace.from_dict(settings)


def is_smooth(space: DesignSpace) -> bool:
    """Whether every variable that can change can do so by a small step."""
    low, high = space.bounds
    return bool((space.continuous | (low == high)).all())


def decode(space: DesignSpace, logits: Tensor) -> Tensor:
    """`n x d` rows from `n x num_features` real numbers. A category's highest logit wins."""
    categories = space.categories
    if not categories:
        return space.from_unit(logits.sigmoid())
    sizes = [len(categories.get(name, "_")) for name in space.names]
    unit = [
        part.sigmoid() if size == 1 else part.argmax(1, keepdim=True) / (size - 1)
        for size, part in zip(sizes, logits.split(sizes, 1), strict=True)
    ]
    return space.from_unit(torch.cat(unit, 1))
