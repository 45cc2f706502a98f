"""Searching for a design on an emulator: exchange moves, then gradient steps.

Exchanges settle which places to measure and how often, which gradients cannot. Rows move in
blocks of copies, so that the work does not grow with q.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.clock import Allowance, check_time
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.separation import Separation, Table
from botorch_bed.space import DesignSpace

_FEWEST_BLOCKS = 50
_NUM_SHORTLISTED = 3
_MOST_SWEEPS = 4


class Blocks(NamedTuple):
    """A design as rows and their numbers of copies. The space's fixed rows come first."""

    rows: Tensor
    copies: Tensor

    @classmethod
    def random(cls, space: DesignSpace, q: int, num_parameters: int, seed: int) -> "Blocks":
        num_fixed = len(space.fixed)
        size = q - num_fixed
        if space.allows_repeats and not space.couples_rows:
            size = min(size, max(_FEWEST_BLOCKS, 3 * num_parameters))
        copies = [len(part) for part in torch.arange(q - num_fixed).tensor_split(size)]
        return cls(space.sample(num_fixed + size, seed), torch.tensor([1] * num_fixed + copies))

    def design(self) -> Tensor:
        return self.rows.repeat_interleave(self.copies, 0)


@torch.no_grad()
def exchange(
    criterion: Separation, space: DesignSpace, starts: list[Blocks], candidates: Tensor, seed: int
) -> Blocks:
    """The best design that swapping blocks for candidates reaches from any of `starts`."""
    own = torch.cat([start.rows for start in starts])
    rows, index = torch.cat([own, candidates]).unique(dim=0, return_inverse=True)
    table = criterion.table(rows)
    usable = torch.zeros(len(rows), dtype=torch.bool).index_fill(0, index[len(own) :], True)
    chosen = index[: len(own)].view(len(starts), -1)
    usable[chosen[:, len(space.fixed) :]] = True
    values, allowance = [], Allowance()
    for index, start in enumerate(starts):
        own_seed = split_seed(seed, index)
        values.append(
            _sweep(criterion, space, table, rows, usable, chosen[index], start.copies, own_seed)
        )
        if allowance.is_spent():
            break
    best = values.index(max(values))
    return Blocks(rows[chosen[best]], starts[best].copies)


def _sweep(
    criterion: Separation,
    space: DesignSpace,
    table: Table,
    rows: Tensor,
    usable: Tensor,
    chosen: Tensor,
    copies: Tensor,
    seed: int,
) -> float:
    """Improve `chosen`, each block's row of the table, in place. Return the value reached."""

    def counts_of(choice: Tensor) -> Tensor:
        return torch.zeros(len(rows), dtype=torch.long).index_add(0, choice, copies)

    def value_of(choice: Tensor) -> float:
        check_time()
        return criterion.value(criterion.totals(table, counts_of(choice))).item()

    value, num_fixed, rng = value_of(chosen), len(space.fixed), generator(seed)
    constrained = space.couples_rows or not space.allows_repeats
    num_free, allowance = len(chosen) - num_fixed, Allowance()
    for _ in range(1 if num_free == 1 else max(2, min(_MOST_SWEEPS, 100 // num_free))):
        before, settled = value, set()
        for block in (torch.randperm(num_free, generator=rng) + num_fixed).tolist():
            if allowance.is_spent():
                return value
            if (row := int(chosen[block])) in settled:
                continue
            counts = counts_of(chosen)
            counts[row] -= copies[block]
            gains = criterion.gains(criterion.totals(table, counts), table, int(copies[block]))
            allowed = usable.index_fill(0, chosen[block], False)
            if constrained:
                allowed &= space.allows(
                    rows[torch.cat([chosen[:block], chosen[block + 1 :]])], rows
                )
            gains = gains.nan_to_num(-torch.inf).masked_fill(~allowed, -torch.inf)
            for trial in gains.topk(min(_NUM_SHORTLISTED, int(allowed.sum()))).indices:
                if (better := value_of(chosen.index_fill(0, torch.tensor(block), trial))) > value:
                    value, chosen[block] = better, trial
            if chosen[block] == row:
                settled.add(row)
        if value - before < 2e-3:
            break
    return value


def polish(
    criterion_at: Callable[[int], Separation],
    space: DesignSpace,
    start: Blocks,
    *,
    num_steps: int,
    rate: float,
) -> Blocks:
    """Ascend the gradient in the continuous variables, on fresh draws at each step."""
    if not space.continuous.any():
        return start
    rows, counts, which = start.rows, start.copies, torch.arange(len(start.rows))
    if space.allows_repeats and not space.couples_rows:
        # Copies move as one, which is cheaper and keeps repeats exact.
        num_fixed = len(space.fixed)
        free, index = start.rows[num_fixed:].unique(dim=0, return_inverse=True)
        rows, which = (
            torch.cat([space.fixed, free]),
            torch.cat([which[:num_fixed], index + num_fixed]),
        )
        counts = torch.zeros(len(rows), dtype=torch.long).index_add(0, which, start.copies)
    ascent, allowance = UnitAscent(space, rows, rate), Allowance()
    for step in range(num_steps):
        if (done := allowance.progress(step / num_steps)) == 1:
            break
        ascent.rate = rate * (1 - done)
        ascent.step(
            gradient_of(criterion_at(step), space, ascent.design, counts) * space.continuous
        )
    return Blocks(ascent.design[which], start.copies)


def gradient_of(criterion: Separation, space: DesignSpace, rows: Tensor, counts: Tensor) -> Tensor:
    """The criterion's gradient in unit coordinates."""
    with torch.enable_grad():
        unit = space.to_unit(rows).requires_grad_()
        value = criterion.of_design(space.from_unit(unit), counts)
        return torch.autograd.grad(value, unit)[0].nan_to_num(0.0, 0.0, 0.0)
