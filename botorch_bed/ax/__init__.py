"""Information-based design in Ax. Needs the extra `ax`.

Importing this also makes Ax's JSON and SQL storage keep observations exact; see `storage`.
"""

from botorch_bed.ax.analysis import PosteriorSummary
from botorch_bed.ax.client import DesignClient
from botorch_bed.ax.modular import mutual_information_spec
from botorch_bed.ax.node import DesignNode
from botorch_bed.ax.storage import register_with_ax, restore_model, save_client

register_with_ax()

__all__ = [
    "DesignClient",
    "DesignNode",
    "PosteriorSummary",
    "mutual_information_spec",
    "restore_model",
    "save_client",
]
