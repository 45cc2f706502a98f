"""ProBO through BoTorch: its stock acquisitions and `optimize_acqf`, on a `SimulatorModel`."""

from typing import Literal, get_args

import torch
from botorch.acquisition import (
    AcquisitionFunction,
    qProbabilityOfImprovement,
    qUpperConfidenceBound,
)
from botorch.acquisition.logei import qLogExpectedImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.generation import MaxPosteriorSampling, gen_candidates_scipy
from botorch.optim import optimize_acqf
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.model import SimulatorModel
from botorch_bed.models.slopes import jumps_within, misleading_columns, responds_to_design
from botorch_bed.optim import gen_candidates_guided_es
from botorch_bed.predictive import PredictiveSampler
from botorch_bed.probo.loop import Acquisition, Measure, Trace, as_box, check_acquisition, run_loop
from botorch_bed.space import DesignSpace

Optimizer = Literal["auto", "l-bfgs-b", "guided-es"]
_NUM_RESTARTS = 2
_STEPS_A_VARIABLE, _MOST_STEPS = 25, 200
_PI_SMOOTHING = 0.02


def maximize_with_botorch(
    measure: Measure,
    bounds: ArrayLike,
    model: SimulatorModel,
    *,
    num_rounds: int,
    acquisition: Acquisition = "ei",
    optimizer: Optimizer = "auto",
    beta: float = 4.0,
    num_initial: int = 2,
    num_samples: int = 512,
    num_candidates: int = 128,
    max_simulations: int | None = None,
    seed: int | None = None,
) -> Trace:
    """Maximize `measure(row)` within `2 x d` bounds, conditioning `model` on each outcome.

    "auto" is L-BFGS-B if the simulator has true gradients in every variable and does not jump,
    and Guided ES if not. Thompson sampling needs neither: it picks among the `num_candidates`
    rows. `max_simulations` limits each conditioning; scoring a row takes `num_samples` more.
    """
    if not isinstance(model, SimulatorModel):
        raise InputError(f"Expected a SimulatorModel, but got {model!r}.")
    if optimizer not in get_args(Optimizer):
        raise InputError(f"Expected optimizer to be in {get_args(Optimizer)}, not {optimizer!r}.")
    space, shape = as_box(bounds), torch.Size([check_count("num_samples", num_samples)])
    check_acquisition(acquisition, beta)
    check_count("num_candidates", num_candidates)
    smooth = _uses_gradients(model, space, "guided-es" if acquisition == "thompson" else optimizer)
    num_known = 0

    @one_thread()
    def propose(trace: Trace, own: int) -> Tensor:
        nonlocal model, num_known
        # One at a time, since each measurement was a run of its own.
        for index in range(num_known, len(trace.y)):
            model = model.condition_on_observations(
                trace.design[index, None],
                trace.y[index, None],
                seed=split_seed(own, index),
                max_simulations=max_simulations,
            )
        num_known = len(trace.y)
        with seeded(own):
            if acquisition == "thompson":
                return _thompson(model, space.candidate_rows(num_candidates, own))
            sampler = PredictiveSampler(shape, own)
            function = _acquisition(acquisition, model, trace, beta, sampler)
            return _optimize(function, space, num_candidates, smooth)

    return run_loop(
        measure, space, propose, num_initial=num_initial, num_rounds=num_rounds, seed=seed
    )


def _uses_gradients(model: SimulatorModel, space: DesignSpace, optimizer: Optimizer) -> bool:
    """Try the model before anything is measured, so that a mistake costs no measurement."""
    with torch.enable_grad():
        row = space.sample(1, 0).requires_grad_().clone()
        y = model.simulator(model.prior.sample(2, 0), row, 0)
    if y.shape[2] != 1:
        raise InputError(f"Expected one outcome to maximize, but the model has {y.shape[2]}.")
    if optimizer == "guided-es":
        return False
    parts = model.simulator, model.prior, space.bounds
    blind = misleading_columns(*parts) if responds_to_design(y, row) else list(range(space.dim))
    if optimizer == "auto":
        return not blind and not jumps_within(*parts)
    if blind:
        raise InputError(
            f"The simulator gives no true gradient with respect to columns {blind} of the design, "
            'so L-BFGS-B would stay at its start. Use Guided ES: optimizer="guided-es".'
        )
    return True


def _thompson(model: SimulatorModel, rows: Tensor) -> Tensor:
    # Each candidate would be a run of its own, which makes them independent whatever the model.
    return MaxPosteriorSampling(model.replace(independent=True))(rows)


def _acquisition(
    name: Acquisition, model: SimulatorModel, trace: Trace, beta: float, sampler: PredictiveSampler
) -> AcquisitionFunction:
    """Outcomes are standardised, since BoTorch's smoothing and tolerances assume a scale of one."""
    y = sampler(model.posterior(trace.best[None]))
    best, scale = trace.y.max(), y.std().item() or 1.0
    objective = GenericMCObjective(lambda samples, X=None: (samples[..., 0] - best) / scale)
    if name == "ei":
        return qLogExpectedImprovement(model, 0.0, sampler, objective)
    if name == "pi":
        return qProbabilityOfImprovement(model, 0.0, sampler, objective, tau=_PI_SMOOTHING)
    return qUpperConfidenceBound(model, beta, sampler, objective)


class _InUnitCube(AcquisitionFunction):
    """L-BFGS-B's steps and tolerances assume a scale of one for the design too."""

    def __init__(self, function: AcquisitionFunction, space: DesignSpace) -> None:
        super().__init__(function.model)
        self.function, self.space = function, space

    def forward(self, X: Tensor) -> Tensor:
        return self.function(self.space.from_unit(X))


def _optimize(
    function: AcquisitionFunction, space: DesignSpace, num_candidates: int, smooth: bool
) -> Tensor:
    unit, _ = optimize_acqf(
        _InUnitCube(function, space),
        torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, space.dim),
        q=1,
        num_restarts=min(_NUM_RESTARTS, num_candidates),
        raw_samples=num_candidates,
        gen_candidates=gen_candidates_scipy if smooth else gen_candidates_guided_es,
        options={"maxiter": min(_MOST_STEPS, _STEPS_A_VARIABLE * space.dim)},
        retry_on_optimization_warning=False,
    )
    return space.from_unit(unit.detach())
