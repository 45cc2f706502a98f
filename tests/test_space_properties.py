"""Spaces that mix every feature, each built around a design that is known to be feasible."""

import json

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from botorch_bed.space import DesignSpace, LinearConstraint

UNITS = [(1.0, 0.0), (1e-12, 0.0), (1e9, 0.0), (1.0, 1e6)]


def random_column(kind, q, rng, scale, offset):
    if kind == "integer":
        return (0, 20), rng.choice(21, q, replace=False).astype(float)
    if kind == "category":
        return ["a", "b", "c"], rng.integers(0, 3, q).astype(float)
    if kind == "choice":
        levels = offset + scale * rng.uniform(0, 10, 9)
        return set(levels.tolist()), rng.choice(levels, q, replace=False)
    if kind == "constant":
        return (3 * scale, 3 * scale), np.full(q, 3 * scale)
    low, high = offset + 0.1 * scale, offset + 10 * scale
    return (low, high), rng.uniform(low, high, q)


def limits(values, rng, can_be_equal):
    style = rng.integers(4 if can_be_equal else 3)
    lower, upper = {"lower": np.min(values)}, {"upper": np.max(values)}
    return [lower, upper, lower | upper, {"equal": np.min(values)}][style]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    q, (scale, offset) = int(rng.integers(2, 7)), UNITS[rng.integers(4)]
    options = ["real", "real", "log", "integer", "category", "choice", "constant"]
    kinds = {f"v{j}": str(rng.choice(options)) for j in range(rng.integers(1, 4))}
    entries, columns = zip(
        *(random_column(k, q, rng, scale, offset) for k in kinds.values()), strict=True
    )
    witness = np.stack(columns, 1)
    weights = np.array([{"category": 0, "integer": scale}.get(k, 1) for k in kinds.values()])
    rules = {"row_constraints": [], "total_constraints": [], "min_gap": {}}
    for key, values in (("row_constraints", witness), ("total_constraints", witness.sum(0))):
        for _ in range(rng.integers(3)):
            a = weights * rng.integers(-1, 3, len(kinds))
            if a.any():
                rules[key].append(LinearConstraint(a, **limits(values @ a, rng, values.ndim == 1)))
    for (name, kind), column in zip(kinds.items(), columns, strict=True):
        if kind not in ("category", "constant") and rng.random() < 0.4:
            rules["min_gap"][name] = np.diff(np.sort(column)).min() * rng.uniform(0.5, 0.99)
    rules["fixed"] = witness[: rng.integers(q) * rng.integers(2)]
    rules["log_scale"] = [name for name, kind in kinds.items() if kind == "log"]
    rules["integer"] = [name for name, kind in kinds.items() if kind == "integer"]
    bounds = dict(zip(kinds, entries, strict=True))
    if rng.random() < 0.7:
        return DesignSpace(bounds, **rules), witness, rules
    box = DesignSpace(bounds, integer=rules["integer"])
    pool = np.vstack([witness, box.sample(8, seed=seed)])
    rules |= {"names": box.names, "categorical": box.categories}
    return DesignSpace.from_candidates(pool, rng.random() < 0.5, **rules), witness, rules


def assert_obeys(design, space, rules):
    """A check that shares no code with `is_feasible`."""
    rows, num_fixed = design.numpy(), len(rules["fixed"])
    free, (low, high) = rows[num_fixed:], space.bounds.numpy()
    assert np.array_equal(rows[:num_fixed], rules["fixed"])
    assert ((low <= free) & (free <= high)).all()
    for name, gap in rules["min_gap"].items():
        assert (np.diff(np.sort(rows[:, space.names.index(name)])) >= gap).all()
    for name in rules["integer"]:
        assert (rows[:, space.names.index(name)] % 1 == 0).all()
    for key, values in (("row_constraints", free), ("total_constraints", rows.sum(0))):
        for constraint in rules[key]:
            a, (lower, upper) = constraint.coefficients, constraint.interval
            slack = abs(a) @ (1e-10 * (high - low) + 1e-14 * abs(high))
            assert np.all((lower - slack <= values @ a) & (values @ a <= upper + slack))


def check_problem(seed):
    space, witness, rules = random_problem(seed)
    q = len(witness)
    assert space.is_feasible(witness)
    assert np.array_equal(space.project(witness), witness)
    noise = torch.rand(q, space.dim, generator=torch.Generator().manual_seed(seed))
    wild = space.from_unit(1.6 * noise - 0.3)
    for design in space.sample(q, seed=seed), space.evenly_spaced(q), space.project(wild):
        assert_obeys(design, space, rules)
        assert space.is_feasible(design)
        assert torch.equal(space.project(design), design)
        assert space.allows(design[:-1], design[-1:]).item()
    rows = space.candidate_rows(12, seed=seed)
    assert 0 < len(rows) == len(rows.unique(dim=0)) <= 12
    assert torch.equal(space.snap(rows), rows)
    assert DesignSpace.from_dict(json.loads(json.dumps(space.to_dict(), allow_nan=False))) == space


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_every_design_is_feasible(seed):
    check_problem(seed)
