"""Laplace's approximation to the EIG, from differences between runs that share their noise."""

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective, UnsuitedError
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Job

_STEP = 0.1  # of the prior's spread
_USUAL_SIMULATIONS = 17_000  # where the user sets no limit
_SEARCH_SHARE, _SOLVER_SEARCH_SHARE = 0.75, 0.8  # the rest is for the final design's regression
_NUM_REPLICATES, _NUM_COMPARED, _NUM_TWINS = 32, 4, 3
_SAME_NOISE = 0.1  # the most that its log size changes between designs


class qLaplace(DesignAcquisition):
    """Half the log determinant of one plus the Fisher information, in nats, at a few thetas.

    A value costs p + 1 runs for each of up to `num_anchors` thetas, and nothing is trained, so it
    suits designs of many variables, and rows that drive the system. The simulator must take
    `noise=`, or share its noise between runs with one seed. It does not see a second mode.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        num_anchors: int = 8,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.num_anchors, self.adds_up = num_anchors, False

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        objective = LaplaceObjective(self, Task.around(self.model, designs.detach(), self.seed), 1)
        return objective.information(designs).mean(1).reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        return LaplaceObjective(self, task, num_values)


class LaplaceObjective(Objective):
    is_exact = simulates = True

    def __init__(self, acquisition: qLaplace, task: Task, num_values: int) -> None:
        self.task, self.acquisition = task, acquisition
        self.whole, prior = task.with_pending(acquisition.X_pending), task.model.prior
        self.noise, self.sharing = task.runner.simulator.noise, self.whole.sharing()
        if not self.sharing.is_shared or prior.discrete.any():
            raise UnsuitedError(
                "Laplace's approximation needs continuous parameters, and either noise= or a "
                'simulator whose runs with one seed share their noise. Use method="auto".'
            )
        self.seed, self.num_twins = split_seed(task.seed, "paired"), 0
        warped = prior.warp(prior.reference_draws)
        self.centre, (variances, axes) = (
            warped.mean(0),
            torch.linalg.eigh(torch.atleast_2d(warped.T.cov())),
        )
        self.root = axes * variances.clamp_min(0).sqrt() @ axes.T
        if self.noise is None:
            self._measure_noise()
        share = _SEARCH_SHARE if self.noise is None else _SOLVER_SEARCH_SHARE
        values = share * task.planned(_USUAL_SIMULATIONS) / (prior.dim + 1 + self.num_twins)
        count = max(1, min(acquisition.num_anchors, int(values / num_values)))
        count -= count > 1 and count % 2
        self.num_values, self.values = min(num_values, int(values / count)), dict[bytes, Tensor]()
        self._place(count)

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        if designs.requires_grad:
            return self.information(self.acquisition.with_pending(designs))
        keys = [design.numpy().tobytes() for design in designs]
        if new := list({key: i for i, key in enumerate(keys) if key not in self.values}.values()):
            found = self.information(self.acquisition.with_pending(designs[new]))
            self.values |= {keys[i]: terms for i, terms in zip(new, found, strict=True)}
        return torch.stack([self.values[key] for key in keys])

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        """A solver's own gradient, at the price of one value."""
        if self.noise is None or not self.task.runner.simulator.differentiable:
            return None
        try:
            return self.gradient(design, seed)[1]
        except InputError:
            return None

    def estimate(self, design: Tensor) -> Estimate:
        return Estimate(self.terms(design[None], 0).mean().item(), 0.0, "point")

    def settle(self, design: Tensor) -> Critic | None:
        rows, pilot = self.acquisition.with_pending(design), self.task.pilot
        by_row = self.task.model.independent or len(rows) == 1
        return None if pilot.rows_share_noise else self.whole.regress_at(rows, by_row=by_row)

    def information(self, designs: Tensor) -> Tensor:
        """`b x N` values, one for each anchor."""
        positions, metric = self._solved(designs) if self.noise else self._paired(designs)
        slopes = ((positions[:, :, 1:] - positions[:, :, :1]) * metric.sqrt()).nan_to_num(
            0.0, 0.0, 0.0
        ) / _STEP
        precision = torch.eye(slopes.shape[2]) + slopes @ slopes.mT
        if self.by_target is None:
            return torch.logdet(precision) / 2
        before, after = (
            self.by_target.mT @ self.by_target,
            self.by_target.mT @ torch.linalg.solve(precision, self.by_target),
        )
        floor = 1e-9 * torch.eye(before.shape[-1])
        return (torch.logdet(before + floor) - torch.logdet(after + floor)) / 2

    def _place(self, count: int) -> None:
        """The middle of the prior, or pairs of draws that mirror each other, and steps from each."""
        prior, targets = self.task.model.prior, self.task.model.targets
        drawn = prior.sample(max(1, count // 2), self.seed)
        anchors = (
            torch.cat([own := prior.warp(drawn), 2 * self.centre - own])
            if count > 1
            else self.centre[None]
        )
        steps = _STEP * torch.cat([0 * self.root[:1], self.root])
        low, high = prior.reference_draws.aminmax(dim=0)
        margin = _STEP * self.root.abs().amax(0)
        anchors = anchors.clamp(prior.warp(low) + margin, prior.warp(high) - margin)
        self.points, self.by_target = prior.warp.inverse(anchors[:, None] + steps), None
        if targets is not None:
            values = targets.warp(targets(self.points))
            self.by_target = (values[:, 1:] - values[:, :1]) / _STEP

    def _solved(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        """`b x N x (p + 1) x K` positions, and the metric at the first of each p + 1."""
        assert self.noise is not None
        theta, task, rows = self.points.flatten(0, 1), self.whole, designs.flatten(0, 1)
        if task.model.independent and task.run_length(rows.detach()) == len(rows):
            solved = task.runner.solve_all([Job(theta, rows, 0)])[0]
            blocks = solved.unflatten(1, designs.shape[:2]).unbind(1)
        else:
            blocks = tuple(task.runner.solve_all([Job(theta, design, 0) for design in designs]))
        values = torch.cat(blocks)
        parts = self.noise.geometry(values.nan_to_num(1.0), theta.repeat(len(designs), 1))
        failed = values.isnan().any(2, keepdim=True)
        positions, metric = (
            part.masked_fill(failed, torch.nan).reshape(len(designs), *self.points.shape[:2], -1)
            for part in parts
        )
        return positions, metric[:, :, :1]

    def _paired(self, designs: Tensor) -> tuple[Tensor, Tensor]:
        seeds = [split_seed(self.seed, 0)] * self.points.shape[1]
        seeds += [split_seed(self.seed, 1 + twin) for twin in range(self.num_twins)]
        thetas = [*self.points.unbind(1), *[self.points[:, 0]] * self.num_twins]
        y = self._run(designs, list(zip(thetas, seeds, strict=True)))
        positions, variance = y[:, :, : self.points.shape[1]], self.variance
        if self.num_twins:
            # The draws are the same at every design, so their spread scales as the noise does.
            spread = torch.cat([y[:, :, :1], y[:, :, -self.num_twins :]], 2).var(2, keepdim=True)
            if self.usual_spread is None:
                self.usual_spread = self._run(
                    self.reference[None],
                    list(zip(thetas, seeds, strict=True))[:1]
                    + list(zip(thetas, seeds, strict=True))[-self.num_twins :],
                ).var(2, keepdim=True)
            variance = variance * (spread / self.usual_spread).nan_to_num(1.0, 1.0).clamp_min(1e-4)
        return positions, 1 / variance

    def _run(self, designs: Tensor, runs: list[tuple[Tensor, int]]) -> Tensor:
        """`b x N x runs x K` warped outcomes."""
        jobs = [Job(theta, design, seed) for design in designs for theta, seed in runs]
        y = self.sharing.warp(torch.stack(self.task.runner.run_all(jobs))).flatten(2)
        return y.unflatten(0, (len(designs), -1)).transpose(1, 2)

    def _measure_noise(self) -> None:
        """Its size at one design, and whether that changes with the design."""
        task, middle = self.whole, self.task.model.prior.warp.inverse(self.centre[None])
        seeds = (split_seed(self.seed, "compared", index) for index in range(_NUM_COMPARED))
        designs = torch.stack([task.space.sample(task.q, seed) for seed in seeds])
        self.reference, self.usual_spread = designs[0], None
        replicates = self._run(designs[:1], [(middle.repeat(_NUM_REPLICATES, 1), self.seed)])
        self.variance = replicates[0].var(0).clamp_min(1e-24)
        twins = self._run(designs, [(middle, split_seed(self.seed, twin)) for twin in (0, 1)])
        sizes = twins.diff(dim=2).abs().flatten(1)
        changes = (sizes[1:] / sizes[0]).log().abs().nan_to_num(0.0, 1.0)
        self.num_twins = _NUM_TWINS * bool(changes.mean() > _SAME_NOISE)
