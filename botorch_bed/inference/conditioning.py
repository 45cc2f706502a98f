"""From an observation to a posterior, by the best route that the model allows."""

import warnings
from functools import partial

from torch import Tensor

from botorch_bed.core.arrays import as_observation
from botorch_bed.core.errors import BedWarning
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import Critic, Surrogate
from botorch_bed.critics.choice import learn_run
from botorch_bed.inference.by_critic import infer_by_critic
from botorch_bed.inference.by_emulator import infer_by_emulator, infer_by_run
from botorch_bed.inference.diagnostics import find_outlier
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.observation import Observation
from botorch_bed.inference.posterior import Posterior
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Likelihood, Runner
from botorch_bed.models.simulators.agreement import check_likelihood
from botorch_bed.models.simulators.checks import check_simulator
from botorch_bed.models.simulators.independence import couplings_of

_PREDICTIVE_RUNS, _FEWEST_PREDICTIVE = 100, 8
_FIT_RUNS = 15_000


def condition(
    runner: Runner,
    prior: Prior,
    observation: Observation,
    *,
    likelihood: Likelihood | None,
    independent: bool,
    emulator: Surrogate | None,
    critic: Critic | None,
    seed: int,
    defer_check: bool = False,
) -> tuple[Posterior, Critic | None]:
    """The posterior, and whatever was trained for it that can serve again.

    `critic` is one already trained for this very design and prior, an emulator included.
    """
    runs, y, skipped = observation.design, observation.y, observation.skipped
    design, taken = runs.rows, ~skipped.any(1)
    whole_rows = bool((skipped.all(1) | taken).all())
    if critic is None and emulator is None and not isinstance(prior, Posterior):
        check_simulator(runner, prior, design, split_seed(seed, "checks"))
    count = min(_PREDICTIVE_RUNS, max(_FEWEST_PREDICTIVE, runner.affordable(10**6) // 8))
    predict = partial(_predict, runner, design, count, split_seed(seed, "predict"))
    before = predict(prior.covering)
    as_observation(y, len(design), before.shape[2], allow_nan=True)
    outlier, belief = find_outlier(y, before, design), Posterior.of(prior, seed)
    with runner.keeping(count):
        if not isinstance(prior, Posterior):
            check_likelihood(
                runner, prior, likelihood, design, seed, independent=independent, share=1 / 5
            )
        if likelihood is not None and whole_rows and not runs.cuts_a_run(taken):
            evidence = Evidence(likelihood, runs[taken], y[taken], by_row=independent)
            posterior, learned = belief.updated(evidence, seed), critic
        elif (
            whole_rows
            and isinstance(critic, Surrogate | None)
            and (
                found := _by_surrogate(
                    runner,
                    prior,
                    belief,
                    observation,
                    critic or emulator,
                    is_tested=critic is not None or independent,
                    independent=independent,
                    defer=defer_check and independent,
                    seed=seed,
                )
            )
        ):
            posterior, learned = found
        else:
            usable = (
                critic is not None
                and critic.targets is None
                and taken.all()
                and not isinstance(critic, Surrogate)
            )
            posterior, learned = infer_by_critic(
                runner, prior, critic if usable else None, design, y, skipped, seed
            )
    if outlier := outlier or find_outlier(y, predict(posterior), design):
        warnings.warn(outlier, BedWarning, stacklevel=5)
    posterior.check_enough_draws()
    if posterior.base is not belief.base:
        warnings.warn(
            "These data are finer than the spacing of the prior's draws, so from here on the prior "
            "is a smooth density fitted to those draws.",
            BedWarning,
            stacklevel=5,
        )
    return posterior, learned


def _predict(runner: Runner, design: Tensor, count: int, seed: int, belief: Prior) -> Tensor:
    return runner.run(belief.sample(count, seed), design, seed)


def _by_surrogate(
    runner: Runner,
    prior: Prior,
    belief: Posterior,
    observation: Observation,
    known: Surrogate | None,
    *,
    is_tested: bool,
    independent: bool,
    defer: bool,
    seed: int,
) -> tuple[Posterior, Surrogate] | None:
    """From a learned likelihood, if one suits these rows. `known` is one that may serve again."""
    runs, y, taken = observation.design, observation.y, ~observation.skipped.any(1)
    design, couplings = runs.rows, set[str]()
    if known and not known.covers_runs(len(design), promised=independent):
        known = None
    if known and not known.by_row and not known.covers_rows(design):
        known = None
    if not (known and (is_tested or not known.by_row)):
        spare = design.roll(1, 0)
        couplings = couplings_of(runner, prior, design, spare, promised=independent, seed=seed)
    if not couplings and (known is None or known.by_row):
        run = None if independent else design
        return infer_by_emulator(
            runner, belief, known, runs[taken], y[taken], run=run, defer=defer, seed=seed
        )
    if y[taken].isnan().any():
        return None  # a failure, of which a likelihood of whole runs says nothing
    if known is None or known.by_row:
        count = runner.affordable(2 * _FIT_RUNS) * 2 // 3
        known = learn_run(runner, belief.base, design, couplings, count, split_seed(seed, "fit"))
    if known is None or not (taken.all() or known.takes_gaps):
        return None
    return infer_by_run(runner, belief, known, runs, y, seed)
