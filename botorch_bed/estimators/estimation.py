"""What is a given design worth?"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.clock import OutOfTime
from botorch_bed.core.errors import BedWarning, BudgetError, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic, CriticFunction
from botorch_bed.critics.choice import learn_rows, learn_run
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.estimators import ESTIMATORS, TermEstimator
from botorch_bed.estimators.held_out import Judge, summarize
from botorch_bed.estimators.precision import Spreads
from botorch_bed.estimators.study import held_out_runs, judge_study
from botorch_bed.inference.runs import Layout
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.independence import couplings_of
from botorch_bed.space import Design

_FEWEST_RUNS, _FEWEST_IN_A_HURRY = 50, 16
# Held-out runs, by the most rows that they are for: long designs are dear to score.
_HELD_OUT_RUNS = {100: 2000, 1000: 1000, math.inf: 500}
_FIRST_RUNS = 150
_FIRST_VALUES, _MOST_VALUES = 10_000, 30_000  # runs times parameters, where it may stop early
# The standard error that is small enough, at some values of the estimate; a quarter of 1% if large.
_VALUES, _STDERRS = (0.3, 2.0, 10.0, 1000.0), (0.005, 0.02, 0.025, 2.5)
_DEFAULT_BUDGET = 100_000
# An emulator learns from every row of a run, so it needs fewer runs than a critic of whole ones.
_EMULATOR_RUNS, _CRITIC_RUNS, _CRITIC_STEPS = 15_000, 40_000, 2000


@runtime_checkable
class Estimator(Protocol):
    """A way to estimate a design's EIG, within the runner's budget."""

    def estimate(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> Estimate: ...


@dataclass(frozen=True)
class LowerBound:
    """The default: an importance-sampled contrastive bound, on simulations that no critic saw.

    The critic is the model's likelihood if it has one, and is otherwise trained for the design.
    `num_samples` is the number of held-out runs; by default it suits q and the budget, and with
    `stops_early` there are no more than make the estimate precise.
    """

    num_samples: int | None = None
    stops_early: bool = False

    def estimate(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> Estimate:
        return summarize(*self.terms(model, design, runner, seed))

    def terms(
        self, model: SimulatorModel, design: Tensor, runner: Runner, seed: int
    ) -> tuple[Tensor, Tensor]:
        """Each held-out run's term and ceiling. Designs that get one seed share those runs."""
        reserve = self.num_samples or held_out_size(runner.q, runner.max_simulations)
        critic = model.free_likelihood or learn_critic(model, design, runner, reserve, seed)
        stops = self.stops_early and self.num_samples is None
        return held_out_terms(model, critic, design, runner, reserve, seed, stops_early=stops)


@one_thread()
def estimate_eig(
    model: SimulatorModel,
    design: ArrayLike,
    *,
    run: ArrayLike | None = None,
    estimator: str | Estimator | None = None,
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
) -> Estimate:
    """The expected information gain of a `q x d` design in nats: by default, a true lower bound.

    `estimator` is a name from `estimators.ESTIMATORS`, or a configured estimator. `run` labels
    each row's run, such as its subject, if the design is a study of several.
    """
    chosen = as_estimator(estimator)
    if isinstance(chosen, TermEstimator):
        chosen.check(model)
    rows, seed = as_design(design), resolve_seed(seed)
    runs, layout = Design.labelled(rows, run), None
    if runs.num_runs > 1 and not model.independent:
        if estimator is not None:
            raise InputError("A study of several runs has one estimator. Leave out estimator=.")
        rows = (layout := Layout.of(runs)).longest
    runner = Runner(model.simulator, len(rows), max_simulations=max_simulations, n_jobs=n_jobs)
    model.check(runner, rows, split_seed(seed, "checks"))
    if layout is None:
        with runner.paying():
            estimate = chosen.estimate(model, rows, runner, seed)
    else:
        reserve = held_out_runs(len(layout), runner.max_simulations)
        estimate = judge_study(model, None, layout, runner, reserve, seed)[0]
    warn_of_note(estimate)
    return labelled(estimate, model)


def labelled(estimate: Estimate, model: SimulatorModel) -> Estimate:
    """A bound on what an emulator of a table teaches is none on what its simulator does."""
    return estimate if model.simulator.rows is None else replace(estimate, kind="point")


def as_estimator(estimator: str | Estimator | None) -> Estimator:
    """The default, the estimator of this name, or a configured one as it is."""
    if estimator is None:
        return LowerBound(stops_early=True)
    if isinstance(estimator, str) and estimator in ESTIMATORS:
        return ESTIMATORS[estimator]()
    if isinstance(estimator, Estimator) and not isinstance(estimator, type):
        return estimator
    raise InputError(
        f"Expected estimator to be one of {list(ESTIMATORS)} or a configured object, such as "
        f"PCE(num_contrastive=1000), but got {estimator!r}."
    )


def warn_of_note(estimate: Estimate) -> None:
    if estimate.note:
        warnings.warn(estimate.note, BedWarning, stacklevel=4)


def held_out_size(q: int, max_simulations: int | None) -> int:
    """How many simulations to keep back for a final estimate."""
    most = next(count for rows, count in _HELD_OUT_RUNS.items() if q <= rows)
    return min(most, (max_simulations or 8 * most) // 8)


def learn_critic(
    model: SimulatorModel, design: Tensor, runner: Runner, reserve: int, seed: int
) -> Critic:
    """The better kind of critic for this simulator, trained on all but `reserve` simulations."""
    seed = split_seed(seed, "critic")
    with runner.keeping(_FEWEST_RUNS):
        couplings = couplings_of(
            runner, model.prior, design, design.roll(1, 0), promised=model.independent, seed=seed
        )
    count = min(
        runner.affordable(_DEFAULT_BUDGET) - reserve, _CRITIC_RUNS if couplings else _EMULATOR_RUNS
    )
    if count < 2 * _FEWEST_RUNS:
        raise BudgetError(
            f"max_simulations={runner.max_simulations} leaves too few to train a critic on. "
            "Allow at least 1,000."
        )
    count = runner.in_time(count, 2 * _FEWEST_RUNS)
    if not couplings:
        return learn_rows(runner, model.prior, design, count, seed, promised=model.independent)
    before = runner.num_simulations
    if surrogate := learn_run(runner, model.prior, design, couplings, count, seed):
        return surrogate
    if runner.max_simulations is not None:
        count -= runner.num_simulations - before
    return CriticRecipe().fit(
        runner, model.prior, model.targets, design, count=count, seed=seed, num_steps=_CRITIC_STEPS
    )


def held_out_terms(
    model: SimulatorModel,
    critic: CriticFunction,
    design: Tensor,
    runner: Runner,
    count: int,
    seed: int,
    *,
    stops_early: bool = False,
    spreads: Spreads | None = None,
) -> tuple[Tensor, Tensor]:
    """The bound's terms and ceilings, on up to `count` fresh runs.

    With `stops_early`, a first few show how many it takes to be precise enough.
    """
    seed = split_seed(seed, "held out")
    count = max(_FEWEST_RUNS, min(count, runner.affordable(count)))
    targets = None if getattr(critic, "targets", None) else model.targets
    judge = Judge(critic, model.prior, targets, design, spreads=spreads)

    def terms_of(size: int, seed: int) -> tuple[Tensor, Tensor]:
        theta = model.prior.sample(runner.in_time(size, _FEWEST_IN_A_HURRY), seed)
        y = runner.run(theta, design, seed)
        return judge(theta, y, seed)

    first = count
    if stops_early:
        count = min(count, _MOST_VALUES // model.prior.dim)
        first = min(count, _FIRST_RUNS, _FIRST_VALUES // model.prior.dim)
    terms, ceilings = terms_of(first, seed)
    enough = float(np.interp(terms.mean().item(), _VALUES, _STDERRS))
    more = min(count, math.ceil((terms.std().nan_to_num().item() / enough) ** 2)) - first
    # A few more runs would hardly narrow the error.
    if more < first or len(terms) < first:
        return terms, ceilings
    with suppress(OutOfTime):
        later = terms_of(more, split_seed(seed, "more"))
        return torch.cat([terms, later[0]]), torch.cat([ceilings, later[1]])
    return terms, ceilings
