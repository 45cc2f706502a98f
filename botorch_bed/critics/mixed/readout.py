"""How each outcome is read out: in steps or smoothly, and with or without limits."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.special import ndtr

from botorch_bed.critics.cells import Cells
from botorch_bed.critics.emulator.head import Head

_COMMON, _FAR = 0.002, 5.0  # a share of the values, and deviations


class Readout(NamedTuple):
    """Each outcome's step, or 0; and the values at or beyond which it reads the same, or inf."""

    steps: Tensor
    floors: Tensor
    ceilings: Tensor

    @classmethod
    def of(cls, y: Tensor) -> Self:
        """From `n x m` simulated values. An extreme that recurs is a limit."""
        floors, ceilings = (
            end.where((y == end).sum(0) > 2 + _COMMON * len(y), open_end)
            for end, open_end in zip(y.aminmax(dim=0), (-math.inf, math.inf), strict=True)
        )
        inner = [
            own[(own > a) & (own < b)] for own, a, b in zip(y.T, floors, ceilings, strict=True)
        ]
        pairs = zip(inner, y.T, strict=True)
        steps = [
            Head.fit(own if len(own.unique()) > 1 else whole, False).step for own, whole in pairs
        ]
        return cls(torch.tensor(steps, dtype=torch.float64), floors, ceilings)

    @property
    def is_plain(self) -> bool:
        return not (
            self.steps.any() or self.floors.isfinite().any() or self.ceilings.isfinite().any()
        )

    @property
    def edges(self) -> tuple[Tensor, Tensor]:
        return self.floors + self.steps / 2, self.ceilings - self.steps / 2

    def ranges(self, cells: Cells) -> Cells:
        """Where the smooth values behind these readings lie."""
        if self.is_plain:
            return cells
        below, above = cells.high <= self.floors, cells.low >= self.ceilings
        low, high = cells.low - self.steps / 2, cells.high + self.steps / 2
        return Cells(
            low.masked_fill(below, -math.inf).minimum(self.edges[1]),
            high.masked_fill(above, math.inf).maximum(self.edges[0]),
        )

    def read(self, values: Tensor) -> Tensor:
        origin = self.floors.nan_to_num(0.0, 0.0, 0.0)
        stepped = origin + ((values - origin) / self.steps).round() * self.steps
        return torch.where(self.steps > 0, stepped, values).clamp(self.floors, self.ceilings)


def limited_information(low: Tensor, high: Tensor, blur: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The Fisher information of a standard normal for its mean, across, and for its log deviation.

    It is read only from `low` to `high`, and there with an extra variance of `blur`.
    """
    moments = []
    for end in (low.clamp(-_FAR, _FAR).double(), high.clamp(-_FAR, _FAR).double()):
        density = (-end.square() / 2).exp() / math.sqrt(math.tau)
        below = ndtr(end)
        inner = [
            below - end * density,
            -(1 + end**2) * density,
            2 * below - (end + end**3) * density,
        ]
        moments.append(
            (torch.stack(inner), density.square() * torch.stack([end**0, end, end**2]), below)
        )
    (first, left, below), (second, right, within) = moments
    kept = 1 / (1 + blur)
    total = (
        (second - first) * torch.stack([kept, kept**1.5, kept**2])
        + left / below
        + right / (1 - within)
    )
    return total[0].float(), total[1].float(), total[2].float()
