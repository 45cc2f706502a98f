"""The regression: q(y | theta) at each of some rows."""

import math
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.seeding import generator
from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import DrawRows, RowSurrogate
from botorch_bed.critics.regression.basis import Basis
from botorch_bed.critics.regression.fitting import Quality, fit_parts
from botorch_bed.critics.regression.runs import GROUP, MOST_VALUES, SharedRuns
from botorch_bed.critics.regression.scatter import Density, Scatter
from botorch_bed.critics.regression.scoring import score
from botorch_bed.models.priors import Prior
from botorch_bed.models.priors.supports import Line
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.noise import Noise
from botorch_bed.space import DesignSpace

_VALUES_AT_ONCE = 250_000  # which stay in the processor's cache
_MOST_REFINED = 3000
_HARMLESS_DOUBT = 0.05  # a shift of the posterior, in its variances
_PARTS = (
    *("centre", "whitening", "reach", "weights", "offset", "mixing", "limits", "misfit"),
    *Basis._fields,
    *Scatter._fields,
)


class Regression(RowSurrogate):
    """Each outcome's mean is a sum of functions of theta, with weights of its own.

    It knows only its own `rows`. With `by_row` it takes any number of each, in any order;
    otherwise just that design, in which a row's place may matter. Outcomes are warped, and then
    freed of their correlation within a row by `mixing`. With a solver's `noise`, the means are
    those of the solver, which keep within `limits`, and that noise is the scatter; `misfit` is
    their squared error in units of it.

    One that was `refined` holds where theta is within its `reach`, and its `outer` one
    checks it elsewhere.
    """

    run_length: int
    centre: Tensor
    whitening: Tensor
    reach: Tensor
    weights: Tensor
    offset: Tensor
    mixing: Tensor
    limits: Tensor
    misfit: Tensor

    def __init__(
        self, design: Tensor, parts: dict[str, Tensor], by_row: bool, run_length: int
    ) -> None:
        super().__init__(DesignSpace.around(design), False, run_length)
        self.design, self.rows, self._own_places = design, design, torch.arange(len(design))
        if by_row:
            self.rows, self._own_places = design.unique(dim=0, return_inverse=True)
        for name in _PARTS:
            self.register_buffer(name, parts[name].contiguous())
        self.quality, self.num_runs = Quality(0.0, 0.0, False), 0
        self.theta_warp, self.y_warp = Warp(len(self.centre)), Warp(len(self.mixing))
        self.by_row = by_row
        self.noise: Noise | None = None
        self.outer: tuple[Regression, ...] = ()  # in a tuple, or it would be a submodule
        self._factors: dict[tuple[bytes, bytes], tuple[Tensor, Tensor]] = {}

    @classmethod
    def fit(
        cls,
        runs: SharedRuns,
        warps: tuple[Warp, Warp],
        reference: Tensor,
        noise: Noise | None,
        *,
        by_row: bool,
        earlier: "Regression | None" = None,
        row_features: Tensor | None = None,
    ) -> Self:
        """`warps` are for theta and the outcomes, and `reference` is more thetas like the runs'."""
        which = runs.design.unique(dim=0, return_inverse=True)[1]
        which = which if by_row else torch.arange(len(which))
        warped = warps[0](torch.cat([runs.theta, reference]))
        start = earlier.basis if earlier else None
        parts, quality = fit_parts(runs, which, warped, warps[1], noise, start, row_features)
        fitted = cls(runs.design, parts, by_row, runs.length)
        fitted.theta_warp, fitted.y_warp = warps
        fitted.noise, fitted.quality, fitted.num_runs = noise, quality, len(runs.y)
        return fitted

    def settings(self) -> dict[str, Any]:
        shapes = {name: list(getattr(self, name).shape) for name in _PARTS}
        return {
            "shapes": shapes,
            "design": self.design.tolist(),
            "by_row": self.by_row,
            "run_length": self.run_length,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        parts = {name: torch.zeros(shape).double() for name, shape in settings["shapes"].items()}
        design = torch.tensor(settings["design"], dtype=torch.float64)
        return cls(
            design,
            parts | {"terms": parts["terms"].long()},
            settings["by_row"],
            settings["run_length"],
        )

    @property
    def width(self) -> int:
        return 4 * len(self.mixing)

    @property
    def basis(self) -> Basis:
        return Basis(*(getattr(self, name) for name in Basis._fields))

    @property
    def scatter(self) -> Scatter:
        return Scatter(*(getattr(self, name) for name in Scatter._fields))

    def covers_rows(self, rows: Tensor) -> bool:
        if not self.by_row:
            return rows.shape == self.rows.shape and bool(torch.isclose(rows, self.rows).all())
        return bool(torch.isclose(rows, self.rows[self.places(rows)], 1e-6, 0).all())

    def covers_runs(self, length: int, *, promised: bool) -> bool:
        """Its runs may have held several copies of the design that was tested."""
        return promised or self.run_length % length == 0

    def places(self, design: Tensor) -> Tensor:
        """Which of its own rows each of these is, or is nearest to."""
        if torch.equal(design, self.design):
            return self._own_places
        if not self.by_row:
            return torch.arange(len(design))
        known, index = torch.cat([self.rows, design.detach()]).unique(dim=0, return_inverse=True)
        size = len(self.rows)
        places = torch.full((len(known),), -1).index_copy(0, index[:size], torch.arange(size))
        for stray in (places < 0).nonzero()[:, 0]:
            places[stray] = (
                self.space.to_unit(self.rows)
                .sub(self.space.to_unit(known[stray]))
                .norm(dim=1)
                .argmin()
            )
        return places[index[size:]]

    def standardize(self, theta: Tensor) -> Tensor:
        return (self.theta_warp(theta) - self.centre) @ self.whitening

    def means(self, z: Tensor, places: Tensor) -> Tensor:
        """`... x g x m` warped and mixed means, at `... x p` standardised thetas."""
        is_all = torch.equal(places, torch.arange(len(self.rows)))
        weights, offset = (
            (self.weights if is_all else self.weights[:, places]).flatten(1),
            self.offset[places],
        )
        parts = z.reshape(-1, z.shape[-1]).split(max(64, _VALUES_AT_ONCE // len(weights)))
        basis, blocks = self.basis, []
        for part in parts:
            check_time()
            blocks.append(torch.addmm(offset.flatten(), basis(part), weights))
        return torch.cat(blocks).reshape(*z.shape[:-1], *offset.shape)

    def factored(self, places: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The QR factors of these rows' scaled weights. A posterior asks for them at every step."""
        if (key := (places.numpy().tobytes(), scale.numpy().tobytes())) not in self._factors:
            axes, root = torch.linalg.qr((self.weights[:, places].flatten(1) * scale).T)
            self._factors = {key: (axes, root)}
        return self._factors[key]

    def geometry(self, warped: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        z, places = (warped.double() - self.centre) @ self.whitening, self.places(rows)
        mean = self.means(z, places)
        if self.noise is not None:
            positions, metric = self.noise.geometry(
                self.solved(mean), self.theta_warp.inverse(warped)
            )
            return positions, metric / (
                1 + self.misfit[places].repeat(1, metric.shape[2] // mean.shape[2])
            )
        log_variance = self.scatter.log_variance(mean, z, places).expand_as(mean)
        metric = (1.0 if self.scatter.is_normal else self.density.sharpness) / log_variance.exp()
        if not self.scatter.trend.any():
            return mean, metric
        return torch.cat([mean, log_variance / 2], 2), torch.cat([metric, 0 * metric + 2], 2)

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """The log density of the warped outcomes, `n x k`."""
        scores = score(self, theta, self._prepared(y), places := self.places(design))
        # A posterior must be wide enough to hold the truth, if it is to be refined there.
        if (doubt := self.misfit[places].sum() / theta.shape[2]) > _HARMLESS_DOUBT:
            scores = scores / (1 + doubt - _HARMLESS_DOUBT)
        if not self.outer:
            return scores
        inside = self.standardize(theta).norm(dim=2) < self.reach
        if inside.all():
            return scores
        # Beyond its reach it may invent a mode, while the outer one is too blunt to rule much out.
        return scores.where(inside, scores.minimum(self.outer[0](theta, y, design)))

    def sample(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        z, places, scatter = self.standardize(theta), self.places(design), self.scatter
        mean = self.means(z, places)
        if self.noise is not None:
            return self.noise.sample(self.solved(mean), theta, seed)
        sd = (scatter.log_variance(mean, z, places) / 2).exp()
        u = scatter.sample(mean.shape, generator(seed, "regressed outcomes"))
        shift = scatter.shift[places] * sd / (scatter.level[places] / 2).exp()
        return self.y_warp.inverse((mean + shift + sd * u) @ torch.linalg.inv(self.mixing))

    def refined(
        self, runner: Runner, prior: Prior, theta: Tensor, draw_rows: DrawRows, seed: int
    ) -> Self:
        length, is_far = self.run_length, self.standardize(theta).norm(dim=1).median() > self.reach
        if is_far:
            # A fit is no guide out there, so the new one replaces it, and spans the way back.
            others = self.theta_warp(prior.covering.sample(len(theta), seed))
            shares = torch.rand(len(theta), 1, generator=generator(seed, "way back")).double() ** 2
            way = self.theta_warp.inverse(self.theta_warp(theta).lerp(others, shares))
            is_allowed = prior.log_mass(way).isfinite()[:, None] & prior.columns_of(Line)
            theta = torch.where(is_allowed, way, theta)
        cost = math.ceil(len(self.design) / length) * math.ceil(length / runner.length)
        most = _MOST_REFINED if self.noise is None else _MOST_REFINED // 10
        count = min(
            max(most, 30 * len(self.centre)),
            len(theta) // cost,
            MOST_VALUES // self.offset.shape[1] // len(self.design),
        )
        runs = SharedRuns.simulate(
            runner, theta[: max(count, 2 * GROUP)], self.design, length, seed
        )
        warps = self.theta_warp, self.y_warp
        near = type(self).fit(runs, warps, theta, self.noise, by_row=self.by_row)
        near.outer = () if is_far else (self,)
        return near

    def _prepared(self, y: Tensor) -> Tensor:
        return y if self.noise is not None else self.y_warp(y) @ self.mixing

    def solved(self, mean: Tensor) -> Tensor:
        return self.y_warp.inverse(mean).clamp(*self.limits)

    @cached_property
    def density(self) -> Density:
        return Density(self.scatter)
