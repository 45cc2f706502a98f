"""Algorithm 1: the loop that alternates steps of a critic with steps of the design."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import split_seed
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Job, Runner
from botorch_bed.optim.probing import Probes, ProbingAscent

_WINDOW = 30


class Learner(Protocol):
    """A critic in training. Each run comes with its own design."""

    def terms(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor: ...

    def learn(self, theta: Tensor, y: Tensor, design: Tensor, num_steps: int) -> None: ...


class JointAscent:
    """One restart. Each step's probes are judged first, while fresh, and then trained on.

    Unless `guide` gives one for a design, the guide is per-measurement credit: the bound's slope
    in each outcome, times that outcome's change between the two sides of a pair.
    """

    def __init__(
        self,
        runner: Runner,
        prior: Prior,
        learner: Learner,
        ascent: ProbingAscent,
        *,
        simulations_per_step: int,
        critic_steps: int,
        seed: int,
        guide: Callable[[Tensor, int], Tensor] | None = None,
    ) -> None:
        self.runner, self.prior, self.learner, self.ascent = runner, prior, learner, ascent
        self.critic_steps, self.seed, self.guide = critic_steps, seed, guide
        self.num_pairs = min(ascent.strategy.num_pairs, simulations_per_step // 2)
        self.per_pair = simulations_per_step // (2 * self.num_pairs)
        if runner.simulator.batched_design and guide is None:
            # A design for each theta costs nothing more, and probes many more directions.
            self.num_pairs, self.per_pair = self.num_pairs * self.per_pair, 1
        self.values: list[float] = []

    @property
    def design(self) -> Tensor:
        return self.ascent.design

    def step(self, *, move: bool = True) -> None:
        seed = split_seed(self.seed, len(self.values))
        probes = self.ascent.ask(self.num_pairs)
        theta = self.prior.sample(self.num_pairs * self.per_pair, split_seed(seed, "theta"))
        designs = [side.repeat_interleave(self.per_pair, 0) for side in (probes.plus, probes.minus)]
        outcomes = self._simulate(theta, probes, seed)
        credited = move and self.guide is None and self.ascent.search.takes_guides
        terms, credit = self._judge(theta, outcomes, designs, credited)
        self.values.append(torch.cat(terms).mean().item())
        if move:
            guide = None if self.guide is None else self.guide(self.design, seed)
            if credit is not None:
                guide = self.ascent.guide_from_credit(probes, self._by_pair(credit))
            self.ascent.tell(probes, self._by_pair(terms[0] - terms[1]), guide)
        self.learner.learn(
            theta.repeat(2, 1), torch.cat(outcomes), torch.cat(designs), self.critic_steps
        )

    def estimate(self) -> Estimate:
        """The recent value of the bound that is being trained on."""
        recent = torch.tensor(self.values[-_WINDOW // 2 :])
        return Estimate.from_terms(recent.repeat(2) if len(recent) == 1 else recent, "point")

    def has_levelled(self) -> bool:
        """Whether the last two windows of steps gained nothing on the two before."""
        if len(self.values) < 4 * _WINDOW:
            return False
        before, after = torch.tensor(self.values[-4 * _WINDOW :]).chunk(2)
        return bool(after.median() - before.median() < 0.005)

    def _simulate(self, theta: Tensor, probes: Probes, seed: int) -> list[Tensor]:
        """Both sides of a pair get the same thetas and the same noise."""
        if self.per_pair == 1 and self.runner.simulator.batched_design:
            return self.runner.run_all(
                [Job(theta, side, seed) for side in (probes.plus, probes.minus)]
            )
        jobs = [
            Job(rows, design, split_seed(seed, pair))
            for side in (probes.plus, probes.minus)
            for pair, (rows, design) in enumerate(
                zip(theta.split(self.per_pair), side, strict=True)
            )
        ]
        return list(torch.cat(self.runner.run_all(jobs)).chunk(2))

    def _judge(
        self, theta: Tensor, outcomes: list[Tensor], designs: list[Tensor], credited: bool
    ) -> tuple[list[Tensor], Tensor | None]:
        terms, credit = [], torch.zeros(outcomes[0].shape[:2], dtype=torch.float64)
        changes = [torch.sub(*pair).nan_to_num(0.0) for pair in (outcomes, designs)]
        for side in zip(outcomes, designs, strict=True):
            leaves = [tensor.detach().requires_grad_(credited) for tensor in side]
            with torch.set_grad_enabled(credited):
                values = self.learner.terms(theta, *leaves)
                if credited:
                    slopes = torch.autograd.grad(values.sum(), leaves, materialize_grads=True)
                    for slope, change in zip(slopes, changes, strict=True):
                        credit += (slope.nan_to_num(0.0, 0.0, 0.0) * change).sum(2) / 2
            terms.append(values.detach())
        return terms, credit if credited else None

    def _by_pair(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.num_pairs, self.per_pair)).mean(1)
