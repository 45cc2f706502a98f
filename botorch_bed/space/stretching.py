"""Rows on a scale that is finer near the bounds, where responses to a time often change fastest."""

import math

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator
from botorch_bed.space.design_space import DesignSpace

_EDGE = 0.005
_REACH = math.log(1 + 1 / _EDGE)


def stretched(space: DesignSpace, rows: Tensor) -> Tensor:
    """Coordinates from 0 to 1: about the logit of the unit ones."""
    unit = space.to_unit(rows).clamp(0.0, 1.0)
    return ((unit + _EDGE) / (1 - unit + _EDGE)).log() / _REACH / 2 + 0.5


def at_stretched(space: DesignSpace, places: Tensor) -> Tensor:
    """The nearest allowed rows."""
    unit = (1 + 2 * _EDGE) * (_REACH * (2 * places - 1)).sigmoid() - _EDGE
    unit = unit.masked_fill(places <= 0, 0.0).masked_fill(places >= 1, 1.0)
    return space.snap(space.from_unit(unit))


def spread_rows(space: DesignSpace, count: int, seed: int) -> Tensor:
    """Allowed rows, half of them evenly spread and half on the stretched scale."""
    rows = space.candidate_rows(count // 2, seed)
    places = space.to_unit(space.candidate_rows(count // 2, seed + 1))
    # Little changes just before the end of most ranges, so fewer go there.
    return torch.cat([rows, at_stretched(space, places**1.4)])


def moved(space: DesignSpace, rows: Tensor, radii: tuple[float, ...], seed: int) -> Tensor:
    """Each row after a random step, of one of these sizes on the stretched scale."""
    rng = generator(seed, "moved")
    radius = torch.tensor(radii)[torch.randint(len(radii), (len(rows), 1), generator=rng)]
    steps = radius * torch.randn(rows.shape, generator=rng) * space.continuous
    return at_stretched(space, stretched(space, rows) + steps).where(radius > 0, rows)
