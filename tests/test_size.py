"""Many parameters, and bounds far above the logarithm of any number of draws."""

import numpy as np
import pytest
from scipy import stats

import botorch_bed as bed
from botorch_bed.benchmark.truth import LABORATORY_EIG, gain, true_eig
from botorch_bed.problems import PROBLEMS

SD = 0.01


def series(dim, **options):
    def basis(design):
        return np.cos(np.pi * design * np.arange(dim))

    prior = {f"a{index}": stats.norm() for index in range(dim)}
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: rng.normal(theta @ basis(design).T, SD),
        prior,
        independent=True,
        **options,
    )
    return model, basis, np.linspace(0, 1, dim)[:, None]


def precision(basis):
    return np.eye(basis.shape[1]) + basis.T @ basis / SD**2


def half_log_det(matrix):
    return np.linalg.slogdet(matrix)[1] / 2


def assert_tight(eig, exact):
    assert not eig.saturated
    assert exact > 10
    assert -3 * eig.stderr < exact - eig.value < 3 * eig.stderr + 0.02 * exact


def test_the_bound_has_no_ceiling_with_many_parameters():
    model, basis, rows = series(60)
    assert_tight(bed.estimate_eig(model, rows, seed=0), half_log_det(precision(basis(rows))))


def test_a_small_budget_for_many_parameters_with_gaps_still_gives_a_result():
    space = bed.DesignSpace({"t": (0, 1)}, min_gap=0.02, fixed=[[0.5]])
    result = bed.optimize_design(
        series(30)[0], space, 12, max_simulations=2000, seed=0, progress=False
    )
    exact = half_log_det(precision(series(30)[1](result.design.numpy())))
    assert space.is_feasible(result.design)
    assert 0.8 * exact < result.eig.value < exact + 3 * result.eig.stderr


def test_the_bound_has_none_with_targets_which_learn_nothing_from_the_others():
    model, basis, rows = series(8, targets=["a0", "a1", "a2"])
    exact = -half_log_det(np.linalg.inv(precision(basis(rows)))[:3, :3])
    assert_tight(bed.estimate_eig(model, rows, seed=0), exact)


@pytest.mark.parametrize("dim", [8, 40])
def test_it_has_none_after_conditioning_whose_posterior_is_exact(dim):
    model, basis, rows = series(dim)
    first, before = rows[::2], precision(basis(rows[::2]))
    y = model.simulate(np.full(dim, 0.3), first, seed=1)[:, 0].numpy()
    updated = model.condition_on_observations(first, y, seed=0)
    mean = np.linalg.solve(before, basis(first).T @ y / SD**2)
    white = (updated.sample_parameters(4000, seed=0).numpy() - mean) @ np.linalg.cholesky(before)
    assert np.abs(white.mean(0)).max() < 0.2
    np.testing.assert_allclose(white.std(0), 1, atol=0.1)
    exact = half_log_det(precision(basis(np.vstack([first, rows])))) - half_log_det(before)
    assert_tight(bed.estimate_eig(updated, rows, seed=0), exact)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("heat", "regression"),
        ("reactor", "laplace"),
        ("infusion", "laplace"),
        ("cohort", "coupled"),
    ],
)
def test_a_laboratory_problem_from_2000_simulations(name, method):
    problem, (q,) = PROBLEMS[name](), LABORATORY_EIG[name]
    result = bed.optimize_design(
        problem.model, problem.space, q, max_simulations=2000, seed=0, progress=False
    )
    eig = true_eig(name, result.design)
    assert result.method == method
    assert gain(name, q, eig) > 0.9
    assert 0.9 * eig < result.eig.value < eig + 3 * result.eig.stderr


@pytest.mark.parametrize("name", ["relaxation", "warfarin"])
def test_the_scorers_moments_are_the_simulators(name):
    from botorch_bed.benchmark.laboratory import Truth

    problem = PROBLEMS[name]()
    truth = Truth(name, problem.space.sample(4, 0).numpy() / 10)
    z = np.full((1, truth.dim), 0.4)
    y = problem.model.simulate(truth.theta(z).repeat(20_000, 0), truth.design, seed=0)[
        ..., 0
    ].numpy()
    (mean,), (covariance,) = truth.moments(z)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (y - mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(white), np.eye(4), atol=0.04)
