"""How precisely will each parameter be known? From the draws that a bound has weighed already."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from scipy.optimize import brentq
from torch import Tensor

from botorch_bed.inference.contrast import Contrast
from botorch_bed.models.priors import Prior, Targets

NUM_EXPERIMENTS = 150
_FEWEST_DRAWS = 12.0  # by their worth: with fewer, a posterior is narrower than they can show
# Of the prior's variance that is left, and of what is left that lies in such directions.
_UNLEARNED, _MOSTLY = 0.85, 0.8


@dataclass(frozen=True)
class Precision:
    """For each parameter and derived target. `gains` are the rises in precision, over the prior's,
    along the axes of what is to be learned."""

    names: list[str]
    prior_sd: list[float]
    expected_sd: list[float]
    identified: list[bool]
    gains: list[float]

    def frame(self) -> pd.DataFrame:
        table = {name: getattr(self, name) for name in ("prior_sd", "expected_sd", "identified")}
        return pd.DataFrame(table, index=pd.Index(self.names, name="parameter"))

    def share_for(self, loss: float) -> float:
        """The share of the measurements, of the same kinds, that would teach `loss` nats less."""
        gains = torch.tensor(self.gains, dtype=torch.float64)

        def excess(share: float) -> float:
            return loss + ((share * gains).log1p() - gains.log1p()).sum().item() / 2

        return 1.0 if loss <= 0 else 0.0 if excess(0.0) >= 0 else brentq(excess, 0.0, 1.0)


class _Moments(NamedTuple):
    """Of some experiments: each one's variances, and the sum of their warped covariances."""

    variances: Tensor
    covariance: Tensor


class Spreads:
    """Collects the spreads of simulated experiments' posteriors."""

    def __init__(self, prior: Prior, targets: Targets | None) -> None:
        self.prior, self.targets, self.parts = prior, targets, list[_Moments]()
        self.derived = targets if targets is not None and targets.functions else None
        self.reference = self._values(prior.reference_draws)

    @property
    def count(self) -> int:
        return sum(len(part.variances) for part in self.parts)

    def add(self, contrast: Contrast, log_weights: Tensor, truth: Tensor) -> None:
        """`log_weights` are those of the contrast's parts, for the outcomes of `truth`."""
        weights = log_weights.double().nan_to_num(-torch.inf, None, -torch.inf).softmax(1)
        weights, num_shared = weights.nan_to_num(0.0), contrast.shared.shape[1]
        is_thin = ~(weights.square().sum(1) < 1 / _FEWEST_DRAWS) | ~weights.any(1)
        scale = 1 / (1 - weights.square().sum(1).clamp_max(0.5))
        if contrast.own is not None:
            # The draws around such a posterior's own fit then describe it better, unweighed.
            even = (torch.arange(weights.shape[1]) >= num_shared) / contrast.own.shape[1]
            weights = torch.where(is_thin[:, None], even.double(), weights)
            scale = scale.where(~is_thin, 1 - 2 / contrast.freedom)
        middle, size = self.reference.mean(0), self.reference.shape[1] // 2
        parts = [self._values(part) - middle for part in contrast.parts()]
        pairs = list(zip(weights.tensor_split([num_shared], 1), parts, strict=False))
        mean = torch.stack([(own[:, None] @ part)[:, 0] for own, part in pairs]).sum(0)
        squares = torch.stack([(own[:, None] @ part**2)[:, 0] for own, part in pairs]).sum(0)
        variances = scale[:, None] * (squares - mean**2).clamp_min(0.0)
        covariance = -(mean[:, size:].T * scale) @ mean[:, size:]
        for own, part in pairs:
            scaled, warped = own * scale[:, None], part[..., size:].flatten(0, 1)
            covariance += (
                warped.T * (scaled.sum(0) if len(part) == 1 else scaled.flatten()) @ warped
            )
        if contrast.own is None:
            # The nearest draw's error is then the most that can be said.
            errors = (self._values(truth) - middle - mean).square()
            variances = variances.where(~is_thin[:, None], variances.maximum(errors))
        self.parts.append(_Moments(variances[:, :size], covariance))

    def precision(self) -> Precision:
        size, dim = self.reference.shape[1] // 2, self.prior.dim
        prior_sd = self.reference[:, :size].std(0)
        expected = torch.cat([part.variances for part in self.parts]).sqrt().mean(0)
        before = torch.atleast_2d(self.reference[:, size:].T.cov())
        after = torch.stack([part.covariance for part in self.parts]).sum(0) / self.count
        left, axes = _left(before[:dim, :dim], after[:dim, :dim])
        # A parameter that is known only in a sum with another would stay unknown with more data.
        shares = (before[:, :dim] @ axes).square() * left
        is_stuck = (shares * (left > _UNLEARNED)).sum(1) > _MOSTLY * after.diagonal()
        identified = ~is_stuck & (expected**2 < _UNLEARNED * prior_sd**2)
        wanted = list(range(dim, size)) if self.derived else self.targets and self.targets.columns
        if wanted:
            left = _left(before[wanted][:, wanted], after[wanted][:, wanted])[0]
        names = [*self.prior.names, *(self.derived.names if self.derived else ())]
        gains = 1 / left.clamp(1e-30, 1.0) - 1
        return Precision(
            names, *(part.tolist() for part in (prior_sd, expected, identified, gains))
        )

    def _values(self, theta: Tensor) -> Tensor:
        """Parameters and derived targets, and then the same warped."""
        if self.derived is None:
            return torch.cat([theta, self.prior.warp(theta)], -1)
        flat, base = theta.flatten(0, -2), getattr(self.prior, "base", self.prior)
        is_possible = base.log_mass(flat).isfinite().view(*theta.shape[:-1], 1)
        values = self.derived(theta.where(is_possible, self.prior.reference_draws[0]))
        every = [theta, values, self.prior.warp(theta), self.derived.warp(values)]
        return torch.cat(every, -1).nan_to_num(0.0, 0.0, 0.0)


def _left(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """The shares of the variance that are left along some axes, on which it was 1 before."""
    variances, axes = torch.linalg.eigh(before)
    wide = variances > 1e-10
    whitening = axes[:, wide] * variances[wide].rsqrt()
    left, turn = torch.linalg.eigh((whitening.T @ after @ whitening).nan_to_num(0.0, 0.0, 0.0))
    return left, whitening @ turn
