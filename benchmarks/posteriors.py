"""Posteriors beside exact ones: coverage and width, and accuracy at the paper's true thetas."""

import time

import torch
import typer
from torch import Tensor

import botorch_bed as bed
from botorch_bed.benchmark import true_posterior
from botorch_bed.problems import PROBLEMS, Problem


def exact_summary(problem: Problem, design: Tensor, y: Tensor) -> Tensor:
    """Rows of means, sds, and the 5% and 95% points."""
    theta, weights = true_posterior(problem.name, design, y)
    mean, (ordered, order) = weights @ theta, theta.sort(0)
    below = [(weights[order].cumsum(0) < share).sum(0) for share in (0.05, 0.95)]
    spread = (weights @ (theta - mean) ** 2).sqrt()
    return torch.stack([mean, spread, *ordered.gather(0, torch.stack(below))])


def both_summaries(problem: Problem, result: bed.DesignResult, theta: Tensor, seed: int) -> Tensor:
    y = problem.model.simulate(theta, result.design, seed=seed)
    ours = torch.tensor(result.posterior(y).summary()[["mean", "sd", "5%", "95%"]].to_numpy().T)
    return torch.stack([ours, exact_summary(problem, result.design, y)])


def main(
    name: str, q: int = 10, independent: bool = False, seed: int = 0, experiments: int = 200
) -> None:
    problem = PROBLEMS[name](independent=independent)
    result = bed.optimize_design(problem.model, problem.space, q, seed=seed, progress=False)
    for noise in range(3):
        ours, exact = both_summaries(problem, result, torch.tensor(problem.true_theta), noise)
        shift, stretch = (ours[0] - exact[0]) / exact[1], ours[1] / exact[1]
        print(
            f"true theta: mean error / sd {shift.numpy().round(2)}, "
            f"sd ratio {stretch.numpy().round(2)}"
        )
    if experiments:
        truths, began = problem.model.sample_parameters(experiments, seed=seed), time.process_time()
        runs = torch.stack(
            [both_summaries(problem, result, theta, 10 + i) for i, theta in enumerate(truths)]
        )
        low, high = runs[:, :, 2], runs[:, :, 3]
        coverage = ((low < truths[:, None]) & (truths[:, None] < high)).double().mean(0).numpy()
        widths = (high - low).mean(0)
        print(f"90% coverage {coverage[0]} (exact posterior {coverage[1]})")
        print(f"width over exact {(widths[0] / widths[1]).numpy().round(2)}")
        print(f"{(time.process_time() - began) / experiments:.2f} CPU seconds an experiment")


if __name__ == "__main__":
    typer.run(main)
