"""A critic that takes milliseconds to fit, for designs at which no network has been trained."""

import torch
from torch import Tensor

from botorch_bed.core.normal_mixtures import fit_mixture, marginal
from botorch_bed.core.seeding import seeded
from botorch_bed.critics.encoder import Outcomes
from botorch_bed.models.priors import Prior, Targets

_MOST_RAW_OUTCOMES = 4
_MOST_REGRESSORS = 200


class LinearSummary:
    """A run's outcomes if they are few, and otherwise the linear estimate of `values` from them."""

    def __init__(self, values: Tensor, y: Tensor) -> None:
        self.outcomes = Outcomes(*y.shape[1:])
        self.outcomes.standardize(y)
        features = self._features(y)
        self.weights = torch.eye(features.shape[1], dtype=torch.float64)[:, features.std(0) > 0]
        if not 0 < self.weights.shape[1] <= _MOST_RAW_OUTCOMES:
            with seeded(0):
                left, sizes, right = torch.pca_lowrank(
                    features, min(_MOST_REGRESSORS, *features.shape)
                )
            self.weights = right @ ((sizes / (sizes**2 + 1e-6))[:, None] * left.T @ values)

    def __call__(self, y: Tensor) -> Tensor:
        return self._features(y) @ self.weights

    def _features(self, y: Tensor) -> Tensor:
        warped, _, failed = self.outcomes(y).chunk(3, 2)
        return torch.cat([warped, failed], 2).flatten(1).double()


class ClosedFormCritic:
    """The density ratio of a mixture of normals, fitted to the targets and a summary of y.

    The summary is the linear estimate of the targets. That is exact for a linear model with normal
    noise, and looser than a trained critic otherwise.
    """

    def __init__(self, prior: Prior, targets: Targets | None, theta: Tensor, y: Tensor) -> None:
        self.prior, self.targets = prior, targets
        self.normalized = targets is None and prior.normalized and not prior.discrete.any()
        self.summary = LinearSummary(values := self._values(theta), y)
        self.mixture = fit_mixture(torch.cat([values, self.summary(y)], 1), (1, 5))

    def __call__(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        values, summary = self._values(theta), self.summary(y)[:, None]
        size, shape = values.shape[2], (len(y), theta.shape[1], -1)
        joint = self._log_density(
            torch.cat([values.expand(shape), summary.expand(shape)], 2), slice(None)
        )
        reference = (
            self.prior.warped_log_prob(values)
            if self.normalized
            else self._log_density(values, slice(size))
        )
        return joint - reference - self._log_density(summary, slice(size, None))

    def _values(self, theta: Tensor) -> Tensor:
        return (
            self.prior.warp(theta)
            if self.targets is None
            else self.targets.warp(self.targets(theta))
        )

    def _log_density(self, points: Tensor, columns: slice) -> Tensor:
        return marginal(self.mixture, columns).log_prob(points)
