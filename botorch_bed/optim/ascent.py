"""Gradient steps on a design, in unit coordinates, that keep it feasible."""

import torch
from torch import Tensor

from botorch_bed.space import DesignSpace

_MOMENTUM, _SQUARES = 0.8, 0.98


class UnitAscent:
    """Adam, in which a step's `rate` is about the share of a variable's range that it moves."""

    def __init__(self, space: DesignSpace, design: Tensor) -> None:
        self.space, self.design = space, design
        self.unit = space.to_unit(design)
        self.mean, self.square = torch.zeros_like(self.unit), torch.zeros_like(self.unit)
        self.num_steps = 0
        self.constrained = space.couples_rows or not space.allows_repeats

    def step(self, gradient: Tensor, rate: float | Tensor) -> None:
        self.num_steps += 1
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.lerp_(gradient**2, 1 - _SQUARES)
        square = self.square / (1 - _SQUARES**self.num_steps)
        if self.constrained:
            # A scale for each coordinate would bend the step, so that projection stalls it early.
            square = square.mean()
        move = self.mean / (1 - _MOMENTUM**self.num_steps) / (square.sqrt() + 1e-12)
        target = (self.unit + rate * move).clamp(0.0, 1.0)
        self.design = self.space.project(self.space.from_unit(target))
        reached = self.space.to_unit(self.design)
        self.constrained |= bool(
            ((reached - target).abs() * self.space.continuous)[len(self.space.fixed) :].max() > 1e-6
        )
        # Discrete variables keep their unrounded place, or small steps could never move them.
        self.unit = torch.where(self.space.continuous, reached, target)
