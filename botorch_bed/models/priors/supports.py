"""The values that parameters can take, as their prior declares them, and steps among those."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Transform


@dataclass(frozen=True, eq=False)
class Line:
    """A parameter that moves smoothly. An angle has a `period`."""

    period: float = 0.0
    size = 1


@dataclass(frozen=True, eq=False)
class Steps:
    """A parameter that takes the sorted `values`; or, without them, moves by whole numbers."""

    values: Tensor | None = None
    size = 1

    def index(self, column: Tensor) -> Tensor:
        if self.values is None:
            return column
        return torch.searchsorted(self.values, column.contiguous()).double()

    def shifted(self, column: Tensor, steps: Tensor) -> Tensor:
        """A list closes into a ring, so that every step can be taken back."""
        if self.values is None:
            return column + steps
        return self.values[(self.index(column) + steps).long() % len(self.values)]

    def hopped(self, column: Tensor, rng: torch.Generator) -> Tensor:
        """Any listed value, or a whole number nearby: a step that needs no other particle."""
        low, high = (-2, 3) if self.values is None else (0, len(self.values))
        return self.shifted(column, torch.randint(low, high, column.shape, generator=rng))


@dataclass(frozen=True, eq=False)
class Surface:
    """Parameters tied together, as shares that sum to one are. `transform` maps free numbers."""

    transform: Transform
    shape: torch.Size

    @property
    def size(self) -> int:
        return self.shape.numel()

    def stepped(
        self, columns: Tensor, first: Tensor, second: Tensor, length: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A step of `length` times `first - second`, and the log of its change in volume."""
        start, one, other = (
            self.transform.inv(part.reshape(-1, *self.shape)) for part in (columns, first, second)
        )
        end = start + length.reshape(-1, *[1] * (start.ndim - 1)) * (one - other).nan_to_num(0.0)
        usable = end.isfinite().flatten(1).all(1)
        end, start = end.nan_to_num(0.0, 0.0, 0.0), start.nan_to_num(0.0, 0.0, 0.0)
        after, before = (
            self.transform.log_abs_det_jacobian(free, self.transform(free))
            .reshape(len(free), -1)
            .sum(1)
            for free in (end, start)
        )
        moved = torch.where(usable[:, None], self.transform(end).flatten(1), columns)
        return moved, (after - before) * usable


@dataclass(frozen=True, eq=False)
class Drawn:
    """Parameters with no usable density, which can move only by being drawn again."""

    size: int


Support = Line | Steps | Surface | Drawn
