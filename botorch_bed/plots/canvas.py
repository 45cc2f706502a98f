"""What all the figures share: their panels, their colours, and names that stay text."""

import io
import math
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#d95f02", "#8c8c8c"
# Beyond this many, panels are small and evenly spaced: fitting their labels takes most of the time.
_MOST_FITTED_PANELS = 16
_SMALL_PANEL, _SMALL_GAP = (2.6, 1.8), (1.3, 0.9)


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=120, layout="constrained")

    @classmethod
    def crowded(cls, num_rows: int, num_columns: int) -> Self:
        """A figure for many small panels, with a gap in inches all round each for its labels."""
        (across, up), (x_gap, y_gap) = _SMALL_PANEL, _SMALL_GAP
        width, height = num_columns * (across + x_gap) + x_gap, num_rows * (up + y_gap) + y_gap
        figure, x, y = cls(width, height), x_gap / width, y_gap / height
        figure.set_layout_engine(None)
        figure.subplots_adjust(x, y, 1 - x, 1 - y, x_gap / across, y_gap / up)
        return figure

    def heading(self, text: str) -> None:
        """A title at the top, however tall the figure is."""
        place = {} if self.get_layout_engine() else {"y": 1 - 0.15 / self.get_figheight()}
        self.suptitle(text, **place)

    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    _repr_png_ = png

    def panel(self, num_rows: int = 1, num_columns: int = 1, index: int = 0) -> Axes:
        """The panel at this place of a grid, counted from 0 along the rows."""
        axes = self.add_subplot(num_rows, num_columns, index + 1)
        axes.spines[["top", "right"]].set_visible(False)
        return axes


def panels(count: int, width: float = 3.4, height: float = 2.8) -> tuple[Plot, list[Axes]]:
    """A figure of `count` panels, each of about this size in inches unless there are many."""
    num_columns = count if count <= 4 else math.ceil(math.sqrt(count))
    num_rows = math.ceil(count / num_columns)
    if count > _MOST_FITTED_PANELS:
        figure = Plot.crowded(num_rows, num_columns)
    else:
        figure = Plot(max(6.0, width * num_columns), height * num_rows + 0.5)
    return figure, [figure.panel(num_rows, num_columns, index) for index in range(count)]


def add_legend(figure: Figure, axes: Axes) -> None:
    """The legend of one panel, below them all, where it hides nothing."""
    handles, labels = axes.get_legend_handles_labels()
    place: Any = "outside lower center" if figure.get_layout_engine() else "lower center"
    figure.legend(handles, labels, loc=place, ncols=4, frameon=False)


def literal(name: object) -> str:
    """A user's name, which Matplotlib would otherwise read as a formula between dollar signs."""
    return str(name).replace("$", r"\$")
