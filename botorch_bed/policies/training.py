"""`train_policy`: choosing a method and a budget, and running the trainer."""

import math

import torch

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import BudgetError, InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.progress import Progress
from botorch_bed.core.seeding import resolve_seed, seeded, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.base import RandomPolicy
from botorch_bed.policies.gradients import PILOT_RUNS, Gradient, Pilot, num_probe_pairs, run_pilot
from botorch_bed.policies.histories import StepRunner, check_one_row
from botorch_bed.policies.networks import DesignNetwork
from botorch_bed.policies.placement import is_smooth
from botorch_bed.policies.trained import TrainedPolicy, Training
from botorch_bed.policies.trainer import GROUP_SIZE, Trainer
from botorch_bed.space import DesignSpace, as_space

METHODS = ("auto", "dad", "idad", "black-box")
_DEFAULT_STEPS = 2000
_LARGEST_BATCH = 256
_SMALLEST_BATCH = 16
# Where each measurement takes a Python call of its own, the default budget is this many.
_LOOPED_SIMULATIONS = 500_000
_FEWEST_STEPS = 20
_PILOT_SIZES = (128, 2048)
_PILOTS_IN_A_BUDGET = 20  # the pilot teaches the policy nothing, so it gets a small share
_TRACE_LENGTH = 100


@one_thread()
def train_policy(
    model: SimulatorModel,
    space: DesignSpace | ArrayLike,
    horizon: int,
    *,
    method: str = "auto",
    adaptive: bool = True,
    num_steps: int | None = None,
    max_simulations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> TrainedPolicy:
    """Train a policy on the total EIG of `horizon` measurements, each a fresh simulator run.

    Args:
        method: "dad" needs a likelihood and "idad" a differentiable simulator; "black-box" uses
            neither. "auto" takes the first that suits the model, and `policy.method` says which.
        adaptive: False trains a static sequence of rows, which ignores the outcomes.
        num_steps: Gradient steps: by default 2000, or as many as `max_simulations` pays for.
        max_simulations: One simulation is one theta at one row. Probes and the pilot count.
        progress: Whether to show progress; by default only on a terminal or in a notebook.
    """
    space, seed = as_space(space).require_no_runs("A policy"), resolve_seed(seed)
    horizon = RandomPolicy(space, horizon, seed=0).horizon
    _check_method(model, method)
    num_steps = None if num_steps is None else check_count("num_steps", num_steps)
    model = model.as_black_box() if method == "black-box" else model
    runner = StepRunner(model, max_simulations)
    pilot_size = _pilot_size(runner, horizon)
    check_one_row(model, space, runner, seed)
    with torch.enable_grad():
        pilot = run_pilot(model, space, runner, pilot_size, seed)
        method, gradient = _choose(model, space, pilot, method)
        with seeded(split_seed(seed, "network")):
            network = DesignNetwork(space.num_features, pilot.warp, horizon, adaptive)
        critic_seed = split_seed(seed, "critic")
        trainer = Trainer(model, space, network, runner, gradient, method == "dad", critic_seed)
        cost = horizon * (1 + 2 * num_probe_pairs(space) * (gradient == "probes"))
        num_steps, batch_size = _schedule(runner, space, runner.worst_cost(cost), num_steps)
        steps = Progress(f"Training ({method})", "steps", progress, num_steps).over(
            range(num_steps)
        )
        gains = [trainer.step(batch_size, i / num_steps, split_seed(seed, i)) for i in steps]
    trace = [part.mean().item() for part in torch.tensor(gains).chunk(_TRACE_LENGTH)]
    training = Training(method, gradient, runner.num_simulations, seed, trace)
    return TrainedPolicy(space, network, model.simulator.on_failure == "missing", training)


def _check_method(model: SimulatorModel, method: str) -> None:
    if method not in METHODS:
        raise InputError(f"Expected method to be one of {METHODS}, but got {method!r}.")
    if method == "dad" and model.likelihood is None:
        raise InputError('DAD needs a likelihood. Pass log_likelihood=, or use method="auto".')
    if method == "dad" and model.targets is not None:
        raise InputError(
            'DAD gains information on all of theta, but the model has targets. Use method="auto".'
        )


def _choose(
    model: SimulatorModel, space: DesignSpace, pilot: Pilot, method: str
) -> tuple[str, Gradient]:
    blind: Gradient = "probes" if pilot.smooth_outcomes and is_smooth(space) else "es"
    if method in ("auto", "dad") and model.likelihood is not None and model.targets is None:
        if pilot.likelihood_gradients and pilot.simulator_gradients:
            return "dad", "pathwise"
        if pilot.likelihood_gradients:
            return "dad", "probes" if blind == "probes" else "score"
        # A likelihood without gradients can only be a reward, which teaches less than slopes do.
        if method == "dad" or blind == "es":
            return "dad", "es"
    if pilot.simulator_gradients:
        return "idad", "pathwise"
    if method == "idad":
        raise InputError(
            "iDAD needs continuous design variables, and outcomes that torch can differentiate "
            'with respect to them. Draw noise with rsample or randn, or use method="auto".'
        )
    return "black-box", blind


def _pilot_size(runner: StepRunner, horizon: int) -> int:
    fewest, most = _PILOT_SIZES
    if runner.max_simulations is None:
        return most
    _require(runner, PILOT_RUNS * fewest + _FEWEST_STEPS * _SMALLEST_BATCH * horizon)
    return min(most, max(fewest, runner.max_simulations // (_PILOTS_IN_A_BUDGET * PILOT_RUNS)))


def _schedule(
    runner: StepRunner, space: DesignSpace, cost: int, num_steps: int | None
) -> tuple[int, int]:
    """Steps and batch size, where one experiment may cost `cost` simulations."""
    simulator = runner.simulator
    batched = simulator.vectorized and simulator.batched_design and space.allows_repeats
    default = (num_steps or _DEFAULT_STEPS) * (_LARGEST_BATCH if batched else _SMALLEST_BATCH)
    if not batched and num_steps is None:
        default = max(_LOOPED_SIMULATIONS // cost, _FEWEST_STEPS * _SMALLEST_BATCH)
    experiments = runner.affordable(default * cost) // cost
    if experiments < (needed := (num_steps or _FEWEST_STEPS) * _SMALLEST_BATCH):
        _require(runner, needed * cost // runner.worst_cost(1))
    # A small budget goes further as many small steps.
    size = experiments // num_steps if num_steps else math.isqrt(experiments) // 2
    size = min(max(size, _SMALLEST_BATCH), _LARGEST_BATCH) // GROUP_SIZE * GROUP_SIZE
    return num_steps or experiments // size, size


def _require(runner: StepRunner, count: int) -> None:
    needed = runner.num_simulations + runner.worst_cost(count)
    if runner.max_simulations is not None and needed > runner.max_simulations:
        raise BudgetError(
            f"This training needs at least {needed:,} simulations, but max_simulations is "
            f"{runner.max_simulations:,}. Raise it, or plan a fixed design with optimize_design."
        )
