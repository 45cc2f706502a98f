from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats
from study_models import PRIOR, exact_eig, mixed_model
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.plots import plot_convergence, plot_eig_curve, plot_posterior

LEVELS = (0.0, 0.5, 1.0, 2.0)


def line(theta, design, rng):
    return rng.normal(theta[:, :1] + theta[:, 1:2] * design[:, 0], 0.5)


def precision(x):
    basis = np.column_stack([np.ones(len(x)), np.ravel(x)])
    return np.eye(2) + 4 * basis.T @ basis


def eig(x):
    return np.linalg.slogdet(precision(x))[1] / 2


def price(design):
    return (1 + 3 * design[:, 0] ** 3).sum()


MODEL = bed.SimulatorModel.from_numpy(line, PRIOR, independent=True)


def test_each_budget_buys_nearly_the_best_design_and_no_more():
    space = bed.DesignSpace({"x": set(LEVELS)})
    curve = bed.cost_curve(MODEL, space, 12, price, [30, 7], seed=0, progress=False)
    every = [np.c_[list(x)] for q in range(1, 13) for x in combinations_with_replacement(LEVELS, q)]
    for limit, result in curve.results.items():
        assert result.cost == price(result.design.numpy()) <= limit
        assert eig(result.design) > 0.97 * max(eig(x) for x in every if price(x) <= limit)
    assert curve.summary().index.name == "max_cost" and len(curve.results[7].design) < 12
    assert plot_eig_curve(curve).png() and plot_convergence(curve.results[7]).png()


def test_a_study_under_a_cost_chooses_its_number_of_rows():
    def visits(design):
        return len(design) + 2 * design.sum()

    result = bed.optimize_design(
        mixed_model(),
        [0, 1],
        8,
        runs=[100],
        cost=visits,
        max_cost=800,
        max_simulations=3000,
        seed=0,
        progress=False,
    )
    best = exact_eig([[0], [0], [1], [1]] * 100, np.arange(400) // 4)
    assert visits(result.design) <= 800 and exact_eig(result.design, result.run) > 0.97 * best


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": price}, "max_cost to be above 0"),
        ({"max_cost": 5}, "cost to be a function"),
        ({"cost": price, "max_cost": 0.5}, "cheapest design found costs 1"),
        ({"cost": lambda design: -1, "max_cost": 5}, "one number of at least 0"),
        ({"cost": price, "max_cost": 5, "start": [2, 2]}, "start costs 50"),
    ],
)
def test_a_bad_cost_is_refused(options, message):
    with pytest.raises(bed.InputError, match=message):
        bed.optimize_design(MODEL, [0, 2], 3, **options)


def test_even_with_no_time_the_cost_holds():
    with pytest.warns(bed.BedWarning, match="cut the work short"):
        result = bed.optimize_design(MODEL, [0, 2], 9, cost=price, max_cost=5, max_seconds=0)
    assert result.cost <= 5


@pytest.mark.parametrize("start", [[0.0, 0.1, 0.2, 0.3], [-1.0, -1.0, 1.0, 1.0]])
def test_a_design_is_never_worse_than_its_start(start):
    result = bed.optimize_design(MODEL, [-1, 1], 4, start=start, seed=0, progress=False)
    lead, said = eig(result.design) - eig(start), result.improvement
    assert lead >= 0 and abs(said.nats.value - lead) <= 4 * said.nats.stderr
    # Four rows at the ends raise both precisions by 16.
    assert said.share_saved == pytest.approx(1 - (np.exp(eig(start)) - 1) / 16, abs=0.06)
    assert str(said) in str(result)


def test_windows_of_independent_rows():
    result = bed.optimize_design(MODEL, [-1, 1], 4, seed=0, progress=False)
    windows = result.windows(0.05)
    inward = np.where(windows["x"] < 0, windows["x to"], windows["x from"])
    assert 0.02 < 1 - eig(inward) / eig(result.design) < 0.06


def test_expected_precision_is_in_the_users_units_with_targets():
    targets = {"at 2": lambda theta: 1e6 * (theta[:, 0] + 2 * theta[:, 1])}
    x = [0.0, 0.5, 1.0, 1.0]
    table = bed.expected_precision(MODEL.replace(targets=targets), x, seed=0)
    covariance = np.linalg.inv(precision(x))
    exact = np.sqrt([*covariance.diagonal(), 1e12 * (covariance @ [1, 2]) @ [1, 2]])
    assert table.index.tolist() == ["a", "b", "at 2"] and table["identified"].all()
    assert table["expected_sd"].tolist() == pytest.approx(exact, rel=0.08)


def test_parameters_that_a_design_cannot_identify_are_flagged():
    def confounded(theta, design, rng):
        return rng.normal(theta[:, :1] + theta[:, 1:2] + theta[:, 2:3] * design[:, 0], 0.2)

    model = bed.SimulatorModel.from_numpy(confounded, dict.fromkeys("abcd", stats.norm()))
    result = bed.optimize_design(model, [-1, 1], 6, seed=0, progress=False)
    assert result.precision()["identified"].tolist() == [False, False, True, False]
    assert "cannot identify a, b, d" in str(result)


def test_a_very_narrow_posterior_has_short_distinct_ticks():
    model = bed.SimulatorModel(
        lambda theta, design: Normal(theta[:, :1] + 0 * design[:, 0], 1e-4).sample(),
        {"level": Normal(5000.0, 100.0)},
        log_likelihood=lambda y, theta, design: Normal(theta[:, :1], 1e-4).log_prob(y).sum(-1),
    )
    axes = plot_posterior(model.condition_on_observations([0], [5012.345], seed=0).prior).axes[0]
    labels = [label.get_text() for label in axes.get_xticklabels()]
    assert len(set(labels)) == len(labels) > 1 and max(map(len, labels)) <= 7
    origin = float(axes.get_xlabel().removeprefix("level - "))
    assert origin + np.array(labels, float) == pytest.approx(axes.get_xticks(), abs=1e-9)
