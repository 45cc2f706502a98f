"""Finding the best design for a given emulator. No simulations are run here."""

from dataclasses import dataclass, replace

import torch

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.first_fit import near
from botorch_bed.models.priors import Prior, Targets
from botorch_bed.optim.exchange import Blocks, exchange, polish
from botorch_bed.optim.separation import Separation
from botorch_bed.space import DesignSpace


@dataclass(frozen=True)
class DesignOnEmulator:
    """Exchange moves from several starts, then gradient steps from the best."""

    num_draws: int = 1024
    num_anchors: int = 256
    num_candidates: int = 200
    num_restarts: int = 3
    num_polish_steps: int = 25

    def finer(self) -> "DesignOnEmulator":
        """The same search with less noise, for a last pass."""
        return replace(
            self, num_anchors=2 * self.num_anchors, num_polish_steps=2 * self.num_polish_steps
        )

    def criterion(
        self, emulator: Emulator, prior: Prior, targets: Targets | None, seed: int
    ) -> Separation:
        anchors = max(32, self.num_anchors * 4 // max(4, prior.dim))
        return Separation(
            emulator, prior, targets, num_draws=self.num_draws, num_anchors=anchors, seed=seed
        )

    def __call__(
        self,
        emulator: Emulator,
        prior: Prior,
        targets: Targets | None,
        space: DesignSpace,
        q: int,
        seed: int,
        start: Blocks | None = None,
    ) -> Blocks:
        starts = [
            Blocks.random(space, q, prior.dim, split_seed(seed, i))
            for i in range(self.num_restarts)
        ]
        # Many blocks rarely get stuck, and cost more to restart.
        starts = starts[: max(1, 15 * self.num_restarts // len(starts[0].rows) - 1)]
        candidates = space.candidate_rows(self.num_candidates, seed)
        if start is not None:
            starts[0] = start
            rows = start.rows[len(space.fixed) :]
            nearby = near(space, rows, (0.01, 0.04))(self.num_candidates // 3, seed)
            candidates = torch.cat([candidates, nearby])
        best = exchange(
            self.criterion(emulator, prior, targets, seed), space, starts, candidates, seed
        )
        return polish(
            lambda step: self.criterion(emulator, prior, targets, split_seed(seed, "polish", step)),
            space,
            best,
            num_steps=self.num_polish_steps,
            rate=0.012,
        )
