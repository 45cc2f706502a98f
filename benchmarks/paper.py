"""Figures 1 to 4 and Table 1 of Zhang, Bi and Zhang (2021), with the exact values beside them.

Run `python -m benchmarks.paper --help`. Every search gets the same CPU time.
"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
import typer
from torch import Tensor

from benchmarks.paper_figures import (
    Belief,
    Trial,
    plot_bounds,
    plot_marginals,
    plot_tuning,
)
from benchmarks.timed import timed_search
from botorch_bed.benchmark.likelihoods import EXACT_MODELS
from botorch_bed.benchmark.truth import (
    REFERENCE_EIG,
    gain,
    lattice_posterior,
    true_eig,
    true_posterior,
)
from botorch_bed.core.files import write_atomically
from botorch_bed.critics import Critic
from botorch_bed.methods import Method, MineBO, MineSGD, PaperSAGABED
from botorch_bed.problems import PROBLEMS

_DEEP = (50,) * 5
_PUBLISHED_NETWORKS: dict[str, dict[int, tuple[int, ...]]] = {
    "linear": {1: (100,), 10: (150,), 50: _DEEP, 100: _DEEP},
    "pk": {10: (100,), 50: (100,), 100: _DEEP, 500: _DEEP},
    "rabi": dict.fromkeys(REFERENCE_EIG["rabi"], (200,)),
}
# The mean and sd of the intercept, then of the slope.
_PUBLISHED_TABLE = {
    ("MINE+SGD", 1): (-1.39, 2.54, 6.03, 0.93),
    ("MINE+SGD", 10): (0.51, 0.44, 2.99, 0.67),
    ("MINE+SGD", 50): (1.20, 0.18, 3.79, 0.23),
    ("MINE+SGD", 100): (0.97, 0.05, 4.04, 0.04),
    ("MINE+BO", 1): (-1.42, 0.81, 2.98, 1.19),
    ("MINE+BO", 10): (1.22, 0.58, 4.93, 0.91),
    ("MINE+BO", 50): (0.71, 0.25, 3.66, 0.40),
    ("MINE+BO", 100): (1.35, 0.21, 4.79, 0.26),
    ("SMILE+GES", 1): (2.76, 1.36, 5.74, 3.08),
    ("SMILE+GES", 10): (0.83, 0.56, 4.69, 0.58),
    ("SMILE+GES", 50): (1.11, 0.13, 4.25, 0.19),
    ("SMILE+GES", 100): (1.02, 0.04, 3.98, 0.03),
}


def methods_for(problem: str, q: int) -> dict[str, Method]:
    """The paper's networks, with faster rates, since there is time for only hundreds of epochs."""
    hidden = _PUBLISHED_NETWORKS[problem][q]
    guided = PaperSAGABED(
        hidden,
        critic_rate=3e-3 if hidden == _DEEP else 1e-2,
        design_rate=0.1,
        simulations_per_epoch=1024,
    )
    methods: dict[str, Method] = {"SMILE+GES": guided, "MINE+BO": MineBO(num_initial=4)}
    return methods if problem == "rabi" else methods | {"MINE+SGD": MineSGD()}


def run_trial(problem: str, q: int, name: str, seconds: float, seed: int) -> Trial:
    """Search, then measure once at the paper's true theta and infer with the method's critic."""
    found, history = timed_search(
        problem, q, methods_for(problem, q)[name], seed, cpu_seconds=seconds
    )
    source = PROBLEMS[problem]()
    y = source.model.simulate(source.true_theta, found.design, seed=seed)
    assert found.critic is not None
    return Trial(
        problem,
        name,
        found.design,
        history,
        true_eig(problem, found.design),
        learned=_critic_belief(problem, found.critic, found.design, y),
        exact=Belief(*true_posterior(problem, found.design, y)),
    )


def _critic_belief(problem: str, critic: Critic, design: Tensor, y: Tensor) -> Belief:
    """The prior times exp(score). The paper also clips the score, which flattens a sharp peak."""
    model = EXACT_MODELS[problem](design)

    def log_joint(z: Tensor) -> Tensor:
        return critic(model.theta(z)[None], y[None], design)[0] - z.square().sum(1) / 2

    return Belief(*lattice_posterior(model, log_joint))


def table_one(trials: list[Trial]) -> pd.DataFrame:
    """Each posterior's mean ± sd: as published, from the critic, and exact for the same data."""
    rows = []
    for trial in trials:
        sources = {
            "published": torch.tensor(_PUBLISHED_TABLE[trial.method, trial.q]).view(2, 2),
            "critic": trial.learned.moments(),
            "exact": trial.exact.moments(),
        }
        cells = {
            f"{name}, {source}": "{:.2f} ± {:.3f}".format(*moments[index].tolist())
            for index, name in enumerate(("intercept", "slope"))
            for source, moments in sources.items()
        }
        rows.append({"q": trial.q, "method": trial.method, **cells})
    return pd.DataFrame(rows)


def _summary(trial: Trial) -> dict[str, object]:
    last = trial.history[-1]
    return {
        "problem": trial.problem,
        "q": trial.q,
        "method": trial.method,
        "own_estimate": round(last.estimate.value, 2),
        "true_eig": round(trial.true_eig, 2),
        "gain": round(gain(trial.problem, trial.q, trial.true_eig) or 0.0, 2),
        "simulations": last.num_simulations,
        "critic_sd": trial.learned.moments()[:, 1].numpy().round(3).tolist(),
        "exact_sd": trial.exact.moments()[:, 1].numpy().round(3).tolist(),
    }


def main(
    out: Annotated[Path, typer.Option(help="The folder for figures and tables.")] = Path("paper"),
    seconds: Annotated[float, typer.Option(min=0.01, help="CPU seconds for each search.")] = 7.0,
    seed: int = 0,
) -> None:
    """Make the paper's figures and table again, from 36 searches."""
    out.mkdir(parents=True, exist_ok=True)
    trials: dict[str, list[Trial]] = {problem: [] for problem in REFERENCE_EIG}
    for problem, sizes in REFERENCE_EIG.items():
        for q in sizes:
            for name in methods_for(problem, q):
                trials[problem].append(run_trial(problem, q, name, seconds, seed))
                print(_summary(trials[problem][-1]), flush=True)
    write_results(out, trials)


def write_results(out: Path, trials: dict[str, list[Trial]]) -> None:
    searches = pd.DataFrame([_summary(trial) for group in trials.values() for trial in group])
    table = table_one(trials["linear"])
    print(table.to_string(index=False))
    write_atomically(out / "searches.csv", searches.to_csv(index=False).encode())
    write_atomically(out / "table1.csv", table.to_csv(index=False).encode())
    figures = (
        plot_bounds(trials["linear"]),
        plot_bounds(trials["pk"]),
        plot_marginals([trial for trial in trials["pk"] if trial.q <= 50]),
        plot_tuning(trials["rabi"]),
    )
    for number, figure in enumerate(figures, 1):
        write_atomically(out / f"figure{number}.png", figure.png())


if __name__ == "__main__":
    typer.run(main)
