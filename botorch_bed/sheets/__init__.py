"""The file that goes to the lab with a design, and comes back with the outcomes."""

from botorch_bed.sheets.account import Reading
from botorch_bed.sheets.reading import Observations, read_design, read_observations
from botorch_bed.sheets.writing import check_replaceable, write_design

__all__ = [
    "Observations",
    "Reading",
    "check_replaceable",
    "read_design",
    "read_observations",
    "write_design",
]
