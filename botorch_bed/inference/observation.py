"""What was measured, checked against the simulator."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_float64, as_observation
from botorch_bed.core.errors import InputError
from botorch_bed.critics.cells import Cells
from botorch_bed.models.simulators import Simulator
from botorch_bed.models.simulators.limits import Limited, at_limits, split_readings
from botorch_bed.space import Design


@dataclass(frozen=True)
class Observation:
    """A design, its `q x m` outcomes, and which of those were not measured.

    `sides` is -1 where a value lies somewhere below its number, 1 where above, and 0 elsewhere.
    """

    design: Design
    y: Tensor
    skipped: Tensor
    sides: Tensor

    @classmethod
    def checked(
        cls, simulator: Simulator, design: Design, y: ArrayLike, skipped: ArrayLike | None
    ) -> Self:
        rows, (y, marks) = design.rows, split_readings(y)
        num_outcomes, can_fail = simulator.num_outcomes, simulator.on_failure == "missing"
        if (blanks := simulator.blanks(rows)) is not None:
            num_outcomes = blanks.shape[1]
        values = as_observation(y, len(rows), num_outcomes, allow_nan=True)
        values = values if blanks is None else values.masked_fill(blanks, 0.0)
        mask = torch.zeros(values.shape, dtype=torch.bool)
        if skipped is not None:
            given = as_float64(skipped, "skipped").bool()
            if given.numel() not in (len(rows), values.numel()):
                raise InputError(
                    f"Expected skipped to hold a flag for each of {len(rows)} rows, or for each "
                    f"outcome, but got shape {tuple(given.shape)}."
                )
            mask |= given.reshape(len(rows), -1)
        if mask.all():
            raise InputError("Every measurement is marked as skipped. Give at least one outcome.")
        sides = torch.zeros_like(values) if marks is None else marks.view_as(values) * ~mask
        limits = simulator.limits if isinstance(simulator, Limited) else None
        values, sides = at_limits(values, sides, limits)
        as_observation(values.masked_fill(mask, 0.0), len(rows), num_outcomes, allow_nan=can_fail)
        return cls(design, values.masked_fill(mask, torch.nan), mask, sides)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.design[rows], self.y[rows], self.skipped[rows], self.sides[rows])

    @property
    def is_censored(self) -> bool:
        return bool(self.sides.any())

    @property
    def cells(self) -> Cells:
        low, high = Cells.of(self.y)
        return Cells(
            low.masked_fill(self.sides < 0, -torch.inf), high.masked_fill(self.sides > 0, torch.inf)
        )
