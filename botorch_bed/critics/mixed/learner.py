"""The first fit of a mixed-effects emulator, and tests of its form."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.mixed.layers import Trend
from botorch_bed.critics.mixed.network import MixedEmulator
from botorch_bed.critics.mixed.readout import Readout
from botorch_bed.critics.mixed.training import straight_share, train_effects, train_trend
from botorch_bed.models.priors import Prior
from botorch_bed.space import DesignSpace

_USUAL_EFFECTS, _MOST_EFFECTS = 3, 6
# How far theta moves values, over how far runs differ: from where a trend may help, and from
# where it does even if the runs are precise.
_SHARP, _VERY_SHARP = 2.0, 5.0
_PROMISING = 0.55  # a `straight_share` below which no trend is tried
_PROBE_STEPS, _TREND_STEPS, _MOST_TREND_STEPS = 50, 100, 2000  # the second for each unit of that
_PRECISE = 30.0  # a run's `resolution`
_SLIGHT, _WORTH_AN_EFFECT = 0.25, 2.0  # nats a run
_TRIAL_SHARE = 0.4  # of the steps, for comparing scales of the outcomes
_NUM_TESTED, _ROWS_TESTED, _MOST_INSPECTED = 500, 32, 8192
_LINK_WIDTH, _SKEWED = 0.4, 0.3
_CORRELATED = 0.06  # of neighbouring residuals, beyond chance


@dataclass(frozen=True)
class _Form:
    """What is settled about an emulator before its effects are trained."""

    settings: dict[str, Any]
    theta_warp: Warp
    y_warp: Warp
    limits: Tensor
    link: Tensor
    trend: Trend | None = None
    sharpness: float = 0.0

    def with_settings(self, **changes: int) -> Self:
        return replace(self, settings=self.settings | changes)

    def with_any_trend(self, runs: Runs, seed: int) -> Self:
        """The sharper a first few steps show one to be, the finer it must become."""
        emulator = self._blank(seed)
        if straight_share(emulator, runs) < _PROMISING:
            return self
        with seeded(seed):
            trend = emulator.new_trend()
        sharpness = train_trend(emulator, trend, runs, num_steps=_PROBE_STEPS, seed=seed)
        if sharpness < _SHARP:
            return self
        steps = min(_MOST_TREND_STEPS, int(_TREND_STEPS * sharpness))
        train_trend(emulator, trend, runs, num_steps=steps, seed=split_seed(seed, "trend"))
        return replace(self, trend=trend, sharpness=sharpness)

    def trained(self, runs: Runs, num_steps: float, seed: int) -> MixedEmulator:
        emulator = self._blank(seed)
        train_effects(emulator, emulator.with_earlier(runs), num_steps=int(num_steps), seed=seed)
        return emulator

    def _blank(self, seed: int) -> MixedEmulator:
        with seeded(seed):
            emulator = MixedEmulator(**self.settings)
        emulator.theta_warp, emulator.y_warp = self.theta_warp, self.y_warp
        emulator.limits, emulator.link, emulator.trend = self.limits, self.link, self.trend
        return emulator


def fit_mixed(
    runs: Runs, prior: Prior, space: DesignSpace, *, num_steps: int, explored: bool, seed: int
) -> tuple[MixedEmulator, bool]:
    """One with as few effects as explain what a run's rows share, and whether any number did."""
    forms = [form.with_any_trend(runs, seed) for form in _forms(runs, prior, space, explored, seed)]
    form = forms[0]
    if len(forms) > 1:
        form = max(
            forms, key=lambda own: _fit(own.trained(runs, _TRIAL_SHARE * num_steps, seed), runs)
        )
    emulator = form.trained(runs, num_steps, seed)
    if emulator.has_trend:
        # Without one, theta acts through the effects, which holds better for an unusual run.
        plain = replace(form, trend=None).trained(runs, num_steps, seed)
        if _fit(plain, runs) > _fit(emulator, runs) - _SLIGHT:
            emulator, form = plain, replace(form, trend=None)
    if not emulator.resolution(_tested(runs)) < _PRECISE:
        return _fit_precise(form, runs, 2 * num_steps, seed)
    if _left_correlation(emulator, runs) < _CORRELATED:
        return emulator, True
    steps = num_steps * _MOST_EFFECTS / _USUAL_EFFECTS
    emulator = form.with_settings(num_effects=_MOST_EFFECTS).trained(runs, steps, seed)
    return emulator, _left_correlation(emulator, runs) < _CORRELATED


def _fit_precise(form: _Form, runs: Runs, num_steps: int, seed: int) -> tuple[MixedEmulator, bool]:
    """A spare effect makes training stall, so they are added one at a time while they help."""
    form = form if form.sharpness > _VERY_SHARP else replace(form, trend=None)

    def trained(count: int) -> MixedEmulator:
        return form.with_settings(num_effects=count, is_precise=True).trained(runs, num_steps, seed)

    emulator = trained(1)
    while _left_correlation(emulator, runs) >= _CORRELATED:
        if emulator.num_effects == _MOST_EFFECTS:
            return emulator, False
        larger = trained(emulator.num_effects + 1)
        if _fit(larger, runs) < _fit(emulator, runs) + _WORTH_AN_EFFECT:
            break  # it is short of training, and not of effects
        emulator = larger
    return emulator, True


def refitted(old: MixedEmulator, count: int, *, num_steps: int, seed: int) -> MixedEmulator:
    """Training can settle on bad effects, so: a new one, if it suits the latest runs as well."""
    runs = Runs(*(part[-count:] for part in old.runs[0]))
    settings = old.settings() | {"space": old.space, "explored": False}
    form = _Form(settings, old.theta_warp, old.y_warp, old.limits, old.link, old.trend)
    new = form.trained(runs, num_steps, seed)
    return new if _fit(new, runs) > _fit(old, runs) - _SLIGHT else old


def _forms(runs: Runs, prior: Prior, space: DesignSpace, explored: bool, seed: int) -> list[_Form]:
    """One for each scale on which the outcomes' noise may be normal."""
    values = runs.y.flatten(0, 1)
    values = values[torch.randperm(len(values), generator=generator(seed))[:_MOST_INSPECTED]]
    settings = {
        "space": space,
        "num_parameters": prior.dim,
        "num_outcomes": runs.y.shape[2],
        "num_effects": _USUAL_EFFECTS,
        "explored": explored,
        "run_length": runs.y.shape[1],
    }
    limits = torch.stack(Readout.of(values))
    return [_Form(settings, prior.warp, own, limits, _link(own, values)) for own in _warps(values)]


def _warps(values: Tensor) -> list[Warp]:
    """Noise may be normal on the outcomes' own scale or, if they are positive, on a log scale."""
    plain, curved, low = Warp.affine(values), Warp.affine(values), values.amin(0)
    is_varied = torch.tensor([len(column.unique()) > 12 for column in values.T])
    is_skewed = (low >= 0) & (values.quantile(0.95, 0) > 3 * values.quantile(0.05, 0)) & is_varied
    if not is_skewed.any():
        return [plain]
    logarithm, least = Warp(len(low)), values.where(values > 0, torch.inf).amin(0)
    logarithm.centre, logarithm.width = 0 * low, 2 * least.nan_to_num(1.0, 1.0)
    curved.adopt(logarithm.standardized(values), is_skewed)
    return [plain, curved]


def _link(warp: Warp, values: Tensor) -> Tensor:
    """For each outcome: a centre, a rate, an offset and a width, or zeros if it is straight."""
    warped = warp(values)
    centre = warp(0 * values[0]).clamp(*warped.aminmax(dim=0))
    width = _LINK_WIDTH * (warped - centre).abs().median(0).values
    bent = ((warped - centre) / width).asinh()
    is_skewed = (warped**3).mean(0).abs() > _SKEWED
    link = torch.stack([centre, bent.std(0), bent.mean(0), width])
    return link.where(is_skewed & (width > 0), 0.0).float()


def _tested(runs: Runs) -> Runs:
    theta, designs, y = (part[:: len(runs.y) // _NUM_TESTED + 1] for part in runs)
    return Runs(theta, designs[:, :_ROWS_TESTED], y[:, :_ROWS_TESTED])


@torch.no_grad()
def _fit(emulator: MixedEmulator, runs: Runs) -> float:
    """The median log-likelihood of a run, in the user's units."""
    theta, designs, y = _tested(runs)
    low, high = emulator.readout.ranges(cells := Cells.of(y))
    slopes = (emulator.y_warp.log_slope(y) * (low == high)).sum((1, 2))
    return (emulator.log_likelihood(theta, cells, designs) + slopes).nanmedian().item()


def _left_correlation(emulator: MixedEmulator, runs: Runs) -> float:
    """Between the residuals of each row and its nearest, or of two outcomes of one row."""
    runs = _tested(runs)
    residuals, expected = emulator.residuals(runs)
    (count, length, size), bounded = runs.y.shape, residuals.clamp(-4.0, 4.0)
    excess = (bounded[:, :, None] * bounded[:, None] - expected).view(
        count, length, size, length, size
    )
    unit = emulator.space.to_unit(runs.designs)
    nearest = (torch.cdist(unit, unit) + 1e9 * torch.eye(length)).argmin(2)
    lines, places = torch.arange(count)[:, None], torch.arange(length)
    across = excess[lines, places, :, nearest].diagonal(0, 2, 3) * (length > 1)
    within = excess[lines, places, :, places].triu(1).flatten(2)
    terms = torch.cat([across, within], 2).mean(1)
    return (terms.mean(0).abs() - 3 * terms.std(0) / count**0.5).max().item()
