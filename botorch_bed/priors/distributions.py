"""Priors given as torch, Pyro or frozen SciPy distributions."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import (
    ComposeTransform,
    Distribution,
    Independent,
    Transform,
    TransformedDistribution,
    biject_to,
)

from botorch_bed.errors import InputError
from botorch_bed.priors.base import Prior, column_names
from botorch_bed.priors.draws import DrawsPrior, checked_names
from botorch_bed.seeding import seeded, split_seed


def as_prior(prior: Any, names: Sequence[str] | None = None) -> Prior:
    """A dict of named distributions, one joint distribution, or an array of draws, as a `Prior`."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return NamedPrior(prior, names)
    if isinstance(prior, Distribution) or hasattr(prior, "rvs"):
        return NamedPrior({"theta": prior}, names)
    if isinstance(prior, pd.DataFrame):
        return DrawsPrior(prior, names or list(map(str, prior.columns)))
    return DrawsPrior(prior, names)


class NamedPrior(Prior):
    """Independent blocks of parameters, side by side in the order given."""

    def __init__(self, blocks: Mapping[str, Any], names: Sequence[str] | None = None) -> None:
        self.blocks = [_as_block(name, block) for name, block in blocks.items()]
        self.sizes = [block.sample(3, seed=0).shape[1] for block in self.blocks]
        pairs = zip(blocks, self.sizes, strict=True)
        own = [column for name, size in pairs for column in column_names(str(name), size)]
        super().__init__(own if names is None else checked_names(names, len(own)))
        self.has_density = all(block.has_density for block in self.blocks)
        self.normalized = self.has_density and all(block.normalized for block in self.blocks)
        self.device = self.blocks[0].device

    def sample(self, count: int, seed: int) -> Tensor:
        draws = [block.sample(count, split_seed(seed, i)) for i, block in enumerate(self.blocks)]
        return torch.cat(draws, 1)

    def log_prob(self, theta: Tensor) -> Tensor:
        if not self.has_density:
            return super().log_prob(theta)
        parts = theta.reshape(-1, self.dim).split(self.sizes, 1)
        terms = [block.log_prob(part) for block, part in zip(self.blocks, parts, strict=True)]
        return torch.stack(terms).sum(0).reshape(theta.shape[:-1])


def _as_block(name: str, block: Any) -> "Prior | _TorchBlock | _ScipyBlock":
    if isinstance(block, Prior):
        return block
    if isinstance(block, Distribution):
        return _TorchBlock(block)
    if hasattr(block, "rvs") and callable(block):
        raise InputError(
            f"The prior of {name!r} is a family of distributions. Call it with its arguments, "
            "as in norm(0, 1)."
        )
    if hasattr(block, "rvs"):
        return _ScipyBlock(block)
    raise InputError(
        f"Expected the prior of {name!r} to be a torch, Pyro or frozen SciPy distribution, such as "
        f"Normal(0.0, 1.0), but got {block!r}. Put a known constant inside the simulator."
    )


class _TorchBlock:
    normalized = True

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = _in_float64(distribution)
        with seeded(0):
            self.example = self.distribution.sample()
        self.device = self.example.device
        self.has_density = fills_its_space(self.distribution)

    def sample(self, count: int, seed: int) -> Tensor:
        with seeded(seed):
            draws = self.distribution.sample((count,))
        return draws.reshape(count, -1).to("cpu", torch.float64)

    def log_prob(self, theta: Tensor) -> Tensor:
        values = theta.to(self.device).reshape(len(theta), *self.example.shape)
        inside = _is_supported(self.distribution, values)
        keep = inside.reshape(-1, *[1] * self.example.ndim)
        log_prob = self.distribution.log_prob(torch.where(keep, values, self.example))
        return log_prob.reshape(len(theta), -1).sum(1).masked_fill(~inside, -torch.inf).cpu()


class _ScipyBlock:
    normalized = True
    device = torch.device("cpu")

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.density = getattr(distribution, "logpdf", None) or getattr(
            distribution, "logpmf", None
        )
        self.shape = np.shape(distribution.rvs(random_state=0))
        draws = self.sample(1000, seed=0)
        # Draws on a simplex, say, have no density over the whole of their columns.
        spans = torch.linalg.matrix_rank((draws - draws.mean(0)) / draws.std(0).clamp_min(1e-300))
        self.has_density = self.density is not None and int(spans) == draws.shape[1]

    def sample(self, count: int, seed: int) -> Tensor:
        # Univariate families take the full shape as size; multivariate ones append their own.
        size = (count, *self.shape) if hasattr(self.distribution, "dist") else count
        draws = self.distribution.rvs(size=size, random_state=np.random.default_rng(seed))
        return torch.as_tensor(draws, dtype=torch.float64).reshape(count, -1)

    def log_prob(self, theta: Tensor) -> Tensor:
        assert self.density is not None
        values = self.density(theta.detach().numpy().reshape(len(theta), *self.shape))
        return torch.as_tensor(values, dtype=torch.float64).reshape(len(theta), -1).sum(1)


def _is_supported(distribution: Distribution, values: Tensor) -> Tensor:
    """For each of n values. A transformed distribution declares only its last transform's range."""
    inside = distribution.support.check(values).reshape(len(values), -1).all(1)  # type: ignore[union-attr]
    if isinstance(distribution, TransformedDistribution):
        values = ComposeTransform(distribution.transforms).inv(values)
    if isinstance(distribution, TransformedDistribution | Independent):
        inside &= _is_supported(distribution.base_dist, values)
    return inside


def fills_its_space(distribution: Any) -> bool:
    """False for a support of lower dimension, such as a simplex, or one that is not declared."""
    try:
        if distribution.support.is_discrete:
            return True
        shape = distribution.batch_shape + distribution.event_shape
        return biject_to(distribution.support).inverse_shape(shape) == shape
    except NotImplementedError:
        return False


def _in_float64(value: Any) -> Any:
    """A copy whose draws keep their precision, which float32 loses beside a large offset."""
    if isinstance(value, Tensor):
        return value.detach().double() if value.is_floating_point() else value
    if isinstance(value, list):
        return [_in_float64(item) for item in value]
    if isinstance(value, Distribution | Transform) and not isinstance(value, torch.nn.Module):
        clone = copy.copy(value)
        clone.__dict__.update({key: _in_float64(item) for key, item in vars(clone).items()})
        return clone
    return value
