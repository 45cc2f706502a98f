"""How a measurement passes gradients back to its design, and the pilot run that decides it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.model import SimulatorModel
from botorch_bed.models.priors.base import discrete_columns
from botorch_bed.policies.histories import StepRunner
from botorch_bed.policies.placement import is_smooth, rowwise
from botorch_bed.space import DesignSpace

Gradient = Literal["pathwise", "score", "probes", "es"]
PILOT_RUNS = 4
_MOST_PROBE_PAIRS = 2
_CHECK_RADIUS = 1e-4
# Differences are rough, and a few straddle a kink, so most need only be close to autograd.
_CHECK_RTOL, _CHECK_ATOL, _AGREEING_SHARE = 0.1, 0.01, 0.9


@dataclass(frozen=True)
class Pilot:
    """What a few runs at random rows show about a model."""

    warp: Warp
    smooth_outcomes: bool
    simulator_gradients: bool
    likelihood_gradients: bool


def run_pilot(
    model: SimulatorModel, space: DesignSpace, runner: StepRunner, count: int, seed: int
) -> Pilot:
    theta = model.prior.sample(count, split_seed(seed, "theta"))
    rows = rowwise(space).sample(count, split_seed(seed, "rows"))
    unit = space.to_unit(rows).requires_grad_(is_smooth(space))
    y = runner.measure(theta, space.from_unit(unit) if unit.requires_grad else rows, seed)
    with torch.no_grad():
        warp = Warp.fit(y, runner.measure(theta, rows, split_seed(seed, "replicate")))
        smooth = not y.isnan().any() and not discrete_columns(y).any()
    pathwise = False
    if smooth and y.requires_grad:
        # Autograd is silently wrong through `sample`, `round` and the like, so check it.
        (claimed,) = torch.autograd.grad(warp(y).sum(), unit, materialize_grads=True)
        direction = _directions(count, space.dim, 1, seed)[0]
        slope = _slope(runner, space, warp, theta, unit, _CHECK_RADIUS * direction, seed)
        claimed, slope = (claimed * direction).sum(1), slope.sum(1) / _CHECK_RADIUS
        agrees = claimed.isclose(slope, _CHECK_RTOL, _CHECK_ATOL)
        pathwise = bool(agrees.double().mean() > _AGREEING_SHARE and claimed.any())
    scored = is_smooth(space) and _likelihood_has_gradients(model, theta, rows, y.detach(), smooth)
    return Pilot(warp, smooth, pathwise, scored)


def num_probe_pairs(space: DesignSpace) -> int:
    return min(space.dim, _MOST_PROBE_PAIRS)


def measure_with_probes(
    runner: StepRunner,
    space: DesignSpace,
    warp: Warp,
    theta: Tensor,
    rows: Tensor,
    radius: float,
    seed: int,
) -> Tensor:
    """The real outcomes, carrying the slopes of antithetic probes that share their noise."""
    unit, pairs = space.to_unit(rows), num_probe_pairs(space)
    with torch.no_grad():
        y = runner.measure(theta, rows.detach(), seed)
        stretch = (-warp.log_slope(y.nan_to_num())).exp() * space.dim / pairs / radius
    moved = unit - unit.detach()
    for direction in _directions(len(theta), space.dim, pairs, seed):
        slope = _slope(runner, space, warp, theta, unit, radius * direction, seed)
        y = y + stretch * slope * (moved * direction).sum(1, keepdim=True)
    return y


@torch.no_grad()
def _slope(
    runner: StepRunner,
    space: DesignSpace,
    warp: Warp,
    theta: Tensor,
    unit: Tensor,
    offset: Tensor,
    seed: int,
) -> Tensor:
    """Half the change in warped outcomes from `unit - offset` to `unit + offset`."""
    # At a bound both probes move inwards, since the simulator may not work outside.
    centre = unit.clamp(offset.abs(), 1 - offset.abs())
    ahead, behind = (
        warp(runner.measure(theta, space.snap(space.from_unit(centre + sign * offset)), seed))
        for sign in (1, -1)
    )
    return ((ahead - behind) / 2).nan_to_num()


def _directions(count: int, dim: int, pairs: int, seed: int) -> Tensor:
    """`pairs x count x dim` unit vectors, along different axes chosen at random."""
    axes = torch.rand(count, dim, generator=generator(seed, "axes")).argsort(1)[:, :pairs]
    return torch.eye(dim, dtype=torch.float64)[axes.T]


def _likelihood_has_gradients(
    model: SimulatorModel, theta: Tensor, rows: Tensor, y: Tensor, smooth: bool
) -> bool:
    if model.likelihood is None or not model.likelihood.differentiable:
        return False
    design = rows[:128, None].clone().requires_grad_()
    values = model.likelihood(theta[None, :8], y[:128, None], design)
    # A density whose support moves has a gradient at its edge, which autograd cannot see.
    if not values.requires_grad or (smooth and values.isinf().any()):
        return False
    (gradient,) = torch.autograd.grad(values.sum(), design, materialize_grads=True)
    return bool(gradient.nan_to_num().any())
