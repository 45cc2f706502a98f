"""Matching measurements that were taken to those that were asked for."""

from collections import defaultdict, deque

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from botorch_bed.space import Design, DesignSpace

# Shares of a variable's range, on its own scale. A row further off is plainly another measurement.
_REACH = 0.15
# A whole step of a discrete variable is another setting, unless the steps are finer than this.
_FINE_STEP = 0.02
_MOST_PAIRS = 10_000_000


def without_rows(plan: Design, rows: Tensor, space: DesignSpace) -> tuple[Design, Tensor, Tensor]:
    """The plan less the rows that these answer; those rows; and those of these that answer none."""
    slots = torch.from_numpy(match_rows(rows, plan.rows, space, _REACH))
    left = torch.ones(len(plan), dtype=torch.bool).index_fill(0, slots[slots >= 0], False)
    return plan[left], plan.rows[~left], rows[slots < 0]


def match_rows(rows: Tensor, plan: Tensor, space: DesignSpace, reach: float) -> np.ndarray:
    """For each row, the one of the plan that it answers, or -1: an equal one, or else a near one.

    Distances are squared and summed, so rows that were all done late keep their partners.
    """
    free: dict[tuple[float, ...], deque[int]] = defaultdict(deque)
    for slot, row in enumerate(plan.tolist()):
        free[tuple(row)].append(slot)
    keys = map(tuple, rows.tolist())
    slots = np.array([free[key].popleft() if free[key] else -1 for key in keys], dtype=int)
    slots = _match_nearest(rows, plan, slots, space, reach)
    if reach < np.inf and (slots < 0).any() and (slots >= 0).sum() < len(plan):
        # A late row may have landed on the next one's setting, and so left its own too far off.
        loose = _match_nearest(rows, plan, np.full(len(rows), -1), space, reach)
        return max(slots, loose, key=lambda found: (found >= 0).sum())
    return slots


def _match_nearest(
    rows: Tensor, plan: Tensor, slots: np.ndarray, space: DesignSpace, reach: float
) -> np.ndarray:
    """Fill in the slots that are -1."""
    left = np.setdiff1d(np.arange(len(plan)), slots)
    edited = np.array(sorted(np.flatnonzero(slots < 0), key=lambda i: rows[i].tolist()), dtype=int)
    # Very many rows are matched a few at a time, which keeps the table of distances small.
    size = max(1, _MOST_PAIRS // max(1, len(left)) // space.dim)
    for start in range(0, len(edited), size):
        if not len(left):
            break
        part = edited[start : start + size]
        distances = _distances(rows[part], plan[left], space, reach)
        too_far = np.isinf(distances)
        penalty = len(part) * (1 + distances[~too_far].max(initial=0))
        chosen, partners = linear_sum_assignment(np.where(too_far, penalty, distances))
        near = ~too_far[chosen, partners]
        slots[part[chosen[near]]] = left[partners[near]]
        left = np.delete(left, partners[near])
    return slots


def _distances(rows: Tensor, plan: Tensor, space: DesignSpace, reach: float) -> np.ndarray:
    """Squared, in unit coordinates, and inf between what are plainly different measurements."""
    low, high = space.bounds
    # A control at 0 is far from every dose on a log scale.
    is_linear = torch.tensor([name not in space.log_scale for name in space.names])
    rows, plan = (part.where(is_linear | (part > 0), 1e-9 * low) for part in (rows, plan))
    gaps = (space.to_unit(rows)[:, None] - space.to_unit(plan)).abs()
    # A constant has no range, so a slip in it is measured against its own size.
    slips = ((rows[:, None] - plan) / plan.abs().clamp_min(1e-300)).abs().clamp_max(1e3)
    gaps = torch.where(low < high, gaps, slips)
    near = gaps <= reach
    if reach < np.inf and (stepped := ~space.continuous & (low < high)).any():
        is_label = torch.tensor([name in space.categories for name in space.names])
        same = space.snap(rows)[:, None] == plan
        near &= ~stepped | same | ((gaps <= _FINE_STEP) & ~is_label)
    return gaps.square().sum(2).masked_fill(~near.all(2), torch.inf).numpy()
