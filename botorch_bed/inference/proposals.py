"""Metropolis proposals for particles, which keep to the supports that their prior declares."""

import math

import torch
from torch import Tensor

from botorch_bed.models.priors import Prior
from botorch_bed.models.priors.supports import Drawn, Line, Steps, Surface

# The shares of the proposals that are of each kind. The others are steps of the usual length.
_WHOLE, _SHORT, _ALONE = 0.15, 0.2, 0.25
_ALONE_IF_DRAWN = 0.5  # a part that can only be drawn has no other way to move
# 2.38 / sqrt(2 p) differences is best for a normal. Short steps suit narrow modes.
_USUAL_LENGTH, _SHORTER_BY = 1.7, 6
_WITHIN_STATE = 0.7
_JITTER = 0.02
_FEW_PARAMETERS = 5


def propose(theta: Tensor, prior: Prior, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """A proposal for each of `n x p` particles, and the log of the odds of proposing its reverse.

    Steps follow differences between particles, which suit any shape or scale. Whole differences
    hop between modes and states, and shorter ones explore within them.
    """
    count = len(theta)
    first, second = torch.randint(count, (2, count), generator=rng)
    luck, usual = torch.rand(count, 1, generator=rng), _USUAL_LENGTH / math.sqrt(prior.dim)
    length = torch.where(luck < _WHOLE + _SHORT, usual / _SHORTER_BY, usual)
    length = torch.where(luck < _WHOLE, 1.0, length)
    if not prior.num_stated:
        return _with_lone_changes(
            theta, *_step(theta, first, second, length, prior, rng), prior, rng
        )
    states = prior.states(theta)
    stays = (luck[:, 0] >= _WHOLE) & (torch.rand(count, generator=rng) < _WITHIN_STATE)
    first, second = (torch.where(stays, _fellows(states, rng), other) for other in (first, second))
    proposal, log_odds = _step(theta, first, second, length, prior, rng)
    # From another state, the same partners could not have been chosen for the way back.
    left = stays & (prior.states(proposal) != states).any(1)
    return _with_lone_changes(theta, proposal, log_odds.masked_fill(left, -torch.inf), prior, rng)


def suits_normal_moves(prior: Prior) -> bool:
    """Among many parameters, steps that ignore where the particles lie take too long."""
    return (
        prior.dim > _FEW_PARAMETERS and bool(prior.columns_of(Line).all()) and not prior.num_stated
    )


def propose_normally(
    theta: Tensor, prior: Prior, share: float, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Moves that would keep a normal fitted to the particles, and renew `share` of its variance.

    Each half of the particles uses the other half's normal, so that none is fitted to itself.
    """
    warped, moved, log_odds = prior.warp(theta), [], []
    halves = warped.tensor_split(2)
    for own, other in zip(halves, halves[::-1], strict=True):
        centre, covariance = other.mean(0), other.T.cov()
        root = torch.linalg.cholesky_ex(covariance + 1e-10 * covariance.diag().diag()).L
        before = torch.linalg.solve_triangular(root.T, own - centre, upper=True, left=False)
        after = (1 - share) ** 0.5 * before + share**0.5 * torch.randn(own.shape, generator=rng)
        moved.append(centre + after @ root.T)
        log_odds.append((after.square() - before.square()).sum(1) / 2)
    proposal = prior.warp.inverse(torch.cat(moved))
    slopes = (prior.warp.log_slope(theta) - prior.warp.log_slope(proposal)).sum(1)
    return proposal, torch.cat(log_odds) + slopes


def _step(
    theta: Tensor, first: Tensor, second: Tensor, length: Tensor, prior: Prior, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    warped, smooth = prior.warp(theta), prior.columns_of(Line)
    offsets = warped[first] - warped[second]
    jitter = (1e-9 + _JITTER * offsets.abs()) * torch.randn(theta.shape, generator=rng)
    proposal = torch.where(smooth, prior.warp.inverse(warped + length * offsets + jitter), theta)
    log_odds = (prior.warp.log_slope(theta) - prior.warp.log_slope(proposal)).sum(1)
    for support, columns in prior.spans():
        own = theta[:, columns]
        if isinstance(support, Steps):
            index, luck = support.index(own), torch.rand(own.shape, generator=rng)
            steps = (length * (index[first] - index[second]) + luck).floor()
            proposal[:, columns] = support.shifted(own, steps)
        elif isinstance(support, Surface):
            proposal[:, columns], change = support.stepped(own, own[first], own[second], length)
            log_odds += change
    return proposal, log_odds


def _with_lone_changes(
    theta: Tensor, proposal: Tensor, log_odds: Tensor, prior: Prior, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Some particles instead change one part that no difference may reach, and nothing else."""
    spans = [(s, columns) for s, columns in prior.spans() if isinstance(s, Steps | Drawn)]
    if not spans:
        return proposal, log_odds
    is_drawn = prior.columns_of(Drawn)
    share = 1.0 if is_drawn.all() else _ALONE_IF_DRAWN if is_drawn.any() else _ALONE
    chosen = (torch.rand(len(theta), generator=rng) / share * len(spans)).long()
    seed = int(torch.randint(2**62, (), generator=rng))
    fresh, alone = prior.sample(len(theta), seed) if is_drawn.any() else theta, theta.clone()
    for index, (support, columns) in enumerate(spans):
        rows = chosen == index
        if isinstance(support, Steps):
            alone[rows, columns] = support.hopped(theta[rows, columns], rng)
        else:
            alone[rows, columns] = fresh[rows, columns]
    is_alone = chosen < len(spans)
    return torch.where(is_alone[:, None], alone, proposal), log_odds.masked_fill(is_alone, 0.0)


def _fellows(states: Tensor, rng: torch.Generator) -> Tensor:
    """For each particle, a random one in the same states."""
    keys = states @ torch.randint(2**40, states.shape[1:], generator=rng)
    _, group, counts = keys.unique(return_inverse=True, return_counts=True)
    places = (torch.rand(len(keys), dtype=torch.float64, generator=rng) * counts[group]).long()
    return group.argsort()[(counts.cumsum(0) - counts)[group] + places]
