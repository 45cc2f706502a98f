"""Whole experiments: running them one measurement at a time, and their likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.policies.base import Policy
from botorch_bed.policies.placement import rowwise
from botorch_bed.space import DesignSpace


class Histories(NamedTuple):
    """n experiments: `n x p` theta, `n x T x d` designs and `n x T x m` outcomes."""

    theta: Tensor
    design: Tensor
    y: Tensor


class StepRunner(Runner):
    """Runs one row for each theta, with gradients if they are on. Each counts as a simulation."""

    def __init__(self, model: SimulatorModel, max_simulations: int | None) -> None:
        super().__init__(model.simulator, 1, max_simulations=max_simulations)

    def measure(self, theta: Tensor, rows: Tensor, seed: int) -> Tensor:
        """`n x m` outcomes at `n x d` rows. Calls with one seed share their noise."""
        self._require(len(theta))
        same = not rows.requires_grad and not self.simulator.batched_design
        design = rows[:1] if same and (rows == rows[0]).all() else rows[:, None]
        blocks, count = self.simulator.attempt(theta, design, seed)
        self.num_simulations += count
        return self.simulator.observe(self.simulator.stack(blocks, 1), theta, seed)[:, 0]

    def run_all(self, jobs: Sequence[Job]) -> list[Tensor]:
        """As in `measure`, a simulator that takes a design for each theta is given one."""
        if self.simulator.batched_design:
            jobs = [job._replace(design=job.design.expand(len(job.theta), -1, -1)) for job in jobs]
        return super().run_all(jobs)

    def worst_cost(self, count: int) -> int:
        """What `count` simulations may cost: a batch that raises is run again, theta by theta."""
        return count * (2 if self.simulator.on_failure == "missing" else 1)


def check_one_row(model: SimulatorModel, space: DesignSpace, runner: Runner, seed: int) -> None:
    """The checks on the simulator and its likelihood, for runs of one row."""
    model.check(runner, rowwise(space).sample(1, seed), split_seed(seed, "checks"))


def run_policy(policy: Policy, runner: StepRunner, theta: Tensor, seed: int) -> Histories:
    """An experiment for each theta, on the real simulator."""
    choose = policy.start(len(theta), split_seed(seed, "policy"))
    design = theta.new_empty(len(theta), 0, policy.space.dim)
    y = theta.new_empty(len(theta), 0, policy.num_outcomes or 1)
    with torch.no_grad():
        for step in range(policy.horizon):
            rows = choose(design, y)
            outcome = runner.measure(theta, rows, split_seed(seed, "noise", step))[:, None]
            design = torch.cat([design, rows[:, None]], 1)
            y = torch.cat([y, outcome], 1) if step else outcome
    return Histories(theta, design, y)


def history_log_likelihood(
    model: SimulatorModel, theta: Tensor, y: Tensor, design: Tensor
) -> Tensor:
    """`n x k` values as from `model.likelihood`, with each row a fresh run of the simulator."""
    assert model.likelihood is not None
    if len(y) == 1 and design.ndim == 3:
        design = design[0]
    if model.independent:
        return model.likelihood(theta, y, design)
    steps = zip(y.split(1, 1), design.split(1, -2), strict=True)
    return torch.stack([model.likelihood(theta, *step) for step in steps]).sum(0)
