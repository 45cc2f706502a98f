"""The runs of a study side by side, and normal fits to the posteriors that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.criterion import STEP
from botorch_bed.critics.mixed import MixedEmulator
from botorch_bed.models.priors import Prior
from botorch_bed.models.priors.base import FAR_OUT
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.space import Design

_MOST_KINDS, _NUM_SAMPLES = 16, 8
_USUAL_INFORMATION, _MOST_EFFORT = 2.0, 8.0  # of one run, over the prior's precision
_ENTRIES_AT_ONCE, _TREND_STEPS = 200_000, 10
_MOST_STEPS, _NUM_STIFFENINGS, _LONGEST_MOVE = 25, 4, 1.2  # the last in the prior's deviations


@dataclass(frozen=True)
class Frame:
    """Coordinates x in which a prior is about standard normal."""

    prior: Prior

    def theta(self, x: Tensor) -> Tensor:
        return self.prior.warp.inverse((x @ self.prior.correlation_root).clamp(-FAR_OUT, FAR_OUT))

    def x(self, theta: Tensor) -> Tensor:
        return self.prior.warp(theta) @ torch.linalg.inv(self.prior.correlation_root)

    def nudged(self, x: Tensor) -> Tensor:
        """`n x (1 + p) x p` thetas: each, and a step from it along each axis."""
        return self.theta(x[:, None] + STEP * torch.eye(x.shape[1] + 1)[:, 1:])


@dataclass(frozen=True, eq=False)
class Layout:
    """`N x L x d` rows, each run's `index` into the design, and which are not just padding."""

    rows: Tensor
    index: Tensor
    present: Tensor

    @classmethod
    def of(cls, design: Design) -> Self:
        index, present = design.side_by_side()
        return cls(design.rows[index], index, present)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def longest(self) -> Tensor:
        return self.rows[self.present.sum(1).argmax()]

    def cells(self, cells: Cells) -> Cells:
        """`N x L x m`, from `q x m`."""
        padding = ~self.present[..., None]
        low, high = (end[self.index] for end in cells)
        return Cells(low.masked_fill(padding, -torch.inf), high.masked_fill(padding, torch.inf))

    def simulate(self, runner: Runner, theta: Tensor, runs: Tensor, seed: int) -> Tensor:
        """`n x L x m` outcomes of these runs at these thetas, with NaN for the padding."""
        kinds = self._kind[runs]
        order, counts = kinds.argsort(stable=True), kinds.unique(return_counts=True)[1]
        jobs = [
            Job(theta[lines], self.rows[runs[lines[0]]], split_seed(seed, index))
            for index, lines in enumerate(order.split(counts.tolist()))
        ]
        y = torch.cat(runner.run_all(jobs))[order.argsort()]
        return y.masked_fill(~self.present[runs, :, None], torch.nan)

    def information(self, emulator: RunSurrogate, points: Tensor, seed: int) -> Tensor:
        """All the runs' Fisher information, judged by a few, at some `Frame.nudged` points."""
        runs = torch.arange(len(self))
        if self._kind.max() >= _MOST_KINDS:
            runs = torch.linspace(0, len(self) - 1, _MOST_KINDS).round().long()
        kinds, counts = self._kind[runs].unique(return_counts=True)
        total = torch.zeros(())
        for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
            run, size = (self._kind == kind).nonzero()[0, 0], max(4, _NUM_SAMPLES // len(kinds))
            informer = emulator.informer(points, size, split_seed(seed, kind))
            total = total + count * informer(self.rows[run, self.present[run]][None])[0]
        sizes, axes = torch.linalg.eigh(total.nan_to_num(0.0, 0.0, 0.0) * len(self) / len(runs))
        return axes * sizes.clamp_min(0.0)[:, None] @ axes.mT

    def effort(self, emulator: RunSurrogate, frame: Frame) -> float:
        """Times the usual training: the more a run teaches, the finer an emulator must be."""
        points = frame.nudged(frame.x(frame.prior.reference_draws[:_NUM_SAMPLES]))
        most = torch.linalg.eigvalsh(self.information(emulator, points, 0)).amax(1).median().item()
        return min(_MOST_EFFORT, max(1.0, most / len(self) / _USUAL_INFORMATION) ** 0.75)

    def scores(self, emulator: RunSurrogate, theta: Tensor, cells: Cells, runs: Tensor) -> Tensor:
        """The log-likelihoods of n of the runs, at a theta for each."""
        return emulator.log_likelihood(theta, cells, self.rows[runs if self._kind.any() else 0])

    def totals(self, emulator: RunSurrogate, theta: Tensor, cells: Cells) -> Tensor:
        """The log-likelihoods of `S x p` thetas, for `S x N x L x m` cells; or for one set."""
        count = len(self)
        size = max(64, _ENTRIES_AT_ONCE // (32 + cells.low[0, 0].numel()))
        parts = []
        for lines in torch.arange(len(theta) * count).split(size):
            study, runs = lines // count, lines % count
            own = cells.at(study % len(cells.low), runs)
            parts.append(self.scores(emulator, theta[study], own, runs))
        return torch.cat(parts).view(len(theta), count).sum(1)

    @cached_property
    def _kind(self) -> Tensor:
        described = torch.cat([self.rows.flatten(1), self.present], 1)
        return described.unique(dim=0, return_inverse=True)[1]


class Normals(NamedTuple):
    """S log-likelihoods, each `pull @ x - x @ information @ x / 2` near its posterior."""

    pull: Tensor
    information: Tensor

    @property
    def precision(self) -> Tensor:
        return self.information + torch.eye(self.pull.shape[1])

    @property
    def centre(self) -> Tensor:
        return torch.linalg.solve(self.precision, self.pull)

    def as_outcomes(self) -> Tensor:
        """`S x (1 + p) x p`, which `critic` scores."""
        return torch.cat([self.pull[:, None], self.information], 1)

    @staticmethod
    def critic(frame: Frame) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        def score(theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
            x = frame.x(theta)
            return ((y[:, :1] - x @ y[:, 1:] / 2) * x).sum(2)

        return score


def _bounded(precision: Tensor, move: Tensor) -> Tensor:
    """Each parameter that would move too far is held back, and the others make the best of that.

    Far from the data a variance pulls hardest, and would otherwise keep the means from moving.
    """
    pull, stiffness = precision @ move[..., None], 0 * move
    for _ in range(_NUM_STIFFENINGS):
        excess = (move.abs() / _LONGEST_MOVE - 1).clamp_min(0.0)
        stiffness = stiffness + excess * (precision.diagonal(0, 1, 2) + stiffness)
        move = torch.linalg.solve(precision + torch.diag_embed(stiffness), pull)[..., 0]
    return move


def _along_trend(
    emulator: MixedEmulator, frame: Frame, layout: Layout, cells: Cells, x: Tensor
) -> Tensor:
    """Gauss-Newton on a few runs. Far from the data, the trend holds where the effects do not."""
    runs = torch.linspace(0, len(layout) - 1, min(len(layout), _MOST_KINDS)).round().long()
    seen = Cells(*(end.flatten(1) for end in emulator.warped(cells.at(slice(None), runs))))
    for _ in range(_TREND_STEPS):
        moments = emulator.trend_at(frame.nudged(x).flatten(0, 1), layout.rows[runs])
        mean, log_sd = (part.reshape(len(x), 1 + x.shape[1], -1) for part in moments)
        residuals, _, known = seen.residuals(mean[:, 0], log_sd[:, 0])
        slopes = ((mean[:, 1:] - mean[:, :1]) * (-log_sd[:, :1]).exp() / STEP).double()
        precision = slopes * known[:, None] @ slopes.mT + torch.eye(x.shape[1])
        pull = (slopes @ residuals.double()[..., None])[..., 0] - x
        x = x + _bounded(precision, torch.linalg.solve(precision, pull)).nan_to_num(0.0, 0.0, 0.0)
    return x


def fit_normals(
    emulator: RunSurrogate,
    frame: Frame,
    layout: Layout,
    cells: Cells,
    start: Tensor,
    *,
    tolerance: float,
    seed: int,
) -> tuple[Normals, Tensor]:
    """Fisher scoring from `S x p` starts, until a step would gain under `tolerance` nats.

    Also returns the log posterior that each reached, under a standard normal prior.
    """
    count, dim = start.shape
    if isinstance(emulator, MixedEmulator) and emulator.has_trend:
        start = _along_trend(emulator, frame, layout, cells, start)
    best, values = start.clone(), torch.full((count,), -torch.inf, dtype=torch.float64)
    fits = Normals(0 * start, torch.zeros(count, dim, dim, dtype=torch.float64))
    trial, lines = start.clone(), torch.arange(count)
    for _ in range(_MOST_STEPS):
        with torch.enable_grad():
            x = trial[lines].requires_grad_()
            totals = layout.totals(emulator, frame.theta(x), cells.at(lines % len(cells.low)))
            slopes = torch.autograd.grad(totals.sum(), x)[0].nan_to_num(0.0, 0.0, 0.0)
        reached = totals.detach() - x.detach().square().sum(1) / 2
        rose = reached > values[lines]
        if len(own := lines[rose]):
            best[own], values[own] = trial[own], reached[rose]
            is_shared = bool((best[own] == best[own[0]]).all())
            points = frame.nudged(best[own[:1] if is_shared else own])
            fits.information[own] = layout.information(emulator, points, seed)
            fits.pull[own] = slopes[rose] + (fits.information[own] @ best[own, :, None])[..., 0]
        move = _bounded(fits.precision[lines], (fits.centre - best)[lines])
        move = move.where(rose[:, None], (trial - best)[lines] / 3)
        trial[lines] = best[lines] + move
        gains = (move[:, None] @ fits.precision[lines] @ move[..., None]).flatten() / 2
        if not len(lines := lines[gains > tolerance]):
            break
    # A step that was cut short says that the quadratic overshoots.
    return fits._replace(pull=(fits.precision @ trial[..., None])[..., 0]), values
