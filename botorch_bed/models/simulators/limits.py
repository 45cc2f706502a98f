"""An instrument's limits: a simulator that reads no further, and readings such as "<0.05"."""

import math
import re
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.rearranged import AsItIs

_SIGNED = re.compile(r"([<>≤≥])=?\s*(.+)")
_BELOW = re.compile(r"(?:[<≤]=?\s*)?(?:blq|bql|bloq|bdl|l?lo[qd]|dl|under(?: ?range)?)")
_ABOVE = re.compile(r"[>≥]=?\s*(?:u?loq|max)|uloq|alq|aloq|over(?: ?range|flow)?|ovrflw")


class Limits(NamedTuple):
    """The least and the most that can be read, which broadcast against `q x m` outcomes."""

    low: Tensor
    high: Tensor

    @classmethod
    def checked(cls, given: Any) -> Self:
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise InputError(
                "Expected detection_limits to be a pair (low, high), such as (0.05, None), with a "
                f"list for several outcomes, but got {given!r}."
            )
        low, high = (
            as_float64(end, "detection_limits").flatten().nan_to_num(open_end, math.inf, -math.inf)
            for end, open_end in zip(given, (-math.inf, math.inf), strict=True)
        )
        if len({len(low), len(high)} - {1}) > 1 or not (low < high).all():
            raise InputError(f"Expected each low detection limit below its high one, not {given}.")
        return cls(low, high)

    def fitted_to(self, num_outcomes: int) -> Self:
        if (count := max(self.low.shape[-1], self.high.shape[-1])) not in (1, num_outcomes):
            raise InputError(
                f"Expected detection limits for {num_outcomes} outcomes, but got {count}."
            )
        return self


class Limited(AsItIs):
    """Gives a limit in place of any value beyond it."""

    def __init__(self, simulator: Simulator, limits: Limits) -> None:
        super().__init__(simulator)
        self.limits, self.differentiable = limits, False

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        y = super().evaluate(theta, design, seed)
        return y if y.isnan().all() else y.clamp(*self.limits.fitted_to(y.shape[-1]))

    def sources(self) -> dict[str, Any]:
        return self.inner.sources() | {"limits": [end.tolist() for end in self.limits]}


class Censored(Tensor):
    """Outcomes that hold NaN for each censored value, with all their `readings` beside them.

    Anything made from it is a plain tensor, whose NaNs are then refused rather than misread.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    readings: np.ndarray

    @classmethod
    def of(cls, readings: np.ndarray) -> Tensor:
        """From an array of numbers and text. Without any text, it is a plain tensor."""
        is_text = np.vectorize(lambda cell: isinstance(cell, str), [bool])(readings)
        values = torch.from_numpy(np.where(is_text, np.nan, readings).astype(float))
        if not is_text.any():
            return values
        marked = values.as_subclass(cls)
        marked.readings = readings
        return marked


def readings_of(y: Tensor) -> np.ndarray:
    return y.readings if isinstance(y, Censored) else y.numpy().astype(object)


def signed(text: str) -> tuple[str, str]:
    """ "<" or ">" and what follows it; or nothing, and the text."""
    match = _SIGNED.fullmatch(text.strip())
    return ("<" if match[1] in "<≤" else ">", match[2]) if match else ("", text)


def side_of(text: str) -> int:
    """-1 for a word for a value below a limit, such as "<LOQ"; 1 for one above; otherwise 0."""
    word = text.strip().casefold()
    return -1 if _BELOW.fullmatch(word) else int(bool(_ABOVE.fullmatch(word)))


def split_readings(y: ArrayLike) -> tuple[ArrayLike, Tensor | None]:
    """Numbers, and the side of its number on which each value lies, if any is censored.

    A limit that has only a name, as in "OVER", is NaN.
    """
    y = y.readings if isinstance(y, Censored) else y
    if isinstance(y, Tensor) or getattr(y, "dtype", None) in (np.float64, np.float32):
        return y, None
    cells = np.array(y, dtype=object)
    if not any(isinstance(cell, str) for cell in cells.flat):
        return y, None
    sides = torch.zeros(cells.shape, dtype=torch.float64)
    for place, cell in np.ndenumerate(cells):
        if not isinstance(cell, str):
            continue
        if side := side_of(cell):
            sides[place], cells[place] = side, math.nan
        elif (parts := signed(cell))[0]:
            sides[place], cells[place] = -1 if parts[0] == "<" else 1, parts[1]
    return cells, sides if sides.any() else None


def at_limits(y: Tensor, sides: Tensor, limits: Limits | None) -> tuple[Tensor, Tensor]:
    """`q x m` outcomes as a simulator with these limits gives them, and the sides that remain."""
    low, high = limits.fitted_to(y.shape[1]) if limits else torch.tensor([-math.inf, math.inf])
    named = torch.where(sides < 0, low, high).to(y)
    if (unknown := (sides != 0) & y.isnan() & named.isinf()).any():
        row = int(unknown.any(1).nonzero()[0])
        raise InputError(
            f"Observation {row} (counting from 0) is beyond a limit that has no value. Write the "
            'limit, as in "<0.05", or give the model detection_limits=(low, high).'
        )
    y = y.where((sides == 0) | ~y.isnan(), named)
    y = y.where(y.isinf(), y.clamp(low.to(y), high.to(y)))
    return y, sides * (y != named)
