"""Designing on an emulator that lasts from one round to the next."""

from dataclasses import dataclass

from botorch_bed.acquisition import qSeparation
from botorch_bed.acquisition.task import Task
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator
from botorch_bed.critics.emulator.first_fit import anywhere, first_fit
from botorch_bed.critics.regression.learner import outgrows_network
from botorch_bed.methods.base import Found, random_starts, run
from botorch_bed.methods.recipes import EmulatorDesign
from botorch_bed.optim import Exchange

_RUNS, _ROWS_PER_RUN, _SINGLE_ROW_RUNS = 16_000, 48, 200_000
_FEW_ROWS = 2
# A row or two at a time means many rounds, each of which must be quick.
_QUICK = EmulatorDesign(
    num_draws=256, num_anchors=96, optimizer=Exchange(num_restarts=1, num_steps=4)
)


@dataclass(frozen=True)
class ReusedEmulator:
    """Trains one emulator of the whole space, after which designing runs no simulations."""

    method: EmulatorDesign

    @staticmethod
    def applies(task: Task) -> bool:
        """A run of one row has nothing to be coupled with, so it needs no promise."""
        return task.model.independent or task.q == 1 or _usable(task) is not None

    @staticmethod
    def is_best(task: Task) -> bool:
        """Whether "auto" should use it. A regression is refitted sooner than a network learns."""
        simulator = task.runner.simulator
        if simulator.num_outcomes is None:
            task.runner.run(task.model.prior.sample(1, task.seed), task.space.sample(task.q, 0), 0)
        return not outgrows_network(task.model.prior, task.runner)

    def search(self, task: Task) -> Found:
        method = _QUICK if task.q - len(task.space.fixed) <= _FEW_ROWS else self.method
        acquisition = qSeparation(
            task.model,
            emulator=_usable(task) or self._train(task),
            num_draws=method.num_draws,
            num_anchors=method.num_anchors,
            efforts=(1.0,) if method is _QUICK else (1.0, 2.0),
            tests_rows=False,
            seed=task.seed,
        )
        found = run("emulator", acquisition, method.optimizer, task, random_starts(task, 1))
        return found._replace(method="emulator")

    def _train(self, task: Task) -> Emulator:
        model, runner, seed = task.model, task.runner, split_seed(task.seed, "lasting")
        prior = getattr(model.prior, "base", model.prior)
        model.replace(prior=prior).check(runner, task.space.sample(task.q, seed), seed)
        task.is_independent()
        length = task.q
        count = task.budget(
            _RUNS if model.independent or not model.simulator.vectorized else _SINGLE_ROW_RUNS
        )
        if model.independent:
            length = (
                _ROWS_PER_RUN if runner.max_simulations is None else min(task.q, 4 * _ROWS_PER_RUN)
            )
        keep = self.method.emulator.max_measurements
        return first_fit(
            runner,
            prior,
            task.space,
            anywhere(task.space),
            count=min(count, keep),
            rows_per_run=length,
            keep=keep,
            num_steps=self.method.emulator.num_training_steps,
            seed=seed,
            explored=True,
        )


def _usable(task: Task) -> Emulator | None:
    kept = task.model.surrogate_for(task.space, task.q)
    return kept if isinstance(kept, Emulator) else None
