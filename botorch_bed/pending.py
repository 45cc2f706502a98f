"""Matching measurements that were taken to those that were asked for."""

import torch
from torch import Tensor

from botorch_bed.space import DesignSpace

# Of each variable's range. Instruments and notebooks round what they were asked for.
_ROUNDING = 0.02


def without_rows(
    runs: list[Tensor], rows: Tensor, space: DesignSpace
) -> tuple[list[Tensor], list[list[float]]]:
    """The runs less the nearest match of each row, and the rows that match none."""
    pending = torch.cat([rows[:0], *runs])
    if not len(pending):
        return [], rows.tolist()
    low, high = space.bounds
    # Whole steps of a discrete variable are other settings, not rounding.
    reach = torch.where(space.continuous, _ROUNDING, 1e-6) * (high - low) + 1e-300
    left = torch.ones(len(pending), dtype=torch.bool)
    # Exact matches go first, so that a rounded row cannot take another's place.
    for tolerance in (0.0, 1.0):
        unmatched = []
        for row in rows:
            distances = ((pending - row).abs() / reach).amax(1).masked_fill(~left, torch.inf)
            if distances.min() <= tolerance:
                left[distances.argmin()] = False
            else:
                unmatched.append(row)
        rows = torch.stack(unmatched) if unmatched else rows[:0]
    kept = zip(runs, left.split([len(run) for run in runs]), strict=True)
    return [run[mask] for run, mask in kept if mask.any()], rows.tolist()
