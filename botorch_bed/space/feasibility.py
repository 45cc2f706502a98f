"""Finding feasible rows, or the reason why there are none."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from botorch_bed.core.errors import InputError
from botorch_bed.space import pool_projection, projection
from botorch_bed.space.rules import Rules
from botorch_bed.space.sampling import even_rows
from botorch_bed.space.snapping import snap
from botorch_bed.space.variables import Variables

_MOST_SETTINGS = 12


def project(rules: Rules, target: np.ndarray) -> np.ndarray:
    """Feasible free rows near `target`."""
    if rules.is_rowwise:
        return snap(rules, target)
    if rules.holds(target):
        return target
    _refuse_overcrowding(rules, len(target))
    _refuse_distant_totals(rules, len(target))
    for start in _starts(rules, target):
        for rows in (pool_projection if rules.pool else projection).proposals(rules, start):
            if rows is not None and rules.holds(rows):
                return rows
    raise InputError(
        f"Found no design of {len(rules.fixed) + len(target)} measurements that obeys all of these "
        f"at once: {'; '.join(_describe(rules))}. Loosen one of them, or change q."
    )


def project_run(rules: Rules, target: np.ndarray, per_run: list[int]) -> np.ndarray:
    """The same, with one value in each of these columns: that of a fixed row, or of a free one."""
    rows = project(rules, target)
    whole = np.concatenate([rules.fixed, rows])[:, per_run]
    if (whole == whole[:1]).all():
        return rows
    others = snap(rules, np.vstack([rows.mean(0), even_rows(rules, _MOST_SETTINGS)]))[:, per_run]
    for values in whole[:1] if len(rules.fixed) else np.vstack([whole[:1], others]):
        pinned = _pinned(rules, dict(zip(per_run, values, strict=True)))
        if pinned.pool is None or len(pinned.pool.rows):
            with suppress(InputError):
                if pinned.holds(found := project(pinned, pinned.variables.clip(rows))):
                    return found
    raise InputError(
        f"Found no run of {len(whole)} measurements with one value of "
        f"{[rules.variables.names[j] for j in per_run]} that obeys all of these: "
        f"{'; '.join(_describe(rules))}. Loosen one of them, or change q."
    )


def _pinned(rules: Rules, values: dict[int, float]) -> Rules:
    columns, pool = list(rules.variables.columns), rules.pool
    for j, value in values.items():
        columns[j] = replace(columns[j], low=value, high=value, choices=())
        pool = pool and pool.restocked(np.where(pool.rows[:, j] == value, pool.stock, 0))
    return replace(rules, variables=Variables(columns), pool=pool)


def _starts(rules: Rules, target: np.ndarray) -> Iterator[np.ndarray]:
    """The target, then the start that `check` tries, so that a checked space never fails later."""
    if len(target):
        yield target
        if not np.array_equal(even := even_rows(rules, len(target)), target):
            yield even


def _refuse_overcrowding(rules: Rules, n: int) -> None:
    beside = f" beside the {len(rules.fixed)} fixed" if len(rules.fixed) else ""
    for j, gap in rules.gaps.items():
        room = int(gap.capacities(n).sum())
        if room < n:
            tight = np.isclose((n - 1) * gap.size, gap.high - gap.low, rtol=1e-5, atol=0)
            raise InputError(
                f"With min_gap={gap.size:g}, only {room} measurements fit{beside} among the values "
                f"of {rules.variables.names[j]!r} from {gap.low:g} to {gap.high:g}, but {n} are "
                "needed. Lower q or the gap, or widen the range."
                + (" Only rounding is in the way: a gap a hair smaller fits." if tight else "")
            )
    if rules.pool and rules.stock.sum() < n:
        raise InputError(
            f"The pool has only {int(rules.stock.sum())} candidates left{beside}, but {n} are "
            "needed. Lower q, add candidates or pass replace=True."
        )


def _refuse_distant_totals(rules: Rules, n: int) -> None:
    total, variables = rules.total, rules.variables
    for k, a in enumerate(total.matrix):
        ends = np.sort([a * variables.low, a * variables.high], axis=0)
        least, most = a @ rules.fixed_sum + n * ends.sum(1)
        slack = total.tolerance[k] * (n + len(rules.fixed))
        if least > total.upper[k] + slack or most < total.lower[k] - slack:
            raise InputError(
                f"The total constraint {total.describe(k)} cannot be met: over "
                f"{n + len(rules.fixed)} measurements that total lies between {least:g} and "
                f"{most:g}. Change the constraint, the bounds or q."
            )


def _describe(rules: Rules) -> list[str]:
    names = rules.variables.names
    parts = ["the pool" if rules.pool else "the bounds and levels of the variables"]
    parts += [f"min_gap={size:g} in {names[j]!r}" for j, size in rules.gap_sizes.items()]
    parts += [f"{rules.row.describe(k)} in each row" for k in range(len(rules.row))]
    parts += [f"{rules.total.describe(k)} in total" for k in range(len(rules.total))]
    return parts + ([f"{len(rules.fixed)} fixed rows"] if len(rules.fixed) else [])
