"""Any estimator of the EIG, as a BoTorch acquisition function."""

from dataclasses import replace

import torch
from botorch.utils.transforms import concatenate_pending_points, t_batch_mode_transform
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition
from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.threads import one_thread
from botorch_bed.estimators import TermEstimator
from botorch_bed.estimators.base import NestedEstimator
from botorch_bed.estimators.estimation import Estimator, as_estimator
from botorch_bed.estimators.gradient import Route, differentiable_terms, find_route
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner

_NUM_SAMPLES = 256
_NUM_CONTRASTIVE = 1024
_USE_GUIDED_ES = (
    "Pass gen_candidates=gen_candidates_guided_es, from botorch_bed.optim, to optimize_acqf."
)


class qExpectedInformationGain(DesignAcquisition):
    """An estimate, in nats, for each `q x d` design of a batch, with pending rows appended.

    An estimator that learns starts afresh at every design, so nothing that it learned is carried
    to another, and no bound is ascended together with its own parameters.

    Args:
        model: A `SimulatorModel`.
        estimator: A configured estimator, or a name, which gives one with fewer draws than usual.
        X_pending: Rows that are already decided.
        seed: Fixes the thetas and the noise, so that values are a function of the design.
        max_simulations: A limit for each value.
    """

    def __init__(
        self,
        model: SimulatorModel,
        estimator: str | Estimator = "pce",
        *,
        X_pending: Tensor | None = None,
        seed: int | None = None,
        max_simulations: int | None = None,
    ) -> None:
        super().__init__(model, X_pending, seed)
        self.estimator = as_estimator(estimator)
        if isinstance(estimator, str):
            self.estimator = _lighter(self.estimator)
        if isinstance(self.estimator, TermEstimator):
            self.estimator.check(model)
        self.max_simulations = max_simulations
        self._route: Route | None = None

    @one_thread()
    @concatenate_pending_points
    @t_batch_mode_transform()
    def forward(self, X: Tensor) -> Tensor:
        designs = X.to("cpu", torch.float64).reshape(-1, *X.shape[-2:])
        if X.requires_grad and torch.is_grad_enabled():
            values = torch.stack([self._differentiable(rows, smooth=True) for rows in designs])
        else:
            values = torch.tensor([self._estimate(d).value for d in designs], dtype=torch.float64)
        return values.reshape(X.shape[:-2]).to(X)

    @one_thread()
    def estimate(self, design: ArrayLike) -> Estimate:
        """The value at one design, with its standard error and its kind."""
        return self._estimate(self.with_pending(as_design(design)))

    @one_thread()
    @torch.enable_grad()
    def gradient(self, design: ArrayLike) -> Tensor:
        """`q x d` slopes in nats a unit, by the score function if there is no pathwise gradient."""
        rows = as_design(design).requires_grad_()
        value = self._differentiable(self.with_pending(rows), smooth=False)
        return torch.autograd.grad(value, rows)[0]

    @torch.no_grad()
    def _estimate(self, design: Tensor) -> Estimate:
        return self.estimator.estimate(self.model, design.detach(), self._runner(design), self.seed)

    def _differentiable(self, design: Tensor, *, smooth: bool) -> Tensor:
        """With `smooth` the value must follow its gradient, as a line search expects."""
        estimator, model, runner = self.estimator, self.model, self._runner(design)
        if not (isinstance(estimator, TermEstimator) and estimator.differentiable):
            raise InputError(
                f"{type(estimator).__name__} has no gradient, because it is fitted again at each "
                f"design. {_USE_GUIDED_ES}"
            )
        self._route = self._route or find_route(
            model, design, self._fresh_runner(design), self.seed
        )
        if self._route is None:
            raise InputError(
                "The likelihood has no valid gradient in some design variable: it is in NumPy, "
                f"rounds or ignores the variable, or has a support that moves. {_USE_GUIDED_ES}"
            )
        if not isinstance(estimator, NestedEstimator):
            return estimator.terms(model, design, runner, self.seed).values.mean()
        if smooth and self._route != "pathwise":
            raise InputError(
                "The simulator's outcomes have no gradient in the design, so this value moves in "
                f'jumps. For a few discrete outcomes use "rao-blackwell". {_USE_GUIDED_ES}'
            )
        return differentiable_terms(estimator, self._route, model, design, runner, self.seed).mean()

    def _runner(self, design: Tensor) -> Runner:
        self.check(self._fresh_runner(design), design)
        return self._fresh_runner(design)

    def _fresh_runner(self, design: Tensor) -> Runner:
        """Pilot runs get a count of their own, so that the first value equals later ones."""
        return Runner(self.model.simulator, len(design), max_simulations=self.max_simulations)


def _lighter(estimator: Estimator) -> Estimator:
    """An optimizer asks for thousands of values, and shared random numbers steady them."""
    if not isinstance(estimator, NestedEstimator):
        return estimator
    sizes = {"num_samples": _NUM_SAMPLES}
    if getattr(estimator, "num_contrastive", 0) > _NUM_CONTRASTIVE:
        sizes["num_contrastive"] = _NUM_CONTRASTIVE
    return replace(estimator, **sizes)
