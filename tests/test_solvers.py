"""Solvers without noise of their own, and searches on paired runs."""

import numpy as np
import pytest
import torch
from botorch.optim import optimize_acqf
from scipy import optimize, stats
from torch.distributions import (
    AffineTransform,
    Exponential,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    TransformedDistribution,
    Uniform,
)

import botorch_bed as bed
from botorch_bed.acquisition import qLaplace, qRegressedSeparation
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.optim import CoordinateSearch, Exchange

PRIOR = {"a": stats.norm(), "b": stats.norm()}
ROWS = torch.tensor([[0.2], [1.0], [1.0], [2.0]], dtype=torch.float64)
NOISES = {
    "normal": lambda mean, theta: Normal(mean, 1.0),
    "sized by theta": lambda mean, theta: Normal(mean, (0.5 * theta[:, 1:]).exp()),
    "counts": lambda mean, theta: Poisson(mean),
    "relative": lambda mean, theta: LogNormal(mean.log(), 0.05),
    "heavy": lambda mean, theta: StudentT(2.0, mean, 1.0),
    "bounded": lambda mean, theta: Uniform(mean - 2, mean + 2),
    "narrow bounds": lambda mean, theta: Uniform(mean, mean + 0.5),
    "one-sided": lambda mean, theta: TransformedDistribution(
        Exponential(0 * mean + 1), AffineTransform(mean, 1.0)
    ),
    "shared": lambda mean, theta: MultivariateNormal(mean, 4 + torch.eye(mean.shape[1])),
}


def decay(theta, design):
    return 20 * np.exp(0.3 * theta[:, :1] - 0.5 * np.exp(0.3 * theta[:, 1:]) * design[:, 0])


def line(theta, design):
    return theta[:, :1] + theta[:, 1:] * design[:, 0]


def solver(function=decay, noise=NOISES["normal"], **options):
    return bed.SimulatorModel.from_numpy(function, PRIOR, noise=noise, **options)


@pytest.mark.parametrize("name", NOISES)
def test_the_posterior_is_exact_from_a_few_hundred_runs(name):
    spent = []
    model = solver(lambda t, x: spent.append(len(t)) or decay(t, x), NOISES[name])
    y = model.simulate([0.5, -0.4], ROWS, seed=0)
    spent.clear()
    summary = model.condition_on_observations(ROWS, y, seed=0, max_simulations=1000).prior.summary()
    assert sum(spent) <= 1000
    theta = model.sample_parameters(2_000_000, seed=1)
    weights = model.likelihood(theta[None], y[None], ROWS)[0].softmax(0)
    mean = weights @ theta
    sd = (weights @ (theta - mean) ** 2).sqrt().numpy()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.1)
    assert (np.abs(summary["mean"] - mean.numpy()) < 0.15 * sd).all()


@pytest.mark.parametrize(("truth", "sd"), [([0.5, -0.4], 1e-5), ([5.0, -4.5], 0.3)])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.filterwarnings("ignore:Observation")
def test_tiny_noise_and_far_observations(truth, sd, declared):
    model = solver(noise=lambda mean, theta: Normal(mean, sd), independent=True)
    model, y = (
        model if declared else model.as_black_box(),
        decay(np.array([truth]), ROWS.numpy())[0],
    )
    summary = model.condition_on_observations(ROWS, y, seed=0).prior.summary()
    fit = optimize.least_squares(
        lambda t: np.r_[(decay(t[None], ROWS.numpy())[0] - y) / sd, t], truth
    )
    exact = np.sqrt(np.linalg.inv(fit.jac.T @ fit.jac).diagonal())
    np.testing.assert_allclose(summary["sd"], exact, rtol=0.2)
    assert (np.abs(summary["mean"] - fit.x) < 0.4 * exact).all()


def test_the_likelihood_is_the_noises_density():
    model, y = (
        solver(noise=NOISES["counts"]),
        torch.tensor([[[18.0], [9.0], [14.0], [0.0]]]).double(),
    )
    theta = model.sample_parameters(5, seed=0)
    exact = stats.poisson.logpmf(y[0, :, 0], decay(theta.numpy(), ROWS.numpy())).sum(1)
    np.testing.assert_allclose(model.likelihood(theta[None], y, ROWS)[0], exact)


def test_a_design_counts_every_run_and_keeps_its_noise_when_loaded(tmp_path):
    spent = []

    def counted(theta, design):
        spent.append(len(theta) * max(1, len(design) / 200))
        return line(theta, design)

    model = solver(counted, independent=True, rows_per_simulation=200)
    result = bed.optimize_design(model, [-1, 1], 4, max_simulations=500, seed=0, progress=False)
    assert sum(spent) <= result.num_simulations <= 500
    assert result.design.flatten().tolist() == [-1, -1, 1, 1]
    assert abs(result.eig.value - np.log(5)) < 3 * result.eig.stderr
    result.save(tmp_path)
    summary = bed.load_result(tmp_path, model).posterior([0, 0, 2, 2]).summary()
    np.testing.assert_allclose(summary[["mean", "sd"]], [[0.8, 5**-0.5]] * 2, atol=0.04)


def test_an_estimator_that_runs_the_solver_for_each_value_pays_for_them():
    with pytest.raises(bed.BudgetError):
        bed.estimate_eig(solver(), ROWS, estimator="ace", max_simulations=2000, seed=0)


@pytest.mark.parametrize(
    ("function", "noise", "message"),
    [
        (lambda t, x, rng: rng.normal(line(t, x)), NOISES["normal"], "noise of its own"),
        (lambda t, x: line(t, x) + t.mean(), NOISES["normal"], "mixes up particles"),
        (line, lambda mean, theta: mean + 1, "torch distribution"),
        (line, lambda mean, theta: Normal(0.0, 1.0), "Centre it on the mean"),
        (line, lambda mean: Normal(mean, 1.0), "noise failed"),
        (lambda t, x: line(t, x.cumsum(0)), NOISES["normal"], "independent=True"),
        (line, NOISES["shared"], "independent=True"),
    ],
)
def test_a_faulty_solver_or_noise_is_named(function, noise, message):
    with pytest.raises(bed.SimulatorError, match=message):
        bed.estimate_eig(solver(function, noise, independent=True), ROWS, seed=0)


def test_noise_must_be_a_function_and_the_only_likelihood():
    with pytest.raises(bed.InputError, match="a function that gives"):
        solver(noise=Normal(0.0, 1.0))
    with pytest.raises(bed.InputError, match="Leave out log_likelihood"):
        solver(log_likelihood=lambda y, theta, design: 0 * y)


def test_a_torch_solver_is_asked_for_its_gradient():
    tracked = []

    def doses(theta, design):
        tracked.append(design.requires_grad)
        return theta[:, :1] * design[:, 0].cumsum(0).sin() + 0 * theta[:, 1:]

    model = bed.SimulatorModel(doses, PRIOR, noise=NOISES["normal"])
    result = bed.optimize_design(model, [0, 4], 3, max_simulations=2000, seed=0, progress=False)
    assert result.method == "laplace"
    assert sum(tracked) > 20
    assert result.design[:, 0].cumsum(0).sin().square().sum() > 2.99


@pytest.mark.parametrize("targets", [None, [0]])
def test_laplaces_value_is_exact_for_a_linear_model(targets):
    problem = COUPLED["schedule"]
    model = bed.SimulatorModel(
        lambda theta, design: theta @ problem.basis(design[:, 0]).T,
        PRIOR,
        noise=lambda mean, theta: Normal(mean, 0.3),
        targets=targets and ["a"],
    )
    designs = torch.stack([problem.space.sample(5, seed) for seed in range(3)])
    exact = torch.stack([problem.eig(design, targets) for design in designs])
    torch.testing.assert_close(qLaplace(model, seed=0)(designs), exact, atol=0.04, rtol=0)


def test_paired_runs_avoid_settings_that_are_noisy():
    def simulator(theta, design, rng):
        return rng.normal(theta[:, :1] * design[:, :4].sum(1), 0.1 * 30 ** design[:, 0])

    model = bed.SimulatorModel.from_numpy(simulator, {"a": stats.norm()}, independent=True)
    result = bed.optimize_design(
        model, [[0] * 4, [1] * 4], 1, max_simulations=2000, seed=0, progress=False
    )
    assert result.method == "laplace"
    assert result.design.tolist() == [[0, 1, 1, 1]]


@pytest.mark.parametrize(
    ("acquisition", "optimizer"),
    [(qLaplace, CoordinateSearch()), (qRegressedSeparation, Exchange())],
)
def test_they_serve_optimize_acqf(acquisition, optimizer):
    model = solver(line, independent=True)
    bounds = torch.tensor([[-1.0], [1.0]], dtype=torch.float64)
    design, value = optimize_acqf(
        acquisition(model, seed=0), bounds, 2, 1, 4, gen_candidates=optimizer
    )
    assert sorted(design.flatten().tolist()) == [-1, 1]
    assert value == pytest.approx(np.log(3), abs=0.4)


def test_coordinate_search_obeys_the_space():
    model = solver(lambda t, x: line(t, x.cumsum(0)))
    space = bed.DesignSpace(
        {"dose": (0, 5)},
        integer=["dose"],
        total_constraints=bed.LinearConstraint([1], upper=7),
        fixed=[[1]],
    )
    result = bed.optimize_design(model, space, 4, max_simulations=2000, seed=0, progress=False)
    assert result.method == "laplace"
    assert space.is_feasible(result.design)
