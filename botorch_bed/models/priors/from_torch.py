"""One torch or Pyro distribution as a prior."""

import copy
import math
from functools import partial
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    MixtureSameFamily,
    OneHotCategorical,
    Transform,
    TransformedDistribution,
    biject_to,
)
from torch.distributions.transforms import _InverseTransform

from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.models.priors.base import check_size
from botorch_bed.models.priors.block import Block
from botorch_bed.models.priors.densities import (
    ANGLES,
    component_terms,
    is_supported,
    log_density,
    parts,
    unwrapped,
)
from botorch_bed.models.priors.states import (
    MOST_STATES,
    counted_states,
    evened,
    nearest_states,
    with_every_state,
)
from botorch_bed.models.priors.supports import Line, Steps, Support, Surface

# What these call log_prob is not the density of their draws.
_WITHOUT_DENSITY = (
    dist.Delta,
    dist.Empirical,
    dist.MaskedDistribution,
    dist.MaskedMixture,
    dist.RelaxedBernoulliStraightThrough,
    dist.RelaxedOneHotCategoricalStraightThrough,
)


class TorchBlock(Block):
    def __init__(self, name: str, distribution: Distribution) -> None:
        self.shape = torch.Size([*distribution.batch_shape, *distribution.event_shape])
        check_size(self.shape.numel())
        self.distribution = _in_float64(distribution)
        with seeded(0):
            self.example = self.distribution.sample()
        self.device = self.example.device
        self.state_values: Tensor | None = None
        super().__init__(name, self.shape.numel())

    def sample(self, count: int, seed: int) -> Tensor:
        with seeded(seed):
            draws = self.distribution.sample(torch.Size([count]))
        return draws.reshape(count, self.shape.numel()).to("cpu", torch.float64)

    def declared_supports(self, draws: Tensor) -> list[Support] | None:
        pieces, inner = list(parts(self.distribution)), unwrapped(self.distribution)
        if any(map(_hides_atoms, pieces)):
            return None
        core = unwrapped(getattr(inner, "component_distribution", inner))
        if not core.support.is_discrete:
            transform, shape = biject_to(core.support), core.batch_shape + core.event_shape
            if transform.inverse_shape(shape) != shape:
                return [Surface(transform, self.shape)]
            return [Line(math.tau if isinstance(core, ANGLES) else 0.0)] * self.shape.numel()
        if isinstance(inner, Bernoulli | Categorical | OneHotCategorical):
            count = inner.probs.shape[-1] if isinstance(inner, Categorical) else 2
            values = torch.arange(count, dtype=torch.float64)
            if count <= MOST_STATES:
                self.state_values = values[:, None].expand(-1, self.shape.numel())
            return [Steps(values)] * self.shape.numel()
        if core.event_shape:  # counts with a fixed total, trees, matchings
            return None
        if not isinstance(inner, MixtureSameFamily):
            found = counted_states(draws.reshape(-1, *self.shape), partial(self._terms, inner))
            self.state_values = None if found is None else found.reshape(len(found), -1)
        return [Steps()] * self.shape.numel()

    def density(self, theta: Tensor) -> Tensor:
        values = theta.to(self.device).reshape(len(theta), *self.shape)
        supported = is_supported(self.distribution, values, as_drawn=True)
        inside = supported.reshape(len(theta), -1).all(1)
        safe = torch.where(inside.reshape(-1, *[1] * len(self.shape)), values, self.example)
        terms = self._terms(self.distribution, safe)
        return terms.reshape(len(theta), -1).sum(1).masked_fill(~inside.cpu(), -torch.inf)

    def declared_states(self, theta: Tensor) -> Tensor | None:
        if isinstance(inner := unwrapped(self.distribution), MixtureSameFamily):
            values = theta.to(self.device).reshape(len(theta), *self.shape)
            terms = component_terms(inner, values, as_drawn=True)
            return terms.argmax(-1).reshape(len(theta), -1).cpu()
        return None if self.state_values is None else nearest_states(theta, self.state_values)

    def covered(self, theta: Tensor, seed: int, share: float) -> tuple[Tensor, Tensor]:
        with seeded(split_seed(seed, "states")):
            values = theta.reshape(len(theta), *self.shape)
            values, log_weights = self.cover_under(self.distribution, values, share)
        return values.reshape(theta.shape), log_weights.reshape(len(theta), -1).sum(1)

    def cover_under(self, distribution: Any, values: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Change draws of a `distribution` like this one, so that no state is rare among them."""
        inner, values = unwrapped(distribution), values.to("cpu", torch.float64)
        if isinstance(inner, MixtureSameFamily):
            weights = Categorical(evened(inner.mixture_distribution.probs, share))
            even = MixtureSameFamily(weights, inner.component_distribution, validate_args=False)
            batch_shape = values.shape[: values.ndim - len(inner.event_shape)]
            values = even.expand(batch_shape).sample().to("cpu", torch.float64)
            return values, self._terms(inner, values) - self._terms(even, values)
        if isinstance(inner, OneHotCategorical):
            count, chosen = values.shape[-1], values.argmax(-1)
            terms = partial(self._terms, Categorical(inner.probs, validate_args=False))
            chosen, log_weights = with_every_state(
                chosen, torch.arange(count).double(), terms, share * count
            )
            return torch.eye(count, dtype=torch.float64)[chosen.long()], log_weights
        assert self.state_values is not None
        states = self.state_values.reshape(-1, *self.shape)
        return with_every_state(values, states, partial(self._terms, inner), share)

    def _terms(self, distribution: Any, values: Tensor) -> Tensor:
        return log_density(distribution, values.to(self.device), as_drawn=True).cpu()


def _hides_atoms(distribution: Any) -> bool:
    """Whether it declares a density, though some single values have a probability of their own."""
    if isinstance(distribution, _WITHOUT_DENSITY):
        return True
    if isinstance(distribution, dist.ZeroInflatedDistribution):
        return not distribution.support.is_discrete
    return isinstance(distribution, TransformedDistribution) and bool(
        distribution.base_dist.support.is_discrete  # type: ignore[union-attr]
    )


def _in_float64(value: Any) -> Any:
    """A copy whose draws keep their precision, which float32 loses beside a large offset."""
    if isinstance(value, Tensor):
        return value.detach().double() if value.is_floating_point() else value
    if isinstance(value, list):
        return [_in_float64(item) for item in value]
    if isinstance(value, _InverseTransform):
        return _in_float64(value.inv).inv
    if isinstance(value, Distribution | Transform) and not isinstance(value, torch.nn.Module):
        clone = copy.copy(value)
        # A cached inverse is made again, and a step outside the support is no error.
        vars(clone)["_inv" if isinstance(value, Transform) else "_validate_args"] = None
        vars(clone).update({key: _in_float64(item) for key, item in vars(clone).items()})
        return clone
    return value
