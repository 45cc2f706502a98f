"""Autograd against finite differences.

Autograd is silently zero or partial through rounding, `detach`, `sample` and `torch.normal`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.seeding import generator

# From a `q x d` design to `n x q x m` values, with the same noise at every call.
Outcomes = Callable[[Tensor], Tensor]

_TOLERANCE = 0.05
_NUM_PROJECTIONS = 3
# Shares of a variable's range. A short step suits a sharp curve, and a long one float32.
_STEPS = (1e-4, 1e-2, 1e-6, 1e-3) * 2
# Six rounds of eight pieces leave 4e-6 of a range, over which only a jump keeps a thousandth.
_NUM_PIECES, _NUM_ROUNDS, _SMALLEST_JUMP = 8, 6, 1e-3


def autograd_holds(
    function: Outcomes, design: Tensor, step: Tensor, columns: Tensor, seed: int
) -> bool:
    """Whether every column has a slope, and slopes predict the change in each kind of outcome."""
    rows, rng = design.clone().requires_grad_(), generator(seed, "projections")
    try:
        with torch.enable_grad():
            values = function(rows)
        change = function(design + step) - values.detach()
    except (SimulatorError, RuntimeError):  # torch code that leaves autograd, as through NumPy
        return False
    if not values.requires_grad:
        return False
    has_slope = torch.zeros_like(columns)
    for outcome in list(range(values.shape[2])) * _NUM_PROJECTIONS:
        weights = torch.zeros_like(change)
        weights[..., outcome].normal_(generator=rng)
        (slope,) = torch.autograd.grad(
            values, rows, weights, retain_graph=True, materialize_grads=True
        )
        error = (slope * step)[:, columns].sum() - (weights * change).sum()
        if not error.abs() <= _TOLERANCE * change[..., outcome].norm():
            return False
        has_slope |= slope.any(0)
    return bool(has_slope[columns].all())


def has_true_slope(
    function: Outcomes, design: Tensor, bounds: Tensor, column: int, seed: int
) -> bool | None:
    """Whether autograd is right about one variable, at `design` or somewhere else in the bounds.

    One place is enough, since a plateau, a kink or a peak fails the check though nothing is amiss.
    `None` says that the variable was not seen to change the values at all.
    """
    (low, high), chosen = bounds, torch.arange(design.shape[1]) == column
    shares = torch.rand(
        len(_STEPS) - 1, *design.shape, dtype=torch.float64, generator=generator(seed, "places")
    )
    places = [design, *torch.lerp(low, high, shares)]
    for place, size in zip(places, _STEPS, strict=True):
        inward = torch.where(place < (low + high) / 2, high - low, low - high)
        if autograd_holds(function, place, size * inward * chosen, chosen, seed):
            return True
    ends = (_differ(function, p.where(~chosen, end), p) for p in places for end in (low, high))
    return False if any(ends) else None


@torch.no_grad()
def has_jump(function: Outcomes, start: Tensor, end: Tensor) -> bool:
    """Whether values jump between two designs, found by closing in on the most unusual piece."""
    shares, spread = torch.linspace(0, 1, _NUM_PIECES + 1, dtype=torch.float64), 0.0
    for _ in range(_NUM_ROUNDS):
        places = torch.lerp(start, end, shares[:, None, None])
        values = torch.stack([function(place).flatten() for place in places])
        spread = max(spread, (values - values[0]).norm(dim=1).max().item())
        changes = values.diff(dim=0)
        excess, piece = (changes - changes.median(0).values).norm(dim=1).max(0)
        start, end = places[piece], places[piece + 1]
    return bool(excess > _SMALLEST_JUMP * spread)


@torch.no_grad()
def _differ(function: Outcomes, first: Tensor, second: Tensor) -> bool:
    try:
        return bool(((function(first) - function(second)).abs() > 0).any())
    except SimulatorError:
        return False
