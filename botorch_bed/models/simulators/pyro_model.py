"""The simulator of a Pyro model."""

import warnings
from typing import Any

import torch
from torch import Tensor

from botorch_bed.core.errors import BedWarning
from botorch_bed.core.seeding import seeded
from botorch_bed.models.simulators.base import OnFailure, Simulator
from botorch_bed.models.simulators.pyro_runs import Sites, unmasked
from botorch_bed.models.simulators.pyro_sites import PyroProgram, random_mask, unsteady_sites

_NUM_MASKS_COMPARED = 8


class PyroSimulator(Simulator):
    """Runs the model with its parameter sites fixed, and reads the observation sites.

    A masked outcome says nothing, as in Pyro's density, so it is always 0.
    """

    differentiable = True

    def __init__(
        self, program: PyroProgram, *, vectorized: bool, batched_design: bool, on_failure: OnFailure
    ) -> None:
        if vectorized and not program.vectorized:
            warnings.warn(
                "This Pyro model does not broadcast under a plate, so it is run for one theta at "
                "a time, which is slow. Index as theta[..., 0] and declare dimensions with "
                "pyro.plate or to_event, or pass vectorized=False to accept this.",
                BedWarning,
                stacklevel=3,
            )
        super().__init__(
            program.model,
            vectorized=vectorized and program.vectorized,
            batched_design=batched_design,
            on_failure=on_failure,
        )
        self.program = program
        sites = [program.sites[name] for name in program.observations]
        self.has_masks = any(unmasked(site) is not None for site in sites)
        self.width = sum(site["value"].numel() for site in sites) // len(program.example)

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        sites, count = self.program.run(theta, design), theta.shape[:-1].numel()
        y, counts = self._read(sites, count, design.shape[-2])
        y = y if counts is None else torch.where(counts, y, 0.0)
        return y if theta.ndim == 2 else y[0]

    def sources(self) -> dict[str, Any]:
        return super().sources() | {"pyro.param": self.program.constants.current()}

    def count_outcomes(self, theta: Tensor) -> int:
        return self.num_outcomes or self.width

    def blanks(self, design: Tensor) -> Tensor | None:
        if not self.has_masks:
            return None
        with seeded(0), torch.no_grad():
            runs = [self.program.trace(design) for _ in range(_NUM_MASKS_COMPARED)]
        first, *others = (self._read(sites, 1, len(design))[1] for sites in runs)
        if first is None:
            return None
        if not all(other is not None and torch.equal(first, other) for other in others):
            raise random_mask(self.program.observations[0], "on chance")
        return ~first[0]

    def _read(self, sites: Sites, count: int, q: int) -> tuple[Tensor, Tensor | None]:
        """`count x q x m` outcomes, and which of them count if any site has a mask."""
        program, names = self.program, self.program.observations
        if missing := [name for name in names if name not in sites]:
            raise unsteady_sites(missing)
        blocks = [program.as_rows(name, sites[name]["value"], count, q).double() for name in names]
        masks = [unmasked(sites[name]) for name in names]
        if all(mask is None for mask in masks):
            return torch.cat(blocks, 2), None
        flags = [
            torch.ones_like(y, dtype=torch.bool)
            if m is None
            else program.as_rows(name, m, count, q)
            for name, y, m in zip(names, blocks, masks, strict=True)
        ]
        return torch.cat(blocks, 2), torch.cat(flags, 2)
