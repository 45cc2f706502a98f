"""What torch's and SciPy's distributions share as priors: a declaration, held against draws."""

from abc import abstractmethod
from contextlib import suppress

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.models.priors.base import Prior, check_size, column_names
from botorch_bed.models.priors.supports import Drawn, Line, Steps, Support

_NUM_CHECKED, _NUM_SCORED = 1024, 64
_LEAST_EXPLAINED = 0.9  # not all, since a draw can round to the very edge of the support


class Block(Prior):
    """One distribution of `size` numbers. If its declaration fails, it is only drawn from."""

    def __init__(self, name: str, size: int) -> None:
        self.dim = check_size(size)
        draws, supports = self.sample(_NUM_CHECKED, seed=0), None
        if not draws.isfinite().all():
            raise InputError(f"The prior of {name!r} gives NaN or inf. Check its arguments.")
        with suppress(Exception):  # any part of a distribution but its sampler may be missing
            declared = self.declared_supports(draws)
            explained = declared and self.density(draws[:_NUM_SCORED]).isfinite().double().mean()
            supports = declared if explained and explained >= _LEAST_EXPLAINED else None
        super().__init__(column_names(name, size), supports)
        self.is_declared = not isinstance(self.supports[0], Drawn)
        self.has_density = self.normalized = isinstance(self.supports[0], Line | Steps)

    @abstractmethod
    def declared_supports(self, draws: Tensor) -> list[Support] | None:
        """`None` if `density` is not that of the draws on any support that can be moved along."""

    @abstractmethod
    def density(self, theta: Tensor) -> Tensor:
        """The log density of `n x p` rows, and -inf where none can be drawn."""

    @abstractmethod
    def declared_states(self, theta: Tensor) -> Tensor | None:
        """As `states`, or `None` if there are none."""

    @abstractmethod
    def covered(self, theta: Tensor, seed: int, share: float) -> tuple[Tensor, Tensor]:
        """As `cover`, given plain draws."""

    def log_mass(self, theta: Tensor) -> Tensor:
        if not self.is_declared:
            return super().log_mass(theta)
        return self.density(theta).nan_to_num(-torch.inf, torch.inf, -torch.inf)

    def states(self, theta: Tensor) -> Tensor:
        states = self.declared_states(theta) if self.is_declared else None
        return super().states(theta) if states is None else states

    def cover(self, count: int, seed: int, share: float | None = None) -> tuple[Tensor, Tensor]:
        if not self.num_stated:
            return super().cover(count, seed)
        return self.covered(self.sample(count, seed), seed, self.share_each(share))
