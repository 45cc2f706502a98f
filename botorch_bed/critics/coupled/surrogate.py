"""What an emulator of whole runs offers, so that a study can add up many of them."""

import copy
from abc import abstractmethod
from typing import Protocol, Self

from torch import Tensor

from botorch_bed.core.seeding import split_seed
from botorch_bed.core.warp import Warp
from botorch_bed.critics.base import DrawRows, Surrogate
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.coupled.runs import Runs, cut
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner
from botorch_bed.space import DesignSpace


class Informer(Protocol):
    def __call__(self, schedules: Tensor, given: Tensor | None = None, /) -> Tensor:
        """`b x A x p x p`: the Fisher information of one run of each of `b x q x d` schedules.

        With `given`, the mean over runs that have its `n x d` values wherever those are not NaN.
        """


class RunSurrogate(Surrogate):
    """If it is `driven`, its rows act on each other, and it holds for one length of run."""

    takes_gaps, driven = True, False
    refine_steps, refine_rate = 500, 2e-3
    theta_warp: Warp
    y_warp: Warp

    def __init__(self, space: DesignSpace, explored: bool, run_length: int | None) -> None:
        super().__init__(space, explored, run_length)
        self.runs: list[Runs] = []

    @abstractmethod
    def learn(self, runs: Runs, *, num_steps: int, seed: int, rate: float = ...) -> None:
        """Add these runs to those held, and fit to them all."""

    @abstractmethod
    def log_likelihood(self, theta: Tensor, cells: Cells, designs: Tensor) -> Tensor:
        """Of n runs, at `n x p` thetas, with `n x q x m` cells and `n x q x d` or `q x d` rows.

        It is up to a constant, and differentiable in theta.
        """

    @abstractmethod
    def informer(self, points: Tensor, num_samples: int, seed: int) -> Informer:
        """At A anchors. `points` is `A x (1 + p) x p`: each, and then a `STEP` along p axes."""

    def with_earlier(self, runs: Runs) -> Runs:
        length = runs.y.shape[1]
        earlier = (cut(own, length) for own in self.runs if own.y.shape[1] >= length)
        self.runs = [Runs.join(*earlier, runs)]
        return self.runs[0]

    def refined(
        self, runner: Runner, prior: Prior, theta: Tensor, draw_rows: DrawRows, seed: int
    ) -> Self:
        # Old runs may be gone, or too short, so some of the new ones are from the prior.
        theta = theta.clone()
        theta[::4] = prior.covering.sample(len(theta[::4]), split_seed(seed, "far"))

        def draw(count: int, seed: int) -> Tensor:
            return draw_rows(count * runner.q, seed).unflatten(0, (count, -1))

        refined = copy.deepcopy(self, {id(self.runs): self.runs})
        refined.explored = self.explored and any(own.y.shape[1] >= runner.q for own in self.runs)
        runs = Runs.simulate(runner, theta, draw, seed)
        refined.learn(runs, num_steps=self.refine_steps, rate=self.refine_rate, seed=seed)
        return refined
