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
from botorch_bed.critics.emulator.sine import sine
from botorch_bed.critics.features import row_features
from botorch_bed.critics.fitting import fit_network
from botorch_bed.critics.mixed.effects import Population, Subjects, even_points
from botorch_bed.critics.mixed.information import MixedInformer
from botorch_bed.critics.mixed.readout import Readout
from botorch_bed.space import DesignSpace

_WIDTH, _RUNS_IN_A_BATCH, _VALUES_OF_A_RUN = 32, 64, 24
# Towards a run's mode. Training starts from the last one, and a search needs it less exactly.
_SEARCH_MOVES, _TRAINING_MOVES, _MOST_MOVES = 2, 4, 16
# Theta is slower to learn the direct way, so that what it does to the effects goes through them.
_DIRECT_RATE, _BEND_RATE, _BASIS_RATE = 0.25, 0.05, 0.3
_NOISE_RATE = 0.3  # beside that of the means, which should explain what they can first
_POINTS = 6  # pairs, to integrate the effects on
_FURTHEST, _WORST = 5.0, -3.0  # a run's standardised effects, and the nats a value that it counts
_SAFE_EPOCHS = 8  # within which it does not overfit, so that held-out runs would only add noise
_ENTRIES_AT_ONCE = 400_000


class MixedEmulator(RunSurrogate):
    """Theta sets a normal population of `num_effects`, of which each run draws one.

    A network takes that draw, theta and the variables that are set per run to a state. Another
    takes each row to a basis, whose products with the state are the mean and the log deviation of
    its outcomes. Those are normal and independent, before any rounding or limit of the `readout`.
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
    ) -> None:
        super().__init__(space, explored, run_length)
        self.num_effects, self.is_per_run = num_effects, space.is_per_run
        self.theta_warp, self.y_warp = Warp(num_parameters), Warp(num_outcomes)
        self.register_buffer("limits", torch.zeros(3, num_outcomes, dtype=torch.float64))
        self.register_buffer("link", torch.zeros(4, num_outcomes))
        counts = torch.tensor([len(space.categories.get(name, ())) or 1 for name in space.names])
        self.of_run = torch.cat(
            [self.is_per_run.repeat_interleave(counts), self.is_per_run.repeat(2)]
        )
        size, self.num_settings = num_effects + num_effects**2, int(counts[self.is_per_run].sum())
        num_inputs = num_parameters * (1 + self.num_settings) + int(self.of_run.sum())
        self.from_theta = nn.Linear(num_inputs, size + 2 * _WIDTH)
        self.bend = nn.Linear(_WIDTH, size, bias=False)
        self.from_effects = nn.Linear(num_effects, _WIDTH, bias=False)
        self.hidden = nn.ModuleList([nn.Linear(_WIDTH, _WIDTH) for _ in range(2)])
        self.from_row = nn.Linear(len(self.of_run), _WIDTH)
        self.row_hidden = nn.ModuleList([nn.Linear(_WIDTH, _WIDTH) for _ in range(2)])
        self.to_basis = nn.Linear(_WIDTH, 2 * num_outcomes * _WIDTH)
        with torch.no_grad():
            self.from_theta.weight[: size + _WIDTH] = self.from_theta.bias[:size] = 0.0
            self.from_theta.bias[size : size + _WIDTH].uniform_(-1 / _DIRECT_RATE, 1 / _DIRECT_RATE)
            self.bend.weight.zero_()
            self.from_effects.weight.mul_(0.3)
            torch._foreach_mul_(list(self.to_basis.parameters()), 0.1)

    def settings(self) -> dict[str, Any]:
        sizes = {"num_parameters": len(self.theta_warp.sd), "num_outcomes": len(self.y_warp.sd)}
        names = ("num_effects", "explored", "run_length")
        return {"space": self.space.to_dict()} | sizes | {n: getattr(self, n) for n in names}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**{**settings, "space": DesignSpace.from_dict(settings["space"])})

    @property
    def readout(self) -> Readout:
        return Readout(*self.limits)

    def covers_runs(self, length: int, *, promised: bool) -> bool:
        return True

    def learn(self, runs: Runs, *, num_steps: int, seed: int, rate: float = 0.012) -> None:
        """Each example is a few rows of one run, whose effects are integrated out."""
        theta, designs, y = self.with_earlier(runs)
        inputs, cells = self.inputs(theta, designs[:, 0]), self._warped(Cells.of(y))
        features, which = self._distinct(designs)
        length, size = y.shape[1], self.num_effects
        order = torch.arange(min(length, max(4, _VALUES_OF_A_RUN * size // 3 // y.shape[2])))
        moves = _SEARCH_MOVES if self.explored else _TRAINING_MOVES
        latest, rng = torch.zeros(len(y), 1, size), generator(seed, "windows")

        def objective(batch: Tensor) -> Tensor:
            is_training, points, rows = torch.is_grad_enabled(), even_points(_POINTS, size), order
            if is_training:
                turn = torch.linalg.qr(torch.randn(size, size, generator=rng)).Q
                points = size**0.5 * turn if self.explored else points @ turn
                rows = (torch.randint(length, (len(batch), 1), generator=rng) + order) % length
            used, index = which[batch[:, None], rows].unique(return_inverse=True)
            subjects = self.subjects(inputs[batch], embedding(index, self._basis(features[used])))
            seen = Cells(*(end[batch[:, None], rows].flatten(1) for end in cells))
            with torch.no_grad():
                start = subjects.population.at(latest[batch])[:, 0]
                near = subjects.modes(seen, start, moves if is_training else 2 * moves)[0]
            # With the gradient through this last step, a mode that is a little off biases nothing.
            move, roots, _ = subjects.step(seen, near)
            standard = subjects.population.standardized((near + move)[:, None]).detach()
            latest[batch] = standard.nan_to_num(0.0).clamp(-_FURTHEST, _FURTHEST)
            fits = subjects.log_likelihood(seen, near + move, roots, points) / seen.low.shape[1]
            return fits.mean() if is_training else fits.nan_to_num(_WORST).clamp_min(_WORST).mean()

        sizes = {"num_steps": num_steps, "batch_size": _RUNS_IN_A_BATCH, "worth": y.numel()}
        if num_steps * _RUNS_IN_A_BATCH < _SAFE_EPOCHS * len(y):
            sizes["num_checks"] = 1
        fit_network(self, objective, len(y), **sizes, rate=rate, seed=seed)

    def inputs(self, theta: Tensor, rows: Tensor) -> Tensor:
        """From `n x p` thetas, and any one row of each run, or of them all."""
        own = row_features(self.space, rows)[..., self.of_run].expand(len(theta), -1)
        warped = self.theta_warp(theta).float()
        # A dose or a covariate often multiplies a parameter, and sums learn a product slowly.
        products = warped[:, None] * own[:, : self.num_settings, None] / 2
        return torch.cat([warped, own, products.flatten(1)], 1)

    def basis(self, designs: Tensor) -> Tensor:
        """`... x q x 2mr`, for `... x q x d` rows."""
        features, which = self._distinct(designs)
        return embedding(which, self._basis(features))

    def subjects(self, inputs: Tensor, basis: Tensor) -> Subjects:
        size = self.num_effects
        linear, given, bent = self.from_theta(inputs).tensor_split([size + size**2, -_WIDTH], 1)
        centre, log = (linear + _BEND_RATE * self.bend(bent.tanh())).split([size, size**2], 1)
        # Nearly a matrix exponential, which prefers no axes for the effects.
        quarter = log.unflatten(1, (size, size)) / 4
        root = torch.baddbmm(torch.eye(size) + quarter, quarter, quarter, alpha=0.5)
        columns = basis.reshape(*basis.shape[:-2], -1, _WIDTH).mT
        return Subjects(
            Population(centre, root @ root),
            self._respond,
            _DIRECT_RATE * given,
            columns,
            self.linked,
        )

    def log_likelihood(self, theta: Tensor, cells: Cells, designs: Tensor) -> Tensor:
        subjects, seen, modes = self._fitted(theta, cells, designs)
        return subjects.log_likelihood(
            seen, *modes, even_points(_POINTS, self.num_effects)
        ).double()

    def informer(self, points: Tensor, num_samples: int, seed: int) -> Informer:
        return MixedInformer(self, points, num_samples, seed)

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        points = theta.expand(len(y), -1, -1).flatten(0, 1)
        runs = torch.arange(len(y)).repeat_interleave(theta.shape[1])
        size = max(1, _ENTRIES_AT_ONCE // (y[0].numel() + 2 * _WIDTH))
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
        seen = Cells(*(end.flatten(1) for end in self._warped(cells)))
        return subjects, seen, subjects.modes(seen, subjects.population.centre, _MOST_MOVES)

    def _warped(self, cells: Cells) -> Cells:
        return Cells(*(self.y_warp(end).float() for end in self.readout.ranges(cells)))

    def _distinct(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the rows that differ within runs, and which of them each row has."""
        # Sorting one number for each row is far quicker than sorting the rows.
        unit, rng = self.space.to_unit(designs).flatten(0, -2), generator(0, "keys")
        weights = (1 + torch.rand(unit.shape[1], generator=rng).double()) * ~self.is_per_run
        first, which = one_of_each((unit * weights).sum(1))
        features = row_features(self.space, designs.flatten(0, -2)[first]) * ~self.of_run
        return features, which.view(designs.shape[:-1])

    def _basis(self, features: Tensor) -> Tensor:
        state = sine(self.from_row(features))
        for layer in self.row_hidden:
            state = state + sine(layer(state))
        basis = _BASIS_RATE * self.to_basis(state).unflatten(1, (-1, 2, _WIDTH))
        return (basis * torch.tensor([[1.0], [_NOISE_RATE]])).flatten(1)

    def _respond(self, effects: Tensor, given: Tensor) -> Tensor:
        check_time()
        state = silu(self.from_effects(effects) + given[:, None])
        for layer in self.hidden:
            state = state + silu(layer(state))
        return state
