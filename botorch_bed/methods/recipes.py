"""The library's own methods, each a choice of critic, bound and optimizer."""

from dataclasses import dataclass, replace

from botorch_bed.acquisition import qMutualInformation, qSeparation
from botorch_bed.acquisition.coupled import CoupledEmulation, qCoupledSeparation
from botorch_bed.acquisition.laplace import qLaplace
from botorch_bed.acquisition.likelihood import (
    FEWEST_TERMS,
    PILOT_SIMULATIONS,
    qLikelihoodBound,
    route_for,
)
from botorch_bed.acquisition.mutual_information import USUAL_EMULATION, CriticChoice
from botorch_bed.acquisition.regressed import Survey, qRegressedSeparation
from botorch_bed.acquisition.task import UNLIMITED, Task
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import check_count
from botorch_bed.critics import MixtureCritic
from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.methods.base import Found, random_starts, run
from botorch_bed.mi_bounds import SMILE, Bound
from botorch_bed.models.simulators.independence import cost_of_test
from botorch_bed.optim import (
    CoordinateSearch,
    Exchange,
    GradientAscent,
    GuidedAscent,
    GuidedES,
    Optimizer,
)

_FEWEST_STEPS = 8
_MOST_FOR_A_START = 20_000  # simulations
_FEWEST_FOR_A_RESTART = 3000  # simulations
COUPLED_SHARE = 0.25  # of a limited budget, for a start that takes coupled rows as independent


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Any critic, bound and optimizer that go together, from `num_restarts` random starts."""

    optimizer: Optimizer
    bound: Bound = SMILE()
    critic: CriticChoice = None
    num_restarts: int = 2
    name: str | None = None  # by default, those of the bound's and the optimizer's classes

    def __post_init__(self) -> None:
        check_count("num_restarts", self.num_restarts)
        if not isinstance(self.optimizer, Optimizer):
            raise InputError(f"Expected an optimizer such as Exchange(), not {self.optimizer!r}.")

    def search(self, task: Task, *given: Found) -> Found:
        acquisition = qMutualInformation(
            task.model, critic=self.critic, bound=self.bound, seed=task.seed
        )
        most = 1 if acquisition.is_local else task.budget(UNLIMITED) // _FEWEST_FOR_A_RESTART
        count = max(1, min(self.num_restarts, most))
        starts = [*given, *random_starts(task, count)][:count]
        name = self.name or f"{type(self.bound).__name__}+{type(self.optimizer).__name__}"
        return run(name, acquisition, self.optimizer, task, starts)


@dataclass(frozen=True, kw_only=True)
class SAGABED:
    """Guided ES ascends SMILE, under a critic that is trained wherever the search goes.

    If pilot runs find the rows independent, the critic adds up an emulator's score for each.
    If their noise is shared but about normal, it is an emulator's score for the whole run.
    Otherwise, or with `emulator=None`, it is a `MixtureCritic` of whole runs, or else `critic`.
    """

    bound: Bound = SMILE()
    strategy: GuidedES | None = None
    critic: CriticChoice = None
    emulator: Emulation | None = USUAL_EMULATION
    num_restarts: int = 2
    num_steps: int = GuidedAscent.num_steps

    def __post_init__(self) -> None:
        self.recipe()

    def search(self, task: Task) -> Found:
        return self.recipe().search(task)

    def recipe(self) -> Recipe:
        return Recipe(
            critic=self.critic or self.emulator or MixtureCritic,
            bound=self.bound,
            optimizer=GuidedAscent(num_steps=self.num_steps, strategy=self.strategy),
            num_restarts=self.num_restarts,
            name="sagabed",
        )


@dataclass(frozen=True, kw_only=True)
class EmulatorDesign:
    """Exchange moves on an emulator's separation criterion. The cost does not grow with q.

    Fewer than `ample_rows` give few measurements, so the emulator keeps them closer to the design.
    """

    emulator: Emulation = Emulation()
    optimizer: Optimizer = Exchange()
    num_draws: int = 1024
    num_anchors: int = 256
    ample_rows: int = 4

    def search(self, task: Task) -> Found:
        if not task.model.independent:
            raise InputError(
                'method="emulator" needs a model with independent=True. If each measurement does '
                'depend only on theta and its own row, pass that; if not, use method="auto".'
            )
        task.is_independent()
        return self.explore(task, tested=True)

    def explore(
        self, task: Task, *, share: float = 1.0, num_rounds: int | None = None, tested: bool = False
    ) -> Found:
        """Search on `share` of the budget, and test the rows found if `tested`.

        With `num_rounds` it is cut short, as a start for another search.
        """
        most = int(share * task.budget(UNLIMITED))
        scale = min(1.0, task.q / self.ample_rows) ** 0.5
        radii = tuple(scale * radius for radius in self.emulator.focus_radii)
        plan = replace(self.emulator, focus_radii=radii)
        if num_rounds is not None:
            plan = replace(plan, shares=plan.shares[:num_rounds], last_effort=1.0)
            most = min(most, _MOST_FOR_A_START)
        acquisition = qSeparation(
            task.model,
            emulator=plan,
            max_simulations=most,
            num_draws=self.num_draws,
            num_anchors=self.num_anchors,
            tests_rows=tested,
            seed=task.seed,
        )
        starts = random_starts(task, 1)
        found = run("emulator", acquisition, self.optimizer, task, starts, settle=tested)
        return found._replace(method="emulator")


@dataclass(frozen=True, kw_only=True)
class RegressionDesign:
    """Exchange moves among candidate rows, each of which has a regression on theta of its own."""

    survey: Survey = Survey()
    optimizer: Optimizer = Exchange()

    def search(self, task: Task, *, gives_up: bool = False) -> Found:
        acquisition = qRegressedSeparation(
            task.model, survey=self.survey, gives_up=gives_up, seed=task.seed
        )
        starts = [Found(task.space.evenly_spaced(task.q), "even")]
        found = run("regression", acquisition, self.optimizer, task, starts)
        return found._replace(method="regression")


@dataclass(frozen=True, kw_only=True)
class CoupledDesign:
    """Coordinate moves on the separation criterion, under an emulator of whole runs."""

    emulator: CoupledEmulation = CoupledEmulation()
    optimizer: Optimizer = CoordinateSearch(
        num_jumps=6, num_restarts=3, num_kicks=0, most_values=600
    )

    def search(self, task: Task, *given: Found, gives_up: bool = False) -> Found:
        kept = task.model.emulator if self.is_trained(task) else None
        acquisition = qCoupledSeparation(
            task.model,
            emulator=kept if isinstance(kept, CoupledEmulator) else self.emulator,
            gives_up=gives_up,
            seed=task.seed,
        )
        starts = list(given) or random_starts(task, 1)
        return run("coupled", acquisition, self.optimizer, task, starts)._replace(method="coupled")

    def is_trained(self, task: Task) -> bool:
        """Whether an earlier round has left the model an emulator that serves."""
        return isinstance(task.model.surrogate_for(task.space, task.q), CoupledEmulator)


@dataclass(frozen=True, kw_only=True)
class LaplaceDesign:
    """Coordinate moves on the Fisher information, from differences between runs."""

    optimizer: Optimizer = CoordinateSearch()

    def search(self, task: Task, *, gives_up: bool = False) -> Found:
        acquisition = qLaplace(task.model, gives_up=gives_up, seed=task.seed)
        found = run("laplace", acquisition, self.optimizer, task, random_starts(task, 1))
        return found._replace(method="laplace")


@dataclass(frozen=True, kw_only=True)
class LikelihoodDesign:
    """Ascends a bound from the exact likelihood, from the design that an emulator finds.

    Gradients move rows, but cannot change how many sit at each place; exchange moves do. They know
    nothing of coupled rows, for which `num_restarts` plain starts first climb at `far_rate` too.
    Guided ES serves where there is no gradient. A moved design is kept only if it scores higher.
    """

    num_steps: int = 60
    num_restarts: int = 3
    max_work: float = 2.5e8
    near_rate: float = 0.008
    far_rate: float = 0.05
    emulator: EmulatorDesign = EmulatorDesign()
    strategy: GuidedES = GuidedES(radius=0.02)

    def search(self, task: Task, start: Found | None = None) -> Found:
        if task.model.likelihood is None:
            raise InputError(
                'method="likelihood" needs a model with a likelihood. Pass log_likelihood=, or use '
                'method="auto".'
            )
        if task.model.likelihood.simulates and task.runner.max_simulations is not None:
            raise InputError(
                'With noise=, method="likelihood" runs the solver hundreds of times for each '
                'value, and cannot keep to max_simulations. Use method="auto".'
            )
        by_row, route = task.is_independent(), route_for(task)
        # Fine placing is wasted where a pathwise gradient follows, or where rows are coupled.
        num_rounds = 1 if not by_row else 2 if route == "pathwise" else 3
        share = 1.0 if by_row else COUPLED_SHARE
        best = start or self.emulator.explore(task, share=share, num_rounds=num_rounds)
        spare = task.budget(UNLIMITED) - PILOT_SIMULATIONS
        if spare < 2 * _FEWEST_STEPS * FEWEST_TERMS + cost_of_test(task.runner):
            return best
        by_row = by_row and (task.model.independent or task.is_independent(best.design))
        share = 1.0 if by_row else 0.5
        bound = qLikelihoodBound(task, best.design, route, max_work=self.max_work, share=share)
        others = [Found(task.space.evenly_spaced(task.q), "even")]
        others += random_starts(task, self.num_restarts - 1)
        stages = (
            [(self.near_rate, [])] if by_row else [(self.far_rate, others), (self.near_rate, [])]
        )
        for rate, starts in stages:
            optimizer: Optimizer = GradientAscent(num_steps=self.num_steps, rate=rate)
            if route is None:
                optimizer = GuidedAscent(
                    num_steps=self.num_steps, rate=rate, strategy=self.strategy, num_blocks=None
                )
            best = run("likelihood", bound, optimizer, task, [best, *starts], keep=best)
        return best
