"""Is the design that was found better than the user's own, and by how much?"""

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.acquisition.study import StudyCriterion
from botorch_bed.acquisition.task import Task
from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import Surrogate
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.estimators.assessment import Assessment, assess
from botorch_bed.methods.base import Found

KEPT_SHARE = 0.4  # of a limited budget, for judging the start as well as the design
_SURE = 2.0  # standard errors
_EMULATOR_ERROR = 0.003  # of a study's value, in a difference between two designs
_SIZES = 32, 16


@dataclass(frozen=True)
class Improvement:
    """How many more `nats` the design teaches than the start did.

    With `share_saved` fewer measurements or runs, it would teach about as much as the start.
    """

    nats: Estimate
    share_saved: float

    def __str__(self) -> str:
        if not self.nats.value:
            return "No design was clearly better than the start, so this is the start."
        return (
            f"It teaches {self.nats.value:.2f} ± {self.nats.stderr:.2f} nats more than the start, "
            f"and would match it with about {self.share_saved:.0%} fewer measurements (in a study, "
            "fewer runs)."
        )


NO_IMPROVEMENT = Improvement(Estimate(0.0, 0.0, "point"), 0.0)


def checked_start(start: ArrayLike, task: Task) -> Tensor:
    """As the search holds a design: for a study, `num_schedules x q x d`."""
    space, study, given = task.space, task.study, as_float64(start, "start")
    schedules = given if given.ndim == 3 else as_design(given, space.dim)[None]
    size = 1 if study is None else len(study.sizes)
    has_length = schedules.shape[1] == task.q or (task.cost and schedules.shape[1] < task.q)
    if len(schedules) not in (1, size) or schedules.shape[2] != space.dim or not has_length:
        each = "" if study is None else f", for one run or for each of {size} groups"
        fix = "Set q to its number of rows."
        if schedules.shape[2] != space.dim:
            fix = "Give a column for each variable, even one whose values come from given=."
        raise InputError(
            f"Expected start to have {task.q} rows of {list(space.names)}{each}, but got shape "
            f"{tuple(given.shape)}. {fix}"
        )
    for rows in schedules.unique(dim=0):
        if not space.is_feasible(rows):
            raise InputError(
                f"The start {rows[:10].tolist()} breaks a bound or a rule of {space}. The "
                f"nearest that does not is {space.project(rows)[:10].tolist()}."
            )
    design = schedules[0]
    if study is not None:
        by_group = schedules.expand(size, -1, -1)
        design = study.schedules_from(by_group)
        if not torch.equal(design[study.schedule_of_group], by_group):
            raise InputError(
                f"A study has at most {len(design)} schedules, which neighbouring groups share. "
                "Merge the groups that have the same schedule in the start."
            )
    if task.cost is not None and not task.affords(design):
        raise InputError(
            f"The start costs {task.cost_of(design):g}, but max_cost is {task.cost.most:g}."
        )
    return design


def judged(task: Task, found: Found, *, stops_early: bool = True) -> Assessment:
    model, runner, design = task.model, task.runner, task.design_of(found.design)
    options = {"is_study": task.study is not None, "stops_early": stops_early}
    return assess(model, design, found.critic, runner, task.reserve, task.seed, **options)


def against_start(task: Task, found: Found) -> tuple[Found, Assessment, Improvement]:
    """The start, unless the design is better beyond doubt."""
    assert task.start is not None
    start, critic = Found(task.start, "start"), found.critic
    if task.study is not None and isinstance(critic, RunSurrogate):
        start, lead = start._replace(critic=critic), _lead_of_study(task, critic, found.design)
        if lead.value <= _SURE * lead.stderr:
            return start, judged(task, start), NO_IMPROVEMENT
        ours = judged(task, found)
    elif task.study is not None:
        return start, judged(task, start), NO_IMPROVEMENT
    else:
        if isinstance(critic, Surrogate) and critic.explored and not task.pilot.rows_disturb:
            start = start._replace(critic=critic)
        with task.runner.keeping(int(KEPT_SHARE * (task.runner.max_simulations or 0))):
            ours = judged(task, found, stops_early=False)
        theirs = judged(task, start, stops_early=False)
        assert ours.terms is not None and theirs.terms is not None
        lead = Estimate.from_difference(ours.terms, theirs.terms)
        if not lead.value > _SURE * lead.stderr:
            return start, theirs, NO_IMPROVEMENT
    share = 1 - ours.precision.share_for(lead.value) if ours.precision else torch.nan
    return found, ours, Improvement(lead, share)


@torch.no_grad()
def _lead_of_study(task: Task, emulator: RunSurrogate, design: Tensor) -> Estimate:
    """By the emulator, since fresh studies are too few to show a small difference."""
    assert task.study is not None and task.start is not None
    seed = split_seed(task.seed, "against the start")
    criterion = StudyCriterion(emulator, task.model, task.study, _SIZES, seed)
    ours, theirs = (criterion.terms(criterion.total(own[None]))[0] for own in (design, task.start))
    lead = Estimate.from_difference(ours, theirs)
    return Estimate(lead.value, max(lead.stderr, _EMULATOR_ERROR * ours.mean().item()), "point")
