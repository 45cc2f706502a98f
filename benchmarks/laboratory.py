"""The laboratory problems: designs, bounds and posteriors, each against the exact answer."""

import resource
import time
from itertools import product

import numpy as np
import typer
from scipy import stats

import botorch_bed as bed
from botorch_bed.benchmark.laboratory import Truth
from botorch_bed.benchmark.truth import LABORATORY_EIG, gain, true_eig
from botorch_bed.problems.laboratory import LABORATORY

LEVELS = np.array([0.05, 0.95])


def intervals(result: bed.DesignResult, name: str, count: int, seed: int) -> np.ndarray:
    """For each experiment and parameter: whether ours covers, whether the exact one does, and the
    ratio of their widths."""
    truth, found = Truth(name, result.design.numpy()), []
    rng = np.random.default_rng(seed)
    for index, z in enumerate(stats.norm.rvs(size=(count, truth.dim), random_state=rng)):
        theta = truth.theta(z)
        y = result.model.simulate(theta, result.design, seed=1000 * seed + index)
        ours = result.posterior(y, seed=index).summary()[["5%", "95%"]].to_numpy().T
        draws, weights = truth.draws(z, y.numpy())
        exact = np.quantile(truth.theta(draws), LEVELS, 0, weights=weights, method="inverted_cdf")
        covers = [(low <= theta) & (theta <= high) for low, high in (ours, exact)]
        found.append([*covers, np.diff(ours, axis=0)[0] / np.diff(exact, axis=0)[0]])
    return np.array(found)


def main(
    names: list[str],
    max_simulations: int = 2000,
    seeds: str = "0,1,2",
    long_runs: bool = True,
    declared_noise: bool = False,
    experiments: int = 0,
) -> None:
    """Without `long_runs`, the models have no rows_per_simulation."""
    for name, seed in product(names, map(int, seeds.split(","))):
        problem = LABORATORY[name](**({"declared_noise": True} if declared_noise else {}))
        model, (q,) = problem.model, LABORATORY_EIG[name]
        if not long_runs:
            model = model.replace(simulator=model.simulator.replace(rows_per_simulation=1))
        began = time.process_time()
        result = bed.optimize_design(
            model, problem.space, q, max_simulations=max_simulations, seed=seed, progress=False
        )
        seconds, memory = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF)
        eig = true_eig(name, result.design)
        print(
            f"{name} seed {seed}, {result.method}: gain {gain(name, q, eig):.2f}, true EIG "
            f"{eig:.2f}, {result.eig}, {result.num_simulations:,} simulations, "
            f"{seconds:.1f} CPU s, {memory.ru_maxrss // 1024} MB",
            flush=True,
        )
        if experiments:
            began = time.process_time()
            ours, exact, width = intervals(result, name, experiments, seed).mean(0)
            print(
                f"  90% intervals cover {ours.mean():.1%} ({ours.min():.1%} to {ours.max():.1%}), "
                f"exact ones {exact.mean():.1%} ({exact.min():.1%} to {exact.max():.1%}); width "
                f"over exact {width.mean():.2f}, at most {width.max():.2f}; "
                f"{(time.process_time() - began) / experiments:.1f} CPU s each",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
