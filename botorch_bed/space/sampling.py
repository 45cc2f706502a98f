"""Rows that cover a space: random, even, or as candidates for a search."""

import math

import numpy as np
import torch

from botorch_bed.core.seeding import split_seed
from botorch_bed.space.rules import Rules
from botorch_bed.space.snapping import snap

MAX_REDRAWS = 20


def random_rows(rules: Rules, n: int, seed: int) -> np.ndarray:
    rng, variables = np.random.default_rng(split_seed(seed, "space", "sample")), rules.variables
    if rules.pool is not None:
        if rules.pool.replace:
            return rng.choice(rules.pool.rows, n)
        left = np.repeat(rules.pool.rows, rules.stock.astype(int), 0)
        return (
            rng.choice(left, n, replace=False) if len(left) >= n else rng.choice(rules.pool.rows, n)
        )
    rows = variables.quantiles(rng.random((n, len(variables.names))))
    # Redrawing keeps rows uniform, where snapping would heap them on a constraint.
    for _ in range(MAX_REDRAWS):
        broken = ~rules.row.holds(rows)
        if not broken.any():
            break
        rows[broken] = variables.quantiles(rng.random(rows[broken].shape))
    return rows


def even_rows(rules: Rules, n: int) -> np.ndarray:
    """Each variable takes n even steps, paired with the others' as in a Sobol sequence."""
    dim = len(rules.variables.names)
    if n < 2:
        return rules.variables.quantiles(np.full((n, dim), 0.5))
    ranks = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(n).argsort(0).argsort(0)
    return rules.variables.quantiles(ranks[ranks[:, 0].argsort()].numpy() / (n - 1))


def candidate_rows(rules: Rules, count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(split_seed(seed, "space", "candidates"))
    variables = rules.variables
    if rules.pool is not None and len(rules.pool.rows) <= count:
        return rules.pool.rows.copy()
    if rules.pool is None and math.prod(c.num_levels for c in variables.columns) <= count:
        axes = [column.level(np.arange(column.num_levels)) for column in variables.columns]
        grid = np.array([[]])
        for axis in axes:
            grid = np.column_stack([np.repeat(grid, len(axis), 0), np.tile(axis, len(grid))])
        return grid[rules.row.holds(grid)]
    rows = variables.quantiles(_cover_cube(variables.varies, count, rng))
    if rules.pool is None:
        return np.unique(snap(rules, rows), axis=0)
    chosen = np.unique(rules.pool.nearest(rows))
    rest = np.setdiff1d(np.arange(len(rules.pool.rows)), chosen)
    return rules.pool.rows[np.union1d(chosen, rng.choice(rest, count - len(chosen), replace=False))]


def _cover_cube(varies: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sobol points, of which up to a quarter move to corners and a third to faces and edges."""
    dim = int(varies.sum())
    engine = torch.quasirandom.SobolEngine(dim, scramble=True, seed=int(rng.integers(2**31)))
    points = engine.draw(count, dtype=torch.float64).numpy()
    if 2**dim <= max(count // 4, min(count, 2)):
        corners = (np.arange(2**dim)[:, None] >> np.arange(dim)) & 1
    else:
        corners = rng.integers(0, 2, (count // 4, dim))
    points[count - len(corners) :] = corners
    if dim > 1:
        faces = points[count - len(corners) - count // 3 : count - len(corners)]
        num_pinned = rng.integers(1, dim, (len(faces), 1))
        pinned = rng.random(faces.shape).argsort(1) < num_pinned
        faces[pinned] = faces[pinned].round()
    unit = np.full((count, len(varies)), 0.5)
    unit[:, varies] = points
    return unit
