"""Numbers as a terminal shows them."""

import math

import pandas as pd
from torch import Tensor

from botorch_bed.methods.description import schedule_table
from botorch_bed.methods.result import DesignResult
from botorch_bed.space import DesignSpace

_MOST_ROWS = 60


def digits_for(size: float, resolution: float, least: int = 4) -> int:
    """Enough significant digits that a large offset does not hide what varies."""
    if not (size > 0 and resolution > 0):
        return least
    return min(15, max(least, least - 1 + math.ceil(math.log10(size / resolution))))


def design_table(space: DesignSpace, design: Tensor) -> str:
    table = pd.DataFrame(space.labels(design), range(1, len(design) + 1), list(space.names))
    digits = max(digits_for(max(-low, high), high - low) for low, high in space.bounds.T.tolist())
    return table.to_string(max_rows=_MOST_ROWS, float_format=f"{{:.{digits}g}}".format)


def groups_table(result: DesignResult) -> str:
    return schedule_table(result).to_string(index=False, float_format="{:.5g}".format)


def summary_table(summary: pd.DataFrame) -> str:
    rows = {}
    for name, row in summary.iterrows():
        digits = digits_for(abs(row["mean"]), 10 * row["sd"])
        rows[name] = {
            key: f"{value:.{4 if key == 'sd' else digits}g}" for key, value in row.items()
        }
    return pd.DataFrame.from_dict(rows, "index").to_string()
