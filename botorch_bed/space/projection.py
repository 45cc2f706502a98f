"""The feasible rows nearest to given ones, in a space without a pool."""

from collections.abc import Callable, Iterator

import numpy as np

from botorch_bed.space.constraints import column_sums
from botorch_bed.space.programs import DesignProgram
from botorch_bed.space.rules import Rules
from botorch_bed.space.snapping import onto_polytope, snap

MAX_SWEEPS = 50
MAX_DOUBLINGS = 40


def proposals(rules: Rules, target: np.ndarray) -> Iterator[np.ndarray | None]:
    """Free rows near `target`, from the cheapest method to the most general. Some may fail."""
    variables = rules.variables
    scale = variables.scale(target)
    rows = _meet_totals(rules, target, scale) if rules.total else target
    rows = _separate(rules, rows, scale, exact=True)
    yield rows
    if (rules.total.involved & ~variables.discrete)[list(rules.gaps)].any() and not rules.row:
        # Rounding adds up along a chain of exact gaps, and can be enough to break a total.
        yield _meet_totals(rules, target, scale, exact=True)
    if (variables.discrete & rules.total.involved).any():
        rows = _step_levels(rules, rows, target)
        yield rows
        pinned = _meet_totals(rules, rows, scale * ~variables.discrete)
        yield _separate(rules, pinned, scale, exact=True)
    program = DesignProgram(rules, rows, reorder=False)
    yield program.euclidean(target)
    yield program.manhattan()
    if len(rules.gaps) > 1 or (rules.gaps and len(rules.fixed)):
        yield DesignProgram(rules, rows, reorder=True).manhattan()


def _separate(rules: Rules, target: np.ndarray, scale: np.ndarray, *, exact: bool) -> np.ndarray:
    """Project onto all but the totals. It is right unless a gap is in a row constraint too."""
    if exact:
        rows = snap(rules, target)
    else:
        rows = onto_polytope(rules, target, scale) if rules.row else rules.variables.clip(target)
    for j, gap in rules.gaps.items():
        if scale[:, j].all():
            rows[:, j] = gap.spread(target[:, j], scale[:, j], exact=exact)
    return rows


def _meet_totals(
    rules: Rules, target: np.ndarray, scale: np.ndarray, *, exact: bool = False
) -> np.ndarray:
    """Coordinate ascent on the totals' Lagrange multipliers, exact at once for one total."""
    total = rules.total
    multipliers = np.zeros(len(total))
    norms = np.sqrt(total.matrix**2 @ (scale**2).mean(0))
    normals = total.matrix / np.where(norms > 0, norms, np.inf)[:, None]

    def solve() -> np.ndarray:
        return _separate(rules, target - (multipliers @ normals) * scale**2, scale, exact=exact)

    for _ in range(MAX_SWEEPS if len(total) > 1 else 1):
        before = multipliers.copy()
        for k in np.flatnonzero(norms).tolist():

            def value(multiplier: float, k: int = k) -> float:
                multipliers[k] = multiplier
                return total.matrix[k] @ (rules.fixed_sum + column_sums(solve()))

            root = _multiplier(value, total.lower[k], total.upper[k])
            multipliers[k] = root or 0.0
            if root is None:
                return solve()
        if abs(multipliers - before).max() < 1e-13:
            break
    return solve()


def _multiplier(value: Callable[[float], float], lower: float, upper: float) -> float | None:
    """Where the decreasing function `value` first comes between the limits, seen from 0."""
    from scipy.optimize import brentq

    start = value(0.0)
    goal = min(max(start, lower), upper)
    if start == goal:
        return 0.0
    sign = np.sign(start - goal)
    near, far = 0.0, sign / 8
    for _ in range(MAX_DOUBLINGS):
        if sign * (value(far) - goal) <= 0:
            return brentq(lambda t: value(t) - goal, near, far, xtol=1e-15, disp=False)
        near, far = far, 2 * far
    return None


def _step_levels(rules: Rules, rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Undo what rounding did to the totals, by moving the cheapest entries one level."""
    rows, total = rows.copy(), rules.total
    for k, j in np.argwhere((total.matrix != 0) & rules.variables.discrete):
        if not rules.total_excess(rows)[k]:
            continue
        column, a = rules.variables.columns[j], total.matrix[k]
        value = a @ (rules.fixed_sum + column_sums(rows))
        need = np.clip(value, total.lower[k], total.upper[k]) - value
        moved = rows.copy()
        moved[:, j] = column.level(column.rank_below(rows[:, j]) + np.sign(need * a[j]))
        step = moved[:, j] - rows[:, j]
        order = np.argsort(np.sign(step) * (rows[:, j] + step / 2 - target[:, j]), kind="stable")
        order = order[((step != 0) & rules.row.holds(moved))[order]]
        count = (
            np.searchsorted(abs(a[j] * step[order]).cumsum(), abs(need) - total.tolerance[k]) + 1
        )
        rows[order[:count]] = moved[order[:count]]
    return rows
