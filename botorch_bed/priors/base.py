"""What every belief about theta offers, whether a user's prior or a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from botorch_bed.errors import InputError
from botorch_bed.limits import MAX_PARAMETERS, check_count
from botorch_bed.warp import Warp


class Prior(ABC):
    """A distribution over rows of `p` named parameters, as float64 CPU tensors.

    `has_density` says that `log_prob` works, and `normalized` that it also integrates to one.
    """

    has_density = False
    normalized = False
    device = torch.device("cpu")
    num_atoms = float("inf")  # how many draws stand in for it, which limits what can be learned

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.dim = check_count("the number of parameters", len(self.names), MAX_PARAMETERS)
        if len(set(self.names)) < self.dim:
            raise InputError(f"Expected a different name for each parameter, but got {self.names}.")

    @abstractmethod
    def sample(self, count: int, seed: int) -> Tensor:
        """`count x p` draws."""

    def log_prob(self, theta: Tensor) -> Tensor:
        """Log density of `... x p` rows, and -inf outside the support."""
        raise InputError(
            "This prior has no density. Give it as distributions, or use a contrastive bound "
            "and resampling, which need none."
        )

    @cached_property
    def reference_draws(self) -> Tensor:
        """Fixed draws, from which scales are read."""
        draws = self.sample(4096, seed=0)
        for name, column in zip(self.names, draws.T, strict=True):
            if not column.isfinite().all():
                raise InputError(f"The prior of {name!r} gives NaN or inf. Check its arguments.")
        return draws

    @cached_property
    def warp(self) -> Warp:
        """Takes theta to roughly standard normal coordinates."""
        return Warp.fit(self.reference_draws)

    @cached_property
    def discrete(self) -> Tensor:
        """Which parameters take separate values, and so cannot be moved by a small step."""
        return discrete_columns(self.reference_draws)

    def distance(self, theta: Tensor) -> Tensor:
        """Squared Mahalanobis distance of `n x p` rows from the middle, in warped coordinates."""
        warped = self.warp(self.reference_draws)
        offsets = self.warp(theta) - warped.mean(0)
        return ((offsets @ torch.linalg.pinv(torch.atleast_2d(warped.T.cov()))) * offsets).sum(1)

    def warped_log_prob(self, warped: Tensor) -> Tensor:
        """Log density in the coordinates of `warp`, for a prior without discrete parameters."""
        theta = self.warp.inverse(warped)
        log_prob = self.log_prob(theta) - self.warp.log_slope(theta).sum(-1)
        return log_prob.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def discrete_columns(draws: Tensor) -> Tensor:
    """Which columns hold few distinct values, or whole numbers that often recur."""
    counts = torch.tensor([len(column.unique()) for column in draws.T])
    whole = (draws == draws.round()).all(0)
    return (counts <= 12) | (whole & (counts < len(draws) / 4))


def column_names(name: str, size: int) -> list[str]:
    """Names for the entries of a parameter with `size` of them."""
    return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
