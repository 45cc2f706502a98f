"""A table of simulations that were run elsewhere, as a simulator: an emulator fitted to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_OUTCOMES, check_count
from botorch_bed.core.seeding import generator
from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import Surrogate
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.mixed.learner import fit_mixed
from botorch_bed.critics.regression import Regression
from botorch_bed.critics.regression.runs import GROUP, MOST_VALUES, SharedRuns
from botorch_bed.models.priors import DrawsPrior, Prior, as_prior
from botorch_bed.models.priors.draws import FittedDraws
from botorch_bed.models.simulators import Simulator
from botorch_bed.models.simulators.noise import Noise
from botorch_bed.space import DesignSpace

_RUNS_A_PARAMETER, _FEWEST_RUNS, _NUM_STEPS = 10, 40, 900
_MOST_OUTSIDE = 0.05  # of the prior, beyond the table's range in any one parameter
_SHARED, _MOST_COMPARED = 0.2, 400  # of the residuals' variance in one direction; and values
_NOISELESS = 1e-4  # residuals, as a share of the outcomes' spread


class Table(NamedTuple):
    """`n x p` theta, `G x d` rows and `n x G x m` outcomes."""

    theta: Tensor
    rows: Tensor
    y: Tensor

    @classmethod
    def checked(
        cls,
        theta: ArrayLike,
        rows: ArrayLike,
        y: ArrayLike,
        prior: Any,
        names: Sequence[str] | None,
    ) -> tuple[Self, Prior]:
        """With the prior: by default, a smooth density fitted to the table's thetas."""
        belief = None if prior is None else as_prior(prior, names)
        if isinstance(theta, pd.DataFrame):
            is_named = names is not None or isinstance(prior, dict)
            names = (belief.names if belief else names) if is_named else list(map(str, theta))
            theta = _columns(theta.rename(columns=str), names or ())
        thetas, design, values = as_float64(theta, "theta"), as_design(rows), as_float64(y, "y")
        thetas = thetas[:, None] if thetas.ndim == 1 else thetas
        if thetas.ndim != 2 or values.shape[:2] != (len(thetas), len(design)) or values.ndim > 3:
            raise InputError(
                f"Expected y of shape n x G, or n x G x m, for n x p theta and G rows, but got y "
                f"{tuple(values.shape)}, theta {tuple(thetas.shape)} and {len(design)} rows."
            )
        values = values.reshape(len(thetas), len(design), -1)
        check_count("the number of outcomes", values.shape[2], MAX_OUTCOMES)
        check_count("the number of values in the table", values.numel(), MOST_VALUES)
        if not (finite := torch.cat([thetas, values.flatten(1)], 1).isfinite().all(1)).all():
            raise InputError(
                f"Run {int((~finite).nonzero()[0])} of the table (counting from 0) has NaN or inf. "
                "Leave out the runs that failed, and narrow the prior if they lie to one side."
            )
        if len(thetas) < (fewest := max(_FEWEST_RUNS, _RUNS_A_PARAMETER * thetas.shape[1])):
            raise InputError(f"Expected at least {fewest} runs in the table, not {len(thetas)}.")
        draws = DrawsPrior(thetas, names if belief is None else None)
        belief = belief or (FittedDraws(draws) if draws.can_be_smoothed() else draws)
        _check_range(thetas, belief)
        return cls(thetas, design, values), belief


def _columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    if unknown := [name for name in names if name not in frame]:
        raise InputError(f"theta has no column {unknown}. Its columns are {list(frame)}.")
    return frame[list(names)]


def _check_range(theta: Tensor, prior: Prior) -> None:
    if prior.dim != theta.shape[1]:
        raise InputError(
            f"Expected a column of theta for each of {list(prior.names)}, but got {theta.shape[1]}."
        )
    (low, high), draws = theta.aminmax(dim=0), prior.reference_draws
    outside = ((draws < low) | (draws > high)).double().mean(0)
    if outside.max() > _MOST_OUTSIDE + 5 / len(theta):
        j = int(outside.argmax())
        raise InputError(
            f"The table has {prior.names[j]!r} from {low[j]:.4g} to {high[j]:.4g}, but "
            f"{outside[j]:.0%} of its prior lies outside that. Narrow the prior, or add runs."
        )


class TableSimulator(Simulator):
    """It takes just the table's `rows`, any number of each."""

    numpy = True

    def __init__(self, table: Table, prior: Prior, noise: Noise | None, independent: bool) -> None:
        super().__init__(self.evaluate, vectorized=True, batched_design=False, on_failure="raise")
        self.table, self.rows, self.given_noise = table, table.rows.unique(dim=0), noise
        self.emulator = _fitted(table, prior, noise, independent)
        self.num_outcomes, self.rows_per_simulation = table.y.shape[2], len(table.rows)

    @torch.no_grad()
    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        assert self.rows is not None
        if design.shape[1] != self.rows.shape[1]:
            raise InputError(
                f"The table's rows have {self.rows.shape[1]} variables, not {design.shape[1]}."
            )
        space = self.emulator.space
        gaps, nearest = torch.cdist(space.to_unit(design), space.to_unit(self.rows), p=1).min(1)
        if gaps.max() > 1e-6:
            stray = int(gaps.argmax())
            raise InputError(
                f"The table has no row {design[stray].tolist()}; the nearest is "
                f"{self.rows[nearest[stray]].tolist()}. Use only the table's rows."
            )
        return self.emulator.sample(torch.atleast_2d(theta), self.rows[nearest], seed)

    def sources(self) -> dict[str, Any]:
        return self.table._asdict() | {"noise": self.given_noise and self.given_noise.function}


def _fitted(table: Table, prior: Prior, noise: Noise | None, independent: bool) -> Surrogate:
    """A regression, unless the outcomes are lumpy or the rows of a run share their noise."""
    theta, rows, y = table
    group = GROUP if noise is None else 1
    count, warp = len(theta) // group * group, Warp.affine(y.flatten(0, 1))
    runs = SharedRuns(theta[:count], rows, y[:count], group, len(rows))
    regression = Regression.fit(runs, (prior.warp, warp), prior.reference_draws, noise, by_row=True)
    if noise is not None:
        return regression
    means = regression.means(regression.standardize(theta), regression.places(rows))
    residuals = (warp(y) @ regression.mixing - means).flatten(1)
    if residuals.std(0).max() < _NOISELESS:
        raise InputError(
            "The table's outcomes have no noise. Give the instrument's, as in "
            "noise=lambda mean, theta: Normal(mean, 0.1)."
        )
    if not regression.quality.has_atoms and (independent or not _share_noise(residuals)):
        return regression
    designs, space = rows.expand(len(theta), -1, -1), DesignSpace.around(rows)
    order = torch.rand(y.shape[:2], generator=generator(0, "table")).argsort(1)[..., None]
    shuffled = Runs(theta, designs.take_along_dim(order, 1), y.take_along_dim(order, 1))
    return fit_mixed(shuffled, prior, space, num_steps=_NUM_STEPS, explored=False, seed=0)[0]


def _share_noise(residuals: Tensor) -> bool:
    varied = residuals[:, residuals.std(0) > 0]
    varied = varied[:, :: varied.shape[1] // _MOST_COMPARED + 1]
    (count, size), standard = varied.shape, (varied - varied.mean(0)) / varied.std(0)
    largest = torch.linalg.matrix_norm(standard, 2).item() ** 2 / count
    return largest - (1 + (size / count) ** 0.5) ** 2 > _SHARED * (size - 1) > 0
