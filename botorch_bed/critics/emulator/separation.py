"""The separation criterion of independent rows, over which both D and F add up.

An exchange of rows therefore costs a few matrix products.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_bed.critics.base import RowSurrogate
from botorch_bed.critics.criterion import STEP, TEMPER, Criterion, Totals
from botorch_bed.critics.emulator.network import distinct_rows
from botorch_bed.models.priors import Prior, Targets

_MOST_FOR_RIVALS, _FEW_OUTCOMES = 12, 4
_OUTPUTS_AT_ONCE = 20_000_000


class Table(NamedTuple):
    """For G rows: `L x G x r` positions, and the N anchors' metrics and whitened slopes."""

    positions: Tensor
    metrics: Tensor
    slopes: Tensor


class Separation(Criterion):
    def __init__(
        self, emulator: RowSurrogate, prior: Prior, targets: Targets | None, **sizes: Any
    ) -> None:
        super().__init__(emulator.theta_warp, prior, targets, **sizes)
        self.emulator = emulator

    @classmethod
    def sized(
        cls,
        emulator: RowSurrogate,
        prior: Prior,
        targets: Targets | None,
        *,
        num_draws: int,
        num_anchors: int,
        seed: int,
        temper: float = TEMPER,
    ) -> "Separation":
        """With fewer anchors and draws where many parameters or outcomes make each one dear."""
        share = min(1.0, _FEW_OUTCOMES / len(emulator.y_warp.centre)) ** 0.5
        num_draws, num_anchors = int(share * num_draws), int(share * num_anchors)
        num_anchors = max(min(32, 1000 // prior.dim), num_anchors * 4 // max(4, prior.dim))
        # Among many parameters, no few draws hold a rival that is close in all of them.
        num_draws = num_draws if prior.dim <= _MOST_FOR_RIVALS else num_draws // 8
        sizes = {"num_draws": max(num_draws, num_anchors), "num_anchors": num_anchors}
        return cls(emulator, prior, targets, **sizes, seed=seed, temper=temper)

    def table(self, rows: Tensor) -> Table:
        size = max(1, _OUTPUTS_AT_ONCE // (len(rows) * self.emulator.width))
        parts = [self.emulator.geometry(part, rows) for part in self.points.split(size)]
        positions, metrics = map(torch.cat, zip(*parts, strict=True))
        draws, nudged = positions[: self.num_draws], positions[self.num_draws :]
        anchors, metrics = draws[: self.num_anchors], self.temper * metrics[: self.num_anchors]
        change = nudged.reshape(self.num_anchors, -1, *anchors.shape[1:]) - anchors[:, None]
        slopes = change * (metrics.sqrt() / STEP)[:, None]
        # In units of the noise, which float32 can then hold.
        unit = metrics.detach().mean(0).sqrt()
        unit = unit.where(unit > 1e-15, 1.0)
        positions = (draws - draws.mean(0)) * unit
        return Table(positions.float(), (metrics / unit**2).float(), slopes.float())

    def totals(self, table: Table, counts: Tensor) -> Totals:
        """For the design that has `counts[g]` copies of the table's row g."""
        used = counts.nonzero()[:, 0]
        positions, counts = table.positions[:, used].flatten(1), counts[used, None].float()
        weights, anchors = (
            (table.metrics[:, used] * counts / 4).flatten(1),
            positions[: self.num_anchors],
        )
        divergence = torch.addmm(
            (weights * anchors**2).sum(1, keepdim=True),
            torch.cat([weights, -2 * weights * anchors], 1),
            torch.cat([positions**2, positions], 1).T,
        )
        slopes = table.slopes[:, :, used].double()
        return Totals(divergence, (slopes * counts).flatten(2) @ slopes.flatten(2).mT)

    def of_design(self, design: Tensor) -> Tensor:
        """Each anchor's rise in the criterion over a design with no rows: a guide to the EIG."""
        rows, which = distinct_rows(design)
        table, counts = self.table(rows), which.bincount()
        return self.terms(self.totals(table, counts)) - self.terms(self.totals(table, 0 * counts))

    def gains(self, totals: Totals, table: Table, copies: int) -> Tensor:
        """About how much `copies` of each of the table's rows would add. Good enough to rank."""
        weights, own, root, _ = self._masses(totals)
        mass = weights.sum(1) + own
        local = torch.cholesky_inverse(root).float() * (own / mass / 4)[:, None, None]
        expected = copies * self._first_order(weights / mass[:, None], local, table).clamp_min(
            1e-12
        )
        gains = (2 * expected).log1p() / 2
        if self.question is not None:
            with torch.enable_grad():
                leaves = Totals(*(total.detach().requires_grad_() for total in totals))
                by_divergence, by_fisher = torch.autograd.grad(self.value(leaves), leaves)
            linear = self._first_order(by_divergence, by_fisher.float(), table) * copies
            gains = linear * self.num_anchors * gains / expected
        return gains.mean(0)

    def _first_order(self, by_divergence: Tensor, by_fisher: Tensor, table: Table) -> Tensor:
        """`N x G`: each row's divergences and Fisher information, summed with these weights."""
        flat, anchors = table.positions.flatten(1), table.positions[: self.num_anchors]
        first, second = ((by_divergence @ power).view_as(anchors) for power in (flat, flat**2))
        spread = second - 2 * first * anchors + by_divergence.sum(1)[:, None, None] * anchors**2
        slopes = table.slopes.flatten(2)
        local = ((by_fisher @ slopes) * slopes).sum(1).view_as(anchors)
        return (table.metrics * spread / 4 + local).sum(2)


class SeparationTable:
    """The criterion for any number of copies of each of `rows`, beside one of each `pending`."""

    def __init__(self, criterion: Separation, rows: Tensor, pending: Tensor) -> None:
        self.criterion, self.table = criterion, criterion.table(torch.cat([rows, pending]))
        self.pending = torch.ones(len(pending), dtype=torch.long)
        self.base: tuple[Tensor, Totals] | None = None

    def value(self, counts: Tensor) -> float:
        return self.criterion.value(self._totals(counts)).item()

    def gains(self, counts: Tensor, copies: int) -> Tensor:
        totals = self.criterion.totals(self.table, whole := torch.cat([counts, self.pending]))
        self.base = whole, totals
        return self.criterion.gains(totals, self.table, copies)[: len(counts)]

    def at(self, places: Tensor) -> "SeparationTable":
        """The same with nothing pending, and with row i of the table at `places[i]`."""
        clone, order = copy.copy(self), torch.zeros(int(places.max()) + 1, dtype=torch.long)
        order[places] = torch.arange(len(places))
        clone.table, clone.pending = Table(*(p[..., order, :] for p in self.table)), places[:0]
        clone.base = None
        return clone

    def _totals(self, counts: Tensor) -> Totals:
        """A design that adds a row to the one whose gains were last asked for costs that row."""
        whole = torch.cat([counts, self.pending])
        if self.base is None or (whole < self.base[0]).any():
            return self.criterion.totals(self.table, whole)
        added = self.criterion.totals(self.table, whole - self.base[0])
        return Totals(*map(torch.add, added, self.base[1]))
