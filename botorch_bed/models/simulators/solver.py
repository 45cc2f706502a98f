"""The likelihood of a solver with declared noise, each value of which costs a run."""

from torch import Tensor

from botorch_bed.models.simulators.base import Simulator
from botorch_bed.models.simulators.jobs import Job
from botorch_bed.models.simulators.likelihood import Likelihood
from botorch_bed.models.simulators.runner import paying_runner

_WORK_OF_A_RUN = 50


class SolverLikelihood(Likelihood):
    """Within `Runner.paying`, its runs count as that runner's."""

    simulates = True

    def __init__(self, solver: Simulator) -> None:
        self.solver, self.differentiable = solver, solver.differentiable

    def work(self, q: int, *, shared: bool) -> float:
        return super().work(q, shared=shared) + _WORK_OF_A_RUN * (not shared)

    def evaluate(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        assert self.solver.noise is not None
        if len(theta) == 1 and design.ndim == 2:
            return self.solver.noise.log_prob(y[:, None], self._solve(theta[0], design), theta[0])
        k, flat = theta.shape[1], theta.expand(len(y), -1, -1).flatten(0, 1)
        mean = self._solve(flat, design.repeat_interleave(k, 0) if design.ndim == 3 else design)
        return self.solver.noise.log_prob(y.repeat_interleave(k, 0), mean, flat).view(len(y), k)

    def _solve(self, theta: Tensor, design: Tensor) -> Tensor:
        if (runner := paying_runner()) is None or runner.simulator.noise is not self.solver.noise:
            return self.solver.solve(theta, design, 0)
        return runner.solve_all([Job(theta, design, 0)])[0]
