"""A search on the CPU clock, which other work on the machine does not disturb."""

import time
from dataclasses import dataclass, field

import torch
from torch import Tensor

from botorch_bed.benchmark.cases import model_for
from botorch_bed.core.estimate import Estimate
from botorch_bed.critics import Critic
from botorch_bed.estimators.estimation import held_out_size
from botorch_bed.methods import Checkpoint, Found, Method, Task
from botorch_bed.methods.optimization import search
from botorch_bed.models.simulators import Runner
from botorch_bed.problems import PROBLEMS


@dataclass
class _CpuTask(Task):
    """Its checkpoints, by which the baselines pace themselves, are in CPU seconds."""

    cpu_began: float = field(default_factory=time.process_time)

    def report(self, design: Tensor, estimate: Estimate, critic: Critic | None = None) -> None:
        self.began = time.perf_counter() - (time.process_time() - self.cpu_began)
        super().report(design, estimate, critic)


def timed_search(
    problem_name: str,
    q: int,
    method: Method,
    seed: int,
    *,
    cpu_seconds: float | None = None,
    max_simulations: int | None = None,
) -> tuple[Found, list[Checkpoint]]:
    """What `optimize_design` does before its final estimate, with `independent=True`.

    The checkpoints are in CPU seconds. Only the baselines honour `cpu_seconds`.
    """
    model, space = model_for(problem_name, method, True), PROBLEMS[problem_name]().space
    # The first Adam of a process spends over a second on imports, which no method should pay for.
    torch.optim.Adam([torch.zeros(1)])
    runner = Runner(model.simulator, q, max_simulations=max_simulations)
    task = _CpuTask(model, space, q, runner, seed, held_out_size(q, max_simulations), cpu_seconds)
    found = search(task, method)
    if task.history and not task.history[-1].design.equal(found.design):
        task.report(found.design, task.history[-1].estimate)
    return found, task.history
