"""The support and the density of a torch distribution, where its own say too little or too much."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    ComposeTransform,
    Independent,
    MixtureSameFamily,
    OneHotCategorical,
    TransformedDistribution,
    VonMises,
    constraints,
)

# These declare the real line and have a periodic density, but are drawn between -pi and pi.
ANGLES = (VonMises, dist.SineBivariateVonMises, dist.SineSkewed)


def unwrapped(distribution: Any) -> Any:
    """The distribution inside those that only change its shape."""
    while isinstance(distribution, Independent | ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def parts(distribution: Any) -> Iterator[Any]:
    """A distribution, and every one that it is made from."""
    yield distribution
    for name in ("base_dist", "component_distribution", "component0", "component1"):
        if (part := getattr(distribution, name, None)) is not None:
            yield from parts(part)


def log_density(distribution: Any, value: Tensor, *, as_drawn: bool = False) -> Tensor:
    """In float64, and -inf outside the support; with `as_drawn`, wherever no draw can fall."""
    if isinstance(distribution, Independent):
        terms = log_density(distribution.base_dist, value, as_drawn=as_drawn)
        return _merged(terms, distribution.reinterpreted_batch_ndims).sum(-1)
    if isinstance(distribution, MixtureSameFamily):
        return component_terms(distribution, value, as_drawn=as_drawn).logsumexp(-1)
    inside = is_supported(distribution, value, as_drawn=as_drawn)
    if isinstance(distribution, Categorical):
        value = torch.where(inside, value, 0)
    return torch.where(inside, distribution.log_prob(value).double(), -torch.inf)


def component_terms(mixture: Any, value: Tensor, *, as_drawn: bool) -> Tensor:
    """The log of each component's weight times its density, along a last dimension."""
    padded = value.unsqueeze(-1 - len(mixture.event_shape))
    terms = log_density(mixture.component_distribution, padded, as_drawn=as_drawn)
    return terms + mixture.mixture_distribution.probs.double().log()


def is_supported(distribution: Any, value: Tensor, *, as_drawn: bool) -> Tensor:
    """A flag for each event in `value`."""
    num_dims = len(distribution.event_shape)
    if isinstance(distribution, MixtureSameFamily):
        padded = value.unsqueeze(-1 - num_dims)
        return is_supported(distribution.component_distribution, padded, as_drawn=as_drawn).any(-1)
    if isinstance(distribution, Independent | ExpandedDistribution):
        return _whole_events(distribution, distribution.base_dist, value, as_drawn)
    inside = torch.ones((), dtype=torch.bool, device=value.device)
    with suppress(NotImplementedError):  # a custom distribution need not declare its support
        inside = distribution.support.check(value)
    # A transformed distribution declares only the range of its last transform.
    if isinstance(distribution, TransformedDistribution):
        base = distribution.base_dist
        if isinstance(base, ANGLES) or base.support is not constraints.real:
            origin = ComposeTransform(distribution.transforms).inv(value)
            inside = inside & _whole_events(distribution, base, origin, as_drawn)
    return inside & _can_be_drawn(distribution, value, inside) if as_drawn else inside


def _whole_events(distribution: Any, base: Any, value: Tensor, as_drawn: bool) -> Tensor:
    inside = is_supported(base, value, as_drawn=as_drawn)
    return _merged(inside, len(distribution.event_shape) - len(base.event_shape)).all(-1)


def _can_be_drawn(distribution: Any, value: Tensor, inside: Tensor) -> Tensor:
    """Torch gives a state of probability 0 a tiny one, which enough data would outweigh."""
    if isinstance(distribution, ANGLES):
        return _merged(value.abs() <= math.pi, len(distribution.event_shape)).all(-1)
    if isinstance(distribution, Bernoulli):
        return distribution.probs != 1 - value
    if isinstance(distribution, OneHotCategorical):
        return (distribution.probs * value).sum(-1) > 0
    if isinstance(distribution, Categorical):
        index, probs = torch.where(inside, value, 0).long()[..., None], distribution.probs
        shape = torch.broadcast_shapes(index.shape[:-1], probs.shape[:-1])
        return probs.expand(*shape, -1).gather(-1, index.expand(*shape, 1))[..., 0] > 0
    return inside


def _merged(tensor: Tensor, num_dims: int) -> Tensor:
    """Its last `num_dims` dimensions as one, which is added if that is none."""
    return tensor[..., None].flatten(max(0, tensor.ndim - num_dims))
