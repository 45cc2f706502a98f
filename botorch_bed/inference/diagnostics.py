"""Checks on one observation: can the model produce it, and is the critic right about it?"""

import warnings

import torch
from torch import Tensor

from botorch_bed.core.errors import BedWarning, BudgetError
from botorch_bed.critics import CriticFunction
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner

_STEP, _SEVERAL_MODES = 0.05, 9.0
_SIGNIFICANT = 3.5
_FEWEST_CHECKED = 16
# Beyond this share of the prior, whatever was trained on it has had few simulations to learn from.
_USUAL = 0.99
# Errors of a learned likelihood, in the posterior's standard deviations.
_ALARMING, _RUINOUS = 0.5, 1.0


def find_outlier(y: Tensor, simulated: Tensor, design: Tensor) -> str | None:
    """Describe a value that is far beyond the simulated ones, or cannot be a count if they are."""
    low = simulated.nan_to_num(torch.inf).amin(0)
    high = simulated.nan_to_num(-torch.inf).amax(0)
    # A rare count can be missing from a hundred simulations without being a surprise.
    counted = (simulated.nan_to_num(0.0) % 1 == 0).all(0) & (y % 1 == 0)
    # Fewer simulations span less of what is possible.
    margin = (high - low) * max(1.0, 100 / len(simulated)) ** 0.5
    margin = torch.where(counted, margin.clamp_min(3.0), margin)
    outside = ((y < low - margin) | (y > high + margin)) & (low <= high)
    whole = (simulated.nan_to_num(0.0) % 1 == 0).all(0).all(0) & (low < high).any(0)
    uncountable = whole & ((y % 1 > 0) | ((y < 0) & (low >= 0).all(0)))
    if not (outside := outside | uncountable).any():
        return None
    row, column = outside.nonzero()[0].tolist()
    kind = "are whole numbers" if uncountable[row, column] else "run"
    return (
        f"Observation {row} (counting from 0), at {design[row].tolist()}, is {y[row, column]:.4g}, "
        f"which lies outside what the model can produce: its simulations {kind} "
        f"from {low[row, column]:.4g} to {high[row, column]:.4g}. "
        "Do not trust the posterior. Check the value and its units, or widen the prior "
        "or the noise."
    )


def is_unusual(posterior: Prior, prior: Prior, share: float = _USUAL) -> bool:
    """Whether the posterior lies further out than `share` of the prior's draws."""
    centre = posterior.reference_draws.median(0, keepdim=True).values
    return bool(prior.distance(centre) > prior.distance(prior.reference_draws).quantile(share))


def check_size(runner: Runner, wanted: int) -> int:
    """How many runs to check a critic on. It leaves most of the budget for mending a fault."""
    left = runner.affordable(3 * wanted)
    return min(wanted, max(left // 3, min(left, 100), _FEWEST_CHECKED))


def report_error(error: float, *, was_refined: bool) -> None:
    """Say that a critic's error remains; refuse one that is gross and could not be worked on."""
    message = (
        f"The learned likelihood is off by about {error:.1f} posterior standard deviations near "
        "this posterior. Allow more simulations, and check that the simulator has not changed "
        "since the design was made."
    )
    if error > _RUINOUS and not was_refined:
        raise BudgetError(message)
    if error > _ALARMING:
        warnings.warn(message, BedWarning, stacklevel=6)


@torch.no_grad()
def posterior_error(
    critic: CriticFunction, belief: Prior, theta: Tensor, y: Tensor, design: Tensor
) -> float:
    """How far the critic would shift or stretch `belief`, in its standard deviations.

    `y` is simulated at `theta`, drawn from the belief. Under a right likelihood the slope of the
    score has mean zero everywhere, and its variance equals the curvature. Only departures that
    are beyond chance count.
    """
    warped = belief.warp(theta)
    variances, axes = torch.linalg.eigh(torch.atleast_2d((warped * ~belief.listed).T.cov()))
    wide = variances > 1e-12
    if not wide.any():
        return 0.0
    axes, sds = axes[:, wide], variances[wide].sqrt()

    def derivatives(lengths: Tensor) -> tuple[Tensor, Tensor]:
        steps = (axes * sds * lengths).T
        points = belief.warp.inverse(warped[:, None] + torch.cat([steps, -steps, 0 * steps[:1]]))
        points = torch.where(belief.listed, theta[:, None], points)
        plus, minus, centre = critic(points, y, design).double().tensor_split([len(sds), -1], 1)
        return (plus - minus) / (2 * lengths), (2 * centre - plus - minus) / lengths**2

    slope, curvature = derivatives(torch.full_like(sds, _STEP))
    # Between the modes of a posterior, its overall spread is not the scale that matters.
    if (sharpness := curvature.nanmean(0).nan_to_num(1.0, 1.0, 1.0)).max() > _SEVERAL_MODES:
        slope, curvature = derivatives(
            _STEP * (_SEVERAL_MODES / sharpness.clamp_min(1)).sqrt().clamp_max(1)
        )
    precision = slope.square().nanmean(0).clamp_min(1.0)
    position = (warped - warped.mean(0)) @ axes / sds
    errors = torch.cat(
        [
            slope / precision.sqrt(),
            slope * position / precision / 2,
            (slope**2 - curvature) / precision / 2,
        ],
        1,
    ).nan_to_num(0.0, 0.0, 0.0)
    sizes = errors.mean(0).abs()
    return (sizes * (sizes > _SIGNIFICANT * errors.std(0) / len(errors) ** 0.5)).max().item()
