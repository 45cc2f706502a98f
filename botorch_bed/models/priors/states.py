"""Keeping rare states in sight.

A state is one value of a parameter that has few, or one component of a mixture. Data can make any
state the likely one, so each gets a share of the particles and of the training simulations,
however rare it is. Weights make up the difference.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# Of all draws, about this share goes to the states alike rather than by their probabilities.
STATES_SHARE = 0.3
MOST_STATES = 1024
_NARROW_COUNT, _MARGIN = 8, 2


def counted_states(draws: Tensor, log_prob: Callable[[Tensor], Tensor]) -> Tensor | None:
    """For counts that keep to a few values: those and the next ones out, or NaN for each wide one.

    `draws` is `n x shape`, and the result is `K x shape`.
    """
    low, high = draws.aminmax(dim=0)
    offsets = torch.arange(-_MARGIN, _NARROW_COUNT + _MARGIN + 1.0, dtype=torch.float64)
    states = low + offsets.reshape(-1, *[1] * low.ndim)
    usable = (high - low <= _NARROW_COUNT) & (states <= high + _MARGIN)
    usable &= log_prob(states).isfinite()
    if not usable.any():
        return None
    return states.masked_fill(~usable, torch.nan).sort(0).values[: int(usable.sum(0).max())]


def nearest_states(theta: Tensor, states: Tensor) -> Tensor:
    """`n x J` indices into the sorted `K x p` states, for the J columns that have any."""
    stated = ~states[0].isnan()
    edges = ((states[1:] + states[:-1]) / 2).nan_to_num(torch.inf)[:, stated]
    return torch.searchsorted(edges.T.contiguous(), theta[:, stated].T.contiguous()).T


def with_every_state(
    values: Tensor, states: Tensor, log_prob: Callable[[Tensor], Tensor], share: float
) -> tuple[Tensor, Tensor]:
    """Draws with `share` of their entries given a state at random, and each entry's log weight."""
    states = states.reshape(len(states), *[1] * (values.ndim + 1 - states.ndim), *states.shape[1:])
    count = (~states.isnan()).sum(0).clamp_min(1)
    possible = ~states.isnan() & log_prob(states.nan_to_num(0.0)).isfinite()
    index = (torch.rand(1, *values.shape, dtype=torch.float64) * count).long()
    chosen, allowed = (t.expand(-1, *values.shape).gather(0, index)[0] for t in (states, possible))
    values = torch.where(allowed & (torch.rand(values.shape) < share), chosen, values.double())
    own = log_prob(values)
    kept = own + (1 - share * possible.sum(0).double() / count).log()
    given = (share * (states == values).any(0).double() / count).log()
    return values, (own - torch.logaddexp(kept, given)).nan_to_num(0.0)


def evened(probabilities: Tensor, share: float) -> Tensor:
    """A mixture's weights, with `share` of them spread evenly over its possible components."""
    possible = (probabilities > 0).to(probabilities)
    return probabilities.lerp(possible / possible.sum(-1, keepdim=True), share)


def state_boost(states: Tensor, log_weights: Tensor) -> Callable[[Tensor], Tensor]:
    """The log of a factor, as a function of `n x J` states, that gives each of them its share.

    The boosted belief is the belief itself plus a copy of it conditional on each state.
    """
    if not states.shape[1]:
        return lambda states: torch.zeros(len(states), dtype=torch.float64)
    shares = log_weights.log_softmax(0)[:, None].expand(states.shape)
    empty = torch.full((int(states.max()) + 2, states.shape[1]), -torch.inf, dtype=torch.float64)
    top = empty.scatter_reduce(0, states, shares, "amax").nan_to_num(neginf=0.0)
    masses = torch.zeros_like(top).scatter_add(0, states, (shares - top.gather(0, states)).exp())
    occupied = masses > 0
    each = math.log(STATES_SHARE / (1 - STATES_SHARE) / max(1, int(occupied.sum())))
    factors = torch.where(occupied, each - top - masses.log(), empty)
    return lambda states: torch.nn.functional.softplus(
        factors.gather(0, states.clamp_max(len(factors) - 1)).logsumexp(1), threshold=40
    )
