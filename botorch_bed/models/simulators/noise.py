"""An instrument's noise, for a solver that has none of its own."""

from collections.abc import Callable
from contextlib import suppress
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, TransformedDistribution, constraints

from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.precision import in_best_precision
from botorch_bed.core.seeding import seeded, split_seed

_IMPOSSIBLE = 30.0  # nats
_ONE_SD = 0.8413  # the normal quantile


class Noise:
    """Calls `function(mean, theta)`, which gives the outcomes' distribution.

    `mean` is `n x q`, or `n x q x m` for several outcomes, and theta is `n x p`. The methods take
    and give `n x q x m` values.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Distribution]) -> None:
        if isinstance(function, Distribution) or not callable(function):
            raise InputError(
                "Expected noise to be a function that gives a torch distribution, such as "
                f"lambda mean, theta: Normal(mean, 0.1), but got {function!r}."
            )
        self.function = function

    def sample(self, mean: Tensor, theta: Tensor, seed: int) -> Tensor:
        """Where the solver has failed, so has the outcome."""
        if (failed := mean.isnan()).all():
            return mean
        given = self._at(mean.masked_fill(failed, mean.detach().nanmedian()), theta)
        with seeded(split_seed(seed, "noise")):
            y = given.rsample() if given.has_rsample else given.sample()
        return y.double().reshape(mean.shape).masked_fill(failed, torch.nan)

    def log_prob(self, y: Tensor, mean: Tensor, theta: Tensor, *, soft: bool = False) -> Tensor:
        """`... x n` log densities of `... x n x q x m` outcomes, where their n may be 1.

        With `soft`, an impossible outcome is only very unlikely, and more so the further it is, so
        that a search for the thetas that explain it has a slope to follow.
        """
        given, values = self._at(mean, theta), y.squeeze(-1)
        terms = _unchecked(given).log_prob(values).double().nan_to_num(-torch.inf, None, -torch.inf)
        terms = terms.masked_fill(~_is_possible(given, values), -torch.inf)
        if soft and (impossible := terms.isneginf()).any():
            centre, variance = _moments(given)
            distance = ((values - centre).square() / variance.clamp_min(1e-12)).reshape(
                *terms.shape, -1
            )
            terms = terms.where(~impossible, -_IMPOSSIBLE * (1 + distance.sum(-1)))
        return terms.reshape(*y.shape[:-3], len(mean), -1).sum(-1)

    def is_by_row(self, mean: Tensor, theta: Tensor) -> bool:
        """Whether each row has a distribution of its own."""
        return len(self._at(mean, theta).batch_shape) > 1

    def geometry(self, mean: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
        """`n x q x r` positions, the outcomes' centres first, and the metric of each."""
        given = self._at(mean, theta)
        centre, variance = (part.double().reshape(mean.shape) for part in _moments(given))
        variance = variance.clamp_min(1e-300)
        # A count's variance follows from its mean, and so tells nothing more.
        if _support(given).is_discrete:
            return centre, 1 / variance.clamp_min(1e-6)
        positions = torch.cat([centre, variance.log() / 2], 2)
        return positions, torch.cat([1 / variance, torch.full_like(variance, 2.0)], 2)

    def resolution(self, mean: Tensor, theta: Tensor) -> Tensor:
        """The change in each of the solver's values that would move its outcome by one sd."""
        # Towards the middle, so that a rate stays positive and a probability below 1.
        step = 1e-4 * (mean.mean((0, 1)) - mean)
        (before, metric), (after, _) = self.geometry(mean, theta), self.geometry(mean + step, theta)
        change = ((after - before).square() * metric).unflatten(2, (-1, mean.shape[2])).sum(2)
        return (step.abs() / change.sqrt()).nan_to_num(torch.inf)

    def _at(self, mean: Tensor, theta: Tensor) -> Distribution:
        shape = mean.squeeze(2).shape
        try:
            given = in_best_precision(
                lambda dtype: self.function(
                    mean.squeeze(2).to(dtype, copy=True), theta.to(dtype, copy=True)
                )
            )
        except Exception as error:
            raise SimulatorError(
                f"noise failed with {shorten(repr(error), 200)}, given means of shape "
                f"{tuple(shape)} from {mean.min():.4g} to {mean.max():.4g}, and thetas of shape "
                f"{tuple(theta.shape)}. Noise in proportion to a mean that can be 0 needs a floor, "
                "as in Normal(mean, 0.01 + 0.1 * mean.abs())."
            ) from error
        if not isinstance(given, Distribution):
            raise SimulatorError(
                "Expected noise to return a torch distribution, such as Normal(mean, 0.1), but "
                f"got {type(given).__name__}."
            )
        if given.batch_shape + given.event_shape != shape or not given.batch_shape:
            raise SimulatorError(
                f"Expected noise to return a distribution of the outcomes, of shape {tuple(shape)} "
                f"as the mean is, but got {given!r}. Centre it on the mean, as in "
                "Normal(mean, 0.1), and take a parameter as theta[:, :1]."
            )
        return given


def _unchecked(given: Distribution) -> Distribution:
    """An impossible outcome has a density of 0, and is no error."""
    given._validate_args = False
    for name in ("base_dist", "component_distribution"):
        if hasattr(given, name):
            _unchecked(getattr(given, name))
    return given


def _is_possible(given: Distribution, values: Tensor) -> Tensor:
    """A transformed distribution declares its transforms' range, which may be too wide."""
    possible = _support(given).check(values)
    if isinstance(given, TransformedDistribution) and not given.event_shape:
        for transform in reversed(given.transforms):
            values = transform.inv(values)
        return possible & _is_possible(given.base_dist, values)
    return possible


def _support(given: Distribution) -> constraints.Constraint:
    with suppress(NotImplementedError):
        if given.support is not None:
            return given.support
    return constraints.independent(constraints.real, len(given.event_shape))


def _moments(given: Any) -> tuple[Tensor, Tensor]:
    """Its mean and its variance, or what stands for them where its tails are too heavy."""
    with suppress(NotImplementedError):
        if given.variance.isfinite().all():
            return given.mean, given.variance
    with suppress(NotImplementedError):
        low, middle, high = (given.icdf(torch.tensor(u)) for u in (1 - _ONE_SD, 0.5, _ONE_SD))
        return middle, (high - low).square() / 4
    if hasattr(given, "loc") and hasattr(given, "scale"):
        return given.loc, given.scale.square()
    raise SimulatorError(
        f"The noise, a {type(given).__name__}, has neither a variance nor quantiles. Draw it in "
        "the simulator, and leave out noise=."
    )
