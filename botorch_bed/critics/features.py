"""Design rows as inputs to a network."""

import torch
from torch import Tensor

from botorch_bed.space import DesignSpace

_EDGE = 0.01


def num_row_features(space: DesignSpace) -> int:
    return space.num_features + 2 * space.dim


def row_features(space: DesignSpace, rows: Tensor) -> Tensor:
    """Float32 features of about unit size.

    Logarithms of the distance to each bound are among them, since responses to a time or a dose
    often change fastest just beside one.
    """
    unit = space.to_unit(rows).clamp(0.0, 1.0)
    edges = (torch.cat([unit, 1 - unit], -1) + _EDGE).log() + 1
    return torch.cat([(space.features(rows) - 0.5) * 3.5, edges], -1).float()
