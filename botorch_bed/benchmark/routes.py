"""The three interfaces through which a benchmark can ask for a design."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from botorch.optim import optimize_acqf
from torch import Tensor

from botorch_bed.acquisition import qMutualInformation
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS
from botorch_bed.core.seeding import seeded
from botorch_bed.methods import Recipe, as_method
from botorch_bed.methods.optimization import optimize_design
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Simulator
from botorch_bed.models.simulators.rearranged import AsItIs
from botorch_bed.space import DesignSpace

_RAW_SAMPLES, _NUM_SAMPLES = 16, 1024
# Of a limited budget, the ranking of starts and ends gets about a quarter.
_VALUES_IN_A_BUDGET, _SEARCH_SHARE = 256, 0.75


class Request(NamedTuple):
    model: SimulatorModel
    space: DesignSpace
    q: int
    method: str
    seed: int
    max_simulations: int | None
    max_seconds: float | None


class Answer(NamedTuple):
    """A design, what found it, and a way to get the value that the interface reports for it."""

    design: Tensor
    method: str
    estimate: Callable[[], Estimate]


class Counted(AsItIs):
    """Counts a simulator's runs, whoever asks for them. Those of over q rows count for more."""

    def __init__(self, simulator: Simulator, q: int = MAX_MEASUREMENTS) -> None:
        super().__init__(simulator)
        self.length, self.count = max(q, self.rows_per_simulation), 0.0

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        self.count += len(torch.atleast_2d(theta)) * max(1.0, design.shape[-2] / self.length)
        return super().evaluate(theta, design, seed)


def through_python(request: Request) -> Answer:
    result = optimize_design(**request._asdict(), progress=False)
    if result.interrupted:
        # Half a run must never be saved as a whole one.
        raise KeyboardInterrupt
    return Answer(result.design, result.method, lambda: result.eig)


def through_botorch(request: Request) -> Answer:
    if not isinstance(recipe := as_method(request.method), Recipe):
        raise InputError('Through BoTorch, name a bound and an optimizer, as in "smile+bo".')
    optimizer, num_samples = recipe.optimizer, _NUM_SAMPLES
    if limit := request.max_simulations:
        num_samples = max(2, min(num_samples, limit // _VALUES_IN_A_BUDGET))
        each = int(_SEARCH_SHARE * limit / recipe.num_restarts)
        optimizer = replace(optimizer, max_simulations=each)
    acquisition = qMutualInformation(
        request.model, bound=recipe.bound, seed=request.seed, num_samples=num_samples
    )
    with seeded(request.seed):
        design, _ = optimize_acqf(
            acquisition,
            request.space.bounds,
            request.q,
            recipe.num_restarts,
            _RAW_SAMPLES,
            gen_candidates=optimizer,
            timeout_sec=request.max_seconds,
        )
    return Answer(design, request.method, lambda: acquisition.estimate(design))


def through_ax(request: Request) -> Answer:
    if request.max_seconds is not None:
        raise InputError("Ax has no limit on time. Give max_simulations instead.")
    try:
        from ax.api.configs import RangeParameterConfig

        from botorch_bed.ax import DesignClient
    except ImportError as error:
        raise InputError(
            'This route needs Ax. Install the extra, as in pip install ".[ax]".'
        ) from error
    logging.getLogger("ax.api.client").setLevel(logging.WARNING)  # or it logs each trial
    names, sides = request.space.names, request.space.bounds.T.tolist()
    client = DesignClient(
        request.model,
        outcomes=[f"y{index}" for index in range(request.model.num_outputs)],
        method=request.method,
        max_simulations=request.max_simulations,
        random_seed=request.seed,
    )
    client.configure_experiment(
        [
            RangeParameterConfig(n, tuple(side), "float")
            for n, side in zip(names, sides, strict=True)
        ]
    )
    trials = client.get_next_trials(max_trials=request.q).values()
    design = torch.tensor(
        [[trial[name] for name in names] for trial in trials], dtype=torch.float64
    )
    return Answer(design, request.method, client.expected_gain)


ROUTES = {"python": through_python, "botorch": through_botorch, "ax": through_ax}
