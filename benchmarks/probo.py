"""Both ProBO routes against random search, at finding the brightest fringe of an interferometer.

Regret is the peak's height less the highest noiseless signal at any measured position.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import wilcoxon
from torch import Tensor
from torch.distributions import Normal, Uniform

from botorch_bed.core.seeding import split_seed
from botorch_bed.model import SimulatorModel
from botorch_bed.probo import Trace, maximize_plain, maximize_with_botorch, random_search

BOUNDS = [[0.0], [10.0]]
NOISE = 0.05
NUM_ROUNDS = 6


def signal(theta: Tensor, design: Tensor) -> Tensor:
    offset = design[:, 0] - theta[:, :1]
    return theta[:, 1:] * torch.cos(math.tau * offset / 0.8) * torch.exp(-((offset / 2.5) ** 2))


def fringes() -> SimulatorModel:
    return SimulatorModel(
        lambda theta, design: Normal(signal(theta, design), NOISE).rsample(),
        {"centre": Uniform(2.0, 8.0), "height": Uniform(0.5, 1.5)},
        log_likelihood=lambda y, theta, design: Normal(signal(theta, design), NOISE).log_prob(y),
        independent=True,
    )


def regret(route: Callable[..., Trace], model: SimulatorModel, seed: int) -> float:
    truth = model.sample_parameters(1, seed=split_seed(seed, "truth"))
    rng = np.random.default_rng(seed)

    def measure(row: np.ndarray) -> float:
        return rng.normal(signal(truth, torch.from_numpy(row[None])).item(), NOISE)

    trace = route(measure, BOUNDS, num_rounds=NUM_ROUNDS, seed=seed)
    return (truth[0, 1] - signal(truth, trace.design).max()).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-seeds", type=int, default=20)
    seeds, model = range(parser.parse_args().num_seeds), fringes()
    routes: dict[str, Callable[..., Trace]] = {
        "random search": random_search,
        "plain loop": partial(
            maximize_plain,
            inf=model.condition_on_observations,
            post=SimulatorModel.sample_parameters,
            gen=model.simulate,
        ),
        "BoTorch, L-BFGS-B": partial(maximize_with_botorch, model=model, optimizer="l-bfgs-b"),
        "BoTorch, Guided ES": partial(maximize_with_botorch, model=model, optimizer="guided-es"),
    }
    rows, regrets = {}, {}
    for name, route in routes.items():
        began = time.process_time()
        found = regrets[name] = np.array([regret(route, model, seed) for seed in seeds])
        lead = regrets["random search"] - found
        rows[name] = {
            "mean regret": found.mean(),
            "stderr": found.std(ddof=1) / len(found) ** 0.5,
            "median": np.median(found),
            "wins": (lead > 0).sum(),
            "losses": (lead < 0).sum(),
            "Wilcoxon p": wilcoxon(lead).pvalue if lead.any() else math.nan,
            "CPU s a run": (time.process_time() - began) / len(found),
        }
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
