"""Observations of several runs, or with censored values, by the best route for the model."""

import warnings
from dataclasses import dataclass, replace

import torch

from botorch_bed.core.arrays import as_observation
from botorch_bed.core.errors import BedWarning, BudgetError
from botorch_bed.core.seeding import split_seed
from botorch_bed.critics.base import Critic, Surrogate
from botorch_bed.critics.choice import learn_any_run
from botorch_bed.critics.coupled.learner import FEWEST_RUNS
from botorch_bed.critics.coupled.surrogate import RunSurrogate
from botorch_bed.critics.emulator.first_fit import among
from botorch_bed.critics.mixed import MixedEmulator
from botorch_bed.inference.by_runs import infer_by_runs
from botorch_bed.inference.conditioning import condition
from botorch_bed.inference.diagnostics import find_outlier
from botorch_bed.inference.evidence import Evidence
from botorch_bed.inference.observation import Observation
from botorch_bed.inference.posterior import Posterior
from botorch_bed.inference.runs import Layout
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Likelihood, Runner
from botorch_bed.models.simulators.agreement import check_likelihood
from botorch_bed.models.simulators.checks import check_simulator
from botorch_bed.models.simulators.independence import is_driven
from botorch_bed.models.simulators.limits import Limited, Limits
from botorch_bed.space import Design, DesignSpace

_FIT_RUNS, _FIT_STEPS, _PREDICTIVE_RUNS = 8000, 800, 100
Conditioned = tuple[Posterior, Critic | None]


def learn_layout(
    runner: Runner, prior: Prior, layout: Layout, *, driven: bool, reserve: int, seed: int
) -> RunSurrogate | None:
    """An emulator of these very runs, unless the simulator is of a kind that none can hold."""
    if driven and not layout.present.all():
        return None
    count = min(_FIT_RUNS, (runner.affordable(3 * _FIT_RUNS + reserve) - reserve) // 2)
    if count < FEWEST_RUNS:
        raise BudgetError(
            f"max_simulations={runner.max_simulations} leaves too few to learn one run from. "
            "Allow at least 1,000."
        )
    rows = layout.rows
    is_per_run = (rows == rows[:, :1]).all(1).all(0) & (rows.shape[1] > 1)
    space = DesignSpace.around(rows.flatten(0, 1)).with_per_run(is_per_run.nonzero()[:, 0].tolist())
    return learn_any_run(
        runner,
        prior,
        space,
        among(rows),
        count=runner.in_time(count, FEWEST_RUNS),
        num_steps=_FIT_STEPS,
        q=rows.shape[1],
        driven=driven,
        explored=False,
        seed=split_seed(seed, "layout"),
    )


def covers(emulator: Critic | None, layout: Layout) -> bool:
    if not isinstance(emulator, RunSurrogate) or (emulator.driven and not layout.present.all()):
        return False
    rows = layout.rows
    return (
        emulator.covers_rows(rows.flatten(0, 1))
        and emulator.covers_runs(rows.shape[1], promised=False)
        and bool((rows == rows[:, :1])[..., emulator.space.is_per_run].all())
    )


@dataclass(frozen=True)
class StudyConditioner:
    """What `condition` takes beside the observation, for the cases that it does not know."""

    runner: Runner
    likelihood: Likelihood | None
    independent: bool
    emulator: Surrogate | None
    seed: int

    def is_needed_for(self, observation: Observation) -> bool:
        has_runs = observation.design.num_runs > 1 or isinstance(self.emulator, MixedEmulator)
        return observation.is_censored or (has_runs and not self.independent)

    def __call__(self, prior: Prior, observation: Observation) -> Conditioned:
        if self.independent:
            return self._by_row(prior, observation)
        runner, seed, layout = self.runner, self.seed, Layout.of(observation.design)
        with runner.using(q=len(layout.longest)):
            known = self.emulator if covers(self.emulator, layout) else None
            if known is None:
                check_simulator(runner, prior, layout.longest, split_seed(seed, "checks"))
            num_outcomes = runner.simulator.num_outcomes
            as_observation(observation.y, len(observation.y), num_outcomes, allow_nan=True)
            if self.likelihood is not None and _is_whole(observation):
                return self._exactly(prior, observation, layout), None
            if isinstance(known, RunSurrogate):
                found = self._by_emulator(prior, observation, known, is_new=False)
                return found or self._run_by_run(prior, observation)
            if (driven := is_driven(runner, prior, layout.longest, seed)) is None:
                return self._by_row(prior, observation)
            emulator = learn_layout(runner, prior, layout, driven=driven, reserve=0, seed=seed)
            if emulator and (found := self._by_emulator(prior, observation, emulator, is_new=True)):
                return found
        return self._run_by_run(prior, observation)

    def _exactly(self, prior: Prior, observation: Observation, layout: Layout) -> Posterior:
        assert self.likelihood is not None
        if not isinstance(prior, Posterior):
            run = layout.longest
            check_likelihood(self.runner, prior, self.likelihood, run, self.seed, independent=False)
        taken = observation[~observation.skipped.any(1)]
        evidence = Evidence(self.likelihood, taken.design, taken.y)
        posterior = Posterior.of(prior, self.seed).updated(evidence, self.seed)
        posterior.check_enough_draws()
        return posterior

    def _by_emulator(
        self, prior: Prior, observation: Observation, emulator: RunSurrogate, *, is_new: bool
    ) -> Conditioned | None:
        has_failures = (observation.y.isnan() & ~observation.skipped).any()
        if has_failures or (observation.is_censored and not isinstance(emulator, MixedEmulator)):
            return None
        design, seed = observation.design, self.seed
        posterior, emulator = infer_by_runs(
            self.runner, prior, emulator, design, observation.cells, is_new=is_new, seed=seed
        )
        theta = posterior.sample(_PREDICTIVE_RUNS, seed)
        predicted = observation.y.new_empty(len(theta), *observation.y.shape)
        with torch.no_grad():
            for rows in design.groups():
                predicted[:, rows] = emulator.sample(theta, design.rows[rows], seed)
        exact = observation.y.masked_fill(observation.sides != 0, torch.nan)
        if outlier := find_outlier(exact, predicted, design.rows):
            warnings.warn(outlier, BedWarning, stacklevel=6)
        posterior.check_enough_draws()
        return posterior, emulator

    def _by_row(self, prior: Prior, observation: Observation) -> Conditioned:
        """Exact rows first; then each set with the same limits, by a simulator that has those."""
        observation = replace(observation, design=Design.row_by_row(observation.design.rows))
        is_plain, learned = ~observation.sides.any(1).bool(), None
        patterns = torch.cat(_limits_of(observation), 1)[~is_plain].unique(dim=0)
        parts = [is_plain] if (is_plain & ~observation.skipped.all(1)).any() else []
        parts += [(torch.cat(_limits_of(observation), 1) == own).all(1) for own in patterns]
        for index, rows in enumerate(parts):
            prior, own = self._plainly(prior, observation[rows], len(parts) - index, by_row=True)
            learned = own if rows is is_plain else learned
        assert isinstance(prior, Posterior)
        return prior, learned

    def _run_by_run(self, prior: Prior, observation: Observation) -> Conditioned:
        runs = [observation[rows] for rows in observation.design.groups()]
        runs = [run for run in runs if not run.skipped.all()]
        for index, run in enumerate(runs):
            prior, _ = self._plainly(prior, run, len(runs) - index, by_row=False)
        assert isinstance(prior, Posterior)
        return prior, None

    def _plainly(
        self, prior: Prior, part: Observation, num_left: int, *, by_row: bool
    ) -> Conditioned:
        """One of `num_left` parts that share the budget."""
        runner, simulator = self.runner, None
        emulator = self.emulator if self.emulator and self.emulator.by_row == by_row else None
        if part.is_censored:
            limits = _limits_of(part[torch.arange(1)] if by_row else part)
            simulator = Limited(runner.simulator, limits)
        kept = runner.affordable(0) * (num_left - 1) // num_left
        with runner.using(simulator=simulator, q=len(part.y)), runner.keeping(kept):
            return condition(
                runner,
                prior,
                part,
                likelihood=None if simulator else self.likelihood,
                independent=by_row,
                emulator=None if simulator or isinstance(emulator, MixedEmulator) else emulator,
                critic=None,
                seed=split_seed(self.seed, "part", num_left),
            )


def _is_whole(observation: Observation) -> bool:
    """Whether every run was measured in full, or not at all."""
    taken, skipped = ~observation.skipped.any(1), observation.skipped.all(1)
    is_cut = not (taken | skipped).all() or observation.design.cuts_a_run(taken)
    return not (is_cut or observation.is_censored)


def _limits_of(observation: Observation) -> Limits:
    y, sides = observation.y, observation.sides
    return Limits(y.where(sides < 0, -torch.inf), y.where(sides > 0, torch.inf))
