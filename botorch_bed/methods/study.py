"""Methods for studies of several runs, and for designs under a cost."""

from contextlib import suppress
from dataclasses import dataclass

import torch

from botorch_bed.acquisition import qSeparation
from botorch_bed.acquisition.base import DesignAcquisition, UnsuitedError
from botorch_bed.acquisition.regressed import Survey, covers_space, qRegressedSeparation
from botorch_bed.acquisition.study import StudyEmulation, StudyObjective
from botorch_bed.acquisition.task import Task
from botorch_bed.critics.regression.learner import outgrows_network
from botorch_bed.methods.base import Found, best_and_compared
from botorch_bed.optim.blocks import sorted_design
from botorch_bed.optim.schedules import ScheduleSearch
from botorch_bed.optim.spending import Spending
from botorch_bed.space.study import Study


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """Learns one run, adds up the runs' Fisher information, and moves each group's rows."""

    emulator: StudyEmulation = StudyEmulation()
    optimizer: ScheduleSearch = ScheduleSearch()

    @torch.no_grad()
    def search(self, task: Task) -> Found:
        task.begin("study")
        task.study = task.study or Study((1,))
        objective = StudyObjective(task, task.study, self.emulator)
        schedules = self.optimizer.improve(objective)
        if task.compares and task.cost is None:
            best_and_compared(objective, schedules[None])
        if not objective.is_driven:
            ordered = torch.stack([sorted_design(task.space, own) for own in schedules])
            schedules = ordered if task.affords(ordered) else schedules
        return Found(schedules, "study", objective.emulator)


@dataclass(frozen=True, kw_only=True)
class CostedDesign:
    """Buys independent rows under a cost, by a regression if one suits and else by an emulator."""

    optimizer: Spending = Spending()

    def search(self, task: Task) -> Found:
        model, is_large = task.model, outgrows_network(task.model.prior, task.runner)
        is_shared = task.sharing().is_shared and not model.prior.listed.any()
        if is_large or (is_shared and covers_space(task, Survey())):
            with suppress(UnsuitedError):
                regressed = qRegressedSeparation(model, gives_up=not is_large, seed=task.seed)
                return self._run("regression", regressed, task)
        return self._run("emulator", qSeparation(model, seed=task.seed), task)

    @torch.no_grad()
    def _run(self, name: str, acquisition: DesignAcquisition, task: Task) -> Found:
        task.begin(name)
        start = task.plain_design()
        objective = acquisition.objective(task, start[None], 1)
        design = self.optimizer.improve(objective, start)
        objective.must_restart(design)
        return Found(design, name, objective.settle(design))
