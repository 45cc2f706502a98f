"""Black-box posteriors of a linear-Gaussian model, with observations together and one by one."""

import time

import torch
import typer

from botorch_bed.benchmark.coupled import LinearGaussian, quadratic, white
from botorch_bed.core.seeding import generator
from botorch_bed.model import SimulatorModel

SIZES = (1, 10, 200)


def main(seed: int = 0) -> None:
    problem = LinearGaussian(quadratic, white)
    prior = problem.model(independent=True)
    x = torch.rand(max(SIZES), 1, dtype=torch.float64, generator=generator(seed))
    y = prior.simulate(prior.sample_parameters(1, seed=seed)[0], x, seed=seed)

    def report(route: str, model: SimulatorModel, count: int, began: float) -> None:
        mean, covariance = problem.posterior(x[:count], y[:count])
        draws, sd = model.sample_parameters(50_000, seed=0), covariance.diag().sqrt()
        shift, stretch = (
            ((draws.mean(0) - mean) / sd).abs().max(),
            (draws.std(0) / sd - 1).abs().max(),
        )
        print(
            f"{count} {route}: mean off by {shift:.2f} sd, sd by {stretch:.0%}, "
            f"{time.process_time() - began:.0f} CPU seconds"
        )

    for count in SIZES:
        began = time.process_time()
        report(
            "together",
            prior.condition_on_observations(x[:count], y[:count], seed=seed),
            count,
            began,
        )
    model, began = prior, time.process_time()
    for index in range(max(SIZES)):
        model = model.condition_on_observations(x[index], y[index], seed=seed + index)
        if index + 1 in SIZES:
            report("one by one", model, index + 1, began)


if __name__ == "__main__":
    typer.run(main)
