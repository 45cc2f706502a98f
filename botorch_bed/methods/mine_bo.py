"""MINE+BO: Bayesian optimization of a bound whose critic is trained anew at each design."""

import math
import warnings
from dataclasses import dataclass

import torch
from botorch.acquisition.logei import qLogNoisyExpectedImprovement
from botorch.exceptions import BotorchWarning, ModelFittingError
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from botorch_bed.core.clock import seconds_left
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import seeded, split_seed
from botorch_bed.critics import Critic, FlatCritic, batch_scores
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods.pace import Pace
from botorch_bed.methods.task import Found, Task
from botorch_bed.mi_bounds import MINE

_FEWEST_DESIGNS, _MOST_DESIGNS = 20, 300
_FEWEST_RUNS = 40
_NUM_CONTRASTIVE = 127


@dataclass(frozen=True)
class MineBO:
    """The two-stage baseline (Kleinegesse and Gutmann 2020), with BoTorch's default GP and log NEI.

    Each design costs `simulations_per_design`, or less if fewer than 20 would fit the budget. A
    quarter of them are held out for its value. All designs share their thetas, their noise and
    the critic's first weights, so that values differ by little but the design.
    """

    recipe: CriticRecipe = CriticRecipe(FlatCritic.untrained, MINE(), rate=1e-2)
    simulations_per_design: int = 3000
    critic_steps: int = 100
    num_initial: int = 6

    def __post_init__(self) -> None:
        for name in ("simulations_per_design", "critic_steps", "num_initial"):
            check_count(name, getattr(self, name))

    def search(self, task: Task) -> Found:
        pace = Pace(task, 50 * self.simulations_per_design)
        size = max(_FEWEST_RUNS, min(self.simulations_per_design, pace.count // _FEWEST_DESIGNS))
        designs: list[Tensor] = []
        values: list[Estimate] = []
        gp = None
        while not designs or (pace.affords(size) and len(designs) < _MOST_DESIGNS):
            seed = split_seed(task.seed, "proposal", len(designs))
            design = task.space.sample(task.q, seed) if gp is None else _propose(task, gp, seed)
            designs.append(_canonical(task, design))
            values.append(self._evaluate(task, designs[-1], size))
            means = torch.tensor([value.value for value in values], dtype=torch.float64)
            if len(designs) >= max(2, self.num_initial):
                gp = _fit_gp(task, designs, means, seed)
                means = gp.posterior(gp.train_inputs[0]).mean
            best = int(means.argmax())
            task.report(designs[best], values[best])
        critic = self._train(task, designs[best], pace.final, 4 * self.critic_steps, "final")
        return Found(designs[best], "mine-bo", critic)

    def _train(self, task: Task, design: Tensor, count: int, steps: int, purpose: str) -> Critic:
        return self.recipe.fit(
            task.runner,
            task.model.prior,
            task.model.targets,
            design,
            count=count,
            seed=split_seed(task.seed, purpose),
            num_steps=steps,
        )

    def _evaluate(self, task: Task, design: Tensor, size: int) -> Estimate:
        critic = self._train(task, design, size - size // 4, self.critic_steps, "critic")
        seed = split_seed(task.seed, "value")
        theta = task.model.prior.sample(size // 4, seed)
        y = task.runner.run(theta, design, seed)
        with torch.no_grad():
            scores = batch_scores(critic, theta, y, design, _NUM_CONTRASTIVE)
        return self.recipe.bound.estimate(*scores)


def _canonical(task: Task, design: Tensor) -> Tensor:
    """Independent rows are sorted, so that the GP need not learn that their order means nothing."""
    if not task.model.independent:
        return design
    free = design[len(task.space.fixed) :]
    ordered = torch.cat([task.space.fixed, free[free[:, 0].argsort(stable=True)]])
    return ordered if task.space.is_feasible(ordered) else design


def _timeout() -> float | None:
    return max(0.01, seconds_left() / 2) if seconds_left() < math.inf else None


def _fit_gp(task: Task, designs: list[Tensor], values: Tensor, seed: int) -> SingleTaskGP:
    unit = task.space.to_unit(torch.stack(designs)[:, len(task.space.fixed) :]).flatten(1)
    # One failed critic would otherwise set the scale for all the values.
    lower, upper = values.quantile(values.new_tensor([0.25, 0.75]))
    targets = values.clamp_min(lower - 3 * (upper - lower))[:, None]
    with (
        seeded(seed),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore", category=BotorchWarning),
    ):
        gp = SingleTaskGP(unit.clamp(0.0, 1.0), targets)
        try:
            fit_gpytorch_mll(
                ExactMarginalLogLikelihood(gp.likelihood, gp),
                optimizer_kwargs={
                    "options": {"maxiter": 30, "ftol": 1e-4},
                    "timeout_sec": _timeout(),
                },
            )
        except ModelFittingError:
            # BoTorch has put the hyperparameters back at their priors' modes, which serve.
            gp.eval()
    return gp


def _propose(task: Task, gp: SingleTaskGP, seed: int) -> Tensor:
    seen = gp.train_inputs[0]
    with seeded(seed), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        sampler = SobolQMCNormalSampler(torch.Size([64]))
        candidate, _ = optimize_acqf(
            qLogNoisyExpectedImprovement(gp, seen, sampler),
            torch.stack([torch.zeros_like(seen[0]), torch.ones_like(seen[0])]),
            q=1,
            num_restarts=4,
            raw_samples=64,
            options={"maxiter": 30, "sample_around_best": True},
            retry_on_optimization_warning=False,
            timeout_sec=_timeout(),
        )
    rows = task.space.from_unit(candidate.view(-1, task.space.dim))
    return task.space.project(torch.cat([task.space.fixed, rows]))
