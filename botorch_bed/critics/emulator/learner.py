"""Training an emulator over a search: first everywhere, and then where the design is going."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import DrawRows
from botorch_bed.critics.emulator.first_fit import among, anywhere, first_fit, near
from botorch_bed.critics.emulator.measurements import Measurements
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace

_FEWEST_TO_SETTLE = 50


class Round(NamedTuple):
    """Shares of the simulations and of the training, and how much search the result deserves."""

    simulations: float
    training: float
    effort: float
    everywhere: bool


@dataclass(frozen=True)
class Emulation:
    """How much an emulator is trained over a search, and where.

    The first of `shares` is simulated all over the space. The others lie within `focus_radii` of
    the current design, where an error would mislead, and `settle_share` at the final one.
    Where `preview_share` alone gives `preview_measurements`, it comes first, for an early design.
    """

    num_simulations: int = 17_000  # where the user sets no limit
    num_training_steps: int = 6500
    max_measurements: int = 2_400_000
    shares: tuple[float, ...] = (0.28, 0.22, 0.22, 0.2)
    focus_radii: tuple[float, ...] = (0.03, 0.08, 0.16, 0.35)
    last_effort: float = 2.0  # the last search places rows more finely
    settle_share: float = 0.12
    preview_share: float = 0.04
    preview_measurements: int = 20_000
    fewest_to_preview: int = 5000

    def rounds(self, count: int, q: int) -> list[Round]:
        rounds = [Round(share, share, 1.0, not i) for i, share in enumerate(self.shares)]
        rounds[-1] = rounds[-1]._replace(effort=self.last_effort)
        share, rest = self.preview_share, self.shares[0] - self.preview_share
        if count < self.fewest_to_preview or count * q * share < self.preview_measurements:
            return rounds
        return [Round(share, 1.5 * share, 0.25, True), Round(rest, rest, 1.0, True), *rounds[1:]]


class EmulatorLearner:
    """An emulator, trained by its first round on construction. `count` is for all rounds.

    Runs have `length` rows; with `short_runs`, no more than will be used.
    """

    def __init__(
        self,
        plan: Emulation,
        runner: Runner,
        prior: Prior,
        space: DesignSpace,
        *,
        count: int,
        length: int,
        short_runs: bool,
        seed: int,
    ) -> None:
        self.plan, self.runner, self.prior, self.space = plan, runner, prior, space
        self.count, self.length, self.short_runs, self.seed = count, length, short_runs, seed
        self.rounds, self.num_done = plan.rounds(count, length), 1
        first = self.rounds[0]
        size, keep = int(first.simulations * count), int(first.training * plan.max_measurements)
        self.emulator = first_fit(
            runner,
            prior,
            space,
            anywhere(space),
            count=size,
            rows_per_run=self._run_length(size, keep),
            keep=keep,
            num_steps=int(first.training * plan.num_training_steps),
            seed=split_seed(seed, "first fit"),
            explored=True,
        )

    def learn(self, rows: Tensor, progress: float) -> bool:
        """Run the rounds that are due, around these rows. Returns whether there were any."""
        due = self.rounds[self.num_done : 1 + int(progress * len(self.rounds) + 1e-9)]
        for stage in due:
            draw = near(self.space, rows, self.plan.focus_radii)
            size, self.num_done = int(stage.simulations * self.count), self.num_done + 1
            self._train(anywhere(self.space) if stage.everywhere else draw, size, stage.training)
        return bool(due)

    def settle(self, design: Tensor, most: int) -> None:
        """Sharpen the emulator at the final design, for the bound and the posterior."""
        if (size := min(most, self.count // 4)) >= _FEWEST_TO_SETTLE:
            self._train(among(design), size, self.plan.settle_share)

    def _train(self, rows: DrawRows, size: int, share: float) -> None:
        self.seed = seed = split_seed(self.seed, "round")
        keep, theta = int(share * self.plan.max_measurements), self.prior.sample(size, seed)
        length = self._run_length(size, keep)
        data = Measurements.simulate(
            self.runner, theta, rows, rows_per_run=length, keep=keep, seed=seed
        )
        self.emulator.learn(data, num_steps=int(share * self.plan.num_training_steps), seed=seed)

    def _run_length(self, size: int, keep: int) -> int:
        return min(self.length, -(-keep // size)) if self.short_runs else self.length
