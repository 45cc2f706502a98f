"""What a prior declares decides its posterior, whatever a few of its draws happen to show."""

import math

import numpy as np
import pyro.distributions
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from torch import distributions as dist

import botorch_bed as bed
from botorch_bed.core.seeding import generator
from botorch_bed.models.priors import as_prior
from botorch_bed.models.priors.states import state_boost


def observed(prior, y, sd=1.0, count=1, mean=lambda theta: theta[:, :1], exact=True, **options):
    """The posterior after `count` measurements of `mean` that each came out as y."""

    def log_likelihood(y, theta, design):
        return -0.5 * ((y - mean(theta)) / sd) ** 2

    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: rng.normal(mean(theta) + 0 * design[:, 0], sd),
        prior,
        log_likelihood=log_likelihood if exact else None,
        independent=True,
    )
    return model.condition_on_observations([1.0] * count, [y] * count, seed=0, **options).prior


def assert_moments(posterior, values, log_weights, row=0):
    weights = special.softmax(log_weights)
    mean = weights @ values
    sd = math.sqrt(weights @ (values - mean) ** 2)
    found = posterior.summary().iloc[row]
    assert abs(found["mean"] - mean) < 0.12 * sd
    assert abs(found["sd"] / sd - 1) < 0.12


@pytest.mark.parametrize("sd", [0.6, 80.0])
@pytest.mark.parametrize(
    "prior",
    [
        stats.randint(1000, 200_000),
        dist.NegativeBinomial(2.0, 0.9998),
        stats.rv_discrete(values=(np.arange(11_250, 12_750, 0.75), np.full(2000, 1 / 2000))),
    ],
    ids=["randint", "torch", "listed"],
)
def test_a_wide_discrete_prior_gives_the_exact_posterior(prior, sd):
    belief, values = as_prior({"n": prior}), torch.arange(11_000, 13_000, 0.25).double()
    posterior = observed({"n": prior}, 12_000.3, sd)
    log_prior, values = belief.log_prob(values[:, None]).numpy(), values.numpy()
    assert belief.log_prob(posterior.sample(500, 0)).isfinite().all()
    assert_moments(posterior, values, log_prior + stats.norm.logpdf(12_000.3, values, sd))


RARE = 1e-6
RARE_PRIORS = {
    "scipy": stats.bernoulli(RARE),
    "torch": dist.Bernoulli(RARE),
    "count": dist.Poisson(RARE),
    "listed": stats.rv_discrete(
        values=([-0.5, 0, 1], [0.5, 0.5, 0.5 * RARE] / np.float64(1 + RARE / 2))
    ),
    "categorical": dist.Categorical(torch.tensor([1.0, RARE])),
    "mixture": dist.MixtureSameFamily(
        dist.Categorical(torch.tensor([1.0, RARE])), dist.Normal(torch.tensor([0.0, 1.0]), 1e-4)
    ),
}


@pytest.mark.parametrize("kind", RARE_PRIORS)
def test_data_can_make_a_rare_state_as_likely_as_not(kind):
    # Two dozen such outcomes favour 1 over 0 by exactly the odds against it.
    y = 0.5 - math.log(RARE) / 24
    prior = {"state": RARE_PRIORS[kind], "other": stats.norm()}
    share = (observed(prior, y, count=24).sample(4000, 0)[:, 0] - 1).abs() < 0.1
    assert abs(share.double().mean() - 0.5) < 0.06


def test_a_black_box_learns_what_a_rare_state_looks_like():
    prior = {"faulty": stats.bernoulli(1e-4)}
    posterior = observed(prior, 1.0, count=100, exact=False, max_simulations=1500)
    assert posterior.summary()["mean"].item() > 0.99


def test_a_rare_state_of_coupled_rows_can_become_certain():
    def simulator(theta, design, rng):
        shared = rng.normal(theta[:, 1:], 0.3)
        return rng.normal(5 * theta[:, :1] * design[:, 0] + shared, 0.3)

    model = bed.SimulatorModel.from_numpy(
        simulator, {"z": stats.bernoulli(1e-4), "b": stats.norm()}
    )
    # The exact log odds on z are 60.
    updated = model.condition_on_observations([0, 1], [0, 5], max_simulations=6000, seed=0)
    assert updated.prior.summary().loc["z", "mean"] > 0.99


def test_a_state_of_probability_zero_stays_impossible():
    posterior = observed({"state": dist.Categorical(torch.tensor([0.5, 0.5, 0.0]))}, 2.0, count=400)
    assert (posterior.sample(100, 0) == 1).all()


@pytest.mark.parametrize("prior", [dist.VonMises(3.0, 1.0), stats.vonmises(1.0, loc=3.0)])
def test_an_angle_keeps_to_one_turn_and_is_summarised_around_its_mean(prior):
    posterior = observed({"angle": prior}, -1.0, 0.1, mean=lambda theta: np.cos(theta))
    grid = np.linspace(0, math.tau, 4000)
    log_weights = np.cos(grid - 3.0) + stats.norm.logpdf(-1.0, np.cos(grid), 0.1)
    assert posterior.sample(4000, 0).abs().max() <= math.pi
    assert_moments(posterior, grid, log_weights)


@pytest.mark.parametrize("prior", [dist.Dirichlet(torch.ones(3)), stats.dirichlet([1.0] * 3)])
def test_shares_stay_on_their_simplex_however_much_is_learned(prior):
    posterior, grid = observed({"share": prior}, 0.3, 1e-5), np.linspace(0.2999, 0.3001, 2000)
    assert (posterior.sample(500, 0).sum(1) - 1).abs().max() < 1e-9
    assert_moments(posterior, grid, stats.norm.logpdf(0.3, grid, 1e-5))
    assert_moments(posterior, np.linspace(0, 0.7, 2000), np.zeros(2000), row=1)


def test_a_spike_keeps_its_exact_share():
    prior = pyro.distributions.ZeroInflatedDistribution(
        pyro.distributions.Normal(0.0, 1.0), gate=torch.tensor(0.5)
    )
    share = (observed({"effect": prior}, 0.1, 0.05).sample(4000, 0) == 0).double().mean()
    spike, slab = stats.norm.pdf(0.1, 0, [0.05, math.hypot(1, 0.05)])
    assert abs(share - spike / (spike + slab)) < 0.04


@pytest.mark.filterwarnings("ignore:Observation 0")
def test_a_posterior_that_cannot_move_is_refused_rather_than_too_narrow():
    with pytest.raises(bed.InputError, match="rests on about"):
        observed({"direction": stats.vonmises_fisher([0.0, 0.0, 1.0], 2.0)}, 0.3, 1e-7)


def test_draws_that_are_too_far_apart_for_the_data_are_smoothed():
    draws, grid = np.random.default_rng(0).normal(size=(500, 2)), np.linspace(0.29, 0.31, 2000)
    with pytest.warns(bed.BedWarning, match="smooth density"):
        posterior = observed(draws, 0.3, 1e-3)
    assert_moments(posterior, grid, stats.norm.logpdf(0.3, grid, 1e-3))


def test_each_rivals_parameters_are_given_that_rival():
    def rival(shift):
        return bed.SimulatorModel.from_numpy(
            lambda theta, design, rng: rng.normal(theta + shift * design[:, 0], 0.5),
            {"level": stats.norm()},
            independent=True,
        )

    x, y = np.array([-1.0, 1.0] * 2), np.array([1.0] * 4)
    either = bed.which_model({"flat": rival(0.0), "tilted": rival(0.3)}, [1, 1e-4])
    table = either.condition_on_observations(x, y, seed=0, max_simulations=8000).prior.summary()
    # The tilt cancels in the mean of y, so both have the level 16/17 with an sd of 17 ** -0.5.
    assert table.loc["model", "mean"] < 0.01
    for name in ("flat.level", "tilted.level"):
        assert abs(table.loc[name, "mean"] - 16 / 17) < 0.25 * 17**-0.5
        assert abs(table.loc[name, "sd"] * 17**0.5 - 1) < 0.2


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Normal(torch.zeros(100_000), 1.0),
        lambda: stats.norm(np.zeros(100_000)),
        lambda: dict.fromkeys(map(str, range(100_000)), dist.Normal(0.0, 1.0)),
        lambda: np.ones((2, 100_000)),
    ],
)
def test_too_many_parameters_are_refused_before_they_are_drawn(make, monkeypatch):
    for kind in ("from_torch.TorchBlock", "from_scipy._ScipyBlock"):
        monkeypatch.delattr(f"botorch_bed.models.priors.{kind}.sample")
    with pytest.raises(bed.InputError, match=r"limit .* 100,000"):
        as_prior(make())


@given(st.integers(0, 1000), st.integers(1, 4), st.floats(0.1, 300))
def test_every_occupied_state_keeps_a_share_and_the_belief_most(seed, num_parts, spread):
    states = torch.randint(3, (60, num_parts), generator=generator(seed))
    log_weights = spread * torch.randn(60, dtype=torch.float64, generator=generator(seed, "w"))
    boosted = (log_weights + state_boost(states, log_weights)(states)).softmax(0)
    assert (boosted >= 0.7 * log_weights.softmax(0) - 1e-12).all()
    for column in states.T:
        for state in column.unique():
            assert boosted[column == state].sum() > 0.099 / num_parts
