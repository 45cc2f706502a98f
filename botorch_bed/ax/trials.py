"""Reading an experiment's trials as runs of the simulator.

Ax's own pending points merge repeats and include abandoned trials, so the trials are read directly.
"""

import difflib
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from ax.core.base_trial import BaseTrial
from ax.core.data import Data
from ax.core.experiment import Experiment

from botorch_bed.ax.columns import Columns
from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.space import Design

LABEL = "botorch_bed"


class Measurement(NamedTuple):
    """One arm of one trial. In `y`, None was not measured, and NaN is a failure that counts."""

    trial: int
    arm: str
    row: tuple[float, ...]
    y: tuple[float | None, ...]
    pending: bool
    study_run: int | None = None  # its run, if that is one of a study

    @property
    def has_data(self) -> bool:
        return any(value is not None for value in self.y)


Run = tuple[Measurement, ...]


def label_of(trial: BaseTrial) -> Mapping[str, Any]:
    """The number of the run that a trial belongs to, and more, if this library made the trial.

    It travels as candidate metadata, which Ax's SQL storage keeps where it drops `gen_metadata`.
    """
    for generator_run in trial.generator_runs:
        for metadata in (generator_run.candidate_metadata_by_arm_signature or {}).values():
            if metadata and LABEL in metadata:
                return metadata[LABEL]
    return {}


def next_run_number(experiment: Experiment) -> int:
    return 1 + max((label_of(t).get("run", -1) for t in experiment.trials.values()), default=-1)


def read_runs(
    experiment: Experiment, data: Data, columns: Columns, outcomes: Sequence[str], can_fail: bool
) -> list[Run]:
    """The trials of each ask, in order. A trial from elsewhere is a run of its own."""
    values: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for entry in data.df.itertuples():
        values[entry.trial_index, entry.arm_name][entry.metric_name] = entry.mean
    runs: dict[tuple[str, int], list[Measurement]] = defaultdict(list)
    blank = []
    for index, trial in sorted(experiment.trials.items()):
        label, status = label_of(trial), trial.status
        abandoned = {arm.name for arm in trial.abandoned_arms}
        for arm in trial.arms:
            y: tuple[float | None, ...] = (None,) * len(outcomes)
            if status.is_completed and arm.name not in abandoned:
                reported = values[index, arm.name]
                _check_names(index, reported, outcomes, ours=bool(label))
                y = tuple(_outcome(index, name, reported, can_fail) for name in outcomes)
                blank += [index] if all(value is None for value in y) else []
            elif status.is_failed and can_fail and arm.name not in abandoned:
                y = (math.nan,) * len(outcomes)
            pending = not status.is_terminal and arm.name not in abandoned
            runs[("run", label["run"]) if label else ("trial", index)].append(
                Measurement(
                    index, arm.name, columns.row(arm.parameters), y, pending, label.get("study_run")
                )
            )
    if blank:
        warnings.warn(
            f"Trials {blank} are completed but have no value for {list(outcomes)}, so they teach "
            "nothing. If they were measured, add the values with attach_data.",
            BedWarning,
            stacklevel=2,
        )
    return [tuple(run) for run in runs.values()]


def design_of(rows: Sequence[tuple[int, Sequence[float]]], dim: int) -> Design:
    """From pairs of a run and a row."""
    values = torch.tensor([row for _, row in rows], dtype=torch.float64).reshape(-1, dim)
    return Design(values, torch.tensor([run for run, _ in rows], dtype=torch.long))


def check_finite(index: int, name: str, value: float) -> None:
    if math.isinf(value):
        raise InputError(
            f"Expected a finite {name!r} for trial {index}, but got {value}. Give the right "
            "value to complete_trial or attach_data, or NaN if there is none."
        )


def _outcome(index: int, name: str, reported: Mapping[str, float], can_fail: bool) -> float | None:
    if name not in reported:
        return None
    check_finite(index, name, reported[name])
    if math.isnan(reported[name]):
        # Tuples compare by identity first, so this one NaN lets unchanged data compare equal.
        return math.nan if can_fail else None
    return reported[name]


def _check_names(
    index: int, reported: Mapping[str, float], outcomes: Sequence[str], *, ours: bool
) -> None:
    """Ax takes a misspelt outcome for a new metric, which would leave the posterior unchanged."""
    others = {name.lower(): name for name in reported if name not in outcomes}
    missing = [name for name in outcomes if name not in reported]
    for name in missing if others else ():
        alike = difflib.get_close_matches(name.lower(), others, cutoff=0.8)
        if alike or (ours and len(missing) == len(outcomes)):
            raise InputError(
                f"Trial {index} has data for {list(others.values())}, but none for the outcome "
                f"{name!r}. If it is misspelt, call attach_data({index}, {{{name!r}: ...}}); "
                "give NaN if it has no value."
            )
