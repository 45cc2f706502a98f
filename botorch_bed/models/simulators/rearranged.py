"""Simulators made from another, by rearranging its rows or choosing among its outcomes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.models.simulators.base import Simulator


class _Derived(Simulator):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(
            simulator.function,
            vectorized=simulator.vectorized,
            batched_design=simulator.batched_design,
            on_failure=simulator.on_failure,
        )
        self.inner, self.numpy, self.rows = simulator, simulator.numpy, simulator.rows


class SeparateRuns(_Derived):
    """Runs each group of a design's rows, in the order listed, as a run of its own.

    `Design.groups` gives the groups of a design that knows its runs.
    """

    def __init__(self, simulator: Simulator, groups: Sequence[Tensor]) -> None:
        super().__init__(simulator)
        self.groups, self.order = groups, torch.cat(list(groups)).argsort()

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        rows = torch.atleast_2d(theta)
        runs = [
            self.inner(rows, design[..., group, :], split_seed(seed, i))
            for i, group in enumerate(self.groups)
        ]
        y = torch.cat(runs, 1)[:, self.order]
        return y if theta.ndim == 2 else y[0]


class AsItIs(_Derived):
    """Gives the same outcomes, but shows nothing of any noise that is declared."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self.differentiable, self.num_outcomes = simulator.differentiable, simulator.num_outcomes
        self.rows_per_simulation = simulator.rows_per_simulation

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        y = self.inner(torch.atleast_2d(theta), design, seed)
        return y if theta.ndim == 2 else y[0]

    def sources(self) -> dict[str, Any]:
        return self.inner.sources()


class SomeOutcomes(AsItIs):
    """Keeps the outcomes with these indices, in the order listed."""

    def __init__(self, simulator: Simulator, indices: Sequence[int]) -> None:
        super().__init__(simulator)
        self.indices, self.num_outcomes = list(indices), len(indices)

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        y = self.inner(torch.atleast_2d(theta), design, seed)
        # A run that failed whole may not have shown how many outcomes it has.
        y = y.expand(-1, -1, max(y.shape[2], max(self.indices) + 1))[..., self.indices]
        return y if theta.ndim == 2 else y[0]

    def sources(self) -> dict[str, Any]:
        return self.inner.sources() | {"outcomes": self.indices}

    def blanks(self, design: Tensor) -> Tensor | None:
        blanks = self.inner.blanks(design)
        return None if blanks is None else blanks[:, self.indices]
