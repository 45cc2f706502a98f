import numpy as np
import pytest
import torch
from models import (
    LINE_PRIOR,
    QUICK,
    assert_matches,
    line,
    line_eig,
    line_log_likelihood,
    line_model,
    line_posterior,
)
from scipy import stats
from torch.distributions import Gamma

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.core.seeding import generator
from botorch_bed.inference.diagnostics import find_outlier, posterior_error


def data(count, theta=(0.5, -1.0)):
    x = 4 * torch.rand(count, 1, dtype=torch.float64, generator=generator(0)) - 2
    return x, line_model().simulate(theta, x, seed=1)


def explicit(**options):
    return line_model(log_likelihood=line_log_likelihood, **options)


@pytest.mark.parametrize("count", [1, 10, 200])
@pytest.mark.parametrize("together", [True, False])
def test_a_likelihood_gives_the_exact_posterior(count, together):
    model, (x, y) = explicit(independent=True), data(count)
    for rows, outcomes in zip(
        x.split(count if together else 1), y.split(count if together else 1), strict=True
    ):
        model = model.condition_on_observations(rows, outcomes, seed=len(rows))
    assert_matches(model.prior, *line_posterior(x, y))


def test_conditioning_leaves_the_model_as_it_was_and_mcmc_gives_distinct_draws():
    model, (x, y) = explicit(), data(10)
    before = model.sample_parameters(5, seed=0)
    draws = model.condition_on_observations(x, y, seed=0).prior.sample(2000, seed=0, method="mcmc")
    mean, covariance = line_posterior(x, y)
    assert torch.equal(model.sample_parameters(5, seed=0), before)
    assert len(draws.unique(dim=0)) > 1950
    assert ((draws.mean(0) - mean).abs() < 0.15 * covariance.diag().sqrt()).all()


def test_an_emulator_is_refined_far_out_in_the_prior():
    x, y = data(20, theta=(3.5, -3.5))
    assert_matches(
        line_model(independent=True).condition_on_observations(x, y, seed=0).prior,
        *line_posterior(x, y),
    )


def test_counts_match_the_conjugate_posterior():
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: rng.poisson(theta * design[:, 0]),
        {"rate": Gamma(3.0, 1.0)},
        independent=True,
    )
    exposure, counts = [0.2, 0.2, 1.0, 1.0, 5.0], [0, 1, 2, 5, 17]
    exact = stats.gamma(3 + sum(counts), scale=1 / (1 + sum(exposure)))
    posterior = model.condition_on_observations(exposure, counts, seed=0).prior
    assert_matches(posterior, torch.tensor([exact.mean()]), torch.tensor([[exact.var()]]))


def test_correlated_outcomes_of_one_measurement_are_not_counted_twice():
    def twice(theta, design, rng):
        y = line(theta, design, rng)
        return np.stack([y, y + 0.3 * rng.normal(size=y.shape)], 2)

    model, x = bed.SimulatorModel.from_numpy(twice, LINE_PRIOR, independent=True), data(6)[0]
    y = model.simulate([0.5, -1.0], x, seed=0)
    assert_matches(model.condition_on_observations(x, y, seed=0).prior, *line_posterior(x, y[:, 0]))


def test_coupled_rows_are_conditioned_on_jointly_and_skipped_ones_marginalised():
    problem, x = COUPLED["offset"], torch.tensor([[0.0], [0.5], [0.7], [0.9]]).double()
    y = problem.model().simulate([0.5, -1.0], x, seed=0)
    updated = problem.model().condition_on_observations(
        x, y, skipped=[0, 0, 1, 0], seed=0, max_simulations=14_000
    )
    assert_matches(updated.prior, *problem.posterior(x[[0, 1, 3]], y[[0, 1, 3]]))


def test_a_prior_of_draws_is_reweighted():
    draws, (x, y) = line_model().sample_parameters(50_000, seed=0), data(5)
    model = bed.SimulatorModel.from_numpy(line, draws, log_likelihood=line_log_likelihood)
    posterior = model.condition_on_observations(x, y, seed=0).prior
    assert_matches(posterior, *line_posterior(x, y))
    with pytest.raises(bed.InputError, match="no density"):
        posterior.sample(10, method="mcmc")


def test_an_observation_far_outside_the_model_is_reported():
    x, y = data(10)
    y[3] += 50
    with pytest.warns(bed.BedWarning, match=r"Observation 3 .* outside what the model can produce"):
        posterior = explicit().condition_on_observations(x, y, seed=0).prior
    assert_matches(posterior, *line_posterior(x, y))


@pytest.mark.parametrize(
    ("shift", "power", "wrong"), [(0.0, 1.0, False), (0.15, 1.0, True), (0.0, 2.0, True)]
)
def test_the_check_of_a_critic_rejects_bias_and_overconfidence(shift, power, wrong):
    model, (x, y) = explicit(), data(10)
    belief = model.condition_on_observations(x, y, seed=0).prior
    theta = belief.sample(1000, seed=0)

    def critic(theta, y, design):
        return power * model.likelihood(theta, y + shift, design)

    assert (
        posterior_error(critic, belief, theta, model.simulate(theta, x, seed=1), x) > 0.12
    ) == wrong


@pytest.fixture(scope="module")
def trained():
    loop = bed.DesignLoop(
        explicit(independent=True), [-2, 2], method=QUICK, max_simulations=4000, seed=0
    )
    loop.ask(2)
    return loop.model


def test_the_loop_allows_for_what_is_pending_and_reuses_its_emulator(trained):
    loop = bed.DesignLoop(trained, [-2, 2], seed=0)
    first, second = loop.ask(), loop.ask()
    assert first * second < -3.5
    assert loop.num_simulations == 0
    loop.tell(first, [1.0])
    assert torch.equal(loop.pending, second)
    with pytest.raises(bed.InputError):
        loop.tell(second, [np.nan])
    assert torch.equal(loop.pending, second)
    assert_matches(loop.posterior(), *line_posterior(first, [1.0]))


def test_reading_the_loops_model_runs_nothing_and_a_check_is_made_once():
    loop = bed.DesignLoop(
        line_model(independent=True), [-2, 2], method=QUICK, max_simulations=4000, seed=0
    )
    loop.tell(loop.ask(2), [0.5, -0.5])
    spent = loop.num_simulations
    assert loop.model is loop.model
    assert loop.num_simulations == spent
    assert loop.checked_model() is loop.model
    assert (checked := loop.num_simulations) > spent
    loop.posterior()
    assert loop.num_simulations == checked


def test_the_loop_stops_when_little_is_left_to_learn(trained):
    loop = bed.DesignLoop(trained, [-2, 2], seed=0, max_simulations=2000)
    loop.run(
        lambda design: trained.simulate([0.5, -1.0], design, seed=len(loop.design)),
        50,
        q=2,
        min_gain=0.35,
    )
    # In closed form, rounds gain 1.65, 0.57, 0.35, 0.26 and 0.20 nats.
    assert len(loop.design) in (4, 6, 8)
    assert not len(loop.pending)


def test_a_rounded_row_is_no_longer_pending_and_the_gain_allows_for_what_is(trained):
    loop = bed.DesignLoop(trained, [-2, 2], seed=0)
    first, second = loop.ask(2), loop.ask(2)
    gain = loop.expected_gain()
    assert abs(gain.value - (line_eig(loop.pending) - line_eig(first))) < 4 * gain.stderr
    loop.tell(first * 0.99, [0.0, 1.0])
    assert torch.allclose(loop.pending.sort(0).values, second, atol=0.08)
    with pytest.raises(bed.InputError, match="not pending"):
        loop.cancel([[0.123]])


@pytest.mark.parametrize("count", [-1.0, 2.5])
def test_a_value_that_cannot_be_a_count_is_reported(count):
    simulated, rows = torch.arange(100.0).double().reshape(50, 2, 1), torch.zeros(2, 1)
    assert "whole numbers" in find_outlier(torch.tensor([[3.0], [count]]), simulated, rows)
    assert find_outlier(torch.tensor([[3.0], [0.0]]), simulated, rows) is None
