"""The regression, and the posteriors that are hard for a learned likelihood."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import botorch_bed as bed
from botorch_bed.critics.choice import learn_rows
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.basis import Basis, products, raised
from botorch_bed.critics.regression.selection import Problem
from botorch_bed.models.simulators import Runner

PRIOR = {"a": stats.norm(), "b": stats.norm()}
ROWS = torch.tensor([[0.2], [1.0], [1.0], [2.0]], dtype=torch.float64)


def curve(theta, design):
    return np.exp(0.3 * theta[:, :1] - 0.5 * np.exp(0.3 * theta[:, 1:]) * design[:, 0])


def black_box(simulator, prior=PRIOR):
    return bed.SimulatorModel.from_numpy(simulator, prior, independent=True)


def posterior_draws(model, design, y):
    belief = model.condition_on_observations(design, y, seed=0, max_simulations=5000)
    return belief.sample_parameters(8000, seed=0).numpy()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 12))
def test_shared_noise_drops_out_and_leaves_the_products_that_are_there(seed, dim):
    rng = torch.Generator().manual_seed(seed)
    z = torch.randn(800, dim, generator=rng, dtype=torch.float64)
    pairs = raised(Basis.linear(dim).terms, dim)
    terms = pairs[torch.randperm(len(pairs), generator=rng)[:3]]

    def truth(z):
        return 5 * (z[:, :1] + products(terms, z).sum(1, keepdim=True))

    noise = torch.randn(200, 1, generator=rng, dtype=torch.float64).repeat_interleave(4, 0)
    fit = Problem(z, truth(z) + noise, 4).best_fit()
    errors = fit.basis(2 * z) @ fit.weights + fit.offset - truth(2 * z)
    assert (errors - noise.mean()).abs().max() < 1e-5


NOISES = {
    "normal": (lambda m, rng: rng.normal(m, 0.05), lambda y, m: stats.norm.logpdf(y, m, 0.05)),
    "growing": (
        lambda m, rng: rng.normal(m, 0.1 * m),
        lambda y, m: stats.norm.logpdf(y, m, 0.1 * m),
    ),
    "heavy": (
        lambda m, rng: m + 0.05 * rng.standard_t(3, m.shape),
        lambda y, m: stats.t.logpdf(y, 3, m, 0.05),
    ),
}


@pytest.mark.parametrize("name", NOISES)
def test_its_likelihood_is_the_true_one_by_every_route(name):
    draw, density = NOISES[name]
    model = black_box(lambda theta, design, rng: draw(curve(theta, design), rng))
    fitted = learn_rows(Runner(model.simulator, 4), model.prior, ROWS, 8000, 0, promised=True)
    assert isinstance(fitted, Regression)
    theta = model.sample_parameters(3000, seed=1)
    y = model.simulate(theta[:12], ROWS, seed=2)
    shared = fitted(theta[None], y, ROWS)
    exact = density(y.numpy()[:, None, :, 0], curve(theta.numpy(), ROWS.numpy())).sum(2)
    distances = np.abs(shared.softmax(1).numpy() - special.softmax(exact, 1)).sum(1) / 2
    assert distances.mean() < 0.06
    for other in fitted(theta.expand(12, -1, -1), y, ROWS)[:1], fitted(theta[None], y[:1], ROWS):
        torch.testing.assert_close(other, shared[:1], rtol=1e-6, atol=1e-6)
    draws = [s(theta[:1].repeat(4000, 1), ROWS, 3) for s in (fitted.sample, model.simulator)]
    assert stats.ks_2samp(draws[0][:, 3, 0], draws[1][:, 3, 0]).statistic < 0.06


def test_correlated_outcomes_are_not_counted_twice():
    def simulator(theta, design, rng):
        shared = rng.normal(theta[:, :1] * design[:, 0], 0.3)
        return rng.normal(shared[..., None] + np.zeros(12), 0.1)

    eig = bed.estimate_eig(black_box(simulator, {"a": stats.norm()}), ROWS, seed=0)
    exact = np.log1p(ROWS.square().sum().item() / (0.09 + 0.01 / 12)) / 2
    assert abs(eig.value - exact) < 3 * eig.stderr


def test_modes_that_explain_the_data_equally_keep_their_prior_odds():
    prior, times = stats.norm(0.5, 1.5), np.arange(1.0, 5.0)[:, None]
    model = black_box(lambda t, x, rng: rng.normal(np.cos(t * x[:, 0]), 0.05), {"w": prior})
    share = (posterior_draws(model, times, np.cos(1.2 * times[:, 0])) < 0).mean()
    masses = prior.pdf([-1.2, 1.2 - 2 * np.pi, 1.2, 2 * np.pi - 1.2])
    assert share == pytest.approx(masses[:2].sum() / masses.sum(), abs=0.05)


def test_outcomes_that_oscillate_in_theta_are_not_passed_over():
    model = black_box(
        lambda t, x, rng: rng.normal(np.sin(t * x[:, 0]), 0.1), {"w": stats.uniform(0, 8)}
    )
    result = bed.optimize_design(model, [0, 15], 4, max_simulations=2000, seed=0, progress=False)
    grid = np.linspace(0, 8, 4000)[:, None]

    def eig(design):
        means = np.sin(grid * design.numpy()[:, 0]) / 0.1
        y = np.random.default_rng(0).normal(means[::8])
        weights = special.softmax(y @ means.T - (means**2).sum(1) / 2, 1)
        return np.log(len(grid)) - special.entr(weights).sum(1).mean()

    assert eig(result.design) > np.mean([eig(result.space.sample(4, seed)) for seed in range(8)])


def test_very_little_noise_on_a_curve_gives_the_exact_width():
    model = black_box(
        lambda t, x, rng: rng.normal(np.exp(t * x[:, 0]), 1e-6), {"a": stats.norm(0, 0.3)}
    )
    draws = posterior_draws(model, ROWS, np.exp(0.2 * ROWS[:, 0].numpy()))
    sd = 1e-6 / (ROWS * (0.2 * ROWS).exp()).norm().item()
    assert draws.std() == pytest.approx(sd, rel=0.15)
    assert draws.mean() == pytest.approx(0.2, abs=0.4 * sd)


def test_bounded_noise_leaves_no_belief_beyond_its_edges():
    model = black_box(
        lambda t, x, rng: t + rng.uniform(-1, 1, (len(t), len(x))) * (1 + x[:, 0]),
        {"a": stats.norm()},
    )
    design = ROWS.repeat(6, 1)
    y = model.simulate([0.4], design, seed=0)[:, 0]
    low, high = (y - 1 - design[:, 0]).max().item(), (y + 1 + design[:, 0]).min().item()
    draws = posterior_draws(model, design, y)
    assert ((draws < low) | (draws > high)).mean() < 0.05
    assert draws.std() == pytest.approx((high - low) / 12**0.5, rel=0.15)


def test_an_observation_far_out_moves_the_posterior_all_the_way():
    model = black_box(lambda t, x, rng: rng.normal(t * x[:, 0], 0.5), {"a": stats.norm()})
    with pytest.warns(bed.BedWarning, match="outside what the model can produce"):
        draws = posterior_draws(model, [[2.0]], [60.0])
    assert draws.mean() == pytest.approx(60 * 2 / 4.25, abs=0.3)


@pytest.mark.parametrize("dim", [1, 10])
def test_a_failure_is_still_an_outcome(dim):
    def simulator(theta, design, rng):
        return np.where(theta[:, :1] > 1, np.nan, rng.normal(theta[:, -1:] * design[:, 0]))

    prior = {f"a{index}": stats.norm() for index in range(dim)}
    model = bed.SimulatorModel.from_numpy(simulator, prior, independent=True, on_failure="missing")
    assert (posterior_draws(model, [[1.0]], [np.nan])[:, 0] > 0.9).mean() > 0.95


def test_a_discrete_parameter_beside_many_others_gets_its_odds():
    weights = np.linspace(0.05, 0.2, 9)
    prior = {"on": stats.bernoulli(0.5)} | {f"w{i}": stats.norm() for i in range(9)}
    model = black_box(
        lambda t, x, rng: rng.normal(t[:, :1] * x[:, 0] + t[:, 1:] @ weights[:, None], 0.5), prior
    )
    y, x = np.array([0.3, 0.7, 0.6, 1.2]), ROWS[:, 0].numpy()
    normal = stats.multivariate_normal(cov=weights @ weights + 0.25 * np.eye(4))
    exact = special.expit(normal.logpdf(y - x) - normal.logpdf(y))
    assert posterior_draws(model, ROWS, y)[:, 0].mean() == pytest.approx(exact, abs=0.05)
