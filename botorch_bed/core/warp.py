"""A monotone map of each column to roughly standard normal values.

Information does not change under such a map, and networks see the same numbers whatever the
user's units are.
"""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from botorch_bed.core.threads import one_thread

# In spreads of the data. The first makes the map affine, and the last nearly a logarithm.
_WIDTHS = (1e4, 3.0, 1.0, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-5)
_STRAIGHT, _NEARLY_ZERO, _UNCORRELATED = 1e12, 5e-4, 0.1


class Warp(nn.Module):
    """`(asinh((v - centre) / width) - mean) / sd` for each column, in float64."""

    centre: Tensor
    width: Tensor
    mean: Tensor
    sd: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        for name in ("centre", "width", "mean", "sd"):
            self.register_buffer(name, torch.ones(dim, dtype=torch.float64))

    @classmethod
    @one_thread()
    def fit(
        cls, values: Tensor, replicates: Tensor | None = None, *, curved_by: float = 0.01
    ) -> Self:
        """Make `n x dim` values as normal as can be, ignoring NaN.

        Given `replicates`, which differ from the values by noise alone, even out the noise instead.
        A curved map must beat the affine one by `curved_by` nats a value.
        """
        warp = cls(values.shape[1])
        for index, column in enumerate(values.T):
            twin = None if replicates is None else replicates[:, index]
            fitted = _fit_column(column, twin, curved_by)
            for buffer, value in zip(warp.buffers(), fitted, strict=True):
                buffer[index] = value
        return warp

    @classmethod
    def affine(cls, values: Tensor) -> Self:
        """Only standardise `n x dim` values, ignoring NaN. It is straight to rounding error."""
        warp, centre = cls(values.shape[1]), values.nanmean(0).nan_to_num(0.0)
        spread = (values - centre).square().nanmean(0).sqrt().nan_to_num(0.0)
        warp.centre, warp.width = centre, _STRAIGHT * spread.where(spread > 0, centre.abs() + 1)
        warp.mean, warp.sd = 0 * warp.mean, warp.sd / _STRAIGHT
        return warp

    def standardized(self, values: Tensor) -> Self:
        """A copy of the same shape, which gives these `n x dim` values a mean of 0 and sd of 1."""
        warp, warped = copy.deepcopy(self), self(values)
        centre = warped.nanmean(0).nan_to_num(0.0)
        spread = (warped - centre).square().nanmean(0).sqrt()
        warp.mean, warp.sd = self.mean + self.sd * centre, self.sd * spread.where(spread > 0, 1.0)
        return warp

    def adopt(self, other: "Warp", columns: Tensor) -> None:
        """Take the other's maps for the flagged columns."""
        for own, theirs in zip(self.buffers(), other.buffers(), strict=True):
            own[columns] = theirs[columns]

    def forward(self, values: Tensor) -> Tensor:
        if self._is_straight():
            return (values - (self.centre + self.mean * self.width)) / (self.width * self.sd)
        return (torch.asinh((values - self.centre) / self.width) - self.mean) / self.sd

    def inverse(self, warped: Tensor) -> Tensor:
        if self._is_straight():
            return torch.addcmul(
                self.centre + self.mean * self.width, warped.double(), self.width * self.sd
            )
        return torch.sinh(warped.double() * self.sd + self.mean) * self.width + self.centre

    def log_slope(self, values: Tensor) -> Tensor:
        """Log derivative of each entry's map."""
        if self._is_straight():
            return 0 * values - (self.width * self.sd).log()
        return -(torch.hypot(values - self.centre, self.width) * self.sd).log()

    def _is_straight(self) -> bool:
        """Whether all values lie where asinh is the identity, and so a waste of time."""
        return bool((self.sd + self.mean.abs()).max() < _NEARLY_ZERO)


def correlation_root(values: Tensor) -> Tensor:
    """The symmetric root of `n x dim` values' correlations, or the identity if those are slight."""
    correlation = torch.atleast_2d(values.T.corrcoef()).nan_to_num(0.0).fill_diagonal_(1.0)
    if correlation.tril(-1).abs().max() < max(_UNCORRELATED, 5 / len(values) ** 0.5):
        return torch.eye(len(correlation), dtype=torch.float64)
    variances, axes = torch.linalg.eigh(correlation)
    return axes * variances.clamp_min(1e-14).sqrt() @ axes.T


def _fit_column(
    column: Tensor, twin: Tensor | None, margin: float
) -> tuple[float, float, float, float]:
    known = column.isfinite() if twin is None else column.isfinite() & twin.isfinite()
    column = column[known]
    if len(column) < 2 or column.min() == column.max():
        centre = column[0].item() if len(column) else 0.0
        return centre, abs(centre) or 1.0, 0.0, 1.0
    median, low, high = column.median(), column.min(), column.max()
    deviation = (column - median).abs()
    spread = deviation.median() if deviation.median() > 0 else deviation.mean()
    if len(column.unique()) <= 12:
        return median.item(), deviation.max().item() * _WIDTHS[0], 0.0, _affine_sd(column)
    anchors = torch.stack([median, low, high, low - spread, high + spread, torch.zeros_like(low)])
    widths = spread * torch.tensor(_WIDTHS, dtype=torch.float64)
    centre, width = torch.cartesian_prod(anchors, widths).T[:, :, None]
    warped = torch.asinh((column - centre) / width)
    scatter = warped
    if twin is not None and (twin[known] != column).any():
        scatter = warped - torch.asinh((twin[known] - centre) / width)
    score = -scatter.std(1).log() - torch.hypot(column - centre, width).log().mean(1)
    # A kink at a value that recurs would earn an unbounded score without helping anything.
    ties = ((column - centre).abs() < width).double().mean(1)
    score[(ties > 0.05) & (width[:, 0] < 0.02 * spread)] = -torch.inf
    score[0] += margin
    best = int(score.nan_to_num(-torch.inf, -torch.inf).argmax())
    return (
        centre[best].item(),
        width[best].item(),
        warped[best].mean().item(),
        warped[best].std().item(),
    )


def _affine_sd(column: Tensor) -> float:
    return (column.std() / (column - column.median()).abs().max() / _WIDTHS[0]).item()
