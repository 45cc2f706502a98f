"""A lower and an upper bound around the true EIG, in one call."""

from dataclasses import dataclass, replace

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.estimators.ace import ACE
from botorch_bed.estimators.base import TermEstimator
from botorch_bed.estimators.importance_nmc import ImportanceNMC
from botorch_bed.estimators.nmc import NMC
from botorch_bed.estimators.pce import PCE
from botorch_bed.inference.contrast import can_fit_locally
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner


@dataclass(frozen=True)
class Bracket:
    """The true EIG lies between the expectations of `lower` and `upper`."""

    lower: Estimate
    upper: Estimate

    def interval(self, num_stderrs: float = 2.0) -> tuple[float, float]:
        """The bounds in nats, each widened by its own sampling error."""
        return (
            max(0.0, self.lower.value - num_stderrs * self.lower.stderr),
            self.upper.value + num_stderrs * self.upper.stderr,
        )

    def __str__(self) -> str:
        return f"{self.lower}\n{self.upper}"


@one_thread()
def bracket_eig(
    model: SimulatorModel,
    design: ArrayLike,
    *,
    num_samples: int = 2000,
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
) -> Bracket:
    """ACE and importance-sampled NMC on the same random numbers; PCE and NMC for other priors."""
    if model.likelihood is None:
        raise InputError(
            "Simulations alone give no upper bound on the EIG, and this model has no likelihood. "
            "Pass log_likelihood=, or call estimate_eig for a lower bound."
        )
    rows, seed = as_design(design), resolve_seed(seed)
    runner = Runner(model.simulator, len(rows), max_simulations=max_simulations, n_jobs=n_jobs)
    model.check(runner, rows, split_seed(seed, "checks"))
    count = PCE(num_samples=num_samples).affordable(runner, num_samples, 0.5)
    below: TermEstimator = PCE(num_samples=count)
    above: TermEstimator = NMC(num_samples=count)
    if can_fit_locally(model.prior):
        below = ACE(num_samples=count, num_contrastive=2048)
        above = ImportanceNMC(num_samples=count, num_contrastive=2048)
    lower = below.estimate(model, rows, runner, seed)
    upper = above.estimate(model.replace(targets=None), rows, runner, seed)
    if model.targets is not None:
        note = "This bounds the information about all of theta, of which the targets are a part."
        upper = replace(upper, note=f"{note} {upper.note}".strip())
    return Bracket(lower, upper)
