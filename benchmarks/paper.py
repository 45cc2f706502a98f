"""Figures 1 to 4 and Table 1 of Zhang, Bi and Zhang (2021), with the exact values beside them.

Run `python -m benchmarks.paper --help`. Every method has its defaults, and no promise.
"""

import pickle
import time
from itertools import product
from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
import typer
from torch import Tensor

import botorch_bed as bed
from benchmarks.paper_figures import (
    Belief,
    Trial,
    plot_bounds,
    plot_marginals,
    plot_tuning,
)
from botorch_bed.benchmark.cases import model_for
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
from botorch_bed.methods import as_method
from botorch_bed.problems import PROBLEMS

METHODS = {"SMILE+GES": "sagabed", "MINE+BO": "mine-bo", "MINE+SGD": "mine-sgd"}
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


def run_trial(problem: str, q: int, name: str, seed: int) -> Trial:
    """Search, then measure once at the paper's true theta and infer with the method's critic."""
    source, began = PROBLEMS[problem](), time.process_time()
    model = model_for(problem, as_method(METHODS[name]), independent=False)
    result = bed.optimize_design(
        model, source.space, q, method=METHODS[name], seed=seed, progress=False
    )
    seconds, y = (
        time.process_time() - began,
        model.simulate(source.true_theta, result.design, seed=seed),
    )
    assert result.critic is not None
    with torch.no_grad():
        learned = _critic_belief(problem, result.critic, result.design, y)
    return Trial(
        problem,
        name,
        seed,
        result.design,
        result.history,
        true_eig(problem, result.design),
        result.num_simulations,
        seconds,
        learned,
        exact=Belief(*true_posterior(problem, result.design, y)),
    )


def kept_trial(out: Path, problem: str, q: int, name: str, seed: int) -> Trial:
    """A trial from this study's own folder if it is there, so that the study resumes."""
    path = out / f"{problem}-q{q}-{METHODS[name]}-seed{seed}.pickle"
    if not path.exists():
        write_atomically(path, pickle.dumps(run_trial(problem, q, name, seed)))
    return pickle.loads(path.read_bytes())


def _critic_belief(problem: str, critic: Critic, design: Tensor, y: Tensor) -> Belief:
    """The prior times exp(score). The paper also clips the score, which flattens a sharp peak."""
    model = EXACT_MODELS[problem](design)

    def log_joint(z: Tensor) -> Tensor:
        return critic(model.theta(z)[None], y[None], design)[0] - z.square().sum(1) / 2

    return Belief(*lattice_posterior(model, log_joint))


def table_one(trials: list[Trial]) -> pd.DataFrame:
    """The median posterior sd: as published, from the critic, and exact for the same data."""
    rows = []
    for trial in trials:
        sources = {
            "published": torch.tensor(_PUBLISHED_TABLE[trial.method, trial.q]).view(2, 2),
            "critic": trial.learned.moments(),
            "exact": trial.exact.moments(),
        }
        cells = {
            f"{name}, {source}": moments[index, 1].item()
            for index, name in enumerate(("intercept", "slope"))
            for source, moments in sources.items()
        }
        rows.append({"q": trial.q, "method": trial.method, **cells})
    return pd.DataFrame(rows).groupby(["q", "method"]).median().round(3)


def _summary(trial: Trial) -> dict[str, object]:
    learned, exact = trial.learned.moments(), trial.exact.moments()
    late = torch.tensor(
        [point.estimate.value for point in trial.history[-len(trial.history) // 4 :]]
    )
    return {
        "problem": trial.problem,
        "q": trial.q,
        "method": trial.method,
        "seed": trial.seed,
        "gain": gain(trial.problem, trial.q, trial.true_eig),
        "true_eig": trial.true_eig,
        "own_estimate": late[-1].item(),
        "late_sd": late.std().item(),
        "width_over_exact": (learned[:, 1] / exact[:, 1]).max().item(),
        "error_in_sds": ((learned[:, 0] - exact[:, 0]) / exact[:, 1]).abs().max().item(),
        "simulations": trial.num_simulations,
        "cpu_seconds": trial.cpu_seconds,
    }


def main(
    out: Annotated[Path, typer.Option(help="The folder for figures and tables.")] = Path("paper"),
    num_seeds: Annotated[int, typer.Option(min=1)] = 3,
    method: Annotated[list[str] | None, typer.Option(help=f"Of {list(METHODS)}.")] = None,
) -> None:
    """Make the paper's figures and table again, from 36 searches on each seed."""
    out.mkdir(parents=True, exist_ok=True)
    trials = []
    for seed, (problem, sizes) in product(range(num_seeds), REFERENCE_EIG.items()):
        for q, name in product(sizes, method or METHODS):
            if (problem, name) != ("rabi", "MINE+SGD"):  # it has no gradients
                trials.append(kept_trial(out, problem, q, name, seed))
                print(_summary(trials[-1]), flush=True)
    write_results(out, trials)


def write_results(out: Path, trials: list[Trial]) -> None:
    """Tables of medians. Figures 1 and 2 show every seed, and 3 and 4 the first."""
    searches = pd.DataFrame(map(_summary, trials))
    linear, pk, rabi = ([t for t in trials if t.problem == name] for name in REFERENCE_EIG)
    medians = searches.drop(columns="seed").groupby(["problem", "q", "method"]).median()
    print(medians.round(2).to_string(), table_one(linear).to_string(), sep="\n")
    write_atomically(out / "searches.csv", searches.to_csv(index=False).encode())
    write_atomically(out / "table1.csv", table_one(linear).to_csv().encode())
    figures = (
        plot_bounds(linear),
        plot_bounds(pk),
        plot_marginals([trial for trial in pk if trial.q <= 50 and not trial.seed]),
        plot_tuning([trial for trial in rabi if not trial.seed]),
    )
    for number, figure in enumerate(figures, 1):
        write_atomically(out / f"figure{number}.png", figure.png())


if __name__ == "__main__":
    typer.run(main)
