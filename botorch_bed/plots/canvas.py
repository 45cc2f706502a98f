"""What all the figures share: their panels, their colours, and names that stay text."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#d95f02", "#8c8c8c"


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=120, layout="constrained")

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
    """A figure of `count` panels, each of about this size in inches."""
    num_columns = count if count <= 4 else math.ceil(math.sqrt(count))
    num_rows = math.ceil(count / num_columns)
    figure = Plot(max(6.0, width * num_columns), height * num_rows + 0.5)
    return figure, [figure.panel(num_rows, num_columns, index) for index in range(count)]


def add_legend(figure: Figure, axes: Axes) -> None:
    """The legend of one panel, below them all, where it hides nothing."""
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)


def literal(name: object) -> str:
    """A user's name, which Matplotlib would otherwise read as a formula between dollar signs."""
    return str(name).replace("$", r"\$")
