"""Designing round after round: ask for measurements, take them, and tell their outcomes."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design, as_observation
from botorch_bed.core.errors import BedError, BedWarning, InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.limits import MAX_MEASUREMENTS, check_count
from botorch_bed.core.seeding import resolve_seed, split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics import Critic
from botorch_bed.estimators.estimation import held_out_terms, learn_critic
from botorch_bed.estimators.held_out import summarize
from botorch_bed.inference import Posterior
from botorch_bed.inference.by_emulator import GROWTH_BETWEEN_CHECKS, rows_under, verified
from botorch_bed.methods import Auto, EmulatorDesign, Found, Method, Task, as_method
from botorch_bed.methods.optimization import search
from botorch_bed.methods.reuse import ReusedEmulator
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Runner
from botorch_bed.space import Design, DesignSpace, as_space
from botorch_bed.space.matching import without_rows

_GAIN_RUNS = 500


@runtime_checkable
class Policy(Protocol):
    """Chooses the next measurement straight from those taken so far."""

    def next_design(self, design: Tensor, y: Tensor) -> Tensor: ...


class DesignLoop:
    """Designs the next measurements, given the data so far and those still pending.

    `max_simulations` limits each call of `ask` and of `tell`. The
    space's rules between rows cover each ask with what is pending. Its fixed rows start pending.
    """

    def __init__(
        self,
        model: SimulatorModel,
        space: DesignSpace | ArrayLike,
        *,
        method: str | Method | Policy = "auto",
        max_simulations: int | None = None,
        seed: int | None = None,
        n_jobs: int = 1,
    ) -> None:
        space = model.narrowed(as_space(space)).require_no_runs("A DesignLoop")
        self._model, self.space = model, space.without_fixed()
        self.method = method if isinstance(method, Policy) else as_method(method)
        self.max_simulations, self.seed, self.n_jobs = max_simulations, resolve_seed(seed), n_jobs
        self._pending = Design.one_run(space.fixed)
        self.design = torch.zeros(0, space.dim, dtype=torch.float64)
        self.y = torch.zeros(0, model.simulator.num_outcomes or 1, dtype=torch.float64)
        self.unrecorded: list[tuple[Tensor, Any]] = []  # rounds of `run` that `tell` refused
        self.num_simulations = self._num_checked = 0
        self._used = self.design  # the rows taken, as they were asked for, which a pool loses
        self._last: tuple[Tensor, Critic | None] | None = None

    @property
    def model(self) -> SimulatorModel:
        """The current belief, as `tell` left it. See also `checked_model`."""
        return self._model

    @property
    def pending(self) -> Tensor:
        """The rows that have been asked for, and neither told nor cancelled."""
        return self._pending.rows.clone()

    @one_thread()
    def checked_model(self) -> SimulatorModel:
        """The current belief, after any check of its emulator that `tell` put off to stay quick."""
        prior, emulator = self._model.prior, self._model.emulator
        if isinstance(prior, Posterior) and emulator is not None and self._model.independent:
            rows = rows_under(prior, emulator)
            if len(rows) > GROWTH_BETWEEN_CHECKS * self._num_checked:
                runner = self._runner(self._model, len(rows))
                posterior, refined = verified(runner, prior, emulator, rows, self._seed("check"))
                posterior = posterior.with_targets(self._model.targets)
                self._model = self._model.replace(prior=posterior).remembering(refined)
                self._last = self._last and (self._last[0], None)
                self.num_simulations += runner.num_simulations
                self._num_checked = len(rows)
        return self._model

    def posterior(self) -> Posterior:
        """The belief about theta, given all that has been told. It may simulate, to check that."""
        model = self.checked_model()
        return Posterior.of(model.prior, self.seed).with_targets(model.targets)

    def resume(self, space: DesignSpace, pending: Design) -> None:
        """Go on in this space with just these runs pending, for a caller that tracks them."""
        self.space, self._pending = space.without_fixed(), pending

    @one_thread()
    def ask(self, q: int = 1, *, seed: int | None = None) -> Tensor:
        """The `q x d` measurements to take next, designed jointly. `seed` is for this ask alone."""
        q, pending = check_count("q", q, MAX_MEASUREMENTS), self.pending
        if isinstance(self.method, Policy):
            if q > 1 or len(pending):
                raise InputError(
                    "A policy decides one measurement at a time. Ask for one, and tell its "
                    "outcome or cancel it before the next."
                )
            rows, critic = as_design(self.method.next_design(self.design, self.y)), None
            self._check_allowed(rows)
        else:
            found = self._search(self.method, q, self._seed("ask", seed))
            rows, critic = found.design[len(pending) :], found.critic
        exported = self.space.export(rows)
        self._pending += Design.one_run(asked := exported.to(rows, copy=True))
        self._last = (asked, None if len(pending) else critic)
        return exported

    @one_thread()
    def tell(
        self,
        design: ArrayLike,
        y: ArrayLike,
        *,
        run: ArrayLike | None = None,
        skipped: ArrayLike | None = None,
    ) -> None:
        """Take in one run's outcomes, or several by `run`. If this raises, nothing changes."""
        observation = self._model.check_observation(design, y, skipped, self.space.dim, run)
        rows, runner = observation.design.rows, self._runner(self._model, len(observation.design))
        left = without_rows(self._pending, rows, self.space)[0]
        taken = ~observation.skipped.all(1)
        used = torch.cat(without_rows(self._pending, rows[taken], self.space)[1:])
        critic = (
            self._last[1]
            if self._last and run is None and torch.equal(self._last[0], rows)
            else None
        )
        posterior, learned = self._model.infer(
            runner, observation, critic, self._seed("tell"), defer_check=True
        )
        self._model, self._last = self._model.replace(prior=posterior).remembering(learned), None
        self.y = torch.cat([self.y.reshape(-1, observation.y.shape[1]), observation.y[taken]])
        self.design = torch.cat([self.design, rows[taken]])
        self.num_simulations += runner.num_simulations
        self._pending, self._used = left, torch.cat([self._used, used])

    def cancel(self, design: ArrayLike) -> None:
        """Take these rows, once each, off the pending list."""
        rows = as_design(design, self.space.dim)
        left, _, strays = without_rows(self._pending, rows, self.space)
        if len(strays):
            raise InputError(
                f"The rows {strays.tolist()} are not pending. Choose from {self.pending.tolist()}."
            )
        self._pending = left

    @one_thread()
    def expected_gain(self) -> Estimate:
        """What the last ask will teach, beyond what has been told and what else is pending.

        It is a lower bound if nothing else is pending, and otherwise the difference of two.
        """
        if self._last is None:
            raise InputError(
                "There is no plan to judge: it must be the latest, made in this process, and "
                "without outcomes yet. Ask for measurements first."
            )
        rows, critic = self._last
        # Among equal rows, those of the latest run are the last ask's.
        latest_first = self._pending[self._pending.run.argsort(descending=True, stable=True)]
        others = without_rows(latest_first, rows, self.space)[0]
        together = others + Design.one_run(rows)
        runner = self._runner(self._model, len(together))
        terms, ceilings = self._gain_terms(runner, together, critic, 2 if len(others) else 1)
        estimate = summarize(terms, ceilings)
        if len(others):
            before, _ = self._gain_terms(runner, others, None, 1)
            rise = Estimate.from_difference(terms, before)
            estimate = replace(rise, saturated=estimate.saturated, note=estimate.note)
        self.num_simulations += runner.num_simulations
        return estimate if estimate.saturated else replace(estimate, note="")

    def _gain_terms(
        self, runner: Runner, design: Design, critic: Critic | None, num_shares: int
    ) -> tuple[Tensor, Tensor]:
        """The bound's terms for these runs together, on one share of what `runner` has left."""
        model, rows, seed = self._model.over(design), design.rows, self._seed("gain")
        spare = runner.affordable(0) - runner.affordable(0) // num_shares
        count = min(_GAIN_RUNS, (runner.affordable(10 * _GAIN_RUNS) - spare) // 4)
        scorer = model.free_likelihood or critic or model.surrogate_for(self.space, len(rows))
        with runner.using(simulator=model.simulator):
            scorer = scorer or learn_critic(model, rows, runner, count + spare, seed)
            return held_out_terms(model, scorer, rows, runner, count, seed)

    def run(
        self,
        measure: Callable[[Tensor], Any],
        num_rounds: int,
        *,
        q: int = 1,
        min_gain: float | None = None,
    ) -> Posterior:
        """Ask, `measure(design)` and tell, until a round would teach less than `min_gain` nats."""
        check_count("num_rounds", num_rounds)
        if len(self.design) + num_rounds > (horizon := getattr(self.method, "horizon", math.inf)):
            raise InputError(
                f"The policy takes {horizon} measurements in all, of which {len(self.design)} are "
                f"done, so it cannot run {num_rounds} more. Train one with a longer horizon."
            )
        for _ in range(num_rounds):
            design = self.ask(q)
            if min_gain is not None and self.expected_gain().value < min_gain:
                self.cancel(design)
                break
            self._tell_round(design, measure(design))
        return self.posterior()

    def _tell_round(self, design: Tensor, y: Any) -> None:
        """A NaN was not measured, unless the model can fail. Whatever happens, y is not lost."""
        self.unrecorded.append((design, y))
        try:
            values = as_observation(y, len(design), None, allow_nan=True)
            missing = values.isnan() & (self._model.simulator.on_failure != "missing")
            if missing.all():
                self.cancel(design)
            else:
                self.tell(design, values, skipped=missing)
        except BaseException as error:
            kept = f"The round's outcomes, {y!r}, are kept with its design in loop.unrecorded."
            if isinstance(error, BedError):
                raise type(error)(f"{error} {kept}") from error
            error.add_note(kept)
            raise
        self.unrecorded.pop()
        if missing.any():
            warnings.warn(
                f"The outcomes at {design[missing.any(1)].tolist()} are NaN, so they count as not "
                'measured. If failures depend on theta, give the model on_failure="missing".',
                BedWarning,
                stacklevel=3,
            )

    def _check_allowed(self, row: Tensor) -> None:
        space = self.space
        own, given = (
            list(s.categories.values()) for s in (getattr(self.method, "space", space), space)
        )
        if own != given:
            raise InputError(
                f"The policy was trained with the categories {own}, but the space has {given}. "
                "List them alike, in the same order."
            )
        if row.shape[1] != space.dim or not torch.allclose(space.snap(row), row, 1e-6, 0.0):
            raise InputError(
                f"The policy chose {row[0].tolist()}, which is outside {space}. Use a policy that "
                "was made for this space."
            )

    def _search(self, method: Method, q: int, seed: int) -> Found:
        space = self.space.without(self._used).with_fixed(self.pending)
        space.check(total := len(self._pending) + q)
        model = self._model.over(self._pending + Design.one_run(torch.zeros(q, space.dim)))
        task = Task(model, space, total, self._runner(model, total), seed)
        reuses = isinstance(method, Auto | EmulatorDesign) and ReusedEmulator.applies(task)
        if reuses and (isinstance(method, EmulatorDesign) or ReusedEmulator.is_best(task)):
            found = ReusedEmulator(
                method if isinstance(method, EmulatorDesign) else EmulatorDesign()
            ).search(task)
        else:
            task.compares = q > 1
            found = search(task, method)
            if task.note:
                warnings.warn(task.note, BedWarning, stacklevel=4)
        self.num_simulations += task.runner.num_simulations
        # What was learned from several coupled runs as one design holds for no other design.
        if model is self._model:
            self._model = model.remembering(found.critic)
        return found

    def _runner(self, model: SimulatorModel, q: int) -> Runner:
        return Runner(model.simulator, q, max_simulations=self.max_simulations, n_jobs=self.n_jobs)

    def _seed(self, purpose: str, seed: int | None = None) -> int:
        seed = self.seed if seed is None else resolve_seed(seed)
        return split_seed(seed, purpose, len(self.design), len(self._pending))
