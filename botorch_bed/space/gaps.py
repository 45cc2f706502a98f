"""Keeping the values of one variable a minimum gap apart, exactly in floating point."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

DOUBLE_BITS = 53


@dataclass(frozen=True, eq=False)
class Gap:
    """Values from `low` to `high`, at least `size` from each other and from `obstacles`.

    They are among the sorted `choices` if there are any, else integers or floats of `bits` bits.
    """

    size: float
    low: float
    high: float
    obstacles: np.ndarray
    integer: bool = False
    choices: Sequence[float] = ()
    bits: int = DOUBLE_BITS

    @property
    def stride(self) -> float:
        return math.ceil(self.size) if self.integer else self.size

    def clear_of(self, others: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each value is far enough from all of `others`."""
        fence = np.concatenate([[-np.inf], np.sort(others), [np.inf]])
        right = np.searchsorted(fence, values)
        return (fence[right] - values >= self.size) & (values - fence[right - 1] >= self.size)

    def holds(self, values: np.ndarray) -> bool:
        apart = (np.diff(np.sort(values)) >= self.size).all()
        return bool(apart and self.clear_of(self.obstacles, values).all())

    @cached_property
    def intervals(self) -> np.ndarray:
        """The stretches that the obstacles leave free, as k x 2."""
        obstacles = np.sort(self.obstacles).tolist()
        starts = [self.low, *(max(self.low, self.beyond(x, 1)) for x in obstacles)]
        ends = [*(min(self.high, self.beyond(x, -1)) for x in obstacles), self.high]
        return np.array([(a, b) for a, b in zip(starts, ends, strict=True) if a <= b]).reshape(
            -1, 2
        )

    def capacities(self, most: int) -> np.ndarray:
        """How many values fit in each interval, counting no further than `most`."""
        counts = []
        for value, end in self.intervals.tolist():
            count = most if not self.choices and end - value > 2 * most * self.stride else 0
            while count < most and value <= end:
                count, value = count + 1, self.beyond(value, 1)
            counts.append(count)
        return np.array(counts, dtype=int)

    def assign(self, ordered: np.ndarray) -> np.ndarray:
        """Cuts that give interval k `ordered[cuts[k] : cuts[k + 1]]`, the nearest that fit."""
        n, intervals = len(ordered), self.intervals
        if len(intervals) == 1:
            return np.array([0, n])
        borders = (intervals[:-1, 1] + intervals[1:, 0]) / 2
        cuts, room = np.array([0, *np.searchsorted(ordered, borders), n]), self.capacities(n)
        for k in range(1, len(room)):
            cuts[k] = min(cuts[k], cuts[k - 1] + room[k - 1])
        for k in range(len(room) - 1, 0, -1):
            cuts[k] = max(cuts[k], cuts[k + 1] - room[k])
        return cuts

    def spread(self, values: np.ndarray, scale: np.ndarray, *, exact: bool = True) -> np.ndarray:
        """The values that keep the gap and minimise sum(((new - old) / scale) ** 2).

        Subtracting i * gap from the i-th smallest turns this into isotonic regression. Without
        `exact`, levels and rounding error are ignored.
        """
        from scipy.optimize import isotonic_regression

        order = np.argsort(values, kind="stable")
        cuts, result = self.assign(values[order]), np.empty(len(values))
        for k in np.flatnonzero(np.diff(cuts)):
            members, (start, end) = order[cuts[k] : cuts[k + 1]], self.intervals[k].tolist()
            steps = self.stride * np.arange(len(members))
            shifted = (values[members] - start) - steps
            weights = (scale[members].min() / scale[members]) ** 2
            fit = isotonic_regression(shifted, weights=weights).x
            fit = np.clip(fit, 0, max(end - start - steps[-1], 0))
            placed = np.where(fit == shifted, values[members], start + (fit + steps))
            placed = np.clip(placed, start, end)
            result[members] = self._settle(placed, start, end) if exact else placed
        return result

    def _settle(self, ordered: np.ndarray, start: float, end: float) -> list[float]:
        """Move sorted values onto allowed ones, then up, then down, until every gap is exact."""
        values, size = ordered.tolist(), self.size
        if self.integer or self.choices or self.bits != DOUBLE_BITS:
            values = [min(max(self._nearest(value), start), end) for value in values]
        for i in range(1, len(values)):
            if values[i] - values[i - 1] < size:
                values[i] = min(self.beyond(values[i - 1], 1), end)
        for i in range(len(values) - 2, -1, -1):
            if values[i + 1] - values[i] < size:
                values[i] = max(self.beyond(values[i + 1], -1), start)
        return values

    def _nearest(self, value: float) -> float:
        below, above = self._allowed(value, -1), self._allowed(value, 1)
        return below if value - below < above - value else above

    def beyond(self, value: float, sign: int) -> float:
        """The first allowed value a full gap above (`sign` 1) or below (-1) `value`."""
        beyond = value + sign * self.size
        inner = math.nextafter(beyond, value)
        beyond = self._allowed(inner if abs(inner - value) >= self.size else beyond, sign)
        while abs(beyond - value) < self.size:
            beyond = self._allowed(math.nextafter(beyond, sign * math.inf), sign)
        return beyond

    def _allowed(self, value: float, sign: int) -> float:
        """The first allowed value from `value` upwards (`sign` 1) or downwards (-1)."""
        if self.choices:
            i = (
                bisect_left(self.choices, value)
                if sign > 0
                else bisect_right(self.choices, value) - 1
            )
            return self.choices[i] if 0 <= i < len(self.choices) else sign * math.inf
        if self.integer:
            value = float(sign * math.ceil(sign * value))
        if self.bits == DOUBLE_BITS:
            return value
        mantissa, exponent = math.frexp(value)
        return math.ldexp(sign * math.ceil(sign * mantissa * 2**self.bits), exponent - self.bits)
