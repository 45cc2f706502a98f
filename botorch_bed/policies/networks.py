"""The networks that read a history: one chooses the next row, and one infers theta."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from botorch_bed.core.normal_mixtures import NormalMixture
from botorch_bed.core.warp import Warp

WIDTH = 128
POOLED = 48
SUMMARY = 2 * POOLED + 1
NUM_COMPONENTS = 8
# Warped values are clipped here, so that a wild outcome cannot swamp a summary.
_LARGEST_INPUT = 20.0
# Optimizers move each weight at one pace, and the plan has further to go than the others.
_PLAN_GAIN = 6.0
# Features span 0 to 1, and must span a few units for the first layer to bend within them.
_FEATURE_GAIN = 8
# Attention sharpens quickly, up to weights whose sums float32 can still hold.
_ATTENTION_GAIN, _LARGEST_ATTENTION = 3, 20
# At first the plan and the components are spread out, and the history barely moves them.
_PLAN_SPREAD, _CENTRES_SPREAD = 0.3, 0.7
_FIRST_CORRECTION, _FIRST_POSTERIOR = 0.1, 0.3
# Soft limits, so that no component dies out or shrinks to a point.
_LARGEST_LOGIT, _LARGEST_LOG_RATE = 8, 10


def _perceptron(*sizes: int, output_scale: float = 1.0) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(sizes):
        layers += [nn.Linear(fan_in, fan_out, dtype=torch.float32), nn.SiLU()]
    with torch.no_grad():
        for weights in layers[-2].parameters():
            weights.mul_(output_scale)
    return nn.Sequential(*layers[:-1])


class HistoryEncoder(nn.Module):
    """Summarises measurements in any order, by a sum and by an attention-weighted mean.

    Evidence adds up, which the sum can show; the mean can single out the most telling rows.
    """

    def __init__(self, num_features: int, warp: Warp, horizon: int) -> None:
        super().__init__()
        self.warp, self.horizon = warp, horizon
        self.embed = _perceptron(num_features + 2 * len(warp.sd), WIDTH // 2, WIDTH, 3 * POOLED)

    def forward(self, features: Tensor, y: Tensor) -> Tensor:
        """Each measurement's share of the totals, from its `space.features` and outcomes."""
        failed = y.isnan()
        warped = self.warp(y.nan_to_num()).clamp(-_LARGEST_INPUT, _LARGEST_INPUT) * ~failed
        inputs = torch.cat([(features - 0.5) * _FEATURE_GAIN, warped, failed], -1).float()
        added, value, attention = self.embed(inputs).chunk(3, -1)
        weight = (attention * _ATTENTION_GAIN).clamp(-_LARGEST_ATTENTION, _LARGEST_ATTENTION).exp()
        return torch.cat([added, value * weight, weight], -1)

    def summarise(self, totals: Tensor, count: int) -> Tensor:
        """A summary of `count` measurements, from the sum of their shares."""
        added, weighted, weight = totals.chunk(3, -1)
        progress = totals.new_full((len(totals), 1), 2 * count / self.horizon - 1)
        mean = weighted / weight if count else weighted
        return torch.cat([added / math.sqrt(self.horizon), mean, progress], -1)


class DesignNetwork(nn.Module):
    """Logits of the next row: a plan for each step, plus a correction if it is `adaptive`."""

    def __init__(self, num_features: int, warp: Warp, horizon: int, adaptive: bool) -> None:
        super().__init__()
        self.encoder = HistoryEncoder(num_features, warp, horizon)
        spread = torch.randn(horizon * num_features, dtype=torch.float32) * _PLAN_SPREAD
        self.plan = nn.Parameter(spread / _PLAN_GAIN)
        sizes = SUMMARY, WIDTH, WIDTH, num_features
        self.correction = _perceptron(*sizes, output_scale=_FIRST_CORRECTION) if adaptive else None

    def forward(self, totals: Tensor, step: int) -> Tensor:
        logits = _PLAN_GAIN * self.plan.view(self.encoder.horizon, -1)[step]
        if self.correction is None:
            return logits.expand(len(totals), -1)
        return logits + 0.5 * self.correction(self.encoder.summarise(totals, step))


class PosteriorNetwork(nn.Module):
    """From a summary to a mixture over warped theta: a normalised critic."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.below = tuple(torch.tril_indices(dim, dim, -1))
        self.sizes = [1, dim, dim, len(self.below[0])]
        self.layers = _perceptron(
            SUMMARY, WIDTH, WIDTH, NUM_COMPONENTS * sum(self.sizes), output_scale=_FIRST_POSTERIOR
        )
        centres = torch.randn(NUM_COMPONENTS * dim, dtype=torch.float32)
        self.centres = nn.Parameter(_CENTRES_SPREAD * centres)

    def forward(self, summary: Tensor) -> NormalMixture:
        output = self.layers(summary).view(len(summary), NUM_COMPONENTS, -1)
        logits, means, log_rates, slopes = output.split(self.sizes, -1)
        shears = output.new_zeros(*means.shape, self.dim)
        shears[:, :, *self.below] = slopes
        return NormalMixture(
            _LARGEST_LOGIT * (logits[..., 0] / _LARGEST_LOGIT).tanh(),
            means + self.centres.view(NUM_COMPONENTS, -1),
            _LARGEST_LOG_RATE * (log_rates / _LARGEST_LOG_RATE).tanh(),
            shears.mT,
        )
