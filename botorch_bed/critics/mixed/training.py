"""Training a mixed-effects emulator, and its trend, on a few rows of each run at a time."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from botorch_bed.core.seeding import generator
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.fitting import fit_network
from botorch_bed.critics.mixed.effects import NUM_POINTS, even_points, moments_of
from botorch_bed.critics.mixed.layers import WIDTH, Trend

if TYPE_CHECKING:
    from botorch_bed.critics.mixed.network import MixedEmulator

RATE = 0.012
_RUNS_IN_A_BATCH, _VALUES_OF_A_RUN = 64, 24
_TREND_RUNS, _TREND_ROWS, _NUM_COMPARED, _NUM_FITTED = 256, 8, 256, 32
# Towards a run's mode. Training starts from the last one, and a search needs it less exactly.
_SEARCH_MOVES, _TRAINING_MOVES = 2, 4
_FURTHEST, _WORST = 5.0, -3.0  # a run's standardised effects, and the nats a value that it counts
# Beside slight noise, the weights' jitter would put runs' modes out of reach. So precise runs get
# this much more noise at first, in units of the outcomes' spread, and it fades as the rate does.
_BLUR, _FADING = 0.15, 3
_OUTLYING = 0.5  # nats a value below the batch's median
_SAFE_EPOCHS = 8  # within which it does not overfit, so that held-out runs would only add noise


class _Windows:
    """Up to `size` neighbouring rows of each run: from anywhere in training, and else the first."""

    def __init__(self, emulator: "MixedEmulator", runs: Runs, size: int, seed: int) -> None:
        self.inputs = emulator.inputs(runs.theta, runs.designs[:, 0])
        self.cells = emulator.warped(Cells.of(runs.y))
        self.features, self.which = emulator.distinct(runs.designs)
        self.order, self.rng = torch.arange(min(runs.y.shape[1], size)), generator(seed, "windows")

    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor, Cells]:
        """The features of the rows that occur, which of them each place has, and the outcomes."""
        rows, length = self.order, self.which.shape[1]
        if torch.is_grad_enabled():
            rows = (torch.randint(length, (len(batch), 1), generator=self.rng) + rows) % length
        used, index = self.which[batch[:, None], rows].unique(return_inverse=True)
        seen = Cells(*(end[batch[:, None], rows].flatten(1) for end in self.cells))
        return self.features[used], index, seen


def train_effects(
    emulator: "MixedEmulator", runs: Runs, *, num_steps: int, seed: int, rate: float = RATE
) -> None:
    """All but the trend, with each run's effects integrated out."""
    (count, _, num_outcomes), size = runs.y.shape, emulator.num_effects
    num_values = _VALUES_OF_A_RUN * max(size, 3) // 3
    windows = _Windows(emulator, runs, max(4, num_values // num_outcomes), seed)
    moves = _SEARCH_MOVES if emulator.explored and not emulator.is_precise else _TRAINING_MOVES
    latest = torch.zeros(count, 1, size)
    blurs = iter((_BLUR * rate / RATE * torch.linspace(1, 0, num_steps) ** _FADING).tolist())

    def objective(batch: Tensor) -> Tensor:
        is_training, points = torch.is_grad_enabled(), even_points(NUM_POINTS, size)
        if is_training:
            turn = torch.linalg.qr(torch.randn(size, size, generator=windows.rng)).Q
            points = size**0.5 * turn if emulator.explored else points @ turn
        features, index, seen = windows(batch)
        basis = embedding(index, emulator.basis_of(features))
        subjects = emulator.subjects(windows.inputs[batch], basis)
        if is_training and emulator.is_precise:
            subjects = subjects._replace(blur=next(blurs))
        with torch.no_grad():
            start = subjects.population.at(latest[batch])[:, 0]
            near = subjects.modes(seen, start, moves if is_training else 2 * moves)[0]
        # With the gradient through this last step, a mode that is a little off biases nothing.
        move, roots, gains = subjects.step(seen, near)
        standard = subjects.population.standardized((near + move)[:, None]).detach()
        latest[batch] = standard.nan_to_num(0.0).clamp(-_FURTHEST, _FURTHEST)
        fits = subjects.log_likelihood(seen, near + move, roots, points) / seen.low.shape[1]
        if is_training:
            return _trusted(fits, gains.detach().float()).mean()
        return fits.nan_to_num(_WORST).clamp_min(_WORST).mean()

    sizes = {"num_steps": num_steps, "batch_size": _RUNS_IN_A_BATCH, "worth": runs.y.numel()}
    # Beside slight noise, the weights' jitter hides all progress until the rate has fallen.
    if emulator.is_precise or num_steps * _RUNS_IN_A_BATCH < _SAFE_EPOCHS * count:
        sizes["num_checks"] = 1
    trained = nn.ModuleList(part for part in emulator.children() if part is not emulator.trend)
    fit_network(trained, objective, count, **sizes, rate=rate, seed=seed)


def _trusted(fits: Tensor, gains: Tensor) -> Tensor:
    """A run whose mode was not reached would widen the population, so it counts for less."""
    floor = fits.detach().nanmedian() - _OUTLYING
    tempered = fits.maximum(floor) - (floor - fits).clamp_min(0.0).log1p()
    return tempered * (gains.nanmedian().clamp_min(1.0) / gains).nan_to_num(0.0).clamp_max(1.0)


@torch.no_grad()
def straight_share(emulator: "MixedEmulator", runs: Runs) -> float:
    """The most of an outcome's variance that a line in theta explains, at the commonest rows."""
    inputs = emulator.inputs(runs.theta, runs.designs[:, 0]).double()
    inputs, which = (
        torch.cat([inputs, 0 * inputs[:, :1] + 1], 1),
        emulator.distinct(runs.designs)[1],
    )
    shares = []
    for row in which.flatten().bincount().argsort(descending=True)[:_NUM_FITTED]:
        lines, places = (which == row).nonzero().T
        y = emulator.y_warp(runs.y[lines, places])
        left = y - inputs[lines] @ torch.linalg.lstsq(inputs[lines], y, driver="gelsd").solution
        shares.append(1 - left.var(0) / y.var(0))
    return torch.stack(shares).nan_to_num(0.0).max().item()


def train_trend(
    emulator: "MixedEmulator",
    trend: Trend,
    runs: Runs,
    *,
    num_steps: int,
    seed: int,
    rate: float = RATE,
) -> float:
    """Returns how far theta moves some of the values, over how far runs differ at one theta."""
    windows = _Windows(emulator, runs, _TREND_ROWS, seed)

    def objective(batch: Tensor) -> Tensor:
        features, index, seen = windows(batch)
        basis = embedding(index, trend.basis(features).flatten(1)).view(len(batch), -1, WIDTH)
        outputs = trend(windows.inputs[batch])[:, None] @ basis.mT
        return seen.at(slice(None), None).log_prob(*moments_of(outputs, emulator.linked)).mean()

    sizes = {"num_steps": num_steps, "batch_size": _TREND_RUNS, "worth": runs.y.numel()}
    fit_network(trend, objective, len(runs.y), **sizes, rate=rate, num_checks=2, seed=seed)
    with torch.no_grad():
        # With the settings of one run, so that only theta varies.
        states = trend(emulator.inputs(runs.theta[:_NUM_COMPARED], runs.designs[0, 0]))
        basis = trend.basis(windows.features[:_NUM_COMPARED]).view(-1, WIDTH)
        mean, log_sd = moments_of(states @ basis.T, emulator.linked)
    return (mean.std(0) / log_sd.mean(0).exp()).nan_to_num(0.0).quantile(0.9).item()
