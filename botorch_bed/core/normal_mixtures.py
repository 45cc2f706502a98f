"""A mixture of normals, fitted to points in milliseconds."""

import warnings
from collections.abc import Iterable
from functools import cache

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal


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
