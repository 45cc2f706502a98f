"""A given design's EIG and precision, whether it is one run or a study of many."""

from typing import NamedTuple

import pandas as pd
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic
from botorch_bed.estimators.estimation import held_out_size, held_out_terms, labelled, learn_critic
from botorch_bed.estimators.held_out import summarize
from botorch_bed.estimators.precision import Precision, Spreads
from botorch_bed.estimators.study import held_out_runs, judge_study
from botorch_bed.inference.runs import Layout
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design


class Assessment(NamedTuple):
    """`terms` are the bound's, for each held-out run, unless the design is a study."""

    eig: Estimate
    critic: Critic | None
    precision: Precision | None
    terms: Tensor | None = None


def assess(
    model: SimulatorModel,
    design: Design,
    critic: Critic | None,
    runner: Runner,
    reserve: int,
    seed: int,
    *,
    is_study: bool,
    stops_early: bool = True,
) -> Assessment:
    """On `reserve` fresh runs. Without a critic, one is trained on the rest of the budget."""
    if is_study:
        eig, critic, precision = judge_study(
            model, critic, Layout.of(design), runner, reserve, seed
        )
        return Assessment(labelled(eig, model), critic, precision)
    if critic is None and model.free_likelihood is None:
        critic = learn_critic(model, design.rows, runner, reserve, seed)
    scorer = model.free_likelihood or critic
    assert scorer is not None
    # A critic of the targets alone knows nothing of the other parameters.
    spreads = None if getattr(scorer, "targets", None) else Spreads(model.prior, model.targets)
    terms = held_out_terms(
        model, scorer, design.rows, runner, reserve, seed, stops_early=stops_early, spreads=spreads
    )
    return Assessment(
        labelled(summarize(*terms), model),
        critic,
        spreads.precision() if spreads else None,
        terms[0],
    )


def assess_afresh(
    model: SimulatorModel, design: Design, runner: Runner, seed: int, *, is_study: bool
) -> Assessment:
    """With the checks on the simulator, and a critic of its own."""
    run = design.rows[max(design.groups(), key=len)] if is_study else design.rows
    reserve = held_out_size(len(run), runner.max_simulations)
    if is_study:
        reserve = held_out_runs(design.num_runs, runner.max_simulations)
    with runner.using(q=len(run)), runner.paying():
        model.check(runner, run, split_seed(seed, "checks"))
        return assess(model, design, None, runner, reserve, seed, is_study=is_study)


def precision_of(model: SimulatorModel, design: Design, runner: Runner, seed: int) -> Precision:
    is_study = design.num_runs > 1 and not model.independent
    if model.targets is not None and not is_study:
        run, reserve = design.rows, held_out_size(len(design), runner.max_simulations)
        model.check(runner, run, split_seed(seed, "checks"))
        whole = model.replace(targets=None)
        critic = None if model.free_likelihood else learn_critic(whole, run, runner, reserve, seed)
        found = assess(model, design, critic, runner, reserve, seed, is_study=False)
    else:
        found = assess_afresh(model, design, runner, seed, is_study=is_study)
    assert found.precision is not None
    return found.precision


@one_thread()
def expected_precision(
    model: SimulatorModel,
    design: ArrayLike,
    *,
    run: ArrayLike | None = None,
    max_simulations: int | None = None,
    seed: int | None = None,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """How precisely a `q x d` design is expected to fix each parameter, and each derived target.

    `prior_sd` and `expected_sd`, the mean of the posterior's sd over simulated experiments, are in
    the quantity's own units. `identified` is False where the design leaves it much as it was, or
    fixes it only together with another. `run` labels each row's run, such as its subject.
    """
    if not isinstance(model, SimulatorModel):
        raise InputError(f"Expected a SimulatorModel, but got {model!r}.")
    runs = Design.labelled(as_design(design), run)
    runner = Runner(model.simulator, len(runs), max_simulations=max_simulations, n_jobs=n_jobs)
    return precision_of(model, runs, runner, resolve_seed(seed)).frame()
