"""Ascent along an acquisition's own gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.base import DesignAcquisition, Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.optim.ascent import UnitAscent
from botorch_bed.optim.base import Optimizer, steps
from botorch_bed.optim.blocks import Blocks

_REPORT_EVERY = 10


@dataclass(frozen=True, kw_only=True)
class GradientAscent(Optimizer):
    """Adam on fresh draws at each step. Where rows add up, copies of a row move as one.

    `rate` is about the share of a variable's range that a step moves it. It holds for the share
    `steady` of the steps, and then falls to 0. The first `num_idle` steps only learn.
    """

    num_steps: int = 200
    rate: float = 0.02
    steady: float = 0.0
    num_idle: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rate > 0:
            raise InputError(f"Expected rate to be above 0, but got {self.rate}.")

    def num_values(self, num_starts: int) -> int:
        return self.num_steps * num_starts

    def require(self, acquisition: Callable[[Tensor], Tensor], task: Task) -> None:
        if isinstance(acquisition, DesignAcquisition) and acquisition.simulates_in(task):
            task.require_gradients()

    def improve(self, objective: Objective, starts: Tensor) -> Tensor:
        task = objective.task
        blocks = [
            Blocks.tied(task.space, start) if objective.adds_up else Blocks.single(start)
            for start in starts
        ]
        ascents, values = [UnitAscent(task.space, own.rows) for own in blocks], []
        designs = torch.stack([own.design() for own in blocks])
        for step, progress in steps(min(self.num_steps, objective.num_values // len(starts))):
            objective.learn(designs, progress)
            rate = self.rate * min(1.0, (1 - progress) / (1 - self.steady))
            for index, (own, ascent) in enumerate(zip(blocks, ascents, strict=True)):
                seed = split_seed(task.seed, "ascent", len(task.history), step, index)
                value, slope = objective.gradient(designs[index], seed)
                if step >= self.num_idle:
                    ascent.step(own.total(slope) * task.space.continuous, rate)
                designs[index] = own.design(ascent.design)
                values.append(value)
            if step % _REPORT_EVERY == _REPORT_EVERY - 1:
                recent = torch.tensor(values[-_REPORT_EVERY * len(starts) :]).view(-1, len(starts))
                best = recent.mean(0).argmax()
                estimate = Estimate.from_terms(recent[:, best], "point")
                task.report(designs[best].clone(), estimate, objective.critic)
        return designs
