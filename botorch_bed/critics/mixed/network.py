"""The mixed-effects emulator: a run's outcomes, as a function of a few learned random effects."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, silu

from botorch_bed.core.arrays import one_of_each
from botorch_bed.core.clock import check_time
from botorch_bed.core.seeding import generator
from botorch_bed.core.warp import Warp
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.coupled.surrogate import Informer, RunSurrogate
from botorch_bed.critics.features import row_features
from botorch_bed.critics.mixed.effects import (
    NUM_POINTS,
    Population,
    Subjects,
    even_points,
    moments_of,
)
from botorch_bed.critics.mixed.information import MixedInformer
from botorch_bed.critics.mixed.layers import WIDTH, Residual, RowBasis, Trend
from botorch_bed.critics.mixed.readout import Readout
from botorch_bed.critics.mixed.training import RATE, train_effects, train_trend
from botorch_bed.space import DesignSpace

_MOST_MOVES = 16  # towards a run's mode
# Theta is slower to learn the direct way, so that what it does to the effects goes through them.
_DIRECT_RATE, _BEND_RATE = 0.25, 0.05
_ROOM, _NUDGE = 2.5, 0.1  # around a trend, in its deviations; and for the slope of the link
_ENTRIES_AT_ONCE = 400_000


class MixedEmulator(RunSurrogate):
    """Theta sets a normal population of `num_effects`, of which each run draws one.

    A network takes that draw, theta and the variables that are set per run to a state. Another
    takes each row to a basis, whose products with the state are the mean and the log deviation of
    its outcomes. Those are normal and independent, before any rounding or limit of the `readout`.
    With a `trend`, the networks learn only how runs depart from it.
    """

    refine_steps, refine_rate = 400, 5e-3
    limits: Tensor
    link: Tensor

    def __init__(
        self,
        space: DesignSpace,
        num_parameters: int,
        num_outcomes: int,
        num_effects: int,
        explored: bool = False,
        run_length: int | None = None,
        has_trend: bool = False,
        is_precise: bool = False,
    ) -> None:
        super().__init__(space, explored, run_length)
        self.num_effects, self.is_per_run = num_effects, space.is_per_run
        self.is_precise, self.direct_rate = is_precise, 1.0 if is_precise else _DIRECT_RATE
        self.theta_warp, self.y_warp = Warp(num_parameters), Warp(num_outcomes)
        self.register_buffer("limits", torch.zeros(3, num_outcomes, dtype=torch.float64))
        self.register_buffer("link", torch.zeros(4, num_outcomes))
        counts = torch.tensor([len(space.categories.get(name, ())) or 1 for name in space.names])
        self.of_run = torch.cat(
            [self.is_per_run.repeat_interleave(counts), self.is_per_run.repeat(2)]
        )
        size, self.num_settings = num_effects + num_effects**2, int(counts[self.is_per_run].sum())
        num_inputs = num_parameters * (1 + self.num_settings) + int(self.of_run.sum())
        self.from_theta = nn.Linear(num_inputs, size + 2 * WIDTH)
        self.bend = nn.Linear(WIDTH, size, bias=False)
        self.from_effects = nn.Linear(num_effects, WIDTH, bias=False)
        self.hidden, self.row_basis = Residual(silu), RowBasis(len(self.of_run), num_outcomes)
        self.trend = self.new_trend() if has_trend else None
        with torch.no_grad():
            self.from_theta.weight[: size + WIDTH] = self.from_theta.bias[:size] = 0.0
            self.from_theta.bias[size : size + WIDTH].uniform_(
                -1 / self.direct_rate, 1 / self.direct_rate
            )
            self.bend.weight.zero_()
            self.from_effects.weight.mul_(0.3)

    def settings(self) -> dict[str, Any]:
        sizes = {"num_parameters": len(self.theta_warp.sd), "num_outcomes": len(self.y_warp.sd)}
        names = ("num_effects", "explored", "run_length", "has_trend", "is_precise")
        return {"space": self.space.to_dict()} | sizes | {n: getattr(self, n) for n in names}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**{**settings, "space": DesignSpace.from_dict(settings["space"])})

    @property
    def has_trend(self) -> bool:
        return self.trend is not None

    @property
    def readout(self) -> Readout:
        return Readout(*self.limits)

    def covers_runs(self, length: int, *, promised: bool) -> bool:
        return True

    def learn(self, runs: Runs, *, num_steps: int, seed: int, rate: float = RATE) -> None:
        runs = self.with_earlier(runs)
        if self.trend is not None:
            train_trend(self, self.trend, runs, num_steps=num_steps // 2, rate=rate / 2, seed=seed)
        train_effects(self, runs, num_steps=num_steps, rate=rate, seed=seed)

    def new_trend(self) -> Trend:
        return Trend(self.from_theta.in_features, len(self.of_run), len(self.y_warp.sd))

    def inputs(self, theta: Tensor, rows: Tensor) -> Tensor:
        """From `n x p` thetas, and any one row of each run, or of them all."""
        own = row_features(self.space, rows)[..., self.of_run].expand(len(theta), -1)
        warped = self.theta_warp(theta).float()
        # A dose or a covariate often multiplies a parameter, and sums learn a product slowly.
        products = warped[:, None] * own[:, : self.num_settings, None] / 2
        return torch.cat([warped, own, products.flatten(1)], 1)

    def basis(self, designs: Tensor) -> Tensor:
        """`... x q x 2mr`, for `... x q x d` rows."""
        features, which = self.distinct(designs)
        return embedding(which, self.basis_of(features))

    def subjects(self, inputs: Tensor, basis: Tensor) -> Subjects:
        size = self.num_effects
        linear, given, bent = self.from_theta(inputs).tensor_split([size + size**2, -WIDTH], 1)
        centre, log = (linear + _BEND_RATE * self.bend(bent.tanh())).split([size, size**2], 1)
        # Nearly a matrix exponential, which prefers no axes for the effects.
        quarter = log.unflatten(1, (size, size)) / 4
        root = torch.baddbmm(torch.eye(size) + quarter, quarter, quarter, alpha=0.5)
        given = self.direct_rate * given
        if self.trend is not None:
            given = torch.cat([given, self.trend(inputs)], 1)
        columns = basis.reshape(*basis.shape[:-2], -1, given.shape[1]).mT
        return Subjects(Population(centre, root @ root), self._respond, given, columns, self.linked)

    def log_likelihood(self, theta: Tensor, cells: Cells, designs: Tensor) -> Tensor:
        subjects, seen, (modes, roots) = self._fitted(theta, cells, designs)
        if torch.is_grad_enabled() and theta.requires_grad:
            # The points follow the mode. A slope that ignored that would not be these values' own.
            move, roots, _ = subjects.step(seen, modes)
            modes = modes + move
        points = even_points(NUM_POINTS, self.num_effects)
        return subjects.log_likelihood(seen, modes, roots, points).double()

    def informer(self, points: Tensor, num_samples: int, seed: int) -> Informer:
        return MixedInformer(self, points, num_samples, seed)

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        points = theta.expand(len(y), -1, -1).flatten(0, 1)
        runs = torch.arange(len(y)).repeat_interleave(theta.shape[1])
        size = max(1, _ENTRIES_AT_ONCE // (y[0].numel() + 2 * WIDTH))
        pairs = zip(points.split(size), runs.split(size), strict=True)
        scores = [self.log_likelihood(own, Cells.of(y[lines]), design) for own, lines in pairs]
        return torch.cat(scores).view(len(y), -1)

    @torch.no_grad()
    def sample(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        rng = generator(seed, "mixed outcomes")
        subjects = self.subjects(self.inputs(theta, design[0]), self.basis(design))
        effects = torch.randn(len(theta), 1, self.num_effects, generator=rng)
        mean, log_sd = subjects.moments(subjects.population.at(effects))
        values = mean + log_sd.exp() * torch.randn(mean.shape, generator=rng)
        return self.readout.read(self.y_warp.inverse(values.view(len(theta), len(design), -1)))

    @torch.no_grad()
    def residuals(self, runs: Runs) -> tuple[Tensor, Tensor]:
        """`n x K` residuals at each run's likeliest effects, and their expected covariances."""
        subjects, seen, (modes, roots) = self._fitted(runs.theta, Cells.of(runs.y), runs.designs)
        mean, log_sd, slopes, _ = subjects.slopes(modes)
        residuals, _, known = seen.residuals(mean, log_sd)
        pulled = torch.linalg.solve_triangular(roots, slopes * known[:, None], upper=False)
        return residuals, torch.diag_embed(known) - pulled.mT @ pulled

    @torch.no_grad()
    def trend_at(self, theta: Tensor, designs: Tensor) -> tuple[Tensor, Tensor]:
        """`n x N x K` warped means and log deviations, at n thetas and `N x q x d` runs."""
        assert self.trend is not None
        features, which = self.distinct(designs)
        basis = self.trend.basis(features)[which].view(len(designs), -1, WIDTH)
        states = torch.stack([self.trend(self.inputs(theta, rows[0])) for rows in designs])
        return moments_of((states @ basis.mT).transpose(0, 1), self.linked)

    @torch.no_grad()
    def resolution(self, runs: Runs) -> float:
        """How many times better than the population does a usual run fix its own effects?"""
        subjects, _, (_, roots) = self._fitted(runs.theta, Cells.of(runs.y), runs.designs)
        relative = torch.linalg.inv_ex(subjects.population.whitening).inverse.mT @ roots
        return relative.norm(dim=(1, 2)).nanmedian().item()

    def linked(self, values: Tensor) -> Tensor:
        """Means from `... x K` outputs. Most are easier to learn on something like a log scale."""
        if not self.link[1].any():
            return values
        centre, rate, offset, width = self.link
        own = values.unflatten(-1, (-1, len(rate)))
        # This is a sinh, whose own kernel is several times slower.
        rising = torch.addcmul(offset, own, rate).clamp(-12.0, 12.0).exp()
        bent = torch.addcmul(centre, rising - rising.reciprocal(), width / 2)
        return (bent if rate.all() else bent.where(rate > 0, own)).flatten(-2)

    def _fitted(
        self, theta: Tensor, cells: Cells, designs: Tensor
    ) -> tuple[Subjects, Cells, tuple[Tensor, Tensor]]:
        subjects = self.subjects(self.inputs(theta, designs[..., 0, :]), self.basis(designs))
        seen = Cells(*(end.flatten(1) for end in self.warped(cells)))
        return subjects, seen, subjects.modes(seen, subjects.population.centre, _MOST_MOVES)

    def warped(self, cells: Cells) -> Cells:
        return Cells(*(self.y_warp(end).float() for end in self.readout.ranges(cells)))

    def distinct(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the rows that differ within runs, and which of them each row has."""
        # Sorting one number for each row is far quicker than sorting the rows.
        unit, rng = self.space.to_unit(designs).flatten(0, -2), generator(0, "keys")
        weights = (1 + torch.rand(unit.shape[1], generator=rng).double()) * ~self.is_per_run
        first, which = one_of_each((unit * weights).sum(1))
        features = row_features(self.space, designs.flatten(0, -2)[first]) * ~self.of_run
        return features, which.view(designs.shape[:-1])

    def basis_of(self, features: Tensor) -> Tensor:
        basis = self.row_basis(features)
        if self.trend is None:
            return basis.flatten(1)
        with torch.no_grad():
            fixed = self.trend.basis(features)
            mean, log_sd = (fixed @ self.trend(torch.zeros(self.from_theta.in_features))).unbind(2)
            slope = (self.linked(mean + _NUDGE) - self.linked(mean - _NUDGE)) / (2 * _NUDGE)
            scale = (_ROOM * log_sd.exp() / slope).clamp_max(1.0)
        scales = torch.stack([scale, torch.ones_like(scale)], 2)[..., None]
        return torch.cat([scales * basis, fixed], 3).flatten(1)

    def _respond(self, effects: Tensor, given: Tensor) -> Tensor:
        check_time()
        state = self.hidden(self.from_effects(effects) + given[:, None, :WIDTH])
        if self.trend is None:
            return state
        return torch.cat([state, given[:, None, WIDTH:].expand_as(state)], 2)
