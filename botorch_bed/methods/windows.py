"""Sampling windows: how far each measurement may slip before information is lost."""

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from botorch_bed.acquisition import qLaplace, qRegressedSeparation, qSeparation
from botorch_bed.acquisition.study import StudyCriterion, StudyEmulation, StudyObjective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.emulator import Emulator
from botorch_bed.models.simulators import Runner
from botorch_bed.space.parsing import column_of
from botorch_bed.space.stretching import at_stretched, stretched
from botorch_bed.space.study import Study

if TYPE_CHECKING:
    from botorch_bed.methods.result import DesignResult

Values = Callable[[Tensor], Tensor]  # of `b x S x q x d` studies
_SLIPS = (0.003, 0.007, 0.015, 0.03, 0.05, 0.08, 0.12, 0.17, 0.24, 0.33)  # on the stretched scale
_MOST_MOVED, _NUM_CORNERS, _SIZES = 64, 16, (8, 32)
_SHARES = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 0.0)


@torch.no_grad()
def sampling_windows(result: "DesignResult", loss: float, variable: str | None) -> pd.DataFrame:
    """Each distinct row gets an equal part of the loss. All shrink until their ends keep to it."""
    space, study = result.space, result.study or Study((1,))
    if not (isinstance(loss, Real) and 0 < loss < 1):
        raise InputError(
            f"Expected loss to be a share between 0 and 1, such as 0.02, not {loss!r}."
        )
    smooth = (space.continuous & ~space.is_per_run).nonzero()[:, 0].tolist()
    column = (
        next(iter(smooth), -1) if variable is None else column_of(variable, space.names, "variable")
    )
    if column not in smooth:
        choices = [space.names[j] for j in smooth]
        raise InputError(f"Windows are for a variable that can slip in a run. Those are {choices}.")
    plan = result.schedules.to("cpu", torch.float64)
    schedules = study.schedules_from(plan)
    labels = torch.arange(len(schedules)).double()[:, None, None].expand(-1, plan.shape[1], 1)
    rows, which = torch.cat([labels, schedules], 2).flatten(0, 1).unique(dim=0, return_inverse=True)
    rows, which = rows[:, 1:], which.view(schedules.shape[:2])
    if len(rows) > _MOST_MOVED:
        raise InputError(f"Windows are for up to {_MOST_MOVED} distinct rows, not {len(rows)}.")
    slips = torch.tensor([0.0, *_SLIPS]) * torch.tensor([[-1.0], [1.0]])
    places = stretched(space, rows) + slips[..., None, None] * torch.eye(space.dim)[column]
    levels = at_stretched(space, places)[..., column]  # sides x slips x rows
    levels[:, 0] = rows[:, column]

    def moved(values: Tensor) -> Tensor:
        """Studies whose distinct rows have these `b x R` values."""
        return schedules.where(torch.arange(space.dim) != column, values[:, which, None])

    values_of = _values_of(result, study)
    alone = levels[..., None].where(torch.eye(len(rows), dtype=torch.bool), rows[:, column])
    values = values_of(moved(alone.flatten(0, 2))).view_as(levels)
    drops = (values[:, :1] - values).cummax(1).values
    allowed, rng = loss * result.eig.value, generator(result.seed, "corners")
    ends = torch.stack([_reach(levels, drops, share * allowed / len(rows)) for share in _SHARES])
    sides = torch.randint(2, (_NUM_CORNERS, len(rows)), generator=rng)
    sides[:2] = torch.tensor([[0], [1]])
    corners = ends[:, sides, torch.arange(len(rows))]
    values = values_of(moved(corners.flatten(0, 1))).view(len(_SHARES), -1).amin(1)
    widest = ends[int((values[-1] - values <= allowed).nonzero()[0])]
    low, high = widest[:, which[study.schedule_of_group]].flatten(1)
    name, group = space.names[column], torch.arange(len(plan)).repeat_interleave(plan.shape[1])
    table = pd.DataFrame(space.labels(plan.flatten(0, 1)), columns=list(space.names))
    # Given values differ between the runs of a group, which share their windows.
    table = table.drop(columns=[space.names[j] for j in study.given_columns])
    table.insert(0, "group", group.numpy(), allow_duplicates=True)
    return table.assign(**{f"{name} from": low.numpy(), f"{name} to": high.numpy()})


def _reach(levels: Tensor, drops: Tensor, allowed: float) -> Tensor:
    """`2 x R`: the levels at which the drops pass what is allowed."""
    inner = ((drops <= allowed).sum(1, keepdim=True) - 1).clamp_max(levels.shape[1] - 2)
    (near, far), (least, most) = (
        (v.gather(1, inner), v.gather(1, inner + 1)) for v in (levels, drops)
    )
    shares = ((allowed - least) / (most - least)).nan_to_num(1.0).clamp(0.0, 1.0) * (allowed > 0)
    return near.lerp(far, shares.double())[:, 0].where(torch.tensor(allowed > 0), levels[:, 0])


def _values_of(result: "DesignResult", study: Study) -> Values:
    """By the result's own emulator if that knows the whole space, and otherwise by new runs."""
    model, critic, q = result.model, result.critic, result.schedules.shape[1]
    seed = split_seed(result.seed, "windows")
    task = Task(model, result.space, q, Runner(model.simulator, q), seed, study=study)
    if not (isinstance(critic, RunSurrogate) and critic.explored):
        acquisition: Values | None = None
        if isinstance(critic, Emulator) and critic.explored:
            acquisition = qSeparation(model, emulator=critic, seed=seed)
        elif result.study is None and task.sharing().is_shared:
            if task.is_independent():
                acquisition = qRegressedSeparation(model, seed=seed)
            elif not task.pilot.rows_share_noise:
                acquisition = qLaplace(model, seed=seed)
        if acquisition is not None:
            return lambda studies: acquisition(studies[:, 0])
        critic = StudyObjective(task, study, StudyEmulation()).emulator
    criterion = StudyCriterion(critic, model, study, _SIZES, seed)
    return lambda studies: criterion.terms(criterion.total(studies)).mean(1)
