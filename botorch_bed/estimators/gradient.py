"""Which gradient of the EIG a model allows, and terms that have it."""

from typing import Literal

import torch
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.estimators.base import NestedEstimator, Runs, likelihood_of
from botorch_bed.model import SimulatorModel
from botorch_bed.models.gradient_checks import autograd_holds
from botorch_bed.models.simulators import Runner

Route = Literal["pathwise", "score function"]
_PILOT_RUNS = 32
_STEP = 1e-4


def find_route(
    model: SimulatorModel, design: Tensor, runner: Runner, seed: int, columns: Tensor | None = None
) -> Route | None:
    """The gradient that is valid in these design `columns`, by default all, or `None`.

    Autograd is checked against finite differences: it is silently zero through rounding,
    `detach` and `torch.normal`, and blind to an edge of the support that moves.
    """
    if model.likelihood is None or not model.likelihood.differentiable:
        return None
    design, seed = design.detach(), split_seed(seed, "route")
    columns = torch.ones(design.shape[1], dtype=torch.bool) if columns is None else columns
    runs, step = Runs.simulate(model, design, runner, _PILOT_RUNS, seed), _step(design, seed)
    has_atoms = any(len(column.unique()) < _PILOT_RUNS for column in runs.y.flatten(1).T)
    if not has_atoms and runs.scorer(model)(runs.theta[None]).isinf().any():
        return None

    def scores(rows: Tensor) -> Tensor:
        return likelihood_of(model)(runs.theta[:, None], runs.y, rows)[..., None]

    def outcomes(rows: Tensor) -> Tensor:
        return Runs.simulate(model, rows, runner, _PILOT_RUNS, seed).y

    if not autograd_holds(scores, design, step * columns, columns, seed):
        return None
    smooth = model.simulator.differentiable and not has_atoms
    if smooth and autograd_holds(outcomes, design, step * columns, columns, seed):
        return "pathwise"
    return "score function"


def differentiable_terms(
    estimator: NestedEstimator,
    route: Route,
    model: SimulatorModel,
    design: Tensor,
    runner: Runner,
    seed: int,
) -> Tensor:
    """The estimator's terms, whose mean's gradient estimates that of its expectation."""
    if route == "pathwise":
        return estimator.terms(model, design, runner, seed).values
    parts = []
    for fixed, own_seed in estimator.batches(model, design.detach(), runner, seed):
        runs = fixed._replace(design=design)
        values, joint = estimator.judge(model, runs, own_seed).values, runs.joint(model)
        # Each run's baseline is the mean of the others, which adds no bias.
        advantage = (values - values.mean()).detach() * len(values) / max(1, len(values) - 1)
        parts.append(values + advantage * (joint - joint.detach()))
    return torch.cat(parts)


def _step(design: Tensor, seed: int) -> Tensor:
    """A small move towards the design's own centre, so that it stays where the model is defined."""
    inward = design.mean(0) - design
    lone = torch.where(design == 0, 1.0, -design)
    weights = 0.5 + torch.rand(design.shape, dtype=torch.float64, generator=generator(seed))
    return _STEP * weights * torch.where((design == design[0]).all(0), lone, inward)
