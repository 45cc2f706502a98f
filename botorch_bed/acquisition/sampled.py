"""A bound's value on outcomes drawn from an emulator, under that emulator's own critic."""

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Objective, RowTable, ValueTable
from botorch_bed.acquisition.coupled import CoupledObjective
from botorch_bed.acquisition.emulated import EmulatedObjective
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.coupled.critic import CoupledCritic
from botorch_bed.critics.row import RowCritic
from botorch_bed.mi_bounds import Bound, split_scores

_NUM_RUNS, _NUM_JUDGED_BATCHES = 64, 32
_MOST_BATCHES, _BATCHES_IN_A_SEARCH = 8, 1700
_NUM_DRAWS = 128


class SampledObjective(Objective):
    """Outcomes are drawn from the critic's own emulator, so a value costs no simulation.

    The emulator's separation criterion, which has little noise, is the guide.
    """

    is_smooth = True

    def __init__(self, separation: EmulatedObjective | CoupledObjective, bound: Bound) -> None:
        super().__init__(separation.task, separation.num_values)
        self.separation, self.bound, self.efforts = separation, bound, separation.efforts
        self.emulator = self.critic = separation.emulator
        self.adds_up = separation.adds_up
        self.ratio = RowCritic if self.adds_up else CoupledCritic
        self.with_pending = separation.acquisition.with_pending
        self.num_batches = max(1, min(_MOST_BATCHES, _BATCHES_IN_A_SEARCH // self.num_values))

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, self.num_batches)

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, _NUM_JUDGED_BATCHES)

    def gradient(self, design: Tensor, seed: int) -> tuple[float, Tensor]:
        """Through the emulator's draws, so the simulator needs no gradient."""
        if self.emulator.is_lumpy:
            raise InputError(
                "Outcomes that are counted, or often take one value, have no gradient in the "
                "design. Use Guided ES."
            )
        return super().gradient(design, seed)

    def guide(self, design: Tensor, seed: int, effort: float = 1.0) -> Tensor | None:
        return self.separation.guide(design, seed, effort)

    def table(self, rows: Tensor, seed: int, effort: float) -> RowTable:
        return _BoundTable(self, self.separation.table(rows, seed, effort), rows, seed)

    def learn(self, designs: Tensor, progress: float) -> bool:
        return self.separation.learn(designs, progress)

    def must_restart(self, design: Tensor) -> bool:
        return self.adds_up and not self.separation.whole.is_independent(self.with_pending(design))

    def settle(self, design: Tensor) -> Critic | None:
        return self.separation.settle(design)

    def _terms(self, designs: Tensor, seed: int, count: int) -> Tensor:
        return torch.cat([self._batch(designs, split_seed(seed, i)) for i in range(count)], 1)

    def _batch(self, designs: Tensor, seed: int) -> Tensor:
        prior = self.task.model.prior
        theta = prior.sample(_NUM_RUNS, seed)
        critic = self.ratio(self.emulator, prior, split_seed(seed, "draws"), _NUM_DRAWS)
        terms = []
        for design in self.with_pending(designs):
            y = self.emulator.sample(theta, design, seed)
            terms.append(self.bound.terms(*split_scores(critic(theta[None], y, design))))
        return torch.stack(terms)


class _BoundTable(ValueTable):
    """The guide shortlists rows, and the bound decides."""

    def __init__(
        self, objective: SampledObjective, guide: RowTable, rows: Tensor, seed: int
    ) -> None:
        super().__init__(objective, rows, seed)
        self.guide = guide

    def gains(self, counts: Tensor, copies: int) -> Tensor:
        return self.guide.gains(counts, copies)
