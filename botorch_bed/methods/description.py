"""A result in words and small tables."""

from typing import TYPE_CHECKING

import pandas as pd

from botorch_bed.estimators.precision import Precision
from botorch_bed.space.study import Study

if TYPE_CHECKING:
    from botorch_bed.methods.result import DesignResult

_MOST_ROWS = 40


def describe(result: "DesignResult") -> str:
    runs = "" if result.study is None else f" in {result.study.num_runs:,} runs"
    cost = "" if result.cost is None else f", at a cost of {result.cost:g}"
    is_table = result.model.simulator.rows is not None
    source = "an emulator of the table" if is_table else f"{result.num_simulations:,} simulations"
    lines = [
        f"A design of {len(result.design):,} measurements{runs}{cost}, found by the method "
        f"{result.method!r} from {source}.",
        f"Expected information gain: {result.eig}.",
        *(str(remark) for remark in (result.improvement, result.note) if remark),
        "",
        _shown(schedule_table(result), index=False),
    ]
    return "\n".join(
        lines + ([] if result.spreads is None else ["", precision_text(result.spreads)])
    )


def schedule_table(result: "DesignResult") -> pd.DataFrame:
    """The rows of each group's first run, with copies counted."""
    names, sizes = list(result.space.names), result.study.sizes if result.study else ()
    lines: list[list[object]] = []
    for group, schedule in enumerate(result.schedules[:_MOST_ROWS]):
        rows, copies = schedule.unique_consecutive(dim=0, return_counts=True)
        shown = _given_ranges(result.study, group)
        head = [group, sizes[group]] if sizes else []
        pairs = zip(result.space.labels(rows), copies.tolist(), strict=True)
        lines += [[*head, *(shown.get(j, v) for j, v in enumerate(row)), n] for row, n in pairs]
    return pd.DataFrame(lines, columns=[*(["group", "runs"] if sizes else []), *names, "copies"])


def _given_ranges(study: Study | None, group: int) -> dict[int, str]:
    """For each given variable that differs among the group's runs."""
    if study is None or study.given is None:
        return {}
    ends = zip(*study.given[study.group == group].aminmax(dim=0), strict=True)
    return {j: f"{low:.4g} to {high:.4g}" for j, (low, high) in enumerate(ends) if low < high}


def precision_text(precision: Precision) -> str:
    table = precision.frame()
    text = _shown(table.drop(columns="identified"), index=True)
    if not len(stuck := table.index[~table["identified"]]):
        return text
    return (
        f"{text}\nThis design cannot identify {', '.join(stuck)}: it teaches little about each, or "
        "only about a combination with other parameters."
    )


def _shown(table: pd.DataFrame, *, index: bool) -> str:
    return table.to_string(index=index, max_rows=_MOST_ROWS, float_format="{:.4g}".format)
