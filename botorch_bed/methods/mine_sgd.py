"""MINE+SGD: a critic and the design ascend one bound, by gradients through the simulator."""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.clock import check_time
from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import FlatCritic
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods.epochs import EpochLearner
from botorch_bed.methods.pace import Pace
from botorch_bed.methods.task import Found, Task
from botorch_bed.mi_bounds import MINE
from botorch_bed.optim.ascent import UnitAscent

_WARM_UP_STEPS, _FEWEST_STEPS, _REPORT_EVERY = 15, 300, 10
_NUM_CHECKED_DESIGNS = 4
_FIX = (
    "Write the simulator in torch or Pyro with reparameterized noise, and do not hide it with "
    'as_black_box(); or use method="auto", which needs no gradients.'
)


@dataclass(frozen=True)
class MineSGD:
    """The pathwise baseline (Kleinegesse and Gutmann 2020), from one random start.

    `rate` is about the share of a variable's range that a step moves it; it falls to 0 over the
    second half of the search. Gradients cannot cross processes or be stored, so the search
    itself uses neither `n_jobs` nor `cache`.
    """

    recipe: CriticRecipe = CriticRecipe(FlatCritic.untrained, MINE(), rate=4e-3)
    rate: float = 0.02
    simulations_per_step: int = 1024
    critic_steps: int = 1

    def __post_init__(self) -> None:
        check_count("simulations_per_step", self.simulations_per_step)
        check_count("critic_steps", self.critic_steps)
        if not self.rate > 0:
            raise InputError(f"Expected rate to be above 0, but got {self.rate}.")

    @torch.enable_grad()
    def search(self, task: Task) -> Found:
        model, space = task.model, task.space
        _require_gradients(task)
        pace = Pace(task, 1000 * self.simulations_per_step)
        size = max(8, min(self.simulations_per_step, pace.count // _FEWEST_STEPS))
        ascent = UnitAscent(space, space.sample(task.q, split_seed(task.seed, "start")), self.rate)
        pilot = task.runner.run(model.prior.sample(2 * size, task.seed), ascent.design, task.seed)
        critic = self.recipe.build(model.prior, model.targets, space, pilot, task.seed)
        learner = EpochLearner(critic, self.recipe)
        values: list[float] = []
        while pace.affords(size):
            ascent.rate = self.rate * min(1.0, 2 * (1 - pace.progress()))
            values.append(self._step(task, learner, ascent, size, len(values)))
            if len(values) % _REPORT_EVERY == 0:
                recent = torch.tensor(values[-_REPORT_EVERY:])
                task.report(ascent.design, Estimate.from_terms(recent, "point"), critic)
        self.recipe.fit(
            task.runner,
            model.prior,
            model.targets,
            ascent.design,
            count=pace.final,
            seed=split_seed(task.seed, "final"),
            num_steps=min(200, len(values)),
            critic=critic,
        )
        return Found(ascent.design, "mine-sgd", critic)

    def _step(
        self, task: Task, learner: EpochLearner, ascent: UnitAscent, size: int, step: int
    ) -> float:
        design = ascent.design.clone().requires_grad_()
        theta, y = _simulate(task, design, size, split_seed(task.seed, "step", step))
        designs = design.expand(size, -1, -1)
        value = learner.terms(theta, y, designs).mean()
        if step >= _WARM_UP_STEPS:
            (slope,) = torch.autograd.grad(value, design)
            low, high = task.space.bounds
            ascent.step(slope.nan_to_num(0.0, 0.0, 0.0) * (high - low))
        learner.learn(theta, y, designs, self.critic_steps)
        return value.item()


def _simulate(task: Task, design: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Run with the graph kept, which a runner does not, and charge the runner for it."""
    check_time(task.model.simulator.seconds_for(count))
    simulator, theta = task.model.simulator, task.model.prior.sample(count, seed)
    blocks, cost = simulator.attempt(theta, design, split_seed(seed, "noise"))
    task.runner.num_simulations += cost
    task.runner.on_progress(cost)
    return theta, simulator.stack(blocks, task.q)


def _require_gradients(task: Task) -> None:
    """Refuse a simulator with no gradient, or with one that is zero in some design variable."""
    if not task.model.simulator.differentiable:
        raise InputError(f"MINE+SGD needs gradients, but this simulator is a black box. {_FIX}")
    low, high = task.space.bounds
    flat = low < high
    for index in range(_NUM_CHECKED_DESIGNS):
        seed = split_seed(task.seed, "gradient check", index)
        design = task.space.sample(task.q, seed).requires_grad_()
        try:
            y = _simulate(task, design, 4, seed)[1]
        except SimulatorError as error:
            raise InputError(
                f"MINE+SGD needs gradients, but asking for them failed with "
                f"{error.__cause__ or error!r}. {_FIX}"
            ) from error
        if y.requires_grad:
            # Squares, since outcomes may have a constant sum.
            (slope,) = torch.autograd.grad(y.square().nansum(), design, materialize_grads=True)
            flat &= ~slope.nan_to_num(0.0, 0.0, 0.0).any(0).bool()
    if flat.any():
        names = [name for name, zero in zip(task.space.names, flat, strict=True) if zero]
        raise InputError(
            f"MINE+SGD needs gradients, but this simulator's gradient in {names} is zero at every "
            f"design tried, as happens when it rounds the design or draws counts. {_FIX}"
        )
