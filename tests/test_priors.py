import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions as dist

from botorch_bed import InputError
from botorch_bed.core.seeding import generator, seeded
from botorch_bed.core.warp import Warp
from botorch_bed.models.priors import Targets, as_prior


def test_torch_and_scipy_distributions_agree():
    ours = as_prior({"a": dist.LogNormal(0.0, 0.5), "b": dist.Uniform(1.0, 3.0)})
    theirs = as_prior({"a": scipy.stats.lognorm(0.5), "b": scipy.stats.uniform(1, 2)})
    theta = torch.cat([theirs.sample(20, seed=0), torch.tensor([[-1.0, 2.0], [1.0, 4.0]])])
    assert torch.allclose(ours.log_prob(theta), theirs.log_prob(theta))
    assert ours.log_prob(theta)[-2:].tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize(
    ("prior", "has_density"),
    [
        (dist.MultivariateNormal(torch.zeros(3), torch.eye(3)), True),
        (scipy.stats.multivariate_normal(np.zeros(3)), True),
        (scipy.stats.norm(np.zeros(3)), True),
        (dist.Dirichlet(torch.ones(3)), False),
        (scipy.stats.dirichlet(np.ones(3)), False),
        (np.arange(30.0).reshape(10, 3), False),
    ],
)
def test_joint_priors_and_draws(prior, has_density):
    prior = as_prior(prior, ["a", "b", "c"])
    assert prior.sample(5, seed=0).shape == (5, 3)
    assert torch.equal(prior.sample(5, seed=0), prior.sample(5, seed=0))
    assert prior.has_density == has_density


def test_a_large_offset_does_not_round_the_draws():
    assert as_prior({"a": dist.Normal(1e9, 1.0)}).sample(
        4000, seed=0
    ).std().item() == pytest.approx(1, abs=0.05)


@given(st.sampled_from([1e-12, 1e-3, 1e9]), st.sampled_from([0.0, 1e6]), st.integers(0, 100))
def test_a_warp_is_invertible_and_blind_to_units(scale, offset, seed):
    values = torch.randn(200, 2, dtype=torch.float64, generator=generator(seed))
    values[:, 1] = values[:, 1].exp()
    moved = (values + offset) * scale
    warp = Warp.fit(moved)
    assert torch.allclose(warp.inverse(warp(moved)) / scale - offset, values, atol=1e-6)
    assert torch.allclose(warp(moved), Warp.fit(values + offset)(values + offset), atol=1e-4)
    assert warp(moved).abs().max() < 5


def test_borrowed_generators_are_given_back():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with seeded(3):
        torch.randn(2), np.random.normal()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_prior({"a": 3.0}), "known constant"),
        (lambda: as_prior(np.ones((9, 2)), ["a"]), "2 parameter_names"),
        (lambda: as_prior([[1.0], [np.nan]]), "NaN"),
        (lambda: as_prior(dist.Normal(torch.zeros(500), 1.0)), "limit"),
        (lambda: Targets(["k_E"], as_prior({"k_e": dist.Normal(0.0, 1.0)})), "Choose from"),
        (
            lambda: Targets(lambda theta: theta[0], as_prior({"a": dist.Normal(0.0, 1.0)})),
            r"theta\[:, i\]",
        ),
    ],
)
def test_bad_priors_and_targets_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_shifted_distribution_keeps_the_edge_of_its_support():
    shifted = dist.TransformedDistribution(dist.Exponential(1.0), dist.AffineTransform(5.0, 1.0))
    assert as_prior({"a": shifted}).log_prob(torch.tensor([[4.0], [7.0]]).double()).tolist() == [
        -np.inf,
        -2.0,
    ]
