"""The layers that take a theta and a row to the numbers that describe its outcomes."""

import torch
from torch import Tensor, nn

from botorch_bed.core.clock import check_time
from botorch_bed.critics.emulator.sine import sine
from botorch_bed.critics.features import num_row_features, row_features
from botorch_bed.space import DesignSpace

# Small chunks stay in the processor's cache, which is several times faster.
_CHUNK = 4096


class Trunk(nn.Module):
    """A part of a surrogate, which calls `add_layers` when it is made."""

    space: DesignSpace

    def add_layers(self, num_parameters: int, num_outputs: int) -> None:
        # Deep and narrow learns sooner than wide, so the width is only what the inputs call for.
        width = min(96, max(32, 8 * (num_parameters + self.space.num_features)))
        self.from_theta = nn.Linear(num_parameters, 2 * width)
        self.from_row = nn.Linear(num_row_features(self.space), 2 * width)
        self.hidden = nn.ModuleList([nn.Linear(width, width) for _ in range(3)])
        self.output = nn.Linear(width, num_outputs)
        with torch.no_grad():
            # Starting smooth in theta helps when there are few distinct thetas to learn from.
            self.from_theta.weight.mul_(0.5)
            self.output.weight.mul_(0.1)
            self.output.bias.zero_()

    def on_grid(self, warped: Tensor, rows: Tensor) -> Tensor:
        """Outputs for every warped theta (`... x p`) with every row: `outputs x ... x rows`."""
        from_row = self.from_row(row_features(self.space, rows))
        from_theta = self.from_theta(warped.reshape(-1, 1, warped.shape[-1]))
        blocks = from_theta.split(max(1, _CHUNK // len(rows)))
        outputs = torch.cat([self.outputs(block, from_row) for block in blocks], 1)
        return outputs.reshape(-1, *warped.shape[:-1], len(rows))

    def outputs(self, from_theta: Tensor, from_row: Tensor) -> Tensor:
        check_time()
        (theta_sum, theta_factor), (row_sum, row_factor) = (
            from_theta.chunk(2, -1),
            from_row.chunk(2, -1),
        )
        # Most models multiply theta by the design, and sums learn a product slowly.
        state = torch.addcmul(sine(theta_sum + row_sum), theta_factor, row_factor)
        # Sines learn oscillating responses sooner than other activations, smooth ones as soon.
        for layer in self.hidden:
            state = state + sine(layer(state))
        flat = torch.addmm(self.output.bias[:, None], self.output.weight, state.flatten(0, -2).T)
        return flat.reshape(-1, *state.shape[:-1])
