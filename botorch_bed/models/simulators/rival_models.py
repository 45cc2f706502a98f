"""Several simulators as one, whose first parameter says which of them runs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.seeding import split_seed
from botorch_bed.models.simulators.base import Simulator


class RivalModels(Simulator):
    """theta is the index of a simulator, then every simulator's own `sizes` parameters in turn."""

    def __init__(self, simulators: Sequence[Simulator], sizes: Sequence[int]) -> None:
        can_fail = any(simulator.on_failure == "missing" for simulator in simulators)
        super().__init__(
            simulators[0].function,
            vectorized=all(simulator.vectorized for simulator in simulators),
            batched_design=False,
            on_failure="missing" if can_fail else "raise",
        )
        self.simulators, self.sizes = simulators, list(sizes)
        self.rows_per_simulation = min(simulator.rows_per_simulation for simulator in simulators)

    def sources(self) -> dict[str, Any]:
        return {"rivals": [simulator.sources() for simulator in self.simulators]}

    def blanks(self, design: Tensor) -> Tensor | None:
        first, *others = (simulator.blanks(design) for simulator in self.simulators)
        lists = {str(b.tolist() if b is not None and b.any() else None) for b in (first, *others)}
        if len(lists) > 1:
            raise SimulatorError(
                "The rival models mask different outcomes of this design, so they do not describe "
                "the same data. Give them the same mask."
            )
        return first

    def count_outcomes(self, theta: Tensor) -> int:
        return self.num_outcomes or self.simulators[0].count_outcomes(
            theta[:, 1:][:, : self.sizes[0]]
        )

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        rows = torch.atleast_2d(theta)
        chosen = [(rows[:, 0].round() == index).nonzero()[:, 0] for index in range(len(self.sizes))]
        parts = zip(self.simulators, rows[:, 1:].split(self.sizes, 1), chosen, strict=True)
        runs = [
            simulator(own[lines], design, split_seed(seed, index))
            for index, (simulator, own, lines) in enumerate(parts)
            if len(lines)
        ]
        if len(widths := {run.shape[2] for run in runs if run.isfinite().any()}) > 1:
            raise SimulatorError(
                "Expected every model to give the same number of outcomes, "
                f"but got {sorted(widths)}."
            )
        y = torch.cat([run.expand(-1, -1, max(widths, default=1)) for run in runs])[
            torch.cat(chosen).argsort()
        ]
        return y if theta.ndim == 2 else y[0]
