"""Random, static, greedy and trained policies on location finding and the death process.

Run `python -m benchmarks.policies --help`. Each row is printed as it is done.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
import typer
from torch import Tensor

from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.policies import GreedyPolicy, Policy, RandomPolicy, evaluate_policy, train_policy
from botorch_bed.policies.base import Chooser
from botorch_bed.policies.histories import StepRunner, run_policy
from botorch_bed.problems import Problem, death, location


@dataclass(frozen=True)
class Setting:
    """A problem, how long to train on it, and how carefully to judge the result."""

    problem: Callable[[], Problem]
    horizon: int
    num_steps: int
    num_contrastive: int
    num_experiments: int
    num_greedy_experiments: int
    methods: tuple[str, ...]


_ALL = ("random", "static", "greedy", "dad", "idad", "black-box")
SETTINGS = {
    "location-10": Setting(location, 10, 5000, 100_000, 2048, 128, ("normal", *_ALL)),
    "location-30": Setting(location, 30, 1000, 500_000, 128, 48, ("normal", *_ALL[:4])),
    "death-4": Setting(death, 4, 1000, 2000, 20_000, 500, (*_ALL[:4], "black-box")),
}
_STATIC_SHARE = 0.4
_COLUMNS = (
    *("setting", "method", "sPCE", "sNMC", "experiments"),
    *("training CPU s", "training simulations", "decision CPU ms"),
)


class NormalPolicy(RandomPolicy):
    """Rows from N(0, I), the prior of a source: a stronger baseline than uniform rows."""

    def start(self, count: int, seed: int) -> Chooser:
        rng = generator(seed, "rows")

        def choose(design: Tensor, y: Tensor) -> Tensor:
            return self.space.snap(torch.randn(count, self.space.dim, generator=rng))

        return choose


def make_policy(problem: Problem, setting: Setting, method: str, seed: int) -> Policy:
    model, space, horizon = problem.model, problem.space, setting.horizon
    if method in ("random", "normal"):
        return (RandomPolicy if method == "random" else NormalPolicy)(space, horizon, seed=seed)
    if method == "greedy":
        return GreedyPolicy(model, space, horizon, seed=seed)
    if method == "static":
        steps = round(_STATIC_SHARE * setting.num_steps)
        return train_policy(model, space, horizon, adaptive=False, num_steps=steps, seed=seed)
    return train_policy(
        model, space, horizon, method=method, num_steps=setting.num_steps, seed=seed
    )


def decision_milliseconds(problem: Problem, policy: Policy, seed: int) -> float:
    """The median CPU time of `next_design` for the last row, which has the longest history."""
    theta = problem.model.sample_parameters(1, seed=seed)
    _, design, y = run_policy(policy, StepRunner(problem.model, None), theta, seed)
    times = []
    for _ in range(9):
        start = time.process_time()
        policy.next_design(design[0, :-1], y[0, :-1])
        times.append(1000 * (time.process_time() - start))
    return statistics.median(times)


def measure(name: str, method: str, seed: int) -> list[str]:
    setting = SETTINGS[name]
    problem, start = setting.problem(), time.process_time()
    policy = make_policy(problem, setting, method, seed)
    seconds, simulations = time.process_time() - start, getattr(policy, "num_simulations", 0)
    count = setting.num_greedy_experiments if method == "greedy" else setting.num_experiments
    value = evaluate_policy(
        problem.model,
        policy,
        num_experiments=count,
        num_contrastive=setting.num_contrastive,
        seed=split_seed(seed, "judge"),
    )
    bounds = [f"{b.value:.3f} ± {b.stderr:.3f}" if b else "" for b in (value.lower, value.upper)]
    decision = f"{decision_milliseconds(problem, policy, seed):.1f}"
    return [name, method, *bounds, str(count), f"{seconds:.0f}", f"{simulations:,}", decision]


def main(
    setting: Annotated[list[str] | None, typer.Option(help=f"Of {list(SETTINGS)}.")] = None,
    method: Annotated[list[str] | None, typer.Option(help=f"Of {['normal', *_ALL]}.")] = None,
    seed: int = 0,
) -> None:
    """Print a Markdown table, by default of every setting and method."""
    if unknown := {*(setting or ()), *(method or ())} - {*SETTINGS, "normal", *_ALL}:
        raise typer.BadParameter(f"{sorted(unknown)} is not a setting or a method. See --help.")
    print("|", " | ".join(_COLUMNS), "|\n|" + " --- |" * len(_COLUMNS))
    for name in setting or SETTINGS:
        for chosen in method or SETTINGS[name].methods:
            print("|", " | ".join(measure(name, chosen, seed)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
