"""`evaluate_policy`: bounds on a policy's total EIG, from experiments on the real simulator."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_bed.core.errors import BudgetError, InputError, SimulatorError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import check_count
from botorch_bed.core.progress import Progress
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.mi_bounds import ContrastiveSum, log_sum_blocks
from botorch_bed.model import SimulatorModel
from botorch_bed.policies.base import Policy
from botorch_bed.policies.histories import Histories, StepRunner, check_one_row, run_policy
from botorch_bed.policies.scorers import CriticScorer, LikelihoodScorer, Scorer

_EXPERIMENTS_AT_ONCE = 256
_CONTRASTS_AT_ONCE = 50_000
_FEWEST_EXPERIMENTS = 2
_CRITIC_EXPERIMENTS = (100, 50_000)
_LOOPED_SAVING = 10  # a critic gets this many times fewer if each measurement is a Python call
_MOST_KEPT_ROWS = 1_000_000


@dataclass(frozen=True)
class PolicyValue:
    """Bounds on the total EIG. With a likelihood `lower` is sPCE and `upper` is sNMC."""

    lower: Estimate
    upper: Estimate | None
    num_contrastive: int
    num_simulations: int

    def __str__(self) -> str:
        return "\n".join(str(bound) for bound in (self.lower, self.upper) if bound is not None)


@one_thread()
def evaluate_policy(
    model: SimulatorModel,
    policy: Policy,
    *,
    num_experiments: int = 1000,
    num_contrastive: int = 10_000,
    max_simulations: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> PolicyValue:
    """Run the policy on `num_experiments` draws of theta, and bound the information it gains.

    Without a likelihood, or with targets, a critic is fitted to further experiments and gives an
    InfoNCE lower bound alone. No lower bound can exceed log(`num_contrastive` + 1). One simulation
    is one theta at one row; those that a greedy policy makes to decide are on its own budget.
    """
    if not isinstance(policy, Policy):
        raise InputError(
            f"Expected a policy, but got {type(policy).__name__}. For a fixed design, pass "
            "StaticPolicy(space, design)."
        )
    seed, runner = resolve_seed(seed), StepRunner(model, max_simulations)
    num_contrastive = check_count("num_contrastive", num_contrastive)
    exact = model.likelihood is not None and model.targets is None
    check_one_row(model, policy.space, runner, seed)
    num_judged, num_fitted = _share_budget(runner, policy.horizon, num_experiments, exact)
    scorer: Scorer = LikelihoodScorer(model)
    if not exact:
        fitted = _run(model, policy, runner, num_fitted, split_seed(seed, "fit"))
        scorer = CriticScorer(model, policy.space, fitted, seed)
    parts = []
    firsts = range(0, num_judged, _EXPERIMENTS_AT_ONCE)
    for first in Progress("Evaluating", "batches", progress, len(firsts)).over(firsts):
        count, own_seed = min(_EXPERIMENTS_AT_ONCE, num_judged - first), split_seed(seed, first)
        histories = _run(model, policy, runner, count, own_seed)
        parts.append(_contrast(model, scorer, histories, num_contrastive, own_seed))
    lower = Estimate.from_terms(torch.cat([part.lower() for part in parts]), "lower")
    upper = _upper_bound(torch.cat([part.upper() for part in parts])) if exact else None
    ceiling = math.log(num_contrastive + 1)
    return PolicyValue(
        lower.against_ceiling(ceiling), upper, num_contrastive, runner.num_simulations
    )


def _upper_bound(terms: Tensor) -> Estimate:
    if terms.isfinite().all():
        return Estimate.from_terms(terms, "upper")
    note = "No contrast could explain some experiment. Raise num_contrastive for a finite bound."
    return Estimate(math.inf, math.inf, "upper", note=note)


def _share_budget(runner: StepRunner, horizon: int, wanted: int, exact: bool) -> tuple[int, int]:
    """How many experiments to judge, and how many to fit a critic to."""
    if check_count("num_experiments", wanted) < _FEWEST_EXPERIMENTS:
        raise InputError("A standard error needs num_experiments of at least 2, but got 1.")
    fewest, most = (0, 0) if exact else _CRITIC_EXPERIMENTS
    most = min(most, _MOST_KEPT_ROWS // horizon)
    cost, simulator = runner.worst_cost(horizon), runner.simulator
    default = most if simulator.batched_design and simulator.vectorized else most // _LOOPED_SAVING
    total = runner.affordable((wanted + default) * cost) // cost
    judged = min(wanted, total if exact else total // 4)
    if judged < _FEWEST_EXPERIMENTS or total - judged < fewest:
        needed = cost * max(_FEWEST_EXPERIMENTS, math.ceil(fewest * 4 / 3))
        raise BudgetError(
            f"Judging this policy needs at least {needed:,} simulations, but max_simulations is "
            f"{runner.max_simulations:,}. Raise it."
        )
    return judged, min(total - judged, most)


def _run(
    model: SimulatorModel, policy: Policy, runner: StepRunner, count: int, seed: int
) -> Histories:
    parts = model.prior.sample(count, split_seed(seed, "theta")).split(_EXPERIMENTS_AT_ONCE)
    runs = [run_policy(policy, runner, theta, split_seed(seed, i)) for i, theta in enumerate(parts)]
    return Histories(*map(torch.cat, zip(*runs, strict=True)))


@torch.no_grad()
def _contrast(
    model: SimulatorModel, scorer: Scorer, histories: Histories, count: int, seed: int
) -> ContrastiveSum:
    """Each history's score at its own theta, against its scores at `count` draws from the prior."""
    own = scorer.own(histories, seed)
    if not own.isfinite().all():
        raise SimulatorError(
            "log_likelihood is not finite at an outcome that the simulator gave for the same "
            "theta. Make the two agree."
        )

    def block(first: int) -> Tensor:
        size = min(_CONTRASTS_AT_ONCE, count - first)
        theta = model.prior.sample(size, split_seed(seed, "contrasts", first))
        return scorer.others(histories, theta, split_seed(seed, first)).double()

    others = log_sum_blocks(map(block, range(0, count, _CONTRASTS_AT_ONCE)))
    return ContrastiveSum.from_prior(own.double(), others, count)
