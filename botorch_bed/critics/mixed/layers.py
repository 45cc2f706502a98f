"""A run's state and a row's basis, whose products are the mean and the log sd of its outcomes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from botorch_bed.critics.emulator.sine import sine

WIDTH = 32
_BEND = 0.3  # the trend starts nearly straight
_BASIS_RATE = 0.3
_NOISE_RATE = 0.3  # beside that of the means, which should explain what they can first


class Residual(nn.Module):
    def __init__(self, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList([nn.Linear(WIDTH, WIDTH) for _ in range(2)])

    def forward(self, inputs: Tensor) -> Tensor:
        state = self.activation(inputs)
        for layer in self.layers:
            state = state + self.activation(layer(state))
        return state


class RowBasis(nn.Module):
    def __init__(self, num_features: int, num_outcomes: int) -> None:
        super().__init__()
        self.first, self.hidden = nn.Linear(num_features, WIDTH), Residual(sine)
        self.last = nn.Linear(WIDTH, 2 * num_outcomes * WIDTH)
        with torch.no_grad():
            torch._foreach_mul_(list(self.last.parameters()), 0.1)

    def forward(self, features: Tensor) -> Tensor:
        """`G x m x 2 x WIDTH`, for G rows."""
        basis = self.last(self.hidden(self.first(features))).unflatten(1, (-1, 2, WIDTH))
        return _BASIS_RATE * basis * torch.tensor([[1.0], [_NOISE_RATE]])


class Trend(nn.Module):
    """Each value's mean and spread given theta alone, as if a run's rows shared nothing."""

    def __init__(self, num_inputs: int, num_features: int, num_outcomes: int) -> None:
        super().__init__()
        self.first, self.hidden = nn.Linear(num_inputs, WIDTH), Residual(nn.functional.silu)
        self.straight = nn.Linear(num_inputs, WIDTH)
        self.basis = RowBasis(num_features, num_outcomes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.straight(inputs) + self.hidden(_BEND * self.first(inputs))
