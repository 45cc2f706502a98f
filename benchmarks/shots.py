"""A qubit in 100 shots: the black-box loop, the same loop told the truth, and a static design."""

import time

import torch
import typer
from torch import Tensor

import botorch_bed as bed
from botorch_bed.benchmark import true_posterior
from botorch_bed.benchmark.likelihoods import Rabi
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.emulator import Emulator
from botorch_bed.problems import rabi

NUM_SHOTS = 100


class ExactEmulator(Emulator):
    """Gives the search the true means and variances in place of learned ones."""

    def geometry(self, warped: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        unit = (self.theta_warp.inverse(warped) - torch.tensor([1.0, -7.0])) / torch.tensor(
            [4.0, 14.0]
        )
        # Rounding to the grid has no slope, so a zero keeps the rows in the graph.
        mean, variance = Rabi(rows.detach()).moments(
            torch.special.ndtri(unit.clamp(1e-9, 1 - 1e-9))
        )
        return (mean - mean.mean() + 0 * rows[:, 0]).float()[..., None], (1 / variance).float()[
            ..., None
        ]


def adaptive(model: bed.SimulatorModel, run: int, seconds: list[float]) -> Tensor:
    problem = rabi()
    loop = bed.DesignLoop(model, problem.space, seed=run)
    for shot in range(NUM_SHOTS):
        began = time.process_time()
        design = loop.ask()
        loop.tell(design, model.simulate(problem.true_theta, design, seed=split_seed(run, shot)))
        seconds.append(time.process_time() - began)
    return torch.tensor(loop.posterior().summary()["mean"].to_numpy())


def main(runs: int = 100, first: int = 0, route: list[str] | None = None) -> None:
    """The routes are black-box, exact and static."""
    problem = rabi()
    for name in route or ["black-box", "exact", "static"]:
        seconds: list[float] = []
        means = []
        if name == "static":
            design = bed.optimize_design(
                problem.model, problem.space, NUM_SHOTS, seed=0, progress=False
            ).design
            for y in problem.model.simulate([problem.true_theta] * runs, design, seed=0):
                theta, weights = true_posterior("rabi", design, y)
                means.append(weights @ theta)
        else:
            model = _prepared(name == "exact")
            means = [adaptive(model, run, seconds) for run in range(first, first + runs)]
            times = torch.tensor(seconds)
            print(
                f"CPU seconds a shot: median {times.median():.3f}, mean {times.mean():.3f}, "
                f"most {times.max():.1f}, {(times > 0.2).double().mean():.1%} over 0.2"
            )
        errors = torch.stack(means) - torch.tensor(problem.true_theta)
        print(
            f"{name}: RMSE {errors.square().mean(0).sqrt().numpy().round(3)}, "
            f"median error {errors.abs().median(0).values.numpy().round(3)}",
            flush=True,
        )


def _prepared(exact: bool) -> bed.SimulatorModel:
    """A model with its emulator trained, which every run shares."""
    problem = rabi(black_box=not exact)
    loop = bed.DesignLoop(
        problem.model, problem.space, seed=0, max_simulations=1000 if exact else None
    )
    loop.ask()
    if exact:
        loop.model.learned[0].__class__ = ExactEmulator
    return loop.model


if __name__ == "__main__":
    typer.run(main)
