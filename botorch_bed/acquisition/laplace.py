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
from botorch_bed.critics.paired import Pairing, SeedPairing, SolverPairing
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Simulator

_STEP = 0.1  # of the prior's spread
_USUAL_SIMULATIONS = 17_000  # where the user sets no limit
_FEWEST_VALUES = 12
_SEARCH_SHARE = 0.77  # the rest is for the final design's regression
_NUM_COMPARED, _NUM_FAR = 4, 8  # designs at which to compare the noise, and thetas far apart
_LEAST_AGREEMENT = 0.6  # the cosine between a change in the outcomes and its slopes' forecast


class qLaplace(DesignAcquisition):
    """Half the log determinant of one plus the Fisher information, in nats, at a few thetas.

    A value costs p + 1 runs for each of up to `num_anchors` thetas, and nothing is trained, so it
    suits designs of many variables, and rows that drive the system. The simulator must take
    `noise=`, or share its noise between runs with one seed. It does not see a second mode, so with
    `gives_up` a search raises `UnsuitedError` if the outcomes do not follow their own slopes.
    """

    def __init__(
        self,
        model: SimulatorModel,
        *,
        num_anchors: int = 8,
        gives_up: bool = False,
        X_pending: Tensor | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.num_anchors, self.gives_up, self.adds_up = num_anchors, gives_up, False

    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        if X.requires_grad and torch.is_grad_enabled() and not _has_gradient(self.model.simulator):
            raise InputError(
                "qLaplace has a gradient only for a torch solver with noise=. Pass "
                "gen_candidates=CoordinateSearch(), from botorch_bed.optim, to optimize_acqf."
            )
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        objective = LaplaceObjective(self, Task.around(self.model, designs.detach(), self.seed), 1)
        return objective.information(designs).mean(1).reshape(X.shape[:-2]).to(X)

    def objective(self, task: Task, starts: Tensor, num_values: int) -> Objective:
        if not task.with_pending(self.X_pending).is_independent() and task.pilot.rows_share_noise:
            raise UnsuitedError(
                "Laplace's approximation takes each measurement's noise as its own, but pilot runs "
                'show that rows share noise. Use qCoupledSeparation, or method="auto".'
            )
        return LaplaceObjective(self, task, num_values)


def laplace_terms(information: Tensor, by_target: Tensor | None) -> Tensor:
    """`b x A` nats, from `b x A x p x p` information and any targets' `A x p x t` slopes."""
    precision = information + torch.eye(information.shape[-1])
    if by_target is None:
        return torch.logdet(precision) / 2
    slopes = by_target.expand(len(precision), -1, -1, -1)
    floor = 1e-12 * torch.eye(slopes.shape[-1])
    before, after = slopes.mT @ slopes, slopes.mT @ torch.linalg.solve(precision, slopes)
    return (torch.logdet(before + floor) - torch.logdet(after + floor)) / 2


def _has_gradient(simulator: Simulator) -> bool:
    return simulator.noise is not None and simulator.differentiable


class LaplaceObjective(Objective):
    is_exact = simulates = True

    def __init__(self, acquisition: qLaplace, task: Task, num_values: int) -> None:
        self.task, self.acquisition = task, acquisition
        self.whole, prior = task.with_pending(acquisition.X_pending), task.model.prior
        if not self.whole.sharing().is_shared or prior.discrete.any():
            raise UnsuitedError(
                "Laplace's approximation needs continuous parameters, and either noise= or a "
                'simulator whose runs with one seed share their noise. Use method="auto".'
            )
        simulator, self.seed = task.runner.simulator, split_seed(task.seed, "paired")
        self.has_gradient = _has_gradient(simulator)
        # A regular simplex around each anchor, which favours no direction.
        corners = torch.eye(prior.dim + 1, dtype=torch.float64) - 1 / (prior.dim + 1)
        self.corners = torch.linalg.qr(corners[:, :-1]).Q
        self.pairing = self._pairing()
        if acquisition.gives_up and not self._follows_slopes():
            raise UnsuitedError(
                "The outcomes turn too often over the prior for their slopes to tell."
            )
        values = (
            _SEARCH_SHARE
            * task.planned(_USUAL_SIMULATIONS)
            / (prior.dim + 1 + self.pairing.extra_runs)
        )
        if values < _FEWEST_VALUES:
            raise UnsuitedError(
                f"max_simulations={task.runner.max_simulations} leaves too few for paired runs on "
                f"{prior.dim} parameters. Raise it."
            )
        count = max(1, min(acquisition.num_anchors, int(values / num_values)))
        count -= count > 1 and count % 2
        self.num_values, self.values = (
            min(num_values, int(values / count) - 3),
            dict[bytes, Tensor](),
        )
        self.points = self._simplices(count)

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
        try:
            return self.gradient(design, seed)[1] if self.has_gradient else None
        except InputError:
            self.has_gradient = False
            return None

    def estimate(self, design: Tensor) -> Estimate:
        return Estimate(self.terms(design[None], 0).mean().item(), 0.0, "point")

    def settle(self, design: Tensor) -> Critic | None:
        rows = self.acquisition.with_pending(design)
        return self.whole.regress_at(rows, by_row=self.task.model.independent or len(rows) == 1)

    def information(self, designs: Tensor) -> Tensor:
        """`b x N` values, one for each anchor."""
        slopes = self._slopes(self.pairing.positions(self.points, designs)).nan_to_num(
            0.0, 0.0, 0.0
        )
        targets = self.task.model.targets
        by_target = None if targets is None else self._slopes(targets.warp(targets(self.points)))
        return laplace_terms(slopes @ slopes.mT, by_target)

    def _slopes(self, values: Tensor) -> Tensor:
        return self.corners.T @ values / _STEP

    def _pairing(self) -> Pairing:
        task, prior = self.whole, self.task.model.prior
        if (noise := task.runner.simulator.noise) is not None:
            return SolverPairing(
                task.runner,
                noise,
                lambda rows: task.model.independent and task.run_length(rows) == len(rows),
            )
        middle = prior.warp.inverse(torch.zeros(1, prior.dim))
        return SeedPairing(
            task.runner, task.sharing().warp, middle, self._designs(_NUM_COMPARED), self.seed
        )

    def _designs(self, count: int) -> Tensor:
        task = self.whole
        return torch.stack(
            [task.space.sample(task.q, split_seed(self.seed, i)) for i in range(count)]
        )

    def _simplices(self, count: int) -> Tensor:
        """`N x (p + 1) x p` thetas: around the prior's middle, or mirrored pairs of draws."""
        prior = self.task.model.prior
        drawn = prior.warp(prior.sample(max(1, count // 2), self.seed))
        anchors = torch.cat([drawn, -drawn]) if count > 1 else 0 * drawn
        steps = _STEP * self.corners @ prior.correlation_root
        low, high = map(prior.warp, prior.reference_draws.aminmax(dim=0))
        anchors = anchors.clamp(low + steps.abs().amax(0), high - steps.abs().amax(0))
        return prior.warp.inverse(anchors[:, None] + steps)

    def _follows_slopes(self) -> bool:
        prior, near = self.task.model.prior, self._simplices(1)
        far = prior.sample(_NUM_FAR, split_seed(self.seed, "far"))
        positions = self.pairing.positions(torch.cat([near, far[None]], 1), self._designs(2))
        close, distant = positions.tensor_split([near.shape[1]], 2)
        forecast = torch.linalg.solve(prior.correlation_root, prior.warp(far).T).T @ self._slopes(
            close
        )
        cosines = torch.cosine_similarity(forecast, distant - close.mean(2, keepdim=True), 3)
        return bool(cosines.nan_to_num(0.0).quantile(0.3) > _LEAST_AGREEMENT)
