"""Moving rows, each on its own, to the nearest that obey the bounds, levels and row constraints."""

from itertools import product

import numpy as np

from botorch_bed.space.programs import least_distance, nearest_row
from botorch_bed.space.rules import Rules

MAX_ROUNDINGS = 64


def snap(rules: Rules, rows: np.ndarray) -> np.ndarray:
    if rules.pool is not None:
        return rules.pool.rows[rules.pool.nearest(rows)]
    variables = rules.variables
    snapped = variables.round(rows)
    if not rules.row:
        return snapped
    broken = np.flatnonzero(~rules.row.holds(snapped))
    if not len(broken):
        return snapped
    scale = variables.scale(rows[broken])
    relaxed = onto_polytope(rules, rows[broken], scale)
    snapped[broken] = variables.round(relaxed)
    if (variables.discrete & rules.row.involved).any():
        snapped[broken] = _best_rounding(rules, rows[broken], relaxed, scale)
    for i in broken[~rules.row.holds(snapped[broken])]:
        snapped[i] = nearest_row(rules, rows[i])
    return snapped


def onto_polytope(rules: Rules, rows: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Project onto the bounds and row constraints, ignoring levels.

    Distance is measured in units of `scale`, and an entry whose scale is 0 stays. Rows for which
    there is no solution come back merely clipped.
    """
    linear, variables = rules.row, rules.variables
    result = variables.clip(rows)
    left = np.flatnonzero(~linear.holds(result))
    # A projection onto one constraint that happens to obey the others is the answer.
    for k in range(len(linear)):
        if len(left):
            moved = _onto_slab(rules, k, rows[left], scale[left])
            done = linear.holds(moved)
            result[left[done]], left = moved[done], left[~done]
    if len(linear) > 1:
        matrix = np.vstack([linear.matrix, np.eye(rows.shape[1])])
        lower, upper = (
            np.append(linear.lower, variables.low),
            np.append(linear.upper, variables.high),
        )
        for i in left:
            at = matrix @ rows[i]
            step = least_distance(matrix * scale[i], lower - at, upper - at)
            if step is not None:
                result[i] = variables.clip(rows[i] + step * scale[i])
    return result


def _onto_slab(rules: Rules, k: int, rows: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The solution is clip(row - t * direction), which is piecewise linear in t."""
    variables, a = rules.variables, rules.row.matrix[k]
    start = variables.clip(rows) @ a
    goal = np.clip(start, rules.row.lower[k], rules.row.upper[k])
    sign = np.sign(start - goal)[:, None]
    direction = sign * a * scale**2
    pace = np.where(direction == 0, np.inf, direction)
    knots = np.hstack([(rows - variables.low) / pace, (rows - variables.high) / pace])
    knots = np.sort(np.maximum(knots, 0), 1)
    result = variables.clip(rows)
    remaining = abs(start - goal)
    for t in knots.T:
        ahead = variables.clip(rows - t[:, None] * direction)
        gain = abs((ahead - result) @ a)
        share = np.minimum(remaining / np.where(gain > 0, gain, np.inf), 1)[:, None]
        result = np.where(share == 1, ahead, result + share * (ahead - result))
        remaining = np.maximum(remaining - gain, 0)
        if not remaining.any():
            break
    return variables.clip(result)


def _best_rounding(
    rules: Rules, rows: np.ndarray, relaxed: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Round the constrained discrete variables up or down, and let the others make up for it."""
    variables = rules.variables
    columns = np.flatnonzero(variables.discrete & rules.row.involved)
    if 2 ** len(columns) <= MAX_ROUNDINGS:
        patterns = np.array(list(product((0, 1), repeat=len(columns))))
    else:
        shares = np.linspace(0, 1, MAX_ROUNDINGS)[:, None]
        patterns = np.random.default_rng(0).random((MAX_ROUNDINGS, len(columns))) < shares
    best, least = variables.round(relaxed), np.full(len(rows), np.inf)
    start = np.where(variables.discrete, best, rows)
    can_make_up = (~variables.discrete & rules.row.involved).any()
    for pattern in patterns:
        for j, up in zip(columns, pattern, strict=True):
            column = variables.columns[j]
            start[:, j] = column.level(column.rank_below(relaxed[:, j]) + up)
        trial = variables.clip(start)
        if can_make_up:
            trial = onto_polytope(rules, start, scale * ~variables.discrete)
        cost = (((trial - rows) / scale) ** 2).sum(1)
        better = rules.row.holds(trial) & (cost < least)
        best[better], least[better] = trial[better], cost[better]
    return best
