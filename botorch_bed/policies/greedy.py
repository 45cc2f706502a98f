"""The myopic policy: the row with the most EIG under the current posterior, with no training."""

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.core.seeding import generator, resolve_seed, split_seed
from botorch_bed.mi_bounds import InfoNCE, log_mean_exp, split_scores
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.base import Chooser, Policy
from botorch_bed.policies.histories import StepRunner, check_one_row
from botorch_bed.policies.particles import Beliefs
from botorch_bed.policies.placement import is_smooth, place, rowwise
from botorch_bed.space import DesignSpace

_NUM_RANDOM_ROWS = 32
_NUM_REFINEMENTS = 48
_TIE_BREAK = 0.01
# A refinement moves the best row by 10 ** -this of each range, with the power drawn uniformly.
_STEP_POWERS = (0.7, 2.7)


class GreedyPolicy(Policy):
    """Searches for each row by PCE on `num_samples` of `num_particles` posterior particles.

    It needs a likelihood, and simulates as it decides; `max_simulations` limits that over all
    its decisions. PCE stops at log(`num_samples`), and rows that reach that are ranked by how
    far apart they put the samples' outcomes.
    """

    accepts_failures = False

    def __init__(
        self,
        model: SimulatorModel,
        space: DesignSpace | ArrayLike,
        horizon: int,
        *,
        num_particles: int = 2000,
        num_samples: int = 48,
        max_simulations: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(space, horizon, resolve_seed(seed))
        if model.likelihood is None or model.targets is not None:
            raise InputError(
                "A greedy policy needs a model with a likelihood and without targets. "
                "Use train_policy, which needs neither."
            )
        self.num_particles = check_count("num_particles", num_particles, 20_000)
        self.num_samples = check_count("num_samples", num_samples, 1000)
        if not 2 <= num_samples <= num_particles:
            raise InputError(f"Expected num_samples from 2 to num_particles, not {num_samples}.")
        self.model, self.runner = model, StepRunner(model, max_simulations)
        self._rowwise = rowwise(self.space)
        check_one_row(model, self.space, self.runner, self.seed)

    @property
    def num_outcomes(self) -> int | None:  # type: ignore[override]
        return self.model.simulator.num_outcomes

    @property
    def num_simulations(self) -> int:
        return self.runner.num_simulations

    def start(self, count: int, seed: int) -> Chooser:
        beliefs = Beliefs(self.model, count, self.num_particles, seed)

        def choose(design: Tensor, y: Tensor) -> Tensor:
            if design.shape[1] < len(self.space.fixed):
                return place(self.space, self.space.fixed[:1].expand(count, -1), design)
            beliefs.update(design, y)
            theta = beliefs.sample(self.num_samples)
            return self._search(theta, design, split_seed(seed, design.shape[1]))

        return choose

    def _search(self, theta: Tensor, history: Tensor, seed: int) -> Tensor:
        """Try earlier rows and random ones, then steps of many sizes from the best so far."""
        space, count, rng = self.space, len(theta), generator(seed, "search")
        drawn = self._rowwise.sample(count * _NUM_RANDOM_ROWS, seed).view(-1, count, space.dim)
        starts = [*history.unbind(1)[-_NUM_RANDOM_ROWS:], *drawn]
        best, most = drawn[0], theta.new_full((count,), -torch.inf)
        for trial in range(len(starts) + _NUM_REFINEMENTS):
            wishes = starts[trial] if trial < len(starts) else self._step_from(best, rng)
            rows = place(space, wishes, history)
            gain = self._gain(theta, rows, seed)
            best, most = rows.where((gain > most)[:, None], best), gain.maximum(most)
        return best

    def _step_from(self, rows: Tensor, rng: torch.Generator) -> Tensor:
        # Small steps would never leave a discrete variable's level.
        low, high = _STEP_POWERS if is_smooth(self.space) else (0.0, _STEP_POWERS[1])
        power = rows.new_empty(len(rows), 1).uniform_(low, high, generator=rng)
        step = 10**-power * torch.randn(rows.shape, generator=rng, dtype=rows.dtype)
        return self.space.from_unit((self.space.to_unit(rows) + step).clamp(0, 1))

    def _gain(self, theta: Tensor, rows: Tensor, seed: int) -> Tensor:
        """Each experiment's EIG at its row. One seed for all rows makes the comparison sharp."""
        likelihood, (count, size, _) = self.model.likelihood, theta.shape
        assert likelihood is not None
        if self.model.simulator.batched_design:
            design = rows.repeat_interleave(size, 0)
            y = self.runner.measure(theta.flatten(0, 1), design, seed).view(count, size, 1, -1)
        else:
            pairs = zip(theta, rows[:, None].expand(-1, size, -1), strict=True)
            y = torch.stack([self.runner.measure(*pair, seed) for pair in pairs])[:, :, None]
        scores = [likelihood(theta[i, None], y[i], rows[i, None]) for i in range(count)]
        return _score(*split_scores(torch.stack(scores)))


def _score(joint: Tensor, others: Tensor) -> Tensor:
    margin = (joint - log_mean_exp(others.clamp_min(-1e300))).clamp_min(0.0)
    return (InfoNCE().terms(joint, others) + _TIE_BREAK * margin.log1p()).mean(-1)
