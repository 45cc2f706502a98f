"""Putting the rows of a lab's file back in the order of the plan."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.errors import BedWarning
from botorch_bed.methods.result import DesignResult
from botorch_bed.models.simulators.limits import Censored, readings_of
from botorch_bed.sheets import Observations
from botorch_bed.space import Design, DesignSpace
from botorch_bed.space.matching import match_rows


class Run(NamedTuple):
    """The plan's rows as they were done, then any that were added. Those not taken are skipped."""

    design: Tensor
    y: Tensor
    skipped: Tensor


def match_to_plan(
    plan: Tensor, found: Observations, space: DesignSpace, *, independent: bool
) -> Run:
    """Independent rows give one run however the file is sorted.

    For coupled rows the file's order is all that tells repeats apart, so it is kept among them.
    """
    planned, design, y = plan.numpy(), found.design.numpy().copy(), found.y.numpy()
    spans = space.bounds.diff(dim=0)[0].numpy()
    spans_or_one = np.where(spans > 0, spans, 1.0)
    ties = np.hstack([y, found.skipped.numpy()]) if independent else found.places.numpy()[:, None]
    order = np.lexsort(np.hstack([design, ties]).T[::-1])
    slots = np.empty(len(design), dtype=int)
    slots[order] = _assign(planned, design[order], space)
    unedited = _agree(planned, design, slots, spans_or_one)
    places = found.places.numpy()
    in_order = (
        not independent
        and len(design) + found.num_not_taken >= len(planned)
        and _agree(planned, design, places, spans_or_one).sum() >= max(1, unedited.sum())
    )
    if in_order:
        slots = places.copy()
        slots[places >= len(planned)] = len(planned) + np.arange((places >= len(planned)).sum())
        unedited = _agree(planned, design, slots, spans_or_one)
    design[unedited] = planned[slots[unedited]]
    run = _fill(plan, torch.from_numpy(slots), torch.from_numpy(design), found)
    if not independent and not in_order:
        _warn_of_repeats(run)
    return run


def match_by_run(result: DesignResult, found: Observations) -> tuple[Run, list[str]]:
    """The rows and their runs. If rows act on each other, those that were not read still count."""
    assert found.run is not None
    if not result.pilot.rows_disturb:
        return Run(found.design, found.y, found.skipped), list(found.run)
    plan, parts, labels = result.design.to(torch.float64), [], []
    for rows in Design.labelled(found.design, found.run).groups():
        label, y = found.run[rows[0]], Censored.of(readings_of(found.y)[rows.numpy()])
        own = Observations(found.design[rows], y, found.skipped[rows], 0, torch.arange(len(rows)))
        planned = plan[
            result.run + 1 == (float(label) if label.replace(".", "", 1).isdecimal() else 0)
        ]
        if len(planned) > len(rows):
            parts.append(match_to_plan(planned, own, result.space, independent=False))
        else:
            parts.append(Run(own.design, own.y, own.skipped))
        labels += [label] * len(parts[-1].design)
    designs, ys, skipped = zip(*parts, strict=True)
    y = Censored.of(np.concatenate(list(map(readings_of, ys))))
    return Run(torch.cat(designs), y, torch.cat(skipped)), labels


def _agree(plan: np.ndarray, rows: np.ndarray, slots: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Which rows are their slot's, but for the last digits, which a spreadsheet drops."""
    planned = plan[slots.clip(max=len(plan) - 1)]
    tolerance = np.minimum(1e-7 * np.abs(planned), 1e-6 * spans)
    return (np.abs(rows - planned) <= tolerance).all(1) & (slots < len(plan))


def _assign(plan: np.ndarray, rows: np.ndarray, space: DesignSpace) -> np.ndarray:
    """A slot for each sorted row: an equal one, else the nearest left, else one beyond the plan."""
    slots = match_rows(torch.from_numpy(rows), torch.from_numpy(plan), space, np.inf)
    slots[slots < 0] = len(plan) + np.arange((slots < 0).sum())
    return _keep_order_of_repeats(plan, slots)


def _keep_order_of_repeats(plan: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Among equal rows of the plan, earlier rows of the file get the earlier slots."""
    members = defaultdict(list)
    for index in np.flatnonzero(slots < len(plan)):
        members[tuple(plan[slots[index]])].append(index)
    for indices in members.values():
        slots[indices] = np.sort(slots[indices])
    return slots


def _fill(plan: Tensor, slots: Tensor, rows: Tensor, found: Observations) -> Run:
    size = max(len(plan), int(slots.max()) + 1)
    design = torch.cat([plan, plan.new_zeros(size - len(plan), plan.shape[1])])
    y = np.full((size, found.y.shape[1]), np.nan, dtype=object)
    skipped = torch.ones(y.shape, dtype=torch.bool)
    design[slots], y[slots.numpy()], skipped[slots] = rows, readings_of(found.y), found.skipped
    return Run(design, Censored.of(y), skipped)


def _warn_of_repeats(run: Run) -> None:
    whole = torch.cat([run.design, run.y.nan_to_num(torch.inf)], 1)
    if len(whole.unique(dim=0)) > len(run.design.unique(dim=0)):
        warnings.warn(
            "The file's rows are not in the plan's order, and some repeat a setting. Those are "
            "taken in the file's order. If the order of repeats matters to the simulator, put the "
            "rows back as they were planned.",
            BedWarning,
            stacklevel=1,
        )
