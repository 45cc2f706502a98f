"""A design as a few rows and their copies, so that the work need not grow with q."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.space import DesignSpace


class Blocks(NamedTuple):
    """B rows, and which of them each of a design's q rows is. The space's fixed rows come first."""

    rows: Tensor
    owners: Tensor

    @classmethod
    def single(cls, design: Tensor) -> Self:
        return cls(design, torch.arange(len(design)))

    @classmethod
    def tied(cls, space: DesignSpace, design: Tensor) -> Self:
        """Each distinct row once, where the space lets copies move together."""
        if not _allows_blocks(space):
            return cls.single(design)
        return cls._after_fixed(
            space, *design[len(space.fixed) :].unique(dim=0, return_inverse=True)
        )

    @classmethod
    def thinned(cls, space: DesignSpace, design: Tensor, most: int) -> Self:
        """At most `most` free rows of nearly equal weight, spread evenly over the design's."""
        free = design[len(space.fixed) :]
        if not _allows_blocks(space) or len(free) <= most:
            return cls.single(design)
        middles = ((torch.arange(most) + 0.5) * len(free) / most).long()
        owners = torch.arange(len(free)) * most // len(free)
        return cls._after_fixed(space, sorted_rows(free)[middles], owners)

    @classmethod
    def _after_fixed(cls, space: DesignSpace, rows: Tensor, owners: Tensor) -> Self:
        count = len(space.fixed)
        return cls(torch.cat([space.fixed, rows]), torch.cat([torch.arange(count), owners + count]))

    @property
    def copies(self) -> Tensor:
        return self.owners.bincount()

    def design(self, rows: Tensor | None = None) -> Tensor:
        """Every copy, of its own rows or of `... x B x d` others in their place."""
        return (self.rows if rows is None else rows)[..., self.owners, :]

    def total(self, values: Tensor) -> Tensor:
        """Sums, over each block, of `q x d` values."""
        return torch.zeros_like(self.rows).index_add(0, self.owners, values)


def sorted_rows(rows: Tensor) -> Tensor:
    distinct, counts = rows.unique(dim=0, return_counts=True)
    return distinct.repeat_interleave(counts, 0)


def sorted_design(space: DesignSpace, design: Tensor) -> Tensor:
    """The same rows in order, after the fixed ones."""
    return torch.cat([space.fixed, sorted_rows(design[len(space.fixed) :])])


def _allows_blocks(space: DesignSpace) -> bool:
    return space.allows_repeats and not space.couples_rows
