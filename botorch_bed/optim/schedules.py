"""The search for a study's schedules: one row, or one setting of a run, at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.study import StudyCriterion, StudyObjective
from botorch_bed.core.clock import Allowance
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.space import DesignSpace
from botorch_bed.space.stretching import at_stretched, spread_rows, stretched

_LEAST_GAIN = 0.004  # nats in a sweep
_ROWS_RESTARTED = 24  # in all the schedules of all starts
_NUM_LENGTHS, _PENALTY = 4, 2.0


@dataclass(frozen=True, kw_only=True)
class ScheduleSearch:
    """Tries each row at `num_candidates` other places, beside each other row, and a step away.

    It does so coarsely from up to `num_restarts` starts, and finely from the best end once the
    emulator has learned there. `sizes` are the anchors, and draws at each, for those two stages.
    """

    num_candidates: int = 16
    num_restarts: int = 3
    sizes: tuple[tuple[int, int], tuple[int, int]] = ((4, 12), (8, 24))
    coarse_steps: tuple[float, ...] = (0.08, 0.05, 0.04, 0.03)
    fine_steps: tuple[float, ...] = (0.04, 0.025, 0.015)

    def improve(self, objective: StudyObjective) -> Tensor:
        """`num_schedules x q x d` schedules. Under a cost they may have fewer rows."""
        task, seed = objective.task, split_seed(objective.task.seed, "schedules")
        search = _Search(objective, objective.criterion(self.sizes[0], seed), self.num_candidates)
        ends = self._by_length(search) if task.cost else self._from_starts(search, task.q)
        task.report(ends[0], objective.estimate(ends[0]), objective.critic)
        ends = [end for end in ends if end.shape == ends[0].shape]
        given = [] if task.start is None else [task.start]
        objective.learn(torch.cat(ends + [s for s in given if s.shape == ends[0].shape]), 1.0)
        search = _Search(
            objective, objective.criterion(self.sizes[1], seed), self.num_candidates // 4
        )
        best = search.climb(max(ends + given, key=search.value), self.fine_steps)
        task.report(best, objective.estimate(best), objective.critic)
        return best

    def _from_starts(self, search: "_Search", q: int) -> list[Tensor]:
        """The ends, the best first."""
        task, size = search.task, search.objective.study.num_schedules
        count = max(1, min(self.num_restarts, _ROWS_RESTARTED // (size * q)))
        starts = [search.start(q, index) for index in range(count)]
        if task.start is not None and task.start.shape[1] == q:
            starts.insert(0, task.start)
        ends = [search.climb(start, self.coarse_steps) for start in starts]
        return sorted(ends, key=search.value, reverse=True)

    def _by_length(self, search: "_Search") -> list[Tensor]:
        """Searches some lengths that can be afforded, and then those beside the best."""
        space, fewest = search.space, max(1, len(search.space.fixed))
        lengths = [q for q in range(fewest, search.task.q + 1) if _is_possible(space, q)]
        if search.objective.is_driven:
            lengths = [search.task.q]
        ends: dict[int, Tensor] = {}
        lengths = search.affordable(lengths)
        due = set(torch.linspace(len(lengths) / 4, len(lengths) - 1, _NUM_LENGTHS).long().tolist())
        while due:
            for index in sorted(due):
                eased = search.climb(search.start(lengths[index], 0), self.coarse_steps, eased=True)
                found = [search.climb(eased, self.coarse_steps)]
                if not search.is_affordable(found[0]):
                    found.append(search.climb(search.cheapest[lengths[index]], self.coarse_steps))
                ends[index] = found[-1]
            best = max(ends, key=lambda index: search.value(ends[index]))
            below, above = (
                min((i for i in ends if sign * (i - best) > 0), key=lambda i: sign * i, default=end)
                for sign, end in ((-1, -1), (1, len(lengths)))
            )
            due = {(below + best + 1) // 2, (best + above) // 2} - set(ends)
        return sorted(ends.values(), key=search.value, reverse=True)


def _is_possible(space: DesignSpace, q: int) -> bool:
    try:
        space.check(q)
    except InputError:
        return False
    return True


class _Search:
    def __init__(
        self, objective: StudyObjective, criterion: StudyCriterion, num_candidates: int
    ) -> None:
        self.objective, self.criterion, self.task = objective, criterion, objective.task
        self.space, self.allowance = objective.task.space, Allowance(0.4)
        self.num_candidates = num_candidates * min(3, max(1, int((~self.space.is_per_run).sum())))
        self.cheapest: dict[int, Tensor] = {}
        self.num_draws = 0

    def start(self, q: int, index: int) -> Tensor:
        seeds = [
            split_seed(self.task.seed, "start", index, schedule)
            for schedule in range(self.objective.study.num_schedules)
        ]
        return torch.stack([self.space.sample(q, seed) for seed in seeds])

    def value(self, schedules: Tensor) -> float:
        excess = self._excess(schedules[None])
        return self._values(self.criterion.total(schedules[None]), excess, eased=False).item()

    def is_affordable(self, schedules: Tensor) -> bool:
        return bool(self._excess(schedules[None]) <= 1)

    def affordable(self, lengths: list[int]) -> list[int]:
        """The first of these, up to the longest whose cheapest design is within the cost."""
        assert self.task.cost is not None
        for count, q in enumerate(lengths):
            self.cheapest[q] = self.task.cheapest(q)
            if not self.is_affordable(self.cheapest[q]):
                if not count:
                    raise self.task.cost.too_dear(self.task.cost_of(self.cheapest[q]))
                return lengths[:count]
        return lengths

    def climb(self, schedules: Tensor, steps: tuple[float, ...], *, eased: bool = False) -> Tensor:
        """If it is `eased`, a design may go over the cost, at the price of some information."""
        schedules, criterion, space = schedules.clone(), self.criterion, self.space
        parts = [criterion.information(own[None], i)[0] for i, own in enumerate(schedules)]
        value = self._values(sum(parts[1:], parts[0])[None], self._excess(schedules[None]), eased)[
            0
        ]
        is_chosen = space.is_per_run & (space.bounds[0] < space.bounds[1]) & (not len(space.fixed))
        is_chosen[self.objective.study.given_columns] = False
        moves = [
            *range(len(space.fixed), schedules.shape[1]),
            *(~is_chosen.nonzero()[:, 0]).tolist(),
        ]
        for step in steps:
            before = value
            for index in range(len(schedules)):
                rest, resting = sum(parts, -parts[index]), schedules[index, :0]
                for move in moves:
                    own = schedules[index]
                    if self.allowance.is_spent():
                        return schedules
                    if move >= 0 and (own[move] == resting).all(1).any():
                        continue
                    trials = (
                        self._rows(own, move, step)
                        if move >= 0
                        else self._settings(own, ~move, step)
                    )
                    if not len(trials):
                        continue
                    studies = schedules.expand(len(trials), -1, -1, -1).index_copy(
                        1, torch.tensor([index]), trials[:, None]
                    )
                    information = criterion.information(trials, index)
                    values = self._values(rest + information, self._excess(studies), eased)
                    if values[best := values.argmax()] > value + 1e-6:
                        value, parts[index], schedules[index] = (
                            values[best],
                            information[best],
                            trials[best],
                        )
                    elif move >= 0 and not self.objective.is_driven:
                        resting = torch.cat([resting, own[move, None]])
            if value - before < _LEAST_GAIN:
                break
        return schedules

    def _values(self, information: Tensor, excess: Tensor, eased: bool) -> Tensor:
        over = excess.clamp_min(1.0)
        values = self.criterion.terms(information / over[:, None, None, None] ** _PENALTY).mean(1)
        return values.nan_to_num(-torch.inf) - (not eased) * 1e3 * (over > 1)

    def _excess(self, studies: Tensor) -> Tensor:
        """Each one's cost, over the most that is allowed."""
        if (cost := self.task.cost) is None:
            return torch.zeros(len(studies))
        return torch.tensor(
            [self.task.cost_of(own) / cost.most for own in studies], dtype=torch.float64
        )

    def _others(self, row: Tensor, step: float, columns: Tensor) -> Tensor:
        """Rows from all over the space; and in each column, its bounds and steps from this one."""
        space, self.num_draws = self.space, self.num_draws + 2
        far = spread_rows(
            space, self.num_candidates, split_seed(self.task.seed, "far") // 2 + self.num_draws
        )
        axes = torch.eye(space.dim)[columns & space.continuous]
        steps = torch.cat([step * size * axes for size in (-1 / step, 1 / step, -2.5, -1, 1, 2.5)])
        near = at_stretched(space, stretched(space, row) + steps).where(steps != 0, row)
        return torch.cat([far, near]).where(columns, row)

    def _rows(self, schedule: Tensor, place: int, step: float) -> Tensor:
        """The schedule with each allowed row in this place."""
        space, row = self.space, schedule[place]
        rows = torch.cat([self._others(row, step, ~space.is_per_run), schedule]).unique(dim=0)
        rest = torch.cat([schedule[:place], schedule[place + 1 :]])
        rows = rows[(space.snap(rows) == rows).all(1) & (rows != row).any(1)]
        rows = rows[space.allows(rest, rows)]
        trials = schedule.expand(len(rows), -1, -1).index_copy(
            1, torch.tensor([place]), rows[:, None]
        )
        if space.couples_rows:
            # A total that binds lets a row move only if the others make room.
            near = self._others(row, step, ~space.is_per_run)[-4:]
            moved = [
                space.project(schedule.index_copy(0, torch.tensor([place]), own[None]))
                for own in near
            ]
            trials = torch.cat([trials, torch.stack(moved)])
        return trials

    def _settings(self, schedule: Tensor, column: int, step: float) -> Tensor:
        """The schedule with other values of a variable that is set per run."""
        chosen = torch.arange(self.space.dim) == column
        values = self._others(schedule[0], step, chosen)[:, column].unique()
        values = values[torch.linspace(0, len(values) - 1, min(len(values), 10)).round().long()]
        trials = [schedule.where(~chosen, value) for value in values]
        return torch.stack([self.space.project(trial) for trial in trials])
