"""Mixtures of normals: those that a network gives, and one fitted to points in milliseconds."""

import math
import warnings
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

# Blocks of about this many values a component stay in the processor's cache.
_VALUES_AT_ONCE = 100_000
# A component further below the best would give denormal float32 gradients, which are very slow.
_NEGLIGIBLE = -30.0


class NormalMixture(NamedTuple):
    """n mixtures of K normals in p dimensions, from a network's unconstrained outputs.

    `logits` is `n x K`, `means` and `log_rates` are `n x K x p`, and `shears` holds `n x K x p x p`
    strict triangles. Under a component, `whitening() @ (value - mean)` is standard normal.
    """

    logits: Tensor
    means: Tensor
    log_rates: Tensor
    shears: Tensor

    def whitening(self) -> Tensor:
        """Rows of a unit triangle, each at its own rate: shears keep their size as rates grow."""
        unit = self.shears + torch.eye(self.means.shape[2], dtype=self.shears.dtype)
        return unit * self.log_rates.exp()[..., None]

    def log_prob(self, values: Tensor, log_factors: Tensor | None = None) -> Tensor:
        """`n x k` log densities of `n x k x p` values, where either n may be 1.

        `n x K x k` `log_factors` multiply each component's density, as by that of discrete values.
        """
        whitening, dim = self.whitening(), self.means.shape[2]
        constant = self.logits.log_softmax(1) + self.log_rates.sum(2) - dim / 2 * math.log(math.tau)
        size = max(1, _VALUES_AT_ONCE // (max(len(self.means), len(values)) * max(dim, 1)))
        sums = []
        for index, block in enumerate(values.to(self.means).split(size, 1)):
            residuals = whitening @ (block.mT[:, None] - self.means[..., None])
            terms = constant[..., None] - residuals.square().sum(2) / 2
            if log_factors is not None:
                terms = terms + log_factors[..., index * size : (index + 1) * size]
            top = terms.detach().amax(1, keepdim=True)
            sums.append((terms - top).clamp_min(_NEGLIGIBLE).exp().sum(1).log() + top[:, 0])
        return torch.cat(sums, 1)

    def sample(self, count: int, rng: torch.Generator) -> Tensor:
        """`n x count x p` draws."""
        n, _, dim = self.means.shape
        chosen = torch.multinomial(self.logits.softmax(1), count, True, generator=rng)
        noise = torch.randn(n, 1, count, dim, generator=rng, dtype=self.means.dtype)
        draws = self.means[:, :, None] + noise @ self.whitening().inverse().mT
        return draws[torch.arange(n)[:, None], chosen, torch.arange(count)]


def fit_mixture(points: Tensor, sizes: Iterable[int]) -> MixtureSameFamily:
    """Of mixtures with these numbers of components, the best for `n x d` points by BIC."""
    values = points.numpy()
    with (
        warnings.catch_warnings(category=ConvergenceWarning, action="ignore"),
        _thread_pools().limit(limits=1),
    ):
        fits = [
            GaussianMixture(size, max_iter=30, reg_covar=1e-8, random_state=0).fit(values)
            for size in sizes
        ]
    best = min(fits, key=lambda fit: fit.bic(values))
    return _mixture(*map(torch.from_numpy, (best.weights_, best.means_, best.covariances_)))


def marginal(mixture: MixtureSameFamily, columns: slice) -> MixtureSameFamily:
    """The distribution of some of its columns."""
    normals = mixture.component_distribution
    assert isinstance(normals, MultivariateNormal)
    covariances = normals.covariance_matrix[:, columns, columns]
    return _mixture(mixture.mixture_distribution.probs, normals.loc[:, columns], covariances)


@cache
def _thread_pools() -> ThreadpoolController:
    """Scikit-learn's threads spin as torch's do. Finding its pools is slow, so it is done once."""
    return ThreadpoolController()


def _mixture(weights: Tensor, means: Tensor, covariances: Tensor) -> MixtureSameFamily:
    normals = MultivariateNormal(means, covariances, validate_args=False)
    return MixtureSameFamily(Categorical(weights), normals, validate_args=False)
