"""The emulator: q(y | theta, row) for one measurement."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.seeding import generator, seeded, split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import DrawRows, RowSurrogate
from botorch_bed.critics.emulator.head import NUM_COMPONENTS, Head, mixture_log_prob
from botorch_bed.critics.emulator.measurements import MOST_KEPT, Measurements
from botorch_bed.critics.emulator.moments import geometry, moments
from botorch_bed.critics.emulator.trunk import Trunk
from botorch_bed.critics.features import row_features
from botorch_bed.critics.fitting import fit_network
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

_SCORE_CHUNK = 200_000
_OUTPUTS_AT_ONCE = 20_000_000
# A refinement is short and gentle, and replays old measurements, so that the rest is not forgotten.
_REFINE_STEPS, _REFINE_RATE, _FEWEST_REPLAYED = 600, 2e-3, 50_000
# With many measurements, larger batches see more of them in the same number of steps.
_BATCH, _LARGE_BATCH, _MANY_MEASUREMENTS = 512, 1024, 300_000
# They also show faint signals, which the noise of steps at a high rate would wash out.
_MOST_RATE_FOR_MANY = 0.006


class Emulator(RowSurrogate, Trunk):
    """A network from (theta, row) to the distribution of that row's outcomes.

    Summed over rows it is a log-likelihood, and so a critic for contrastive bounds. Each outcome
    of a row is shifted by the residuals of those before it, which carries their correlation.
    """

    by_row = True

    def __init__(
        self,
        space: DesignSpace,
        num_parameters: int,
        heads: list[Head],
        explored: bool = False,
        run_length: int | None = None,
    ) -> None:
        super().__init__(space, explored, run_length)
        self.heads = heads
        self.theta_warp, self.y_warp = Warp(num_parameters), Warp(len(heads))
        self.sizes = [head.size + 2 * index for index, head in enumerate(heads)]
        self.add_layers(num_parameters, sum(self.sizes))
        self.measurements: Measurements | None = None
        with torch.no_grad():
            for bias in self.output.bias.split(self.sizes):
                # Components that start alike would stay alike.
                bias[2 + NUM_COMPONENTS : 2 + 2 * NUM_COMPONENTS] = torch.tensor([-0.3, 0.0, 0.3])
                bias[2 + 2 * NUM_COMPONENTS : 2 + 3 * NUM_COMPONENTS] = torch.tensor(
                    [-0.2, 0.2, 0.0]
                )

    @classmethod
    def untrained(
        cls,
        space: DesignSpace,
        data: Measurements,
        twins: Tensor,
        *,
        can_fail: bool,
        seed: int,
        explored: bool = False,
        run_length: int | None = None,
    ) -> Self:
        """An emulator whose heads and scales suit `data`.

        `twins` are second outcomes of its first few measurements, which show the noise.
        """
        with seeded(seed):
            heads = [Head.fit(column, can_fail) for column in data.y.T]
            emulator = cls(space, data.theta.shape[1], heads, explored, run_length)
        emulator.theta_warp = Warp.fit(data.thinned(4096).theta)
        pairs = torch.stack([data.y[: len(twins)], twins])[:, :: len(twins) // 4096 + 1]
        for head, column in zip(heads, pairs.unbind(2), strict=True):
            atoms = (head.classify(column) < len(head.atoms)).any(0)
            if (~atoms).sum() >= 30:
                column[:, atoms] = torch.nan
        emulator.y_warp = Warp.fit(*pairs)
        return emulator

    def settings(self) -> dict[str, Any]:
        return {
            "space": self.space.to_dict(),
            "num_parameters": self.from_theta.in_features,
            "heads": [{"atoms": list(head.atoms), "step": head.step} for head in self.heads],
            "explored": self.explored,
            "run_length": self.run_length,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        heads = [Head(tuple(head["atoms"]), head["step"]) for head in settings["heads"]]
        space, size = DesignSpace.from_dict(settings["space"]), settings["num_parameters"]
        return cls(space, size, heads, settings["explored"], settings["run_length"])

    def learn(self, data: Measurements, *, num_steps: int, seed: int, rate: float = 0.014) -> None:
        """Add `data` to the measurements held, and fit to them all by maximum likelihood."""
        known = data if self.measurements is None else Measurements.join(self.measurements, data)
        self.measurements = known
        table, widths = self._table(known)

        def objective(batch: Tensor) -> Tensor:
            theta, row, y, kind, floor = table.index_select(0, batch).split(widths, 1)
            outputs = self.outputs(self.from_theta(theta), self.from_row(row))
            return self._log_prob(outputs, [y, kind.long(), floor]).mean()

        many = len(table) >= _MANY_MEASUREMENTS
        fit_network(
            self,
            objective,
            len(table),
            num_steps=num_steps,
            batch_size=_LARGE_BATCH if many else _BATCH,
            rate=min(rate, _MOST_RATE_FOR_MANY) if many else rate,
            seed=seed,
        )

    def refined(
        self, runner: Runner, prior: Prior, theta: Tensor, draw_rows: DrawRows, seed: int
    ) -> Self:
        known = self.measurements
        if known is None:
            # A loaded emulator has nothing to replay, so some of its runs are from the prior.
            theta = theta.clone()
            theta[::4] = prior.covering.sample(len(theta[::4]), split_seed(seed, "far"))
        data = Measurements.simulate(
            runner, theta, draw_rows, rows_per_run=runner.q, keep=MOST_KEPT, seed=seed
        )
        refined = copy.deepcopy(self, {id(known): known})
        refined.explored = self.explored and known is not None
        refined.measurements = known and known.thinned(max(_FEWEST_REPLAYED, len(data.y) // 2))
        refined.learn(data, num_steps=_REFINE_STEPS, rate=_REFINE_RATE, seed=seed)
        return refined

    def forward(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        """Summed log density of the warped outcomes, `n x k`. Repeated rows are emulated once."""
        n, k, q = len(y), theta.shape[1], len(design)
        rows, which = distinct_rows(design)
        warped, outcomes = self.theta_warp(theta).float(), self._prepare(y[:, None])
        shared, chunk = len(theta) == 1, min(_SCORE_CHUNK, _OUTPUTS_AT_ONCE // sum(self.sizes))
        across = max(1, chunk // (q * (8 if shared and n > 8 else 1)))
        columns = []
        for block in warped.split(across, 1):
            down = max(1, chunk // (block.shape[1] * q))
            outputs = self.on_grid(block, rows)[..., which] if shared else None
            scores = []
            for start in range(0, n, down):
                lines = slice(start, start + down)
                own = self.on_grid(block[lines], rows)[..., which] if outputs is None else outputs
                scores.append(self._log_prob(own, [part[lines] for part in outcomes]).sum(-1))
            columns.append(torch.cat(scores))
        return torch.cat(columns, 1).reshape(n, k)

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @property
    def is_lumpy(self) -> bool:
        """Whether an outcome is counted, or often takes one value."""
        return any(head.atoms or head.step for head in self.heads)

    def geometry(self, warped: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        return geometry(moments(self, warped.float(), rows))

    def sample(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        rng = generator(seed, "emulated outcomes")
        rows, which = distinct_rows(design)
        with torch.set_grad_enabled(design.requires_grad):
            outputs = self.on_grid(self.theta_warp(theta).float(), rows)[..., which]
        y = torch.zeros(len(theta), len(design), len(self.heads), dtype=torch.float64)
        residuals: list[Tensor] = []
        for index, (head, own) in enumerate(
            zip(self.heads, outputs.split(self.sizes), strict=True)
        ):
            shift, tilt = self._coupling(index, own, residuals)
            log_weights, means, scales = head.body(own)
            draws = means + shift + scales * torch.randn(means.shape[1:], generator=rng)
            warped = draws.gather(0, _choose(log_weights, rng)[None])[0]
            values = self.y_warp.inverse(warped[..., None])[..., index]
            if head.step:
                origin = next((atom for atom in head.atoms if atom is not None), 0.0)
                values = origin + ((values - origin) / head.step).round() * head.step
            if head.atoms:
                kind = _choose(head.log_shares(own, tilt), rng)
                values = torch.where(
                    kind == len(head.atoms),
                    values,
                    self._atoms(index)[kind.clamp_max(len(head.atoms) - 1)],
                )
            y[..., index] = values
            residuals.append(self._residual(index, own, self.y_warp(y)[..., index].float()))
        return y

    def floors(self, y: Tensor) -> Tensor:
        """The least scale of each counted outcome near these values, in warped units."""
        steps = torch.tensor([head.step for head in self.heads], dtype=torch.float64)
        return (0.4 * steps * self.y_warp.log_slope(y).exp()).nan_to_num(0.0).float()

    def _table(self, data: Measurements) -> tuple[Tensor, list[int]]:
        """Inputs and outcomes side by side, so that a random line is one read from memory."""
        warped, rows = self.theta_warp(data.theta).float(), row_features(self.space, data.rows)
        columns = [warped, rows, *self._prepare(data.y)]
        return torch.cat(columns, 1), [column.shape[1] for column in columns]

    def _prepare(self, y: Tensor) -> list[Tensor]:
        """Warped outcomes, which atom each is, and the least scale of each."""
        kinds = [head.classify(y[..., index]) for index, head in enumerate(self.heads)]
        return [self.y_warp(y).float(), torch.stack(kinds, -1), self.floors(y.detach())]

    def _log_prob(self, outputs: Tensor, outcomes: list[Tensor]) -> Tensor:
        terms: list[Tensor] = []
        residuals: list[Tensor] = []
        for index, (head, own) in enumerate(
            zip(self.heads, outputs.split(self.sizes), strict=True)
        ):
            check_time()
            warped, kind, floor = (part[..., index] for part in outcomes)
            shift, tilt = self._coupling(index, own, residuals)
            if head.step:
                own = own.expand(-1, *torch.broadcast_shapes(own.shape[1:], floor.shape))
            term = mixture_log_prob(head.body(own, floor), warped.nan_to_num(0.0) - shift)
            if head.atoms:
                shares = head.log_shares(own, tilt).expand(-1, *term.shape)
                share = shares.gather(0, kind.expand(term.shape)[None])[0]
                term = share + term * (kind == len(head.atoms))
            terms.append(term)
            if index + 1 < len(self.heads):
                residuals.append(self._residual(index, own, warped))
        return sum(terms[1:], terms[0])

    def _atoms(self, index: int) -> Tensor:
        atoms = [torch.nan if atom is None else atom for atom in self.heads[index].atoms]
        return torch.tensor(atoms, dtype=torch.float64)

    def _warped_atoms(self, index: int, ndim: int) -> Tensor:
        warped = self.y_warp(self._atoms(index)[:, None])[:, index].nan_to_num(0.0)
        return warped.float().reshape(-1, *[1] * ndim)

    def _residual(self, index: int, own: Tensor, warped: Tensor) -> Tensor:
        log_weights, means, _ = self.heads[index].body(own)
        expected = (log_weights.exp() * means).sum(0)
        if self.heads[index].atoms:
            shares = self.heads[index].log_shares(own).exp()
            atoms = self._warped_atoms(index, expected.ndim)
            expected = shares[-1] * expected + (shares[:-1] * atoms).sum(0)
        return torch.where(warped.isnan(), 0.0, warped.nan_to_num(0.0) - expected)

    def _coupling(
        self, index: int, own: Tensor, residuals: list[Tensor]
    ) -> tuple[Tensor | float, Tensor | None]:
        """How earlier outcomes shift this one's body, and tilt its atoms."""
        if index == 0:
            return 0.0, None
        shift, tilt = (
            torch.stack(
                [slope * residual for slope, residual in zip(slopes, residuals, strict=True)]
            ).sum(0)
            for slopes in own[self.heads[index].size :].chunk(2)
        )
        return shift, tilt * self._warped_atoms(index, tilt.ndim)


def distinct_rows(design: Tensor) -> tuple[Tensor, Tensor]:
    """The rows to emulate, and which of them each row is. For a gradient, each is its own."""
    if design.requires_grad:
        return design, torch.arange(len(design))
    return design.unique(dim=0, return_inverse=True)


def _choose(log_weights: Tensor, rng: torch.Generator) -> Tensor:
    luck = torch.rand(log_weights.shape[1:], generator=rng)
    return (log_weights[:-1].exp().cumsum(0) < luck).sum(0)
