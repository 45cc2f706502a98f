"""The default method, which chooses among the others by what pilot runs find."""

import time
from contextlib import suppress
from dataclasses import dataclass

from botorch_bed.acquisition.base import UnsuitedError
from botorch_bed.acquisition.regressed import covers_space
from botorch_bed.acquisition.task import UNLIMITED, Task
from botorch_bed.core.clock import cut_short, seconds_left
from botorch_bed.critics.regression.learner import outgrows_network
from botorch_bed.methods.base import Found
from botorch_bed.methods.recipes import (
    COUPLED_SHARE,
    SAGABED,
    CoupledDesign,
    EmulatorDesign,
    LaplaceDesign,
    LikelihoodDesign,
    RegressionDesign,
)
from botorch_bed.methods.study import CostedDesign, StudyDesign

# Of the time that the emulator's start took. With less, a half-trained critic would spoil it.
_TIME_TO_CLIMB = 2.0
_FEWEST_FOR_A_START = 5000  # simulations
_UNPROMISED_SHARE = 2 / 3  # of a limited budget, for an emulator whose rows may yet prove coupled
_FEW_ROWS = _FEW_VARIABLES = 3
_MOST_APART = 40  # rows that may not repeat: more leave too few candidates free


@dataclass(frozen=True, kw_only=True)
class Auto:
    """The likelihood if there is one, and otherwise the quickest method that the simulator allows.

    Independent rows get a `regression` if seeds share noise, and otherwise an `emulator`. Coupled
    rows get an emulator of `whole_runs` if their noise is about normal, and otherwise `coupled`.
    `laplace` serves designs of many variables, and rows that drive the system, if seeds share
    noise. Those three are passed over if they are `None`. Several runs make a `study`, and so do
    coupled rows under a cost; independent ones are then `costed`.
    """

    likelihood: LikelihoodDesign = LikelihoodDesign()
    emulator: EmulatorDesign = EmulatorDesign()
    coupled: SAGABED = SAGABED(emulator=None, num_restarts=3)
    regression: RegressionDesign | None = RegressionDesign()
    laplace: LaplaceDesign | None = LaplaceDesign()
    whole_runs: CoupledDesign | None = CoupledDesign()
    study: StudyDesign = StudyDesign()
    costed: CostedDesign = CostedDesign()

    def search(self, task: Task) -> Found:
        if task.study is not None or (task.cost is not None and not task.is_independent()):
            return self.study.search(task)
        if task.cost is not None:
            return self.costed.search(task)
        if task.model.free_likelihood is not None:
            start = self._by_differences(task) if self._is_large(task) else None
            return self.likelihood.search(task, start)
        starts = []
        if self.whole_runs is None or not self.whole_runs.is_trained(task):
            if task.is_independent():
                share = 1.0 if task.model.independent else _UNPROMISED_SHARE
                starts = [
                    self._by_differences(task)
                    or self.emulator.explore(task, share=share, tested=True)
                ]
                if task.is_independent():
                    return starts[0]
            elif found := self._by_differences(task):
                return found
        with suppress(UnsuitedError):
            if self.whole_runs is not None:
                found = self.whole_runs.search(task, *starts, gives_up=True)
                if found.critic is not None:
                    return found
                starts = [found]
        if not starts and task.budget(UNLIMITED) >= _FEWEST_FOR_A_START:
            starts = [self.emulator.explore(task, share=COUPLED_SHARE, num_rounds=1)]
        if starts and seconds_left() < _TIME_TO_CLIMB * (time.perf_counter() - task.began):
            cut_short()
            return starts[0]
        even = Found(task.space.evenly_spaced(task.q), "even")
        return self.coupled.recipe().search(task, *starts, even)

    def _is_large(self, task: Task) -> bool:
        return outgrows_network(task.model.prior, task.runner)

    def _by_differences(self, task: Task) -> Found | None:
        """The design from runs that share their noise, unless a network would do better."""
        is_large, is_by_row = self._is_large(task), task.is_independent()
        if task.pilot.rows_share_noise or (task.model.prior.listed.any() and not is_large):
            return None
        is_shared, suits_survey = task.sharing().is_shared, is_by_row and self._suits_survey(task)
        with suppress(UnsuitedError):
            if (
                self.laplace
                and not suits_survey
                and (is_large or not is_by_row or _is_sparse(task))
            ):
                return self.laplace.search(task, gives_up=not is_large)
        with suppress(UnsuitedError):
            if self.regression and is_by_row and (is_large or (is_shared and suits_survey)):
                return self.regression.search(task, gives_up=not is_large)
        return None

    def _suits_survey(self, task: Task) -> bool:
        """Candidates cannot follow a total constraint, and must be many to cover the space."""
        if self.regression is None or task.space.couples_rows or _is_sparse(task):
            return False
        if not task.space.allows_repeats and task.q > _MOST_APART and not self._is_large(task):
            return False
        return covers_space(task, self.regression.survey)


def _is_sparse(task: Task) -> bool:
    """A few rows of many variables are hard to find among candidates."""
    return task.space.num_free > _FEW_VARIABLES and task.q - len(task.space.fixed) <= _FEW_ROWS
