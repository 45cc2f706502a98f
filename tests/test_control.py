import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from botorch_bed.estimators.control import steadied
from botorch_bed.models.priors import as_prior


def prior_of(dim):
    return as_prior({f"p{index}": stats.lognorm(0.5, scale=1e-6) for index in range(dim)}, None)


@pytest.mark.parametrize("dim", [1, 20])
def test_the_mean_is_kept_and_the_smaller_error_is_true(dim):
    """The terms of a linear normal model with the exact critic, less its EIG."""
    prior, means, errors = prior_of(dim), [], []
    for seed in range(300):
        theta = prior.sample(60, seed)
        noise = torch.tensor(np.random.default_rng(seed).standard_normal(theta.shape))
        terms = (((theta / 1e-6).log() / 0.5).square() - noise.square()).sum(1) / 2
        steady = steadied(terms, theta, prior, seed)
        means.append(steady.mean().item())
        errors.append(steady.std().item() / 60**0.5)
    assert abs(np.mean(means)) < 4 * np.std(means) / 300**0.5
    assert np.std(means) == pytest.approx(np.mean(errors), 0.15)
    assert np.mean(errors) < 0.8 * (dim / 60) ** 0.5


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.integers(1, 6), st.floats(-50, 50))
def test_equal_terms_are_left_as_they_are(count, dim, value):
    prior, terms = prior_of(dim), torch.full((count,), value, dtype=torch.float64)
    assert torch.allclose(steadied(terms, prior.sample(count, 0), prior, 0), terms, atol=1e-3)
