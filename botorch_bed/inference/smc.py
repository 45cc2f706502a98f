"""Sequential Monte Carlo: weigh particles by new data in stages, and move them between stages."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator
from botorch_bed.inference.proposals import propose, propose_normally, suits_normal_moves
from botorch_bed.models.priors import DrawsPrior, Prior
from botorch_bed.models.priors.states import state_boost

LogDensity = Callable[[Tensor], Tensor]

_KEPT_SHARE = 0.5
# A full stage ends right at the kept share, so only a clear shortfall calls for a last renewal.
_THIN_SHARE = 0.9 * _KEPT_SHARE
# If many particles are impossible, a stage may cost this little beyond their loss.
_KEPT_OF_POSSIBLE = 0.95
_MOST_STAGES = 400
# Sweeps end once each parameter has moved this often, or more in over `_FEW_PARAMETERS`.
_MOVES_EACH, _FEW_PARAMETERS = 1.5, 3
_MOST_SWEEPS = 30
# For moves by a fitted normal: how often they should renew each particle, and be accepted.
_RENEWALS, _ACCEPTED, _PARTICLES_EACH = 1.3, 0.35, 8
# A step is sought down to exp(-60) of what is left, and found to a few parts in a million.
_LOG_STEP_RANGE, _NUM_BISECTIONS = 60, 24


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
    particles: Particles,
    prior: Prior,
    old: LogDensity,
    new: LogDensity,
    seed: int,
    most_sweeps: int = _MOST_SWEEPS,
) -> Particles:
    """From prior * exp(old) to prior * exp(old + new), never letting the weights collapse.

    Each state of the prior keeps a share of the particles, however little weight it has.
    """
    theta, log_weights = particles
    scores, power, rng = new(theta), 0.0, generator(seed, "smc")
    if not (log_weights + scores).isfinite().any():
        raise _impossible()
    # If the particles are all that the prior allows, their weights are exact.
    if isinstance(prior, DrawsPrior) and torch.equal(theta, prior.draws):
        return Particles(theta, log_weights + scores)
    for _ in range(_MOST_STAGES):
        states = prior.states(theta)
        step = _longest_step(states, log_weights, scores, 1 - power)
        log_weights, power = log_weights + step * scores, power + step
        finished = power > 1 - 1e-12
        if not finished or _size(states, log_weights) < _THIN_SHARE * len(theta):
            weighted = Particles(theta, log_weights)
            (theta, log_weights), scores = renew(weighted, prior, old, new, power, rng, most_sweeps)
        if finished:
            return Particles(theta, log_weights)
    raise _impossible()


def renew(
    particles: Particles,
    prior: Prior,
    old: LogDensity,
    new: LogDensity,
    power: float,
    rng: torch.Generator,
    most_sweeps: int = _MOST_SWEEPS,
) -> tuple[Particles, Tensor]:
    """Resample and move, keeping every state in sight. Also returns the values of `new`."""
    theta, log_weights = particles
    factor = state_boost(prior.states(theta), log_weights)

    def boost(points: Tensor) -> Tensor:
        return factor(prior.states(points))

    # In order, so that copies of a particle stay in the same half.
    chosen = theta[
        Particles(theta, log_weights + boost(theta)).resample(len(theta), rng).sort().values
    ]
    theta, scores = move(
        chosen, prior, lambda rows: old(rows) + boost(rows), new, power, rng, most_sweeps
    )
    return Particles(theta, -boost(theta)), scores


def move(
    theta: Tensor,
    prior: Prior,
    old: LogDensity,
    new: LogDensity,
    power: float,
    rng: torch.Generator,
    most_sweeps: int = _MOST_SWEEPS,
) -> tuple[Tensor, Tensor]:
    """Metropolis steps on prior * exp(old + power * new). Returns the particles, and `new`."""

    def evaluate(points: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        total = prior.log_mass(points).masked_fill(~wanted, -torch.inf)
        scores, inside = torch.full_like(total, -torch.inf), total.isfinite()
        if inside.any():
            scores[inside] = new(points[inside])
            total[inside] += old(points[inside]) + power * scores[inside]
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf), scores

    current, scores = evaluate(theta, torch.ones(len(theta), dtype=torch.bool))
    # A parameter with few values may rightly never move, so it cannot say when the rest have.
    watched, moved = ~prior.listed, torch.zeros(prior.dim, dtype=torch.float64)
    enough = _MOVES_EACH * max(1.0, prior.dim / _FEW_PARAMETERS)
    renewed = 1.0 if suits_normal_moves(prior) and len(theta) > _PARTICLES_EACH * prior.dim else 0.0
    for sweep in range(most_sweeps):
        # Differences between particles still take turns, since only they hop between modes.
        is_normal = renewed > 0 and sweep % 3 < 2
        if is_normal:
            proposal, log_odds = propose_normally(theta, prior, renewed, rng)
        else:
            proposal, log_odds = propose(theta, prior, rng)
        changed = proposal != theta
        trial, trial_scores = evaluate(proposal, changed.any(1) & log_odds.isfinite())
        luck = torch.rand(len(theta), dtype=torch.float64, generator=rng)
        accept = luck.log() < trial - current + log_odds
        theta = torch.where(accept[:, None], proposal, theta)
        current, scores = (
            torch.where(accept, trial, current),
            torch.where(accept, trial_scores, scores),
        )
        worth = max(1.0, renewed * enough / _RENEWALS) if is_normal else 1.0
        moved += worth * (changed & accept[:, None]).double().mean(0)
        if is_normal:
            renewed = min(1.0, renewed * (accept.double().mean().item() / _ACCEPTED + 0.1))
        if watched.any() and moved[watched].min() > enough:
            break
    return theta, scores


def _size(states: Tensor, log_weights: Tensor) -> float:
    """The effective number of particles, which a shift of weight between states does not lower."""
    return effective_size(log_weights + state_boost(states, log_weights)(states))


def _longest_step(states: Tensor, log_weights: Tensor, scores: Tensor, most: float) -> float:
    possible = log_weights.masked_fill(~scores.isfinite(), -torch.inf)
    wanted = min(_KEPT_SHARE * len(scores), _KEPT_OF_POSSIBLE * _size(states, possible))
    if _size(states, log_weights + most * scores) >= wanted:
        return most
    low, high = math.log(most) - _LOG_STEP_RANGE, math.log(most)
    for _ in range(_NUM_BISECTIONS):
        middle = (low + high) / 2
        enough = _size(states, log_weights + math.exp(middle) * scores) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def _impossible() -> InputError:
    return InputError(
        "The observation lies outside what the model can produce: no theta that the prior allows "
        "explains it. Check its units and the order of its rows, or widen the prior or the noise."
    )
