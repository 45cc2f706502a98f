"""SAGABED as published: its networks, its rates, and one step of each for an epoch."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic, FlatCritic
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods.epochs import EpochLearner
from botorch_bed.methods.pace import Pace
from botorch_bed.methods.task import Found, Task
from botorch_bed.mi_bounds import SMILE, Bound
from botorch_bed.optim.joint import JointAscent
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES, SelfGuidedES

_FEWEST_EPOCHS, _REPORT_EVERY = 100, 10


@dataclass(frozen=True)
class PaperSAGABED:
    """Algorithm 1 of Zhang, Bi and Zhang (2021), from one random start.

    The defaults are those of its linear problem. `hidden=None` means one layer of 100 at q=1, one
    of 150 below q=50 and five of 50 from there on. `design_rate` is in the design's own units.
    Epochs shrink if fewer than 100 would fit `max_simulations`. The radius is small because
    this critic does not see the design, and so takes the probes for noise.

    It departs from the paper in three ways, all in its favour: the critic ascends Jensen-Shannon,
    because ascending SMILE diverges; its inputs are standardized; and the probes are the epoch's
    simulations, so they cost nothing more.
    """

    hidden: tuple[int, ...] | None = None
    critic_rate: float = 1e-4
    design_rate: float = 1e-2
    bound: Bound = SMILE(tau=5.0)
    strategy: GuidedES = SelfGuidedES(radius=0.003)
    simulations_per_epoch: int = 10_000

    def __post_init__(self) -> None:
        check_count("simulations_per_epoch", self.simulations_per_epoch)
        if not (self.critic_rate > 0 and self.design_rate > 0):
            raise InputError(f"Expected both rates to be above 0, but got {self}.")

    def search(self, task: Task) -> Found:
        pace = Pace(task, 2000 * self.simulations_per_epoch)
        size = max(16, min(self.simulations_per_epoch, pace.count // _FEWEST_EPOCHS))
        loop, critic = self._begin(task, size)
        while pace.affords(size):
            loop.step()
            if size >= 5000 or len(loop.values) % _REPORT_EVERY == 0:
                task.report(loop.design, loop.estimate(), critic)
        return Found(loop.design, "sagabed-paper", critic)

    def _begin(self, task: Task, size: int) -> tuple[JointAscent, Critic]:
        model, space, seed = task.model, task.space, task.seed
        hidden = self.hidden or ((100,) if task.q == 1 else (150,) if task.q < 50 else (50,) * 5)
        start = space.sample(task.q, split_seed(seed, "start"))
        pilot = task.runner.run(model.prior.sample(min(size, 2048), seed), start, seed)
        network = partial(FlatCritic.untrained, hidden=hidden)
        recipe = CriticRecipe(network, self.bound, self.critic_rate, adam=True)
        critic = recipe.build(model.prior, model.targets, space, pilot, seed)
        low, high = space.bounds
        rate: Any = self.design_rate / torch.where(low < high, high - low, 1.0)
        loop = JointAscent(
            task.runner,
            model.prior,
            EpochLearner(critic, recipe),
            ProbingAscent(space, start, self.strategy, rate=rate, seed=seed),
            simulations_per_step=size,
            critic_steps=1,
            seed=seed,
        )
        return loop, critic
