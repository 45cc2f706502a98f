import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.stats import kstest

from botorch_bed.core.errors import InputError
from botorch_bed.space import DesignSpace, LinearConstraint, as_space

MIXED = DesignSpace(
    {"t": (0.1, 0.7), "dose": (1e-3, 10), "drug": ["a", "b", "c"], "n": {1, 2, 5}, "c": (3, 3)},
    log_scale="dose",
    integer="n",
)


def total(name="x", **limits):
    return {"total_constraints": LinearConstraint({name: 1}, **limits)}


def test_unit_coordinates():
    assert torch.equal(MIXED.from_unit([[0] * 5, [1] * 5]), MIXED.bounds)
    row = torch.tensor([0.4, 0.1, 2, 2, 3], dtype=torch.float64, requires_grad=True)
    assert MIXED.to_unit(row).tolist() == pytest.approx([0.5, 0.5, 1, 0.25, 0.5])
    assert MIXED.features(row).tolist() == pytest.approx([0.5, 0.5, 0, 0, 1, 0.25, 0.5])
    assert MIXED.num_features == 7
    assert MIXED.continuous.tolist() == [True, True, False, False, False]
    MIXED.from_unit(MIXED.to_unit(row)).sum().backward()
    assert row.grad.tolist() == pytest.approx([1, 1, 1, 1, 0])


def test_snap_and_labels():
    snapped = MIXED.snap([[[9, -1, 0.6, 3.6, 0]]])
    assert snapped.shape == (1, 1, 5)
    assert repr(MIXED.labels(snapped[0])) == "[[0.7, 0.001, 'b', 5, 3.0]]"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: DesignSpace([24, 0]), "reversed"),
        (lambda: DesignSpace([0, math.nan]), "finite"),
        (lambda: DesignSpace([[0, 1]] * 3), "2 x d"),
        (lambda: DesignSpace({"x": [1, 2, 5]}), "set of numbers"),
        (lambda: DesignSpace([0, 1], log_scale="x"), "positive"),
        (lambda: DesignSpace([0, 1], integer="t"), r"'t'.*\['x'\]"),
        (lambda: DesignSpace([0.2, 0.8], integer="x"), "none lies"),
        (lambda: DesignSpace([[0, 0], [1, 1]], min_gap=0.1), "which one"),
        (lambda: DesignSpace([0, 1], min_gap=-1), "min_gap"),
        (lambda: DesignSpace([0, 1], min_gap=0.25).check(6), "only 5"),
        (lambda: DesignSpace([0, 1], min_gap=0.1).check(11), "rounding"),
        (lambda: DesignSpace([0, 1], min_gap=0.3, fixed=[0.5]).check(4), "only 2.*1 fixed"),
        (lambda: DesignSpace([0, 1], fixed=[0, 1]).check(1), "count towards"),
        (lambda: DesignSpace([1, 2], **total(upper=2)).check(3), "between 3 and 6"),
        (lambda: DesignSpace([0, 9], min_gap=1, **total(upper=2)).check(3), "at once"),
        (lambda: DesignSpace({"x": {0, 2}}, **total(equal=3)).check(3), "at once"),
        (
            lambda: DesignSpace([0, 1], row_constraints=LinearConstraint([1], lower=2)).check(1),
            "No row",
        ),
        (lambda: DesignSpace.from_candidates([1, 2], fixed=[2]).check(3), "only 1"),
        (lambda: DesignSpace.from_candidates([1, 2]).without([1, 2]).check(1), "been used"),
        (lambda: DesignSpace.from_dict({"version": 3}), "too new"),
        (lambda: LinearConstraint([1], lower=2, upper=1), "lower <= upper"),
        (lambda: MIXED.project([[math.nan] * 5]), "finite"),
        (lambda: MIXED.to_unit([0] * 5), "'dose' is on a log scale"),
    ],
)
def test_refusals_give_the_reason(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("gap", "num_row", "num_total"), [(1, 0, 0), (0, 0, 1), (1, 0, 2), (0, 2, 1), (1, 2, 2)]
)
def test_projection_matches_a_general_solver(seed, gap, num_row, num_total):
    width = np.array([10.0, 3.0])
    on_rows = [LinearConstraint([1, 1], upper=8), LinearConstraint([1, -4], lower=-5)][:num_row]
    totals = [LinearConstraint([1, 2], equal=22), LinearConstraint([0, 1], upper=3)][:num_total]
    space = DesignSpace(
        [[0, 0], width], min_gap={"x1": gap}, row_constraints=on_rows, total_constraints=totals
    )
    unit = np.random.default_rng(seed).uniform(-0.2, 1.2, (5, 2))
    projected = space.to_unit(space.project(unit * width)).numpy()

    def slacks(flat):
        rows = flat.reshape(5, 2) * width
        parts = [np.diff(rows[unit[:, 0].argsort(), 0]) - gap] if gap else []
        for constraints, values in (on_rows, rows), (totals, rows.sum(0, keepdims=True)):
            for c in constraints:
                value = values @ c.coefficients
                parts += [value - max(c.interval[0], -1e3), min(c.interval[1], 1e3) - value]
        return np.concatenate(parts)

    best = minimize(
        lambda flat: ((flat - unit.ravel()) ** 2).sum(),
        np.full(10, 0.5),
        bounds=[(0, 1)] * 10,
        constraints={"type": "ineq", "fun": slacks},
        tol=1e-12,
    )
    assert projected.ravel() == pytest.approx(best.x, abs=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e9, 0), (1, 1e9)])
def test_gaps_are_exact_at_any_scale(scale, offset):
    space = DesignSpace([offset, offset + 24 * scale], min_gap=0.004 * scale)
    times = space.project(torch.full((5000, 1), offset + 12 * scale, dtype=torch.float64)).flatten()
    assert (times.diff() >= 0.004 * scale).all()
    assert space.to_unit(times[:, None]).mean() == pytest.approx(0.5, abs=1e-4)


def test_a_full_space_and_fixed_rows():
    assert (
        DesignSpace([0, 24], min_gap=0.25).sample(97, seed=0).sort(0)[0].diff(dim=0).max() == 0.25
    )
    space = DesignSpace([0, 4], min_gap=1, fixed=[1.5, 1.5, 4.5])
    assert space.project([0, 0, 0, 1.6, 1.4, 9]).flatten().tolist() == [
        1.5,
        1.5,
        4.5,
        2.5,
        0.5,
        3.5,
    ]
    assert not space.is_feasible([1.5, 1.5, 4.5, 3.6])
    assert not space.is_feasible([1.5, 1.5, 4.0, 0])


def test_export_keeps_bounds_and_gaps():
    bounds = torch.tensor([[0.1], [24.1]])
    space = DesignSpace(bounds, min_gap=0.1, fixed=[20.3])
    for start in 0.0, 20.0, 25.0:
        design = space.export(space.project(torch.full((60, 1), start)))
        assert design.dtype == torch.float32
        assert (design.double().sort(0)[0].diff(dim=0) >= 0.1).all()
        assert bounds[0] <= design.min() <= design.max() <= bounds[1]
        assert space.is_feasible(design)


def test_pools():
    pool = DesignSpace.from_candidates([1, 2, 2, 4, 8])
    assert sorted(pool.project([2, 2, 2]).flatten().tolist()) == [1, 2, 2]
    assert pool.allows([1, 2], [1, 2, 4, 5]).tolist() == [False, True, True, False]
    assert pool.without([8, 2, 7]).candidate_rows(9).flatten().tolist() == [1, 2, 4]
    assert torch.equal(pool.without([8]).bounds, pool.bounds)
    assert not pool.with_fixed([4]).is_feasible([4, 4])
    assert not pool.is_feasible([3])
    assert pool.fixed.shape == (0, 1)
    assert DesignSpace.from_candidates([1, 2], replace=True).is_feasible([2, 2, 2])


def test_allows():
    assert DesignSpace([0, 9], min_gap=1).allows([3], [2, 2.5, 4]).tolist() == [True, False, True]
    assert not DesignSpace([0, 9], min_gap=1).allows([], [2], copies=2).item()
    assert DesignSpace([0, 9], **total(upper=7)).allows([3], [2, 3], 2).tolist() == [True, False]


def test_sampling_is_uniform_and_leaves_global_generators_alone():
    state = torch.get_rng_state()
    design = MIXED.sample(3000, seed=0)
    assert torch.equal(design, MIXED.sample(3000, seed=0))
    assert kstest(MIXED.to_unit(design)[:, 1], "uniform").pvalue > 1e-3
    assert (design[:, 2].long().bincount() - 1000).abs().max() < 4 * math.sqrt(3000 * 2 / 9)
    MIXED.candidate_rows(50), MIXED.evenly_spaced(5)
    assert torch.equal(state, torch.get_rng_state())


def test_even_designs_and_candidates():
    assert as_space([0, 24]).evenly_spaced(4).flatten().tolist() == pytest.approx([0, 8, 16, 24])
    rows = as_space([[0, 0, 0], [1, 1, 1]]).candidate_rows(120, seed=0)
    on_faces = (rows % 1 == 0).sum(1)
    assert (len(rows), (on_faces == 3).sum(), (on_faces > 0).sum()) == (120, 8, 48)
    assert len(DesignSpace({"a": {1, 5}, "b": (0, 2)}, integer="b").candidate_rows(6)) == 6
    assert DesignSpace.around([[1, 5], [3, 5]]).bounds.tolist() == [[1, 5], [3, 5]]


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 0), (torch.float64, 1e9)])
def test_rounding_along_a_chain_of_gaps_does_not_break_a_total(dtype, offset):
    bounds = torch.tensor([offset, offset + 24], dtype=dtype)
    space = DesignSpace(bounds, min_gap=0.01, **total(equal=1000 * (offset + 9)))
    design = space.export(space.project(np.full(1000, offset + 20)))
    assert space.is_feasible(design)
    assert (design.double() - offset).mean() == pytest.approx(9, abs=1e-5)


def test_a_negative_column_counts_from_the_end():
    def space(first, last):
        return DesignSpace(
            [[1, 1, 1], [4, 4, 4]],
            log_scale=[last],
            integer=first,
            choices={last - 1: [1, 3]},
            min_gap={last: 0.5},
            row_constraints=LinearConstraint({first: 1, last: 2}, upper=8),
        )

    assert space(-3, -1) == space(0, 2)
    with pytest.raises(InputError, match="names -4"):
        space(-4, -1)


@pytest.mark.parametrize("other", [-1, 1])
def test_a_variable_that_is_named_twice_is_refused(other):
    both = {"x2": 0.1, other: 0.2}
    for rules in ({"min_gap": both}, {"row_constraints": LinearConstraint(both, upper=1)}):
        with pytest.raises(InputError, match="twice"):
            DesignSpace([[0, 0], [1, 1]], **rules)
