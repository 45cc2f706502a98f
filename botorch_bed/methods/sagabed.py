"""SAGABED: a neural critic and Guided ES, stepping in turn."""

from dataclasses import dataclass

from torch import Tensor

from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics import Critic
from botorch_bed.critics.training import FEWEST_RUNS, CriticTrainer
from botorch_bed.methods.emulation import (
    EmulatorDesign,
    before_last_test,
    is_independent,
    sorted_design,
)
from botorch_bed.methods.task import Found, Task
from botorch_bed.optim.joint import JointAscent
from botorch_bed.optim.restart import NUM_WARM_UP_STEPS, Restart

_EMULATOR_SIMULATIONS = 40_000
_RACE_STEPS, _MOST_STEPS, _ANNEAL_STEPS = 45, 220, 50
_FINAL_SHARE = 0.12
_FEWEST_TO_ASCEND = 200


@dataclass(frozen=True)
class SAGABED:
    """Algorithm 1 of the paper, corrected. It makes no assumption about the simulator.

    An emulator of single rows suggests where to start. If pilot simulations find the rows
    independent, at a random design and again at that one, the emulator is the critic too.
    Otherwise `num_restarts` loops race, each with its own critic of whole runs, and the best goes
    on until its bound levels off. `emulator=None` runs those loops alone, from plain starts.
    """

    restart: Restart = Restart()
    num_restarts: int = 3
    emulator: EmulatorDesign | None = EmulatorDesign()

    def search(self, task: Task) -> Found:
        count = task.planned(250_000 if task.model.simulator.vectorized else 60_000)
        starts = [task.space.evenly_spaced(task.q)]
        if self.emulator is not None and is_independent(task):
            size = min(_EMULATOR_SIMULATIONS, min(count, task.budget(count)) * 2 // 3)
            size = before_last_test(task, size)
            design, emulator = self.emulator.explore(task, size)
            if is_independent(task, design):
                design = self.emulator.guide(task, emulator, design)
                return Found(
                    self.emulator.settle(task, emulator, design, size), "sagabed", emulator
                )
            starts.insert(0, sorted_design(task.space, design))
        elif self.emulator is not None and count >= 5000:
            design, _ = self.emulator.explore(
                task, min(_EMULATOR_SIMULATIONS, count // 4), num_rounds=1
            )
            starts.insert(0, sorted_design(task.space, design))
        count = min(task.budget(count), 2 * count if task.runner.max_simulations else count)
        if count < _FEWEST_TO_ASCEND:
            # The tests of the rows took the rest, which leaves only enough to judge a design.
            critic = self._final_critic(task, starts[0], task.runner.affordable(0) * 2 // 3, None)
            return Found(starts[0], "emulator" if len(starts) > 1 else "even", critic)
        return self._ascend(task, starts, count)

    def _ascend(self, task: Task, starts: list[Tensor], count: int) -> Found:
        per_step = int(
            max(8, min(512, (1 - _FINAL_SHARE) * count / (440 if count > 40_000 else 280)))
        )
        num_steps = int((1 - _FINAL_SHARE) * count / per_step)
        race_cost = NUM_WARM_UP_STEPS + 1 + _RACE_STEPS
        num_starts = max(1, min(self.num_restarts, 2 * num_steps // (3 * race_cost), count // 3000))
        starts += [
            task.space.sample(task.q, split_seed(task.seed, "start", i)) for i in range(num_starts)
        ]
        race_steps = _RACE_STEPS if num_starts > 1 else 0
        best = self._race(task, starts[:num_starts], per_step, race_steps)
        left = num_steps - num_starts * (NUM_WARM_UP_STEPS + 1 + race_steps)
        anneal_steps = min(_ANNEAL_STEPS, left // 2)
        allowance = Allowance()
        for step in range(min(_MOST_STEPS * (3 - min(2, num_starts)), left - anneal_steps)):
            _step(task, best, step)
            if best.has_levelled() or allowance.is_spent():
                break
        allowance = Allowance()
        for step in range(anneal_steps):
            if (done := allowance.progress(step / anneal_steps)) == 1:
                break
            best.ascent.anneal(1 - done)
            _step(task, best, step)
        assert isinstance(best.learner, CriticTrainer)
        count = min(task.budget(count), 40_000, count // 3)
        critic = self._final_critic(task, best.design, count, best.learner.critic)
        return Found(best.design, "sagabed", critic)

    def _final_critic(
        self, task: Task, design: Tensor, count: int, critic: Critic | None
    ) -> Critic:
        if critic is not None and count < FEWEST_RUNS:
            return critic
        return self.restart.recipe.fit(
            task.runner,
            task.model.prior,
            task.model.targets,
            design,
            count=count,
            seed=split_seed(task.seed, "final"),
            critic=critic,
        )

    def _race(self, task: Task, starts: list[Tensor], per_step: int, num_steps: int) -> JointAscent:
        loops, allowance = [], Allowance()
        for index, start in enumerate(starts):
            seed = split_seed(task.seed, "restart", index)
            loops.append(
                self.restart.begin(task.model, task.runner, task.space, start, per_step, seed)
            )
            for _ in range(num_steps):
                if allowance.is_spent():
                    break
                loops[-1].step()
            best = max(loops, key=lambda loop: loop.estimate().value)
            _report(task, best)
            if allowance.is_spent():
                break
        return best


def _step(task: Task, loop: JointAscent, step: int) -> None:
    loop.step()
    if step % 10 == 9:
        _report(task, loop)


def _report(task: Task, loop: JointAscent) -> None:
    assert isinstance(loop.learner, CriticTrainer)
    task.report(loop.design, loop.estimate(), loop.learner.critic)
