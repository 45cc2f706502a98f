"""The feasible rows nearest to given ones, in a pool."""

from collections.abc import Iterator

import numpy as np

from botorch_bed.space.constraints import column_sums
from botorch_bed.space.pool import Pool
from botorch_bed.space.programs import RANGE, Program
from botorch_bed.space.rules import Rules

MAX_PASSES = 3


def proposals(rules: Rules, target: np.ndarray) -> Iterator[np.ndarray | None]:
    """Free rows near `target`, from the cheapest method to the most general. Some may fail."""
    pool = rules.pool
    assert pool is not None
    picks = _greedy(rules, pool, target, rules.stock)
    if picks is None and rules.gaps:
        # Greedy choices waste room, where spreading the variable with the gap wastes none.
        j, gap = next(iter(rules.gaps.items()))
        spread = target.copy()
        spread[:, j] = gap.spread(target[:, j], np.ones(len(target)))
        picks = _greedy(rules, pool, spread, rules.stock * np.isin(pool.rows[:, j], spread[:, j]))
    if picks is not None:
        yield pool.rows[picks]
        yield _swap_towards_totals(rules, pool, pool.rows[picks])
    counts = _solve_counts(rules, pool, target)
    if counts is not None:
        picks = _greedy(rules, pool, target, counts)
        yield None if picks is None else pool.rows[picks]


def _greedy(rules: Rules, pool: Pool, target: np.ndarray, stock: np.ndarray) -> np.ndarray | None:
    """Give each row, the best matched first, the nearest candidate that is still to be had."""
    points, picks, stock = pool.embed(target), pool.nearest(target), stock.copy()
    blocks = {j: pool.sorted_by(j) for j in rules.gaps}
    for i in np.argsort(((pool.points[picks] - points) ** 2).sum(1), kind="stable"):
        if stock[picks[i]] <= 0:
            picks[i] = pool.nearest_in_stock(points[i], stock)
            if picks[i] < 0:
                return None
        stock[picks[i]] -= 1
        for j, (order, values) in blocks.items():
            value, size = pool.rows[picks[i], j], rules.gaps[j].size
            first = np.searchsorted(values, value - 2 * size)
            near = slice(first, np.searchsorted(values, value + 2 * size, side="right"))
            stock[order[near][abs(values[near] - value) < size]] = 0
    return picks


def _swap_towards_totals(rules: Rules, pool: Pool, rows: np.ndarray) -> np.ndarray:
    """Swap rows in turn, each for the nearest candidate that does its share of the mending."""
    total, q = rules.total, len(rules.fixed) + len(rows)
    weights = 1 / (abs(total.matrix) @ rules.variables.width)
    picks = pool.nearest(rows)
    stock = rules.stock - np.bincount(picks, minlength=len(pool.rows))
    for i in np.tile(np.arange(len(rows)), MAX_PASSES):
        sums = rules.fixed_sum + column_sums(rows)
        before = total.excess(sums, q) @ weights
        if before == 0:
            break
        stock[picks[i]] += 1
        usable = stock > 0
        for j, gap in rules.gaps.items():
            usable &= gap.clear_of(np.delete(rows[:, j], i), pool.rows[:, j])
        after = np.where(usable, total.excess(sums - rows[i] + pool.rows, q) @ weights, np.inf)
        enough = after <= max(after.min(), before * (1 - 1 / (len(rows) - i)))
        distance = ((pool.points - pool.points[picks[i]]) ** 2).sum(1)
        picks[i] = np.where(enough, distance, np.inf).argmin()
        rows[i] = pool.rows[picks[i]]
        stock[picks[i]] -= 1
    return rows


def _solve_counts(rules: Rules, pool: Pool, target: np.ndarray) -> np.ndarray | None:
    """How often to use each candidate, by an integer program that favours those near `target`."""
    from scipy.spatial import KDTree

    n, low, total = len(target), rules.variables.low, rules.total
    program = Program()
    cost = KDTree(pool.embed(target)).query(pool.points)[0]
    counts = program.unknowns(len(cost), 0, np.minimum(rules.stock, n), cost, whole=True)
    program.require(counts[None], 1, n, n)
    for k, a in enumerate(total.matrix):
        values, origin = (pool.rows - low) @ a, a @ (rules.fixed_sum + n * low)
        size, slack = abs(values).max() / RANGE or 1.0, total.tolerance[k] * n / 2
        lower, upper = total.lower[k] - origin - slack, total.upper[k] - origin + slack
        program.require(counts[None], values / size, lower / size, upper / size)
    for j, gap in rules.gaps.items():
        # Running sums of the counts keep "at most one in each window" sparse.
        order, values = pool.sorted_by(j)
        running = program.unknowns(len(order) + 1, 0, n)
        program.require(np.stack([running[1:], running[:-1], counts[order]], 1), [1, -1, -1], 0, 0)
        ends = np.searchsorted(values, [gap.beyond(value, 1) for value in values.tolist()])
        program.require(np.stack([running[ends], running[:-1]], 1), [1, -1], 0, 1)
    solution = program.cheapest()
    return None if solution is None else solution[counts].round()
