"""Exchange moves under a cost, which decide the number of rows too."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective, RowTable
from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.emulator.first_fit import near
from botorch_bed.optim.blocks import sorted_design

_THRIFTS = (1.0, 0.5, 0.0)  # powers of its price, by which a row's gain is divided
_NUM_SHORTLISTED, _MOST_BLOCKS = 3, 25
_NEARBY_RADII = (0.01, 0.04)


@dataclass(frozen=True, kw_only=True)
class Spending:
    """Buys the rows that teach most for their price, until the money or the room runs out.

    Then, `num_tries` times, it sells a few and buys again. It does so among `num_candidates` rows,
    each time that the acquisition has learned.
    """

    num_tries: int = 40
    num_candidates: int = 160

    def improve(self, objective: Objective, design: Tensor) -> Tensor:
        """From a design that can be afforded."""
        task, space = objective.task, objective.task.space
        for index, effort in enumerate(objective.efforts):
            seed = split_seed(task.seed, "spending", index)
            objective.learn(design[None], index / len(objective.efforts))
            candidates = objective.candidates(design, seed)
            if candidates is None:
                nearby = near(space, design, _NEARBY_RADII)(self.num_candidates // 3, seed)
                candidates = torch.cat([space.candidate_rows(self.num_candidates, seed), nearby])
            rows, place = torch.cat([design, candidates]).unique(dim=0, return_inverse=True)
            shop = _Shop(objective, objective.table(rows, seed, effort), rows, place[: len(design)])
            design = sorted_design(space, shop.best(self.num_tries, seed))
            task.report(design, objective.estimate(design), objective.critic)
        return design


class _Shop:
    """A basket lists the table's rows that a design has, the fixed ones first."""

    def __init__(self, objective: Objective, table: RowTable, rows: Tensor, basket: Tensor) -> None:
        self.task, self.table, self.rows, self.basket = objective.task, table, rows, basket
        space, self.num_fixed = self.task.space, len(self.task.space.fixed)
        self.usable = torch.isclose(space.snap(rows), rows, 1e-12, 0).all(1)
        self.exported = rows.to(space.dtype)

    def best(self, num_tries: int, seed: int) -> Tensor:
        rng, allowance = generator(seed, "sales"), Allowance()
        baskets = [self._filled(self.basket[: self.num_fixed], thrift) for thrift in _THRIFTS]
        best = max([self.basket, *baskets], key=self._value)
        value = self._value(best)
        for attempt in range(num_tries):
            if allowance.is_spent():
                break
            free = self.num_fixed + torch.randperm(len(best) - self.num_fixed, generator=rng)
            kept = free[(1 + attempt % 4) * max(1, len(free) // _MOST_BLOCKS) :]
            basket = torch.cat([best[: self.num_fixed], best[kept]])
            basket = self._filled(basket, _THRIFTS[attempt % len(_THRIFTS)])
            if (reached := self._value(basket)) > value:
                best, value = basket, reached
        return self.rows[best]

    def _counts(self, basket: Tensor) -> Tensor:
        return basket.bincount(minlength=len(self.rows))

    def _cost(self, basket: Tensor) -> float:
        """In the order in which a design is returned, which a cost of travel would notice."""
        assert self.task.cost is not None
        order = torch.cat([basket[: self.num_fixed], basket[self.num_fixed :].sort().values])
        return self.task.cost(self.exported[order]) if len(basket) else 0.0

    def _value(self, basket: Tensor) -> float:
        assert self.task.cost is not None
        if not len(basket) or self._cost(basket) > self.task.cost.most:
            return -torch.inf
        return self.table.value(self._counts(basket))

    def _filled(self, basket: Tensor, thrift: float) -> Tensor:
        task, space = self.task, self.task.space
        assert task.cost is not None
        is_open, may_double = self.usable.clone(), space.allows_repeats
        while len(basket) < task.q and is_open.any():
            copies = min(task.q - len(basket), max(1, may_double * len(basket) // _MOST_BLOCKS))
            offered = (is_open & space.allows(self.rows[basket], self.rows)).nonzero()[:, 0]
            trials = torch.cat(
                [basket.expand(len(offered), -1), offered[:, None].expand(-1, copies)], 1
            )
            costs = torch.tensor([self._cost(trial) for trial in trials], dtype=torch.float64)
            if not (within := costs <= task.cost.most).any():
                if copies == 1:
                    break
                may_double = False
                continue
            is_open[offered[~within]] = copies > 1
            prices = (costs - self._cost(basket)).clamp_min(1e-9 * task.cost.most) ** thrift
            gains = self.table.gains(self._counts(basket), copies)[offered].nan_to_num(0.0)
            listed = (gains / prices).masked_fill(~within, -torch.inf)
            listed = listed.topk(min(_NUM_SHORTLISTED, int(within.sum()))).indices
            before = self.table.value(self._counts(basket))
            exact = torch.tensor(
                [self.table.value(self._counts(trials[i])) - before for i in listed]
            )
            basket = trials[listed[(exact / prices[listed]).argmax()]]
        return basket
