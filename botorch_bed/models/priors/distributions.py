"""Priors given as torch, Pyro or SciPy distributions, alone or side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Distribution

from botorch_bed.core.errors import BedError, InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.models.priors.base import Prior, check_size, column_names
from botorch_bed.models.priors.draws import DrawsPrior, checked_names
from botorch_bed.models.priors.from_scipy import scipy_block
from botorch_bed.models.priors.from_torch import TorchBlock


def as_prior(prior: Any, names: Sequence[str] | None = None) -> Prior:
    """A dict of named distributions, one joint distribution, or an array of draws, as a `Prior`."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return NamedPrior(prior, names)
    if isinstance(prior, pd.DataFrame):
        return DrawsPrior(prior, names or list(map(str, prior.columns)))
    if any(hasattr(prior, method) for method in ("rvs", "icdf", "log_prob", "logpdf", "logpmf")):
        return NamedPrior({"theta": prior}, names)
    return DrawsPrior(prior, names)


class NamedPrior(Prior):
    """Independent blocks of parameters, side by side in the order given."""

    def __init__(self, blocks: Mapping[str, Any], names: Sequence[str] | None = None) -> None:
        check_size(len(blocks))
        self.blocks = [_as_block(str(name), block) for name, block in blocks.items()]
        self.sizes = [block.dim for block in self.blocks]
        pairs = zip(blocks, self.sizes, strict=True)
        own = [column for name, size in pairs for column in column_names(str(name), size)]
        super().__init__(
            own if names is None else checked_names(names, len(own)),
            [support for block in self.blocks for support in block.supports],
        )
        self.has_density = all(block.has_density for block in self.blocks)
        self.normalized = self.has_density and all(block.normalized for block in self.blocks)
        self.device = self.blocks[0].device

    def sample(self, count: int, seed: int) -> Tensor:
        draws = [block.sample(count, split_seed(seed, i)) for i, block in enumerate(self.blocks)]
        return torch.cat(draws, 1)

    def log_mass(self, theta: Tensor) -> Tensor:
        return torch.stack([block.log_mass(part) for block, part in self._split(theta)]).sum(0)

    def states(self, theta: Tensor) -> Tensor:
        return torch.cat([block.states(part) for block, part in self._split(theta)], 1)

    def in_play(self, theta: Tensor) -> Tensor:
        return torch.cat([block.in_play(part) for block, part in self._split(theta)], 1)

    def cover(self, count: int, seed: int, share: float | None = None) -> tuple[Tensor, Tensor]:
        share = self.share_each(share)
        found = [b.cover(count, split_seed(seed, i), share) for i, b in enumerate(self.blocks)]
        draws, log_weights = zip(*found, strict=True)
        return torch.cat(draws, 1), torch.stack(log_weights).sum(0)

    def _split(self, theta: Tensor) -> list[tuple[Prior, Tensor]]:
        return list(zip(self.blocks, theta.split(self.sizes, 1), strict=True))


class RivalPriors(NamedPrior):
    """The index of a model, then every model's own parameters, which count only under it."""

    def in_play(self, theta: Tensor) -> Tensor:
        owners = torch.arange(-1, len(self.sizes) - 1).repeat_interleave(torch.tensor(self.sizes))
        return super().in_play(theta) & ((owners < 0) | (owners == theta[:, :1]))


def _as_block(name: str, given: Any) -> Prior:
    if isinstance(given, Prior):
        return given
    try:
        is_torch = isinstance(given, Distribution)
        block = TorchBlock(name, given) if is_torch else scipy_block(name, given)
    except BedError:
        raise
    except Exception as error:
        raise InputError(
            f"The prior of {name!r} cannot be drawn from: {type(given).__name__} raised {error!r}. "
            "Check its arguments, choose a proper distribution, or give an array of draws."
        ) from error
    if block is None:
        raise InputError(
            f"Expected the prior of {name!r} to be a torch, Pyro or SciPy distribution that can be "
            f"drawn from, such as Normal(0.0, 1.0), but got {given!r}. Put a known constant inside "
            "the simulator."
        )
    return block
