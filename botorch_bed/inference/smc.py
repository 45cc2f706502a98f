"""Sequential Monte Carlo: weigh particles by new data in stages, and move them between stages."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.errors import InputError
from botorch_bed.priors import Prior
from botorch_bed.seeding import generator

LogDensity = Callable[[Tensor], Tensor]

_KEPT_SHARE = 0.5
_MOST_STAGES = 400
_MOVES_EACH = 1.5
_MOST_SWEEPS = 30


class Particles(NamedTuple):
    """`n x p` thetas with log weights."""

    theta: Tensor
    log_weights: Tensor

    @classmethod
    def equal(cls, theta: Tensor) -> "Particles":
        return cls(theta, torch.zeros(len(theta), dtype=torch.float64))

    def resample(self, count: int, rng: torch.Generator) -> Tensor:
        """The indices of `count` independent draws."""
        return torch.multinomial(self.log_weights.softmax(0), count, True, generator=rng)


def effective_size(log_weights: Tensor) -> float:
    return 1 / log_weights.softmax(0).square().sum().item()


def temper(
    particles: Particles, prior: Prior, old: LogDensity, new: LogDensity, seed: int
) -> Particles:
    """From prior * exp(old) to prior * exp(old + new), never letting the weights collapse."""
    theta, log_weights = particles
    scores, power, rng = new(theta), 0.0, generator(seed, "smc")
    if not (log_weights + scores).isfinite().any():
        raise _impossible()
    if not prior.has_density:
        return Particles(theta, log_weights + scores)
    for _ in range(_MOST_STAGES):
        step = _longest_step(log_weights, scores, 1 - power)
        log_weights, power = log_weights + step * scores, power + step
        finished = power > 1 - 1e-12
        if not finished or effective_size(log_weights) < 0.9 * _KEPT_SHARE * len(theta):
            chosen = theta[Particles(theta, log_weights).resample(len(theta), rng)]
            theta, scores = move(chosen, prior, old, new, power, rng)
            log_weights = torch.zeros_like(log_weights)
        if finished:
            return Particles(theta, log_weights)
    raise _impossible()


def move(
    theta: Tensor,
    prior: Prior,
    old: LogDensity,
    new: LogDensity,
    power: float,
    rng: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Metropolis steps along differences between particles, which suit any shape or scale.

    Returns the particles and their values of `new`.
    """

    def evaluate(points: Tensor) -> tuple[Tensor, Tensor]:
        total = prior.log_prob(points) - (prior.warp.log_slope(points) * ~prior.discrete).sum(1)
        scores, inside = torch.full_like(total, -torch.inf), total.isfinite()
        if inside.any():
            scores[inside] = new(points[inside])
            total[inside] += old(points[inside]) + power * scores[inside]
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf), scores

    (current, scores), moved = evaluate(theta), 0.0
    for _ in range(_MOST_SWEEPS):
        proposal = _propose(theta, prior, rng)
        trial, trial_scores = evaluate(proposal)
        accept = torch.rand(len(theta), dtype=torch.float64, generator=rng).log() < trial - current
        theta = torch.where(accept[:, None], proposal, theta)
        current, scores = (
            torch.where(accept, trial, current),
            torch.where(accept, trial_scores, scores),
        )
        moved += accept.double().mean().item()
        if moved > _MOVES_EACH * max(1.0, prior.dim / 3):
            break
    return theta, scores


def _propose(theta: Tensor, prior: Prior, rng: torch.Generator) -> Tensor:
    first, second = torch.randint(len(theta), (2, len(theta)), generator=rng)
    warped, luck = prior.warp(theta), torch.rand(len(theta), 1, generator=rng)
    # Whole differences hop between modes and discrete values; short ones explore within a mode.
    usual = 1.7 / math.sqrt(prior.dim)
    size = torch.where(luck < 0.15, 1.0, torch.where(luck < 0.35, usual / 6, usual))
    jitter = (1e-7 + 0.01 * warped.std(0)) * torch.randn(theta.shape, generator=rng)
    smooth = prior.warp.inverse(warped + size * (warped[first] - warped[second]) + jitter)
    return torch.where(
        prior.discrete, theta + (luck < 0.15) * (theta[first] - theta[second]), smooth
    )


def _longest_step(log_weights: Tensor, scores: Tensor, most: float) -> float:
    possible = log_weights.masked_fill(~scores.isfinite(), -torch.inf)
    wanted = min(_KEPT_SHARE * len(scores), 0.95 * effective_size(possible))
    if effective_size(log_weights + most * scores) >= wanted:
        return most
    low, high = math.log(most) - 60, math.log(most)
    for _ in range(24):
        middle = (low + high) / 2
        enough = effective_size(log_weights + math.exp(middle) * scores) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def _impossible() -> InputError:
    return InputError(
        "The observation lies outside what the model can produce: no theta that the prior allows "
        "explains it. Check its units and the order of its rows, or widen the prior or the noise."
    )
