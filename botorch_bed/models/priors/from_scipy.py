"""One SciPy distribution as a prior: a frozen one, or one of its newer random variables."""

import math
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Dirichlet, biject_to

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.models.priors.block import Block
from botorch_bed.models.priors.densities import log_density
from botorch_bed.models.priors.states import (
    MOST_STATES,
    counted_states,
    evened,
    nearest_states,
    with_every_state,
)
from botorch_bed.models.priors.supports import Line, Steps, Support, Surface

_FAMILIES = (stats.rv_continuous, stats.rv_discrete)
# SciPy's other joint distributions lie on a sphere, a simplex or some such surface, or are counts.
_FILLING = ("multivariate_normal", "multivariate_t", "matrix_", "normal_inverse_gamma")


def scipy_block(name: str, distribution: Any) -> Block | None:
    """`None` for anything that is not written in SciPy's manner."""
    if isinstance(distribution, _FAMILIES) and _is_complete(distribution):
        distribution = distribution()
    is_variable = hasattr(distribution, "sample") and hasattr(distribution, "icdf")
    if not (is_variable or hasattr(distribution, "rvs")):
        return None
    if callable(distribution):
        raise InputError(
            f"The prior of {name!r} is a family of distributions. Call it with its arguments, "
            "as in norm(0, 1)."
        )
    if is_variable:
        return _Variable(name, distribution)
    return (_Frozen if hasattr(distribution, "dist") else _Joint)(name, distribution)


def _is_complete(family: Any) -> bool:
    """Whether it was made from its own table or formula, as by `rv_discrete(values=)`."""
    return family.numargs == 0 and getattr(stats, str(family.name), None) is not family


class _ScipyBlock(Block):
    def __init__(self, name: str, distribution: Any) -> None:
        self.distribution = distribution
        self.state_values: Tensor | None = None
        example = np.asarray(self.draw(None, np.random.default_rng(0)))
        if np.iscomplexobj(example):
            raise InputError(f"The prior of {name!r} gives complex numbers. Use real parameters.")
        self.shape = example.shape
        super().__init__(name, example.size)

    def draw(self, count: int | None, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def log_terms(self, values: np.ndarray) -> Any:
        raise NotImplementedError

    def sample(self, count: int, seed: int) -> Tensor:
        draws = np.asarray(self.draw(count, np.random.default_rng(seed)), dtype=np.float64)
        return torch.tensor(draws).reshape(count, self.dim)

    def density(self, theta: Tensor) -> Tensor:
        return self._terms(theta.reshape(-1, *self.shape)).reshape(len(theta), -1).sum(1)

    def declared_states(self, theta: Tensor) -> Tensor | None:
        return None if self.state_values is None else nearest_states(theta, self.state_values)

    def covered(self, theta: Tensor, seed: int, share: float) -> tuple[Tensor, Tensor]:
        assert self.state_values is not None
        values, states = (part.reshape(-1, *self.shape) for part in (theta, self.state_values))
        with seeded(split_seed(seed, "states")):
            values, log_weights = with_every_state(values, states, self._terms, share)
        return values.reshape(theta.shape), log_weights.reshape(theta.shape).sum(1)

    def _counts(self, draws: Tensor) -> list[Support]:
        found = counted_states(draws.reshape(-1, *self.shape), self._terms)
        self.state_values = None if found is None else found.reshape(len(found), -1)
        return [Steps()] * self.dim

    def _terms(self, values: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            return torch.tensor(self.log_terms(values.detach().numpy()), dtype=torch.float64)


class _Frozen(_ScipyBlock):
    """A family of one variable with its arguments, which may be arrays."""

    def draw(self, count: int | None, rng: np.random.Generator) -> Any:
        size = None if count is None else (count, *self.shape)
        return self.distribution.rvs(size=size, random_state=rng)

    def log_terms(self, values: np.ndarray) -> Any:
        if isinstance(self.distribution.dist, stats.rv_discrete):
            return self.distribution.logpmf(values)
        terms = self.distribution.logpdf(values)
        return np.where(abs(values) <= math.pi, terms, -np.inf) if self._is_angle else terms

    def declared_supports(self, draws: Tensor) -> list[Support] | None:
        family = self.distribution.dist
        if self._is_angle:
            # Its draws are wrapped to one turn, and only at scale 1 is that the density's period.
            turn = self.distribution.logpdf(1.0 + math.tau) - self.distribution.logpdf(1.0)
            return [Line(math.tau)] * self.dim if np.allclose(turn, 0) else None
        if not isinstance(family, stats.rv_discrete):
            return [Line()] * self.dim
        if not hasattr(family, "xk"):
            return self._counts(draws)
        shifts = np.ravel(self.distribution.support()[0]) - family.xk.min()
        values = torch.tensor(family.xk[family.pk > 0][:, None] + shifts, dtype=torch.float64)
        self.state_values = values if len(values) <= MOST_STATES else None
        return [Steps(column.contiguous()) for column in values.T]

    @property
    def _is_angle(self) -> bool:
        return self.distribution.dist.name == "vonmises"


class _Variable(_ScipyBlock):
    """A random variable such as `stats.Normal()`, one made from it, or a `stats.Mixture`."""

    def draw(self, count: int | None, rng: np.random.Generator) -> Any:
        return self.distribution.sample(() if count is None else count, rng=rng)

    def log_terms(self, values: np.ndarray) -> Any:
        return (self.distribution.logpmf if self._is_count else self.distribution.logpdf)(values)

    def declared_supports(self, draws: Tensor) -> list[Support] | None:
        return self._counts(draws) if self._is_count else [Line()] * self.dim

    def declared_states(self, theta: Tensor) -> Tensor | None:
        if not hasattr(mixture := self.distribution, "components"):
            return super().declared_states(theta)
        with np.errstate(all="ignore"):
            terms = np.hstack([part.logpdf(theta.numpy()) for part in mixture.components])
            return torch.tensor((terms + np.log(mixture.weights)).argmax(1, keepdims=True))

    def covered(self, theta: Tensor, seed: int, share: float) -> tuple[Tensor, Tensor]:
        if not hasattr(mixture := self.distribution, "components"):
            return super().covered(theta, seed, share)
        weights = evened(torch.tensor(mixture.weights), share).numpy()
        even = type(mixture)(mixture.components, weights=weights)
        values = even.sample((len(theta), 1), rng=np.random.default_rng(seed))
        log_weights = mixture.logpdf(values) - even.logpdf(values)
        return torch.tensor(values), torch.tensor(log_weights[:, 0])

    @property
    def _is_count(self) -> bool:
        return any(
            kind.__name__ == "DiscreteDistribution" for kind in type(self.distribution).mro()
        )


class _Joint(_ScipyBlock):
    """A distribution of several variables, or an object of the user's with `rvs` and `logpdf`."""

    def draw(self, count: int | None, rng: np.random.Generator) -> Any:
        draws = self.distribution.rvs(size=count or 2, random_state=rng)
        draws = np.stack(draws, -1) if isinstance(draws, tuple) else draws
        return draws[0] if count is None else draws

    def log_terms(self, values: np.ndarray) -> Any:
        if self._kind.startswith("dirichlet"):
            # SciPy's own raises an error for a value that rounding has taken off the simplex.
            shares = Dirichlet(torch.tensor(self.distribution.alpha).double(), validate_args=False)
            return log_density(shares, torch.tensor(values)).numpy()
        if self._kind.startswith("normal_inverse_gamma"):
            return self.distribution.logpdf(*np.moveaxis(values, -1, 0))
        return (getattr(self.distribution, "logpdf", None) or self.distribution.logpmf)(values)

    def declared_supports(self, draws: Tensor) -> list[Support] | None:
        if self._kind.startswith("dirichlet"):
            return [Surface(biject_to(Dirichlet.support), torch.Size(self.shape))]
        is_scipy = type(self.distribution).__module__.startswith("scipy.")
        scaled = (draws - draws.mean(0)) / draws.std(0).clamp_min(1e-300)
        # A singular covariance puts even a normal distribution on a surface.
        if torch.linalg.matrix_rank(scaled, rtol=1e-7) < self.dim or (
            is_scipy and not self._kind.startswith(_FILLING)
        ):
            return None
        return [Line() if hasattr(self.distribution, "logpdf") else Steps()] * self.dim

    @property
    def _kind(self) -> str:
        return type(self.distribution).__name__
