"""Axes for design variables."""

from typing import Literal

from matplotlib.axes import Axes

from botorch_bed.plots.canvas import literal
from botorch_bed.space import DesignSpace

MOST_LABELS = 25


def label_variable(axes: Axes, side: Literal["x", "y"], space: DesignSpace, column: int) -> None:
    """Give an axis the name, range, scale and labels of a design variable."""
    name = space.names[column]
    axes.set(**{f"{side}label": literal(name)})
    if name in space.log_scale:
        axes.set(**{f"{side}scale": "log"})
    if (labels := space.categories.get(name)) and len(labels) <= MOST_LABELS:
        getattr(axes, f"set_{side}ticks")(range(len(labels)), [literal(text) for text in labels])
    low, high = space.from_unit([[-0.04] * space.dim, [1.04] * space.dim])[:, column].tolist()
    if low < high:
        axes.set(**{f"{side}lim": (low, high)})
