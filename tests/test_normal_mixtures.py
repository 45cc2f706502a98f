"""The mixture that the networks share, against torch's own."""

import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.seeding import generator


@pytest.fixture(params=["lower", "upper"])
def pair(request):
    raw = 0.5 * torch.randn(2, 4, 6, 3, dtype=torch.float64, generator=generator(0))
    logits, means, log_rates, square = raw[:, :, 0, 0], raw[:, :, 1], raw[:, :, 2], raw[:, :, 3:]
    shears = square.tril(-1) if request.param == "lower" else square.triu(1)
    root = log_rates.exp().diag_embed() @ (shears + torch.eye(3))
    normals = MultivariateNormal(means, precision_matrix=root.mT @ root)
    exact = MixtureSameFamily(Categorical(logits=logits), normals)
    return NormalMixture(logits, means, log_rates, shears), exact


@pytest.mark.parametrize("n", [1, 2])
def test_the_density_is_exact_across_blocks(pair, n, monkeypatch):
    monkeypatch.setattr("botorch_bed.core.normal_mixtures._VALUES_AT_ONCE", 40)
    mixture, exact = pair
    values = torch.randn(n, 20, 3, dtype=torch.float64, generator=generator(1))
    expected, shifts = exact.log_prob(values.transpose(0, 1)).T, torch.arange(20.0)
    torch.testing.assert_close(mixture.log_prob(values), expected)
    torch.testing.assert_close(mixture.log_prob(values, shifts.expand(2, 4, -1)), expected + shifts)


def test_draws_have_the_exact_moments(pair):
    mixture, exact = pair
    offsets = mixture.sample(20_000, generator(2)) - exact.mean[:, None]
    for terms in (offsets, offsets.square() - exact.variance[:, None]):
        assert (terms.mean(1).abs() < 4 * terms.std(1) / 20_000**0.5).all()
