"""Outcomes as ranges, so that exact, counted, censored and missed ones are scored alike."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.special import log_ndtr

_LOG_ROOT_TAU = math.log(math.tau) / 2
_FAR = 1e4  # deviations, which stand in for an open end


class Cells(NamedTuple):
    """Each value lies from `low` to `high`. They are equal if it is exact, and open if missed."""

    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, y: Tensor) -> Self:
        """NaN is a value that was missed."""
        return cls(y.masked_fill(y.isnan(), -math.inf), y.masked_fill(y.isnan(), math.inf))

    @property
    def is_missed(self) -> Tensor:
        return self.low.isinf() & self.high.isinf()

    def at(self, *index: Tensor | slice | None) -> Self:
        return type(self)(self.low[index], self.high[index])

    def log_prob(self, mean: Tensor, log_sd: Tensor) -> Tensor:
        """Under normals, up to a constant."""
        rate, is_exact = (-log_sd).exp(), self.low == self.high
        if is_exact.all():
            return -((self.low - mean) * rate).square() / 2 - log_sd
        offsets = (self.low.where(is_exact, 0.0) - mean) * rate
        exact = (-offsets.square() / 2 - log_sd) * is_exact
        if not (ranged := ~(is_exact | self.is_missed)).any():
            return exact
        ranged = ranged.expand_as(exact)
        return exact.masked_scatter(ranged, _log_mass(*self._ends(mean, rate, ranged)).to(exact))

    def residuals(self, mean: Tensor, log_sd: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each standardised residual's mean and mean square, and the share of it that is known."""
        rate, is_exact = (-log_sd).exp(), self.low == self.high
        first = (self.low.where(is_exact, 0.0) - mean) * rate
        if is_exact.all():
            return first, first.square(), torch.ones_like(first)
        first = first.where(is_exact, 0.0)
        second = first.square().where(is_exact, 1.0)
        ranged = (~(is_exact | self.is_missed)).expand_as(first)
        low, high = self._ends(mean, rate, ranged)
        log_mass = _log_mass(low, high) + _LOG_ROOT_TAU
        below, above = ((-end.square() / 2 - log_mass).exp() for end in (low, high))
        first = first.masked_scatter(ranged, (below - above).to(first))
        second = second.masked_scatter(ranged, (1 + low * below - high * above).to(first))
        return first, second, (1 - second + first.square()).clamp(0.0, 1.0)

    def _ends(self, mean: Tensor, rate: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        mean, rate = (part.expand_as(chosen)[chosen].double() for part in (mean, rate))
        low, high = (end.expand_as(chosen)[chosen].clamp(-(_FAR**2), _FAR**2) for end in self)
        return ((low - mean) * rate).clamp_min(-_FAR), ((high - mean) * rate).clamp_max(_FAR)


def _log_mass(low: Tensor, high: Tensor) -> Tensor:
    """Of a standard normal, worked out in its left tail, where that is precise."""
    is_right = low + high > 0
    near, far = log_ndtr(torch.where(is_right, -low, high)), torch.where(is_right, -high, low)
    return near + (-(log_ndtr(far) - near).clamp_max(-1e-12).expm1()).log()
