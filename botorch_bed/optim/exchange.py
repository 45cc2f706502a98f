"""Exchange moves and then gradient steps, for any acquisition that adds up over rows.

Exchanges settle which places to measure and how often, which gradients cannot. Rows move in
blocks of copies, so that the work does not grow with q.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective, RowTable, adds_up
from botorch_bed.acquisition.task import Task
from botorch_bed.core.clock import Allowance, check_time
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.emulator.first_fit import near
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.base import Optimizer, steps
from botorch_bed.optim.blocks import Blocks
from botorch_bed.space import DesignSpace

_NUM_SHORTLISTED, _RANKING_ERROR = 3, 0.1
_FEWEST_SWEEPS, _MOST_SWEEPS, _BLOCKS_SWEPT = 2, 4, 100
_LEAST_GAIN = 2e-3  # nats in a sweep
_BLOCKS_RESTARTED = 15  # for each start: more blocks rarely get stuck, and cost more to restart
_NEARBY_RADII = (0.01, 0.04)


@dataclass(frozen=True, kw_only=True)
class Exchange(Optimizer):
    """Swaps blocks for the best of `num_candidates` rows, and then takes `num_steps` at `rate`.

    It searches again each time that the acquisition has learned: from its best design so far, and
    from random ones. A design has `num_blocks`, or three for each parameter if that is more.
    Half of the candidates are enough for a space of one variable.
    """

    num_steps: int = 18
    num_candidates: int = 240
    num_restarts: int = 3
    num_blocks: int = 50
    rate: float = 0.012

    def num_values(self, num_starts: int) -> int:
        return self.num_steps

    def require(self, acquisition: Callable[[Tensor], Tensor], task: Task) -> None:
        if not adds_up(acquisition, task):
            raise InputError(
                "Exchange needs an acquisition that adds up over rows, and so a simulator whose "
                "measurements are independent. Use Guided ES or BO."
            )

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        task, efforts = objective.task, objective.efforts
        size = max(self.num_blocks, 3 * task.model.prior.dim if task.model else 0)
        kept = [Blocks.thinned(task.space, start, size) for start in starts]
        for index, effort in enumerate(efforts):
            seed = split_seed(task.seed, "exchange", index)
            objective.learn(kept[0].design()[None], index / len(efforts))
            candidates = given = objective.candidates(kept[0].design(), seed)
            if candidates is None:
                candidates = self._candidates(task.space, kept[0], effort, seed, nearby=index > 0)
            num_starts = _BLOCKS_RESTARTED * self.num_restarts // len(kept[0].rows) - 1
            for restart in range(len(kept), min(self.num_restarts, num_starts)):
                rows = task.space.sample(len(kept[0].rows), split_seed(seed, restart))
                if given is not None:
                    rows = _nearest(task.space, rows, given)
                if given is None or task.space.is_feasible(rows[kept[0].owners]):
                    kept.append(Blocks(rows, kept[0].owners))
            best = _exchange(objective, kept, candidates, effort, seed)
            kept = [self._polish(objective, best, effort, seed)]
            task.report(kept[0].design(), objective.estimate(kept[0].design()), objective.critic)
        return kept[0].design().expand_as(starts)

    def _candidates(
        self, space: DesignSpace, start: Blocks, effort: float, seed: int, *, nearby: bool
    ) -> Tensor:
        count = int(self.num_candidates * min(1.0, space.dim / 2) * min(1.0, effort) ** 0.5)
        rows = space.candidate_rows(count, seed)
        if not nearby:
            return rows
        draw = near(space, start.rows[len(space.fixed) :], _NEARBY_RADII)
        return torch.cat([rows, draw(count // 3, seed)])

    def _polish(self, objective: Objective, start: Blocks, effort: float, seed: int) -> Blocks:
        """Follow the guide in the continuous variables. Copies move as one, and so stay exact."""
        space = objective.task.space
        if not space.continuous.any():
            return start
        distinct = Blocks.tied(space, start.rows)
        tied = Blocks(distinct.rows, distinct.owners[start.owners])
        ascent = UnitAscent(space, tied.rows)
        for step, progress in steps(int(effort * self.num_steps), 0.5):
            design = tied.design(ascent.design)
            guide = objective.guide(design, split_seed(seed, "polish", step), effort)
            if guide is None:
                return start
            ascent.step(tied.total(guide) * space.continuous, self.rate * (1 - progress))
        return Blocks(distinct.design(ascent.design), start.owners)


def _nearest(space: DesignSpace, design: Tensor, candidates: Tensor) -> Tensor:
    """The design with its free rows moved to candidates, which may break a rule between rows."""
    distances = torch.cdist(space.to_unit(design[len(space.fixed) :]), space.to_unit(candidates))
    return torch.cat([space.fixed, candidates[distances.argmin(1)]])


def _exchange(
    objective: Objective, starts: list[Blocks], candidates: Tensor, effort: float, seed: int
) -> Blocks:
    """The best design that swapping blocks for candidates reaches from any of `starts`."""
    space, own = objective.task.space, torch.cat([start.rows for start in starts])
    rows, index = torch.cat([own, candidates]).unique(dim=0, return_inverse=True)
    table = objective.table(rows, seed, effort)
    usable = torch.zeros(len(rows), dtype=torch.bool).index_fill(0, index[len(own) :], True)
    chosen = index[: len(own)].view(len(starts), -1)
    usable[chosen[:, len(space.fixed) :]] = True
    values, allowance = [], Allowance()
    for number, start in enumerate(starts):
        own_seed = split_seed(seed, number)
        values.append(_sweep(table, space, rows, usable, chosen[number], start.copies, own_seed))
        if allowance.is_spent():
            break
    best = values.index(max(values))
    return Blocks(rows[chosen[best]], starts[best].owners)


def _sweep(
    table: RowTable,
    space: DesignSpace,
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
        return table.value(counts_of(choice))

    value, num_fixed, rng = value_of(chosen), len(space.fixed), generator(seed)
    constrained = space.couples_rows or not space.allows_repeats
    num_free, allowance = len(chosen) - num_fixed, Allowance()
    num_sweeps = max(_FEWEST_SWEEPS, min(_MOST_SWEEPS, _BLOCKS_SWEPT // num_free))
    for _ in range(1 if num_free == 1 else num_sweeps):
        before, settled = value, set()
        for block in (torch.randperm(num_free, generator=rng) + num_fixed).tolist():
            if allowance.is_spent():
                return value
            if (row := int(chosen[block])) in settled:
                continue
            counts = counts_of(chosen)
            counts[row] -= copies[block]
            gains = table.gains(counts, int(copies[block]))
            allowed = usable.index_fill(0, chosen[block], False)
            if constrained:
                allowed &= space.allows(
                    rows[torch.cat([chosen[:block], chosen[block + 1 :]])], rows
                )
            allowed &= ~(gains < gains[row] - _RANKING_ERROR * gains[row].abs())
            gains = gains.nan_to_num(-torch.inf).masked_fill(~allowed, -torch.inf)
            for trial in gains.topk(min(_NUM_SHORTLISTED, int(allowed.sum()))).indices:
                if (better := value_of(chosen.index_fill(0, torch.tensor(block), trial))) > value:
                    value, chosen[block] = better, trial
            if chosen[block] == row:
                settled.add(row)
        if value - before < _LEAST_GAIN:
            break
    return value
