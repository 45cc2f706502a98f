"""The Fisher information of one run under a mixed-effects emulator.

Around each of a few draws of the effects, the outcomes are linear in them, and so normal. The
result is the mean of those normals' information. One line through the middle would make a curve in
the response look like knowledge of theta.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import normal_points
from botorch_bed.critics.criterion import STEP
from botorch_bed.critics.mixed.readout import limited_information

if TYPE_CHECKING:
    from botorch_bed.critics.mixed.network import MixedEmulator

# In deviations of the effects. A tangent would miss what a saturated response still tells.
_SECANT = 1.5
_ENTRIES_AT_ONCE = 600_000


class _Draws(NamedTuple):
    """For n draws: states to either side in each effect, at the draw, and a step along each axis;
    and how theta shifts (`n x p x k`) and stretches (`n x p x k x k`) the standardised effects."""

    states: Tensor
    shifts: Tensor
    stretches: Tensor


class MixedInformer:
    def __init__(self, emulator: "MixedEmulator", points: Tensor, count: int, seed: int) -> None:
        self.emulator, self.points, self.count = emulator, points, count
        standard = normal_points(len(points) * count, emulator.num_effects, seed)
        self.standard = standard.float()[:, None]
        self._draws = lru_cache(16)(self._drawn)

    @torch.no_grad()
    def __call__(self, schedules: Tensor, given: Tensor | None = None) -> Tensor:
        emulator, dim = self.emulator, self.points.shape[2]
        settings = schedules[:, :1].where(emulator.is_per_run, emulator.space.bounds[0])
        if given is not None:
            spread = torch.linspace(0, len(given) - 1, min(len(given), self.count)).round().long()
            settings = torch.where(given[0].isnan(), settings, given[spread])
        found = torch.empty(len(schedules), len(self.points), dim, dim, dtype=torch.float64)
        distinct, which = settings.unique(dim=0, return_inverse=True)
        entries = (
            len(self.standard) * (dim + 8) * max(16, schedules.shape[1] * len(emulator.y_warp.sd))
        )
        for index, setting in enumerate(distinct):
            draws = self._draws(tuple(map(tuple, setting.tolist())))
            for lines in (
                (which == index).nonzero()[:, 0].split(max(1, _ENTRIES_AT_ONCE // entries))
            ):
                found[lines] = self._information(draws, schedules[lines]).double()
        return found

    def _drawn(self, setting: tuple[tuple[float, ...], ...]) -> _Draws:
        emulator, width = self.emulator, self.points.shape[1]
        count, size = len(self.standard), emulator.num_effects
        rows = torch.tensor(setting, dtype=torch.float64)
        rows = rows[torch.arange(count) % len(rows)].repeat_interleave(width, 0)
        theta = self.points.repeat_interleave(self.count, 0).flatten(0, 1)
        subjects = emulator.subjects(emulator.inputs(theta, rows), emulator.basis(rows[:1]))
        centre, whitening, given = (
            part.unflatten(0, (count, width)) for part in (*subjects.population, subjects.given)
        )
        axes = torch.linalg.inv_ex(whitening[:, 0]).inverse.mT
        effects = centre[:, :1] + self.standard @ axes
        beside = subjects.respond(effects + _SECANT * torch.cat([axes, -axes], 1), given[:, 0])
        nudged = subjects.respond(effects.repeat_interleave(width, 0), subjects.given)
        states = torch.cat([beside, nudged.view(count, width, -1)], 1)
        shifts = (centre[:, 1:] - centre[:, :1]) @ whitening[:, 0].mT / STEP
        turns = (torch.eye(size) - whitening[:, 1:] @ axes.mT[:, None]) / STEP
        return _Draws(states, shifts, turns + turns.mT)

    def _information(self, draws: _Draws, schedules: Tensor) -> Tensor:
        """By Woodbury's identity, so that the work grows only in proportion to the rows."""
        (_, dim, size), num_schedules = draws.shifts.shape, len(schedules)
        rows, which = schedules.flatten(0, 1).unique(dim=0, return_inverse=True)
        places, scales = self._sensitivities(draws, rows)
        # Each is `n x b x (k + p) x K`.
        places, scales = (
            part[:, :, which.view(num_schedules, -1)].flatten(3).transpose(1, 2).contiguous()
            for part in (places, scales)
        )
        slopes, direct = places.split([size, dim], 2)
        root = torch.linalg.cholesky_ex(torch.eye(size) + slopes @ slopes.mT).L
        inverse = torch.linalg.solve_triangular(root, torch.eye(size).expand_as(root), upper=False)
        white = inverse @ slopes
        # A change of theta that the effects can mimic changes the noise just as they would.
        noise = 2 * (scales[:, :, size:] - direct @ white.mT @ inverse @ scales[:, :, :size])
        means = direct + draws.shifts[:, None] @ slopes
        stretches = draws.stretches.flatten(1, 2)[:, None]
        once = (stretches @ inverse.mT).unflatten(2, (dim, size))
        twice = (once.mT.flatten(2, 3) @ inverse.mT).view_as(once).flatten(3)
        twice = twice + noise @ (white[:, :, :, None] * white[:, :, None]).flatten(2, 3).mT
        explained, leverage = means @ white.mT, white.square().sum(2, keepdim=True)
        total = self._mean(means - explained @ white, means) - self._mean(once.flatten(3))
        total = total + (self._mean(twice) + self._mean(noise * (1 - 2 * leverage), noise)) / 2
        total = total + self._mean(draws.stretches.flatten(2)[:, None]) / 2
        return (total + total.mT).transpose(0, 1) / 2

    def _sensitivities(self, draws: _Draws, rows: Tensor) -> tuple[Tensor, Tensor]:
        """`n x (k + p) x G x m` slopes of the means, in units of the noise, and of its log."""
        emulator, basis = self.emulator, self.emulator.basis(rows)
        outputs = draws.states @ basis.view(-1, draws.states.shape[2]).T
        means, log_sds = outputs.unflatten(2, (-1, 2)).unbind(3)
        both = torch.stack([emulator.linked(means), log_sds]).unflatten(3, (len(rows), -1))
        size = emulator.num_effects
        ahead, behind, middle, nudged = both.tensor_split([size, 2 * size, 2 * size + 1], 2)
        changes = [middle, (ahead - behind) / (2 * _SECANT), (nudged - middle) / STEP]
        mean, log_sd = torch.cat(changes, 2)
        rate = (-log_sd[:, :1].clamp(-9.0, 4.0)).exp()
        places, scales, readout = mean[:, 1:] * rate, log_sd[:, 1:], emulator.readout
        if readout.is_plain:
            return places, scales
        low, high = ((emulator.y_warp(edge).float() - mean[:, :1]) * rate for edge in readout.edges)
        slope = emulator.y_warp.log_slope(emulator.y_warp.inverse(mean[:, :1])).exp()
        place, across, scale = limited_information(
            low, high, (readout.steps * slope * rate) ** 2 / 12
        )
        left = (scale - across**2 / place).clamp_min(0.0)
        return (places * place + scales * across) / place.sqrt(), scales * (left / 2).sqrt()

    def _mean(self, left: Tensor, right: Tensor | None = None) -> Tensor:
        """`A x b x p x p`: over each anchor's draws, the products of `n x b x p x K` vectors."""
        products = left @ (left if right is None else right).mT
        return products.unflatten(0, (-1, self.count)).mean(1)
