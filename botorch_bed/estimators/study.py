"""What is a study of several runs worth? Each simulated study is summed up in a normal fit."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.emulator.first_fit import among
from botorch_bed.estimators.held_out import Judge, summarize
from botorch_bed.estimators.precision import NUM_EXPERIMENTS, Precision, Spreads
from botorch_bed.inference.calibration import Calibration, calibrate
from botorch_bed.inference.runs import Frame, Layout, Normals, fit_normals
from botorch_bed.inference.studies import covers, learn_layout
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import is_driven
from botorch_bed.space import Design

MOST_RUNS_BOUNDED = 64  # in a study: fresh ones would cost more, and show an emulator's least error
_NUM_STUDIES, _MOST_STUDIES, _FEWEST_STUDIES, _NUM_IMAGINED = 256, 1000, 30, 600
_FEWEST_RUNS, _SETTLED, _NUM_FOLDS = 3000, 0.6, 16
_ASTRAY = 3.0  # times a usual error
_MORE_STEPS, _LATER_RATE = 200, 0.006
_LEAST_SHARE, _LEEWAY = 0.7, 1.0  # of the emulator's own estimate, and nats, for a bound to reach
_POORLY_LEARNED = (
    "The emulator expects {:.1f} nats, so it has not learned the simulator well. A better design "
    "may exist, and expected_sd may be off. Allow more simulations, or try another seed."
)
UNSUITED = (
    "A study needs a simulator that does not fail and, if its rows act on each other, runs of one "
    "length with at most 64 values each. Take one run at a time, without runs, run or per_run."
)


def held_out_runs(num_runs: int, max_simulations: int | None) -> int:
    """How many simulations to keep back for a study's bound; none if it cannot have one."""
    count = min(_MOST_STUDIES, max(_NUM_STUDIES, _FEWEST_RUNS // num_runs))
    count = min(count, (max_simulations or 10**9) // 3 // num_runs)
    return count * num_runs * (num_runs <= MOST_RUNS_BOUNDED and count >= _FEWEST_STUDIES)


def emulator_for(
    model: SimulatorModel, layout: Layout, runner: Runner, reserve: int, seed: int
) -> RunSurrogate:
    """The model's own if that holds for these runs, and otherwise one trained for them."""
    if isinstance(model.emulator, RunSurrogate) and covers(model.emulator, layout):
        return model.emulator
    driven = bool(is_driven(runner, model.prior, layout.longest, seed))
    emulator = learn_layout(runner, model.prior, layout, driven=driven, reserve=reserve, seed=seed)
    if emulator is None:
        raise InputError(UNSUITED)
    effort = layout.effort(emulator, Frame(model.prior))
    count = min(_FEWEST_RUNS, runner.affordable(_FEWEST_RUNS + reserve) - reserve)
    if effort > 1 and count > 0:
        runs = Runs.simulate(runner, model.prior.sample(count, seed), among(layout.rows), seed)
        emulator.learn(runs, num_steps=int(effort * _MORE_STEPS), seed=seed, rate=_LATER_RATE)
    return emulator


def simulate_fits(
    model: SimulatorModel,
    emulator: RunSurrogate,
    layout: Layout,
    runner: Runner,
    count: int,
    seed: int,
) -> tuple[Tensor, Normals]:
    """The true thetas of `count` fresh studies, and fits that have not seen them."""
    theta, frame = model.prior.sample(count, seed), Frame(model.prior)
    runs = torch.arange(len(layout)).repeat(count)
    y = layout.simulate(runner, theta.repeat_interleave(len(layout), 0), runs, seed)
    cells = Cells.of(y.unflatten(0, (count, -1)))
    fits, _ = fit_normals(emulator, frame, layout, cells, 0 * theta, tolerance=_SETTLED, seed=seed)
    return theta, fits


def _mended(fits: Normals, truth: Tensor) -> Normals:
    """Less the bias that the other studies show, and widened by any excess in their errors.

    An emulator's small errors add up over the runs. No study is mended by its own theta, so the
    bound stays a bound.
    """
    (count, dim), (pull, information) = truth.shape, (part.clone() for part in fits)
    root, inverse = torch.linalg.cholesky(fits.precision.mean(0)), fits.precision.inverse()
    errors = (inverse @ (pull[..., None] - information @ truth[..., None]))[..., 0] @ root
    expected = root.T @ inverse @ information @ inverse @ root
    for fold in range(_NUM_FOLDS * (count >= _FEWEST_STUDIES)):
        own = torch.arange(count) % _NUM_FOLDS == fold
        # A fit that went astray says nothing of the others.
        lengths = errors.norm(dim=1)
        used = ~own & (lengths <= _ASTRAY * lengths[~own].quantile(0.75))
        size, middle = int(used.sum()), truth[used].mean(0)
        inputs, offset = truth[used] - middle, errors[used].mean(0)
        slopes = torch.linalg.solve(inputs.T @ inputs + torch.eye(dim), inputs.T @ errors[used])
        chance = dim * errors[used].var(0).sum() / size
        slopes = slopes * (1 - chance / slopes.square().sum().clamp_min(1e-12)).clamp_min(0.0)
        left = torch.atleast_2d((errors[used] - inputs @ slopes).T.cov())
        excess, axes = torch.linalg.eigh(left - expected[used].mean(0))
        axes = root.inverse().T @ axes
        extra = axes * (excess * (excess > 2.5 * (dim / size) ** 0.5)) @ axes.T
        bias = (offset + (fits.centre[own] - middle) @ slopes) @ root.inverse()
        blur = torch.linalg.inv(torch.eye(dim) + information[own] @ extra)
        pull[own] = (blur @ (pull[own, :, None] - fits.precision[own] @ bias[..., None]))[..., 0]
        information[own] = blur @ information[own]
    return Normals(pull, information)


def calibrate_study(
    model: SimulatorModel, design: Design, runner: Runner, count: int, seed: int
) -> Calibration:
    """Of the normal fits, from which each full posterior starts."""
    layout = Layout.of(design)
    with runner.using(q=len(layout.longest)):
        emulator = emulator_for(model, layout, runner, count * len(layout), seed)
        theta, fits = simulate_fits(model, emulator, layout, runner, count, seed)
    frame = Frame(model.prior)
    outcomes = _mended(fits, frame.x(theta)).as_outcomes()
    return calibrate(Normals.critic(frame), model.prior, layout.longest, theta, outcomes, seed)


def judge_study(
    model: SimulatorModel,
    emulator: Critic | None,
    layout: Layout,
    runner: Runner,
    reserve: int,
    seed: int,
) -> tuple[Estimate, RunSurrogate, Precision]:
    """A lower bound on `reserve` fresh runs; or with too few, the emulator's point estimate.

    Without an emulator of whole runs, one is trained on the rest of the budget.
    """
    if not isinstance(emulator, RunSurrogate):
        emulator = emulator_for(model, layout, runner, reserve, seed)
    seed, affordable = split_seed(seed, "held out"), min(reserve, runner.affordable(reserve))
    count = runner.in_time(affordable, 0) // len(layout)
    if count < _FEWEST_STUDIES:
        imagined, precision = _imagined(model, emulator, layout, seed)(1.0)
        return replace(imagined, kind="point"), emulator, precision
    theta, fits = simulate_fits(model, emulator, layout, runner, count, seed)
    bound = _judged(model, theta, _mended(fits, Frame(model.prior).x(theta)), seed)[0]
    # A posterior mends the emulator where it needs to, and so is not as wide as those fits.
    imagined, precision = _imagined(model, emulator, layout, seed, NUM_EXPERIMENTS)(1.0)
    if bound.value < _LEAST_SHARE * imagined.value - _LEEWAY:
        bound = replace(bound, note=_POORLY_LEARNED.format(imagined.value))
    return bound, emulator, precision


def imagined_precision(
    model: SimulatorModel, emulator: RunSurrogate, layout: Layout, seed: int
) -> Callable[[float], Precision]:
    """By the emulator alone, for any multiple of these runs."""
    at_scale = _imagined(model, emulator, layout, split_seed(seed, "held out"), NUM_EXPERIMENTS)
    return lambda scale: at_scale(scale)[1]


def _imagined(
    model: SimulatorModel,
    emulator: RunSurrogate,
    layout: Layout,
    seed: int,
    count: int = _NUM_IMAGINED,
) -> Callable[[float], tuple[Estimate, Precision]]:
    """By fits that scatter around their thetas as a multiple of the Fisher information says."""
    theta, frame = model.prior.sample(count, seed), Frame(model.prior)
    information = layout.information(emulator, frame.nudged(x := frame.x(theta)), seed)
    sizes, axes = torch.linalg.eigh(information)
    noise = torch.randn(x.shape, generator=generator(seed, "fits")) * sizes.clamp_min(0).sqrt()
    signal, noise = (information @ x[..., None])[..., 0], (axes @ noise[..., None])[..., 0]
    return lambda scale: _judged(
        model, theta, Normals(scale * signal + scale**0.5 * noise, scale * information), seed
    )


def _judged(
    model: SimulatorModel, theta: Tensor, fits: Normals, seed: int
) -> tuple[Estimate, Precision]:
    spreads, critic = Spreads(model.prior, model.targets), Normals.critic(Frame(model.prior))
    judge = Judge(critic, model.prior, model.targets, theta[:0], spreads=spreads)
    return summarize(*judge(theta, fits.as_outcomes(), seed)), spreads.precision()
