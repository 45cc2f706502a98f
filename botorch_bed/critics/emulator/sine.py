"""The sine, through NumPy, whose float32 kernel is several times faster than torch's on CPUs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class _Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, angles: Tensor) -> Tensor:
        ctx.save_for_backward(angles)
        return torch.from_numpy(np.sin(angles.detach().numpy()))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.from_numpy(np.cos(ctx.saved_tensors[0].detach().numpy())).mul_(gradient)


def sine(angles: Tensor) -> Tensor:
    return _Sine.apply(angles)
