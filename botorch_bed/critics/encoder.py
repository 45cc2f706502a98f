"""Summaries of one run of a simulator: its design and its outcomes, together."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from botorch_bed.core.clock import check_time
from botorch_bed.core.warp import Warp
from botorch_bed.critics.features import num_row_features, row_features
from botorch_bed.space import DesignSpace

WIDTH = 64
_ROW_WIDTH = 48
_ROWS_AT_ONCE = 65_536


class Outcomes(nn.Module):
    """Outcomes as float32 features: warped, with a failure as a zero and a flag."""

    row_mean: Tensor
    row_sd: Tensor

    def __init__(self, q: int, num_outcomes: int) -> None:
        super().__init__()
        self.warp = Warp(num_outcomes)
        self.register_buffer("row_mean", torch.zeros(q, num_outcomes))
        self.register_buffer("row_sd", torch.ones(q, num_outcomes))

    def standardize(self, y: Tensor) -> None:
        flat = y.flatten(0, 1)
        self.warp = Warp.fit(flat[:: len(flat) // 4096 * 2 + 1], curved_by=0.3)
        warped = self.warp(y).float()
        self.row_mean = warped.nanmean(0).nan_to_num(0.0)
        self.row_sd = (
            (warped - self.row_mean).square().nanmean(0).sqrt().nan_to_num(1.0).clamp_min(0.05)
        )

    def forward(self, y: Tensor) -> Tensor:
        """`n x q x 3m`: on a scale common to all rows, on the row's own, and whether it failed."""
        failed = y.isnan()
        warped = self.warp(torch.where(failed, self.warp.centre, y)).float() * ~failed
        own = torch.asinh((warped - self.row_mean) / self.row_sd / 4) * 4
        return torch.cat([warped, own * ~failed, failed.float()], -1)


class RunEncoder(nn.Module):
    """Pools features of each row with its outcomes, twice, so that it suits any nearby design.

    The second pass sees the first one's summary, and so each row's residual. Rows also see their
    place and their predecessor, and a linear layer sees them all in order, since order can matter.
    """

    def __init__(self, space: DesignSpace, q: int, num_outcomes: int) -> None:
        super().__init__()
        self.space, self.q, self.num_outcomes = space, q, num_outcomes
        self.outcomes = Outcomes(q, num_outcomes)
        self.from_row = nn.Linear(2 * num_row_features(space) + 2, 2 * _ROW_WIDTH)
        self.from_outcomes = nn.Linear(6 * num_outcomes, 2 * _ROW_WIDTH)
        self.in_order = nn.Linear(q * (num_outcomes + space.dim), WIDTH)
        self.first = nn.Sequential(nn.Linear(_ROW_WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.back = nn.Linear(WIDTH + _ROW_WIDTH, _ROW_WIDTH)
        self.second = nn.Linear(_ROW_WIDTH, _ROW_WIDTH)
        self.join = nn.Linear(WIDTH + 2 * _ROW_WIDTH, 2 * WIDTH)
        self.hidden = nn.ModuleList([nn.Linear(2 * WIDTH, 2 * WIDTH) for _ in range(2)])
        nn.init.zeros_(self.in_order.weight)

    def standardize(self, y: Tensor) -> None:
        self.outcomes.standardize(y)

    def forward(self, y: Tensor, design: Tensor) -> Tensor:
        """`n x 2 WIDTH`, for a `q x d` design or one for each run."""
        size = max(1, _ROWS_AT_ONCE // self.q)
        designs = design.split(size) if design.ndim == 3 else [design[None]] * len(y.split(size))
        return torch.cat([self._encode(*pair) for pair in zip(y.split(size), designs, strict=True)])

    def _encode(self, y: Tensor, design: Tensor) -> Tensor:
        check_time()
        outcomes, rows = self.outcomes(y), row_features(self.space, design)
        place = torch.linspace(-1.5, 1.5, self.q)[:, None].expand(len(rows), -1, 1)
        step = torch.cat([torch.zeros_like(rows[:, :1]), rows.diff(dim=1)], 1)
        previous = torch.cat([torch.zeros_like(outcomes[:, :1]), outcomes[:, :-1]], 1)
        row_sum, row_factor = self.from_row(torch.cat([rows, step, place, place.abs()], 2)).chunk(
            2, 2
        )
        y_sum, y_factor = self.from_outcomes(torch.cat([outcomes, previous], 2)).chunk(2, 2)
        state = torch.addcmul(silu(row_sum + y_sum), row_factor, y_factor)
        pooled = state.mean(1)
        unit = 3.5 * (self.space.to_unit(design).float() - 0.5).expand(len(y), -1, -1)
        flat = torch.cat(
            [outcomes[..., self.num_outcomes : 2 * self.num_outcomes], unit], 2
        ).flatten(1)
        summary = torch.cat(
            [self.first(pooled) + self.in_order(flat) * (3 / max(3, self.q)), pooled], 1
        )
        again = silu(self.second(state) + self.back(summary)[:, None]).mean(1)
        state = self.join(torch.cat([summary, again], 1))
        for layer in self.hidden:
            state = state + silu(layer(state))
        return state
