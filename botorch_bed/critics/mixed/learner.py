"""The first fit of a mixed-effects emulator, and tests of its form."""

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, seeded
from botorch_bed.core.warp import Warp
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.mixed.network import MixedEmulator
from botorch_bed.critics.mixed.readout import Readout
from botorch_bed.models.priors import Prior
from botorch_bed.space import DesignSpace

_EFFECTS = (3, 6)
_TRIAL_SHARE = 0.4  # of the steps, for comparing scales of the outcomes
_NUM_TESTED, _ROWS_TESTED, _MOST_INSPECTED = 500, 32, 8192
_LINK_WIDTH, _SKEWED = 0.4, 0.3
_CORRELATED = 0.06  # of neighbouring residuals, beyond chance


def fit_mixed(
    runs: Runs, prior: Prior, space: DesignSpace, *, num_steps: int, explored: bool, seed: int
) -> tuple[MixedEmulator, bool]:
    """One with as few effects as explain what a run's rows share, and whether any number did."""
    values = runs.y.flatten(0, 1)
    values = values[torch.randperm(len(values), generator=generator(seed))[:_MOST_INSPECTED]]
    readout, warps = Readout.of(values), _warps(values)

    def trained(num_effects: int, warp: Warp, share: float) -> MixedEmulator:
        with seeded(seed):
            emulator = MixedEmulator(
                space, prior.dim, runs.y.shape[2], num_effects, explored, runs.y.shape[1]
            )
        emulator.theta_warp, emulator.y_warp, emulator.limits = (
            prior.warp,
            warp,
            torch.stack(readout),
        )
        emulator.link = _link(warp, values)
        emulator.learn(runs, num_steps=int(share * num_steps), seed=seed)
        return emulator

    warp = warps[0]
    if len(warps) > 1:
        trials = (trained(_EFFECTS[0], own, _TRIAL_SHARE) for own in warps)
        warp = max(trials, key=lambda emulator: _fit(emulator, runs)).y_warp
    for num_effects in _EFFECTS:
        emulator = trained(num_effects, warp, num_effects / _EFFECTS[0])
        if _left_correlation(emulator, runs) < _CORRELATED:
            return emulator, True
    return emulator, False


def refitted(old: MixedEmulator, count: int, *, num_steps: int, seed: int) -> MixedEmulator:
    """A new one on its latest `count` runs. Training can settle on effects that fit them badly."""
    with seeded(seed):
        emulator = MixedEmulator.from_settings(old.settings() | {"explored": False})
    emulator.theta_warp, emulator.y_warp = old.theta_warp, old.y_warp
    emulator.limits, emulator.link = old.limits, old.link
    emulator.learn(Runs(*(part[-count:] for part in old.runs[0])), num_steps=num_steps, seed=seed)
    return emulator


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
