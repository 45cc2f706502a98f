"""The coupled emulator: a normal distribution of all of a run's outcomes."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from botorch_bed.core.seeding import generator
from botorch_bed.core.warp import Warp
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.coupled.surrogate import Informer, RunSurrogate
from botorch_bed.critics.criterion import STEP
from botorch_bed.critics.emulator.trunk import Trunk
from botorch_bed.critics.features import num_row_features, row_features
from botorch_bed.critics.fitting import fit_network
from botorch_bed.space import DesignSpace

MOST_VALUES = 64  # in a run: the work grows with their cube
_RANK, _NUM_SCALARS = 4, 6
_MEMORY = 32
_FIRST_LENGTH = 0.15  # of a variable's range, over which a path forgets itself
_LEAST_OWN_SHARE = 1e-4  # of the variance, which keeps it invertible
_JITTER = 0.35  # of a count's step: its density must not get narrower than that
_WINDOW, _VALUES_IN_A_BATCH = 12, 768
_ENTRIES_AT_ONCE = 1_000_000


class CoupledEmulator(RunSurrogate, Trunk):
    """A network gives each measurement a mean, and its part in three kinds of noise.

    They are noise of its own; a few effects that the whole run shares; and a path, whose
    correlation falls with the distance between learned places. So it holds for any set of rows.
    If rows are `driven`, the network also sees those before each row, and holds for one length.
    A row may have `copies` of its outcome, such as subjects, which are independent given theta.
    """

    def __init__(
        self,
        space: DesignSpace,
        num_parameters: int,
        steps: list[float],
        copies: int = 1,
        driven: bool = False,
        explored: bool = False,
        run_length: int | None = None,
    ) -> None:
        super().__init__(space, explored, run_length)
        self.steps, self.copies, self.driven = steps, copies, driven
        self.theta_warp, self.y_warp = Warp(num_parameters), Warp(len(steps))
        self.add_layers(num_parameters, (_NUM_SCALARS + _RANK) * len(steps))
        self.log_rates = nn.Parameter(torch.full((space.num_features,), -math.log(_FIRST_LENGTH)))
        self.smoothness = nn.Parameter(torch.tensor([-1.0, 0.0]))
        if driven:
            size = num_parameters + 2 * num_row_features(space) + 1
            self.memory = nn.GRU(size, _MEMORY, batch_first=True)
            self.from_memory = nn.Linear(_MEMORY, self.from_row.out_features)
        with torch.no_grad():
            self.output.bias.view(_NUM_SCALARS + _RANK, -1)[_NUM_SCALARS:].normal_(0.0, 0.2)

    def settings(self) -> dict[str, Any]:
        names = ("steps", "copies", "driven", "explored", "run_length")
        sizes = {"space": self.space.to_dict(), "num_parameters": self.from_theta.in_features}
        return sizes | {name: getattr(self, name) for name in names}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**{**settings, "space": DesignSpace.from_dict(settings["space"])})

    def covers_runs(self, length: int, *, promised: bool) -> bool:
        if self.driven:
            return length == self.run_length
        return length * len(self.steps) <= MOST_VALUES

    def learn(self, runs: Runs, *, num_steps: int, seed: int, rate: float = 0.012) -> None:
        """Add these runs to those held, and fit to short stretches of them all."""
        length, (theta, designs, y) = runs.y.shape[1], self.with_earlier(runs)
        warped, features = self.theta_warp(theta).float(), self._features(designs)
        values = self._values(y).float()
        jitter = _JITTER * torch.tensor(self.steps) * self.y_warp.log_slope(y.mean()).exp().float()
        window = length if self.driven else min(length, self.window)
        rng, order = generator(seed, "jitter"), torch.arange(window)

        def objective(batch: Tensor) -> Tensor:
            # Each example is one stretch of one run. All those of a run are held out together.
            run = batch % count
            run, rows = run[:, None], ((batch // count)[:, None] + order) % length
            if self.driven:
                rows = order.expand_as(rows)
            own = values[run, rows]
            if any(self.steps):
                noise = torch.randn(
                    own.shape, generator=rng if torch.is_grad_enabled() else generator(0)
                )
                own = own + jitter[:, None] * noise
            moments = self.moments(warped[run[:, 0]], features[run, rows])
            return (
                log_density(own.flatten(1, 2), *moments).mean()
                / window
                / own.shape[2]
                / self.copies
            )

        count = len(y) // 12 * 12
        size = max(16, _VALUES_IN_A_BATCH // (window * len(self.steps)))
        stretches = 1 if window == length else length
        fit_network(
            self,
            objective,
            count * stretches,
            num_steps=num_steps,
            batch_size=size,
            rate=rate,
            seed=seed,
            worth=count * length * self.copies,
        )

    @property
    def is_lumpy(self) -> bool:
        return any(self.steps)

    @property
    def window(self) -> int:
        return max(2, min(max(_WINDOW, self.run_length or 0), MOST_VALUES // 2 // len(self.steps)))

    def log_likelihood(self, theta: Tensor, cells: Cells, designs: Tensor) -> Tensor:
        """It takes a censored value as missed."""
        y = cells.low.where(cells.low == cells.high, torch.nan)
        moments = self.moments(self.theta_warp(theta).float(), self._features(designs))
        return log_density(self._values(y).flatten(1, 2), *(part.double() for part in moments))

    def informer(self, points: Tensor, num_samples: int, seed: int) -> Informer:
        warped = self.theta_warp(points).float().flatten(0, 1)

        @torch.no_grad()
        def information(schedules: Tensor, given: Tensor | None = None) -> Tensor:
            if given is not None:
                schedules = schedules.where(given[0].isnan(), given.median(0).values)
            parts = [
                part.unflatten(1, points.shape[:2]) for part in self.at_designs(warped, schedules)
            ]
            changes = ((part[:, :, 1:] - part[:, :, :1]) / STEP for part in parts)
            precision = torch.linalg.inv_ex(parts[1][:, :, 0]).inverse
            return self.copies * fisher_information(precision, *changes).double()

        return information

    def moments(self, warped: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """`n x K` means and their covariances, at `n x p` thetas and `n x q x f` rows, or one's."""
        from_row = self.from_row(features[..., : self.from_row.in_features])
        if self.driven:
            from_row = from_row + self._remembered(warped, features)
        outputs = self.outputs(self.from_theta(warped)[:, None], from_row)
        return self.assemble(outputs, features[..., self.from_row.in_features :])

    def at_design(self, warped: Tensor, design: Tensor) -> tuple[Tensor, Tensor]:
        return self.moments(warped.float(), self._features(design))

    def scores(self, y: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
        """`n x k` log densities of n runs under k normals."""
        return _against_all(self._values(y).flatten(1, 2), mean, covariance)

    def at_designs(self, warped: Tensor, designs: Tensor) -> tuple[Tensor, Tensor]:
        """The same for each of `b x q x d` designs at every theta: `b x n x K`."""
        if self.driven or designs.requires_grad:
            parts = [self.moments(warped, features) for features in self._features(designs)]
            means, covariances = map(torch.stack, zip(*parts, strict=True))
            return means, covariances
        rows, which = designs.flatten(0, 1).unique(dim=0, return_inverse=True)
        outputs = self.on_grid(warped, rows)[..., which.view(designs.shape[:2])].transpose(1, 2)
        return self.assemble(outputs, self.space.features(designs).float()[:, None])

    def assemble(self, outputs: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """From `outputs x ... x q`, and the rows' `... x q x f` unit coordinates."""
        parts = outputs.unflatten(0, (-1, len(self.steps))).movedim(1, -1).flatten(-2)
        mean, log_size, log_own, log_path, log_rate, offset = parts[:_NUM_SCALARS]
        size, loadings = (log_size - 1).clamp(-12.0, 4.0).exp(), parts[_NUM_SCALARS:].movedim(0, -1)
        places = unit.repeat_interleave(len(self.steps), -2) * self.log_rates.exp()
        places = torch.cat(
            [places * log_rate.clamp(-6, 6).exp()[..., None], 2 * offset[..., None]], -1
        )
        squares = (places[..., None, :] - places[..., None, :, :]).square().sum(-1)
        share, scale = self.smoothness[0].sigmoid(), self.smoothness[1].exp()
        rough, smooth = -(squares + 1e-12).sqrt(), -scale * squares
        path = torch.lerp(rough.clamp_min(-30.0).exp(), smooth.clamp_min(-30.0).exp(), share)
        height = (2 * log_path - 0.7).clamp(-12.0, 4.0).exp()
        shared = path * (height[..., None] * height[..., None, :]) + loadings @ loadings.mT
        own = (4 * log_own - 1).clamp(-24.0, 8.0).exp() + _LEAST_OWN_SHARE * shared.diagonal(
            0, -2, -1
        )
        return mean, (shared + torch.diag_embed(own)) * (size[..., None] * size[..., None, :])

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """The log density of the warped outcomes, `n x k`. One that is NaN is left out."""
        values, warped = self._values(y).flatten(1, 2), self.theta_warp(theta).float()
        features, size = self._features(design), values.shape[1]
        step = max(1, _ENTRIES_AT_ONCE // (size * max(size, self.copies)))
        if len(theta) == 1 and len(y) > 1 and not values.isnan().any():
            blocks = (self.moments(block, features) for block in warped[0].split(step))
            return torch.cat([_against_all(values, *moments) for moments in blocks], 1)
        points = warped.expand(len(y), -1, -1).flatten(0, 1)
        runs = torch.arange(len(y)).repeat_interleave(theta.shape[1])
        scores = [
            log_density(values[own], *(part.double() for part in self.moments(block, features)))
            for block, own in zip(points.split(step), runs.split(step), strict=True)
        ]
        return torch.cat(scores).view(len(y), -1)

    def sample(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        mean, covariance = self.moments(self.theta_warp(theta).float(), self._features(design))
        noise = torch.randn(*mean.shape, self.copies, generator=generator(seed, "coupled outcomes"))
        values = mean[..., None] + torch.linalg.cholesky_ex(covariance).L @ noise
        return self.y_warp.inverse(values.reshape(len(theta), len(design), -1))

    def residuals(self, runs: Runs, seed: int) -> Tensor:
        """The runs' first outcomes, which are independent standard normals if it is right."""
        theta, designs, y = runs.theta, runs.designs[:, : self.window], runs.y[:, : self.window]
        if self.driven:
            designs, y = runs.designs, runs.y
        y = y + _JITTER * torch.tensor(self.steps) * torch.randn(y.shape, generator=generator(seed))
        mean, covariance = self.moments(self.theta_warp(theta).float(), self._features(designs))
        offsets = self._values(y).flatten(1, 2).float() - mean[..., None]
        return torch.linalg.solve_triangular(
            torch.linalg.cholesky_ex(covariance).L, offsets, upper=False
        )

    def _values(self, y: Tensor) -> Tensor:
        """`n x q x kinds x copies`, warped."""
        return self.y_warp(y).unflatten(2, (len(self.steps), self.copies))

    def _features(self, designs: Tensor) -> Tensor:
        unit = self.space.features(designs).float()
        return torch.cat([row_features(self.space, designs), unit], -1)

    def _remembered(self, warped: Tensor, features: Tensor) -> Tensor:
        """What the rows so far, the row's place, and the design as a whole add to each row."""
        own = features[..., : self.from_row.in_features].expand(len(warped), -1, -1)
        place = torch.linspace(-1.5, 1.5, own.shape[1])[:, None].expand(len(warped), -1, -1)
        whole, theta = own.mean(1, keepdim=True), warped[:, None].expand(-1, own.shape[1], -1)
        inputs = torch.cat([own, whole.expand_as(own), place, theta], 2)
        return self.from_memory(self.memory(inputs)[0])


def log_density(values: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    """Of `n x K x copies` values, up to a constant, without any row of them that has a NaN."""
    offsets = values - mean[..., None]
    if (missing := values.isnan().any(2)).any():
        offsets, seen = offsets.masked_fill(missing[..., None], 0.0), ~missing
        covariance = covariance * (seen[:, None] & seen[..., None]) + torch.diag_embed(
            missing.to(mean)
        )
    root = torch.linalg.cholesky_ex(covariance).L
    squares = torch.linalg.solve_triangular(root, offsets, upper=False).square().sum((1, 2))
    return -squares / 2 - values.shape[2] * root.diagonal(0, 1, 2).log().sum(1)


def fisher_information(precision: Tensor, slopes: Tensor, turns: Tensor) -> Tensor:
    """Of a normal, from the `... x p x K` slopes of its mean and those of its covariance."""
    turns = precision[..., None, :, :] @ turns
    return slopes @ precision @ slopes.mT + turns.flatten(-2) @ turns.mT.flatten(-2).mT / 2


def _against_all(values: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    """The same for each of n runs under each of k normals, as a product of matrices."""
    root, mean = torch.linalg.cholesky_ex(covariance.double()).L, mean.double()
    precision = torch.cholesky_inverse(root)
    pulled = (precision @ mean[..., None])[..., 0]
    constant = (pulled * mean).sum(1) / 2 + root.diagonal(0, 1, 2).log().sum(1)
    squares = (values @ values.mT).flatten(1) @ precision.flatten(1).T
    return values.sum(2) @ pulled.T - squares / 2 - values.shape[2] * constant
