"""A bound's value on fresh runs of the simulator, from which a critic of whole runs learns."""

from collections.abc import Callable

import torch
from torch import Tensor

from botorch_bed.acquisition.base import Comparison, Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import generator, split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.training import FEWEST_RUNS, CriticRecipe, CriticTrainer, batch_size
from botorch_bed.mi_bounds import Bound
from botorch_bed.models.simulators import Job

_FINAL_SHARE, _MOST_FINAL = 0.12, 20_000  # runs for the final design's own critic
_FEWEST_FINAL = 400  # up to half of a small budget, or the final bound would say nothing
_JUDGED_SHARE, _MOST_JUDGED = 0.08, 3000  # runs for choosing among the finalists
_WARM_UP_SHARE, _MOST_WARM_UP = 0.04, 2048  # runs at the start, for a critic blind to the design
_MOST_LOOPED = 60_000  # runs of a simulator that takes one theta at a time, without a limit
_FEWEST_TO_LEARN, _FEWEST_FOR_A_VALUE = 200, 2
_SURVEY_RUNS_EACH, _SURVEY_PARTS = 8, 10
_OVERHANG = 0.15  # of the range: surveyed rows beyond a bound land on it, where optima often lie
_PASSES, _MOST_STEPS = 8, 3000  # more passes over the runs would learn them by heart
_MOST_CONTRASTIVE, _PAIRS_AT_ONCE = 63, 32_768


class SimulatedObjective(Objective):
    """Each run is scored first, while the critic has not seen it, and then trained on."""

    critic: Critic
    simulates = True

    def __init__(
        self,
        task: Task,
        recipe: CriticRecipe,
        bound: Bound,
        starts: Tensor,
        num_values: int,
        whole: Callable[[Tensor], Tensor],
    ) -> None:
        self.task, self.recipe, self.bound, self.whole = task, recipe, bound, whole
        self.is_local, wanted = not recipe.sees_design, recipe.num_simulations
        if self.is_local:
            total = task.budget(wanted)  # with nothing to do first, its steps pace themselves
        else:
            total = task.planned(
                wanted if task.runner.simulator.vectorized else min(wanted, _MOST_LOOPED)
            )
        # If tests of the rows have taken the rest, a critic is still needed for the final bound.
        total = max(total, min(_FEWEST_TO_LEARN, task.runner.affordable(0) // 2))
        self.num_final = min(
            _MOST_FINAL, max(int(_FINAL_SHARE * total), min(_FEWEST_FINAL, total // 2))
        )
        self.num_judged = min(_MOST_JUDGED * len(starts), int(_JUDGED_SHARE * total))
        first = int(recipe.survey_share * total)
        if self.is_local:
            first = min(_MOST_WARM_UP, max(8, int(_WARM_UP_SHARE * total)))
        rest = total - first - self.num_final - self.num_judged
        self.size = max(_FEWEST_FOR_A_VALUE, rest // num_values)
        self.num_values = min(num_values, rest // self.size)
        fed = min(_MOST_STEPS, _PASSES * total // batch_size(task.runner.q))
        self.steps_a_run, self.steps_due = (recipe.num_training_steps or fed) / (first + rest), 0.0
        self._begin(starts[0], first)

    def terms(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, self.size)

    def judge(self, designs: Tensor, seed: int) -> Tensor:
        return self._terms(designs, seed, max(2, self.num_judged // len(designs)))

    def compare(self, plus: Tensor, minus: Tensor, seed: int) -> Comparison:
        """A row's credit is the bound's slope in its outcome and setting, times their change."""
        theta = self.task.model.prior.sample(len(plus) * self.size, split_seed(seed, "theta"))
        sides = [self._simulate(theta, side, seed) for side in (plus, minus)]
        changes = [torch.sub(*pair).nan_to_num(0.0) for pair in zip(*sides, strict=True)]
        values, credit = [], torch.zeros(sides[0][0].shape[:2], dtype=torch.float64)
        for side in sides:
            with torch.enable_grad():
                leaves = [part.detach().requires_grad_() for part in side]
                terms = self._score(theta, leaves[0], leaves[1], seed)
                slopes = torch.autograd.grad(terms.sum(), leaves, materialize_grads=True)
            for slope, change in zip(slopes, changes, strict=True):
                credit += (slope.nan_to_num(0.0, 0.0, 0.0) * change).sum(2) / 2
            values.append(terms.detach().view(len(plus), -1).mean(1))
        by_pair = credit.unflatten(0, (len(plus), -1)).mean(1)
        return Comparison(values[0], values[1], by_pair[:, : plus.shape[1]])

    def learn(self, designs: Tensor, progress: float) -> bool:
        self.steps_due += self.steps_a_run * self.trainer.num_fresh
        if num_steps := int(self.steps_due + 1e-9):
            self.steps_due -= num_steps
            self.trainer.learn(num_steps, min(1.0, 0.1 + 1.5 * (1 - progress)))
        return False

    def settle(self, design: Tensor) -> Critic:
        task, count = self.task, min(self.num_final, self.task.budget(self.num_final))
        if count < FEWEST_RUNS:
            return self.critic
        return self.recipe.fit(
            task.runner,
            task.model.prior,
            task.model.targets,
            design,
            count=count,
            seed=split_seed(task.seed, "final"),
            num_steps=min(500, self.recipe.num_training_steps or 500),
            critic=self.critic,
        )

    def _begin(self, start: Tensor, count: int) -> None:
        """Build the critic on the first runs: at the start, or at designs all over the space."""
        task, model, allowance = self.task, self.task.model, Allowance()
        each = count if self.is_local else _SURVEY_RUNS_EACH
        num_parts = max(1, min(_SURVEY_PARTS, count // each // 16))
        for part in range(num_parts):
            seed, size = split_seed(task.seed, "survey", part), max(1, count // each // num_parts)
            designs = start[None] if self.is_local else self._scattered(size, seed)
            theta = model.prior.sample(len(designs) * each, seed)
            y, rows = self._run(theta, designs, seed)
            if not part:
                self.critic = self.recipe.build(model.prior, model.targets, task.space, y, seed)
                self.trainer = CriticTrainer(self.critic, self.recipe, seed)
            self.trainer.remember(theta, y, rows)
            self.learn(designs, 0.0)
            if allowance.is_spent():
                break

    def _scattered(self, count: int, seed: int) -> Tensor:
        space = self.task.space
        unit = torch.rand(count, self.task.q, space.dim, generator=generator(seed, "designs"))
        return space.designs_at(unit + _OVERHANG * (2 * unit - 1))

    def _terms(self, designs: Tensor, seed: int, count: int) -> Tensor:
        theta = self.task.model.prior.sample(count, split_seed(seed, "theta"))
        runs = (self._simulate(theta, design[None], seed) for design in designs)
        return torch.stack([self._score(theta, y, rows, seed) for y, rows in runs])

    def _simulate(self, theta: Tensor, designs: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        y, rows = self._run(theta, designs, seed)
        self.trainer.remember(theta, y, rows)
        return y, rows

    def _run(self, theta: Tensor, designs: Tensor, seed: int) -> tuple[Tensor, Tensor]:
        """An equal share of the thetas at each design. Also returns each run's own design."""
        designs, runner = self.whole(designs), self.task.runner
        rows = designs.repeat_interleave(len(theta) // len(designs), 0)
        jobs = [Job(theta, rows, seed)]
        if not runner.simulator.batched_design:
            parts = enumerate(zip(theta.chunk(len(designs)), designs, strict=True))
            jobs = [Job(*part, split_seed(seed, index)) for index, part in parts]
        return torch.cat(runner.run_all(jobs)), rows

    def _score(self, theta: Tensor, y: Tensor, design: Tensor, seed: int) -> Tensor:
        count = max(1, min(_MOST_CONTRASTIVE, _PAIRS_AT_ONCE // len(y)))
        others = self.task.model.prior.sample(len(y) + count, split_seed(seed, "others"))
        windows = others.unfold(0, count, 1)[: len(y)].mT
        scores = self.critic(torch.cat([theta[:, None], windows], 1), y, design)
        return self.bound.terms(scores[:, 0], scores[:, 1:])
