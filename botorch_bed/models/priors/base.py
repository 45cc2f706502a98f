"""What every belief about theta offers, whether a user's prior or a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_PARAMETERS, check_count
from botorch_bed.core.warp import Warp, correlation_root
from botorch_bed.models.priors.states import STATES_SHARE
from botorch_bed.models.priors.supports import Drawn, Line, Steps, Support

_NUM_REFERENCE_DRAWS = 4096
FAR_OUT, _NUM_CORNERS = 8.0, 256  # in warped coordinates
_MOST_LEVELS = 32
_RARE = 0.2  # a state's probability, over the share of covering draws that it gets


class Prior(ABC):
    """A distribution over rows of `p` named parameters, as float64 CPU tensors.

    `has_density` says that `log_prob` works, and `normalized` that it also integrates to one.
    `supports` lie side by side along the columns.
    """

    has_density = False
    normalized = False
    device = torch.device("cpu")
    num_atoms = float("inf")  # how many draws stand in for it, which limits what can be learned

    def __init__(self, names: Sequence[str], supports: Sequence[Support] | None = None) -> None:
        self.names = tuple(names)
        self.dim = check_size(len(self.names))
        if len(set(self.names)) < self.dim:
            raise InputError(f"Expected a different name for each parameter, but got {self.names}.")
        self.supports = tuple(supports or [Drawn(self.dim)])

    @abstractmethod
    def sample(self, count: int, seed: int) -> Tensor:
        """`count x p` draws."""

    def log_prob(self, theta: Tensor) -> Tensor:
        """Log density of `... x p` rows, and -inf outside the support."""
        if not self.has_density:
            raise InputError(
                "This prior has no density. Give it as distributions, or use a contrastive bound "
                "and resampling, which need none."
            )
        return self.log_mass(theta.reshape(-1, self.dim)).reshape(theta.shape[:-1])

    def log_mass(self, theta: Tensor) -> Tensor:
        """Log density of `n x p` rows over their supports, leaving out those that are `Drawn`."""
        return torch.zeros(len(theta), dtype=torch.float64)

    def states(self, theta: Tensor) -> Tensor:
        """`n x J` indices: the state of each of the J parts of theta that have states."""
        return torch.zeros(len(theta), 0, dtype=torch.long)

    def cover(self, count: int, seed: int, share: float | None = None) -> tuple[Tensor, Tensor]:
        """Draws in which no state is rare, and the log weights that make them the prior's.

        `share` of the draws of each part take a state at random.
        """
        return self.sample(count, seed), torch.zeros(count, dtype=torch.float64)

    def in_play(self, theta: Tensor) -> Tensor:
        """Which entries of `n x p` theta mean anything: not those of a rival model."""
        return torch.ones(theta.shape, dtype=torch.bool)

    def spans(self) -> Iterator[tuple[Support, slice]]:
        """Each support, with its columns."""
        start = 0
        for support in self.supports:
            yield support, slice(start, start := start + support.size)

    def columns_of(self, kind: type) -> Tensor:
        """A flag for each parameter whose support is of this kind."""
        return torch.tensor([isinstance(s, kind) for s in self.supports for _ in range(s.size)])

    @cached_property
    def num_stated(self) -> int:
        return self.states(self.reference_draws[:1]).shape[1]

    def share_each(self, share: float | None) -> float:
        return STATES_SHARE / max(1, self.num_stated) if share is None else share

    @property
    def covering(self) -> "Prior":
        """The distribution of `cover`'s draws: where to learn a likelihood."""
        return self._covering if self.num_stated else self

    @cached_property
    def _covering(self) -> "Prior":
        return _Covering(self)

    @cached_property
    def has_rare_states(self) -> bool:
        """Whether something trained on plain draws may have seen too little of a state."""
        return bool(self.num_stated and self.cover(_NUM_REFERENCE_DRAWS, 0)[1].exp().min() < _RARE)

    @cached_property
    def reference_draws(self) -> Tensor:
        """Fixed draws, from which scales are read."""
        draws = self.sample(_NUM_REFERENCE_DRAWS, seed=0)
        for name, column in zip(self.names, draws.T, strict=True):
            if not column.isfinite().all():
                raise InputError(f"The prior of {name!r} gives NaN or inf. Check its arguments.")
        return draws

    @cached_property
    def warp(self) -> Warp:
        """Takes theta to roughly standard normal coordinates."""
        return Warp.fit(self.covering.reference_draws)

    @cached_property
    def safe_reach(self) -> float:
        """How far out, in every warped coordinate at once, it is known to have a density."""
        corners = self.warp(self.reference_draws[:_NUM_CORNERS]).sign()
        safe = (r for r in (FAR_OUT, 5.0) if self.warped_log_prob(r * corners).isfinite().all())
        return next(safe, 0.0)

    @cached_property
    def correlation_root(self) -> Tensor:
        """Symmetric: it takes independent standard normals to about the warped draws."""
        return correlation_root(self.warp(self.covering.reference_draws))

    @cached_property
    def discrete(self) -> Tensor:
        """Which parameters take separate values. Draws decide only where nothing is declared."""
        undeclared = ~(self.columns_of(Line) | (declared := self.columns_of(Steps)))
        if not undeclared.any():
            return declared
        return declared | (undeclared & discrete_columns(self.covering.reference_draws))

    @cached_property
    def levels(self) -> list[list[float]]:
        """The values of each discrete parameter that has few, and an empty list for each other."""
        if not self.discrete.any():
            return [[] for _ in self.names]
        return few_levels(self.covering.reference_draws, self.discrete)

    @cached_property
    def listed(self) -> Tensor:
        """Which parameters have `levels`. To a network, any other is smooth."""
        return torch.tensor([bool(values) for values in self.levels])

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


class _Covering(Prior):
    def __init__(self, prior: Prior) -> None:
        super().__init__(prior.names)
        self.prior, self.device = prior, prior.device

    def sample(self, count: int, seed: int) -> Tensor:
        return self.prior.cover(count, seed)[0]

    @cached_property
    def discrete(self) -> Tensor:
        return self.prior.discrete


def discrete_columns(draws: Tensor) -> Tensor:
    """Which columns hold few distinct values, or whole numbers that often recur."""
    counts = torch.tensor([len(column.unique()) for column in draws.T])
    whole = (draws == draws.round()).all(0)
    return (counts <= 12) | (whole & (counts < len(draws) / 4))


def few_levels(draws: Tensor, discrete: Tensor) -> list[list[float]]:
    """The distinct values of each discrete column that has few, and an empty list for the rest."""
    pairs = zip((column.unique().tolist() for column in draws.T), discrete, strict=True)
    return [values if flag and len(values) <= _MOST_LEVELS else [] for values, flag in pairs]


def check_size(count: int) -> int:
    return check_count("the number of parameters", count, MAX_PARAMETERS)


def column_names(name: str, size: int) -> list[str]:
    """Names for the entries of a parameter with `size` of them."""
    return [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
