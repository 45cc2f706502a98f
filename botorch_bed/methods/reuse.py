"""Designing on an emulator that lasts from one round to the next."""

from dataclasses import dataclass

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.first_fit import anywhere, first_fit
from botorch_bed.methods.emulation import EmulatorDesign, is_independent, sorted_design
from botorch_bed.methods.task import Found, Task
from botorch_bed.optim.emulated import DesignOnEmulator

_RUNS, _ROWS_PER_RUN, _SINGLE_ROW_RUNS = 16_000, 48, 200_000
_FEW_ROWS = 2
# A row or two at a time means many rounds, each of which must be quick.
_QUICK = DesignOnEmulator(
    num_draws=256, num_anchors=96, num_candidates=200, num_restarts=1, num_polish_steps=4
)


@dataclass(frozen=True)
class ReusedEmulator:
    """Trains one emulator of the whole space, after which designing runs no simulations."""

    method: EmulatorDesign

    @staticmethod
    def applies(task: Task) -> bool:
        """A run of one row has nothing to be coupled with, so it needs no promise."""
        return task.model.independent or task.q == 1 or _usable(task) is not None

    def search(self, task: Task) -> Found:
        model, emulator = task.model, _usable(task) or self._train(task)
        designer = _QUICK if task.q - len(task.space.fixed) <= _FEW_ROWS else self.method.designer
        blocks = designer(emulator, model.prior, model.targets, task.space, task.q, task.seed)
        if designer is not _QUICK:
            blocks = designer.finer()(
                emulator, model.prior, model.targets, task.space, task.q, task.seed + 1, blocks
            )
        return Found(sorted_design(task.space, blocks.design()), "emulator", emulator)

    def _train(self, task: Task) -> Emulator:
        model, runner, seed = task.model, task.runner, split_seed(task.seed, "lasting")
        prior = getattr(model.prior, "base", model.prior)
        model.replace(prior=prior).check(runner, task.space.sample(task.q, seed), seed)
        is_independent(task)
        length = task.q
        count = task.budget(
            _RUNS if model.independent or not model.simulator.vectorized else _SINGLE_ROW_RUNS
        )
        if model.independent:
            length = (
                _ROWS_PER_RUN if runner.max_simulations is None else min(task.q, 4 * _ROWS_PER_RUN)
            )
        keep = self.method.max_measurements
        emulator = first_fit(
            runner,
            prior,
            task.space,
            anywhere(task.space),
            count=min(count, keep),
            rows_per_run=length,
            keep=keep,
            num_steps=self.method.num_training_steps,
            seed=seed,
        )
        emulator.explored = True
        return emulator


def _usable(task: Task) -> Emulator | None:
    emulator = task.model.emulator
    if emulator is None or not emulator.explored:
        return None
    (low, high), (least, most) = emulator.space.bounds, task.space.bounds
    covers = emulator.space.names == task.space.names and bool(
        (low <= least).all() and (high >= most).all()
    )
    return (
        emulator if covers and (task.model.independent or emulator.run_length == task.q) else None
    )
