"""The gain on pk when outcomes, parameters or designs are rescaled or offset."""

import numpy as np
import torch
import typer
from torch import Tensor
from torch.distributions import AffineTransform, LogNormal, TransformedDistribution

import botorch_bed as bed
from botorch_bed.benchmark import gain, true_eig
from botorch_bed.problems import pk

Change = tuple[float, float]
SAME: Change = (1.0, 0.0)


def gain_in_units(outcomes: Change, parameters: Change, designs: Change, seed: int) -> float | None:
    """Each change is a scale and an offset."""
    plain = pk().model.simulator

    def undo(values: Tensor, change: Change) -> Tensor:
        return (values - change[1]) / change[0]

    def simulator(theta: Tensor, design: Tensor, rng: np.random.Generator) -> Tensor:
        y = plain(undo(theta, parameters), undo(design, designs), int(rng.integers(2**62)))
        return y * outcomes[0] + outcomes[1]

    medians = torch.tensor([20.0, 1.0, 0.1], dtype=torch.float64)
    prior = TransformedDistribution(
        LogNormal(medians.log(), 0.05**0.5), AffineTransform(*parameters[::-1])
    )
    bounds = np.array([[0.0], [24.0]]) * designs[0] + designs[1]
    model = bed.SimulatorModel(simulator, prior).as_black_box()
    result = bed.optimize_design(model, bounds, 10, seed=seed, progress=False)
    return gain("pk", 10, true_eig("pk", undo(result.design, designs).clamp(0, 24)))


def main(seed: int = 0) -> None:
    tiny, huge, far = (1e-12, 0.0), (1e9, 0.0), (1.0, 1e6)
    # Between them, the last three give each kind of quantity each change.
    for changes in ((SAME, SAME, SAME), (tiny, huge, far), (huge, far, tiny), (far, tiny, huge)):
        print(f"outcomes, parameters, designs {changes}: gain {gain_in_units(*changes, seed):.3f}")


if __name__ == "__main__":
    typer.run(main)
