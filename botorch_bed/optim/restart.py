"""Setting up one restart of Algorithm 1, with a critic of its own."""

import math
import time
from dataclasses import dataclass

from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.training import CriticRecipe, CriticTrainer
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.optim.joint import JointAscent
from botorch_bed.optim.probing import ProbingAscent
from botorch_bed.optim.strategies import GuidedES
from botorch_bed.space import DesignSpace

NUM_WARM_UP_STEPS = 12


@dataclass(frozen=True)
class Restart:
    """The three choices that make a method (critic, bound and design step), and their rates."""

    recipe: CriticRecipe = CriticRecipe()
    strategy: GuidedES = GuidedES()
    rate: float = 0.02
    critic_steps: int = 12

    def begin(
        self,
        model: SimulatorModel,
        runner: Runner,
        space: DesignSpace,
        start: Tensor,
        simulations_per_step: int,
        seed: int,
        deadline: float = math.inf,
    ) -> JointAscent:
        """A loop whose critic has been warmed up at `start`, for 13 steps' worth of simulations."""
        pilot = runner.run(
            model.prior.sample(simulations_per_step, seed), start, split_seed(seed, "pilot")
        )
        critic = self.recipe.build(model.prior, model.targets, space, pilot, seed)
        loop = JointAscent(
            runner,
            model.prior,
            CriticTrainer(critic, self.recipe, seed),
            ProbingAscent(space, start, self.strategy, rate=self.rate, seed=seed, trust_guide=True),
            simulations_per_step=simulations_per_step,
            # Few fresh simulations cannot feed many steps without being learned by heart.
            critic_steps=max(
                1, min(self.critic_steps, self.critic_steps * simulations_per_step // 96)
            ),
            seed=seed,
        )
        for _ in range(NUM_WARM_UP_STEPS):
            loop.step(move=False)
            if time.monotonic() > deadline:
                break
        return loop
