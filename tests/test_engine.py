"""One contract for every critic, bound and optimizer that can go together."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from botorch.acquisition import AcquisitionFunction
from botorch.optim import optimize_acqf
from hypothesis import given
from hypothesis import strategies as st
from models import LINE_PRIOR, line_eig, line_log_likelihood, line_model
from own_bound import Interpolated

import botorch_bed as bed
from botorch_bed.acquisition import qMutualInformation, qSeparation
from botorch_bed.acquisition.base import Objective
from botorch_bed.acquisition.task import Task
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.benchmark.routes import Counted
from botorch_bed.core.seeding import seeded
from botorch_bed.critics import FlatCritic
from botorch_bed.critics.emulator.first_fit import anywhere, first_fit
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods import SAGABED, Recipe
from botorch_bed.mi_bounds import BOUNDS, SMILE, Bound, InfoNCE
from botorch_bed.models.simulators import Runner
from botorch_bed.optim import (
    BayesianOptimization,
    Exchange,
    GradientAscent,
    GuidedAscent,
    GuidedES,
    Optimizer,
    PlainES,
    SelfGuidedES,
    gen_candidates_bo,
)
from botorch_bed.optim.blocks import Blocks

SPACE = bed.DesignSpace([0.0, 2.0])
START = torch.tensor([[[0.7]]], dtype=torch.float64)


def smooth_line(theta, design):
    mean = theta[:, :1] + theta[:, 1:] * design[..., 0]
    return mean + torch.randn_like(mean)


MODEL = bed.SimulatorModel(smooth_line, LINE_PRIOR, independent=True, batched_design=True)
EXACT = bed.SimulatorModel(smooth_line, LINE_PRIOR, log_likelihood=line_log_likelihood)


@dataclass(frozen=True)
class Reversed(SMILE):
    def terms(self, joint, marginal):
        return -super().terms(joint, marginal)


@pytest.fixture(scope="module")
def emulator():
    space = bed.DesignSpace([-2.0, 2.0])
    sizes = {"count": 4000, "rows_per_run": 16, "keep": 64_000, "num_steps": 400}
    runner = Runner(MODEL.simulator, 16)
    return first_fit(runner, MODEL.prior, space, anywhere(space), **sizes, seed=0, explored=True)


ALL_BOUNDS = BOUNDS | {"own": Interpolated()}
OPTIMIZERS = {
    "guided-es": GuidedAscent(num_steps=20, rate=0.12, strategy=GuidedES(radius=0.15, num_pairs=2)),
    "bo": BayesianOptimization(num_steps=7, num_initial=4),
    "gradient": GradientAscent(num_steps=25, rate=0.1),
    "exchange": Exchange(num_steps=2, num_candidates=12, num_restarts=1),
}
CRITICS = {
    "mixture": CriticRecipe(num_simulations=12_000, num_training_steps=60),
    "flat": CriticRecipe(
        partial(FlatCritic.untrained, hidden=(16,)),
        rate=0.03,
        sees_design=False,
        num_simulations=30_000,
        num_training_steps=300,
    ),
}


def refusal(critic, bound, optimizer):
    """The words of the error for three that cannot go together."""
    if optimizer == "exchange" and critic != "row":
        return "adds up over rows"
    if (critic, optimizer) == ("flat", "bo"):
        return "sees the design"
    return "density" if bound == "barber-agakov" and critic != "mixture" else None


@pytest.mark.parametrize(
    ("critic", "bound", "optimizer"), product(["row", *CRITICS], ALL_BOUNDS, OPTIMIZERS)
)
def test_every_critic_bound_and_optimizer(critic, bound, optimizer, emulator):
    def search():
        acquisition = qMutualInformation(
            MODEL,
            critic=CRITICS.get(critic, emulator),
            bound=ALL_BOUNDS[bound],
            num_samples=256,
            seed=0,
        )
        return acquisition, *OPTIMIZERS[optimizer](START, acquisition, *SPACE.bounds)

    if words := refusal(critic, bound, optimizer):
        with pytest.raises(bed.InputError, match=words):
            search()
        return
    acquisition, design, value = search()
    assert SPACE.is_feasible(design[0])
    # At least half of the way from the start's EIG to the best.
    assert line_eig(design[0]) > (line_eig(START[0]) + line_eig([2.0])) / 2
    assert value == acquisition(design)


@pytest.mark.parametrize(
    ("optimizer", "critic"), [("exchange", "mixture"), ("gradient", "mixture"), ("bo", "flat")]
)
def test_an_unsuitable_critic_is_refused_before_it_is_trained(optimizer, critic):
    model = MODEL.as_black_box()
    model = model.replace(simulator=(counted := Counted(model.simulator)))
    acquisition = qMutualInformation(model, critic=CRITICS[critic], seed=0)
    with pytest.raises(bed.InputError):
        OPTIMIZERS[optimizer](START, acquisition, *SPACE.bounds)
    assert counted.count < 200


class Plateau(Objective):
    """Each row is worth nothing above 1.2, where it has no slope to follow, and 1 at 0.4."""

    adds_up = is_smooth = True

    def terms(self, designs, seed):
        return (1 - ((designs - 0.4) / 0.8) ** 2).clamp_min(0.0).mean(1).expand(-1, 2)


def test_further_starts_rescue_a_design_whose_rows_are_stranded():
    def value(num_restarts):
        optimizer = GuidedAscent(num_steps=40, num_restarts=num_restarts)
        objective = Plateau(Task(MODEL, SPACE, 6, None, seed=0), optimizer.num_values(1))
        ends = optimizer.improve(objective, torch.full((1, 6, 1), 2.0, dtype=torch.float64))
        return objective.terms(ends, 0).mean()

    assert value(1) == 0
    assert value(6) > 0.8


@pytest.mark.parametrize("optimizer", ["guided-es", "bo", "gradient"])
def test_a_likelihood_serves_as_the_critic_of_any_optimizer(optimizer):
    acquisition = qMutualInformation(
        EXACT, critic=EXACT.likelihood, bound=InfoNCE(), num_samples=256, seed=0
    )
    search = replace(OPTIMIZERS[optimizer], max_simulations=20_000)
    assert search(START, acquisition, *SPACE.bounds)[0] > 1.8


def test_a_function_as_critic_keeps_to_the_budget_and_every_run_is_counted():
    counts = []

    def counted(theta, design):
        counts.append(len(theta))
        return smooth_line(theta, design)

    method = SAGABED(critic=EXACT.likelihood, bound=InfoNCE(), num_steps=10)
    model = bed.SimulatorModel(counted, LINE_PRIOR, log_likelihood=line_log_likelihood)
    result = bed.optimize_design(model, SPACE, 2, method=method, max_simulations=4000, seed=0)
    assert sum(counts) == result.num_simulations <= 4000


@dataclass(frozen=True, kw_only=True)
class Returning(Optimizer):
    designs: torch.Tensor
    num_steps: int = 1

    def num_values(self, num_starts):
        return 1

    def improve(self, objective, starts):
        return self.designs


class Averaged(SMILE):
    def terms(self, joint, marginal):
        return joint.mean()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: qMutualInformation(MODEL, bound=Averaged()), "one term for each run"),
        (lambda: qMutualInformation(MODEL, critic=lambda t, y, d: y[:, 0, 0])(START), "each theta"),
        (lambda: Returning(designs=START[0])(START, torch.sum, 0, 2), "for each start"),
        (lambda: Returning(designs=START + 9)(START, torch.sum, 0, 2), "outside the bounds"),
        (lambda: gen_candidates_bo(START, torch.sum, 0, 2, strategy=PlainES()), "no setting"),
        (lambda: PlainES()(START, torch.sum, 0, 2), "not an optimizer"),
    ],
)
def test_a_mistake_in_a_part_of_ones_own_is_named(mistake, words):
    with pytest.raises(bed.InputError, match=words):
        mistake()


def test_sagabed_chooses_a_category_and_places_rows_together():
    def bumps(design):
        heights = torch.tensor([0.2, 1.0, 0.5])[design[:, 1].long()]
        return 2 * heights[:, None] * (-((design[:, :1] - torch.tensor([2.0, 7.0])) ** 2) / 2).exp()

    def simulator(theta, design):
        return theta @ bumps(design).T + torch.randn(len(theta), len(design))

    model = bed.SimulatorModel(simulator, LINE_PRIOR, independent=True)
    space = bed.DesignSpace({"x": (0, 10), "kind": ["weak", "strong", "middling"]})
    method = SAGABED(emulator=Emulation(num_training_steps=1200), num_steps=80)
    basis = bumps(bed.optimize_design(model, space, 4, method=method, seed=0).design)
    assert torch.logdet(torch.eye(2) + basis.T @ basis) / 2 > math.log(9) - 0.05


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_separation_serves_any_optimizer_and_allows_for_pending_rows(optimizer, emulator):
    pending = torch.tensor([[2.0]])
    acquisition = qSeparation(MODEL, emulator=emulator, num_draws=256, X_pending=pending, seed=0)
    assert OPTIMIZERS[optimizer](-START, acquisition, -2.0, 2.0)[0] < -1.7


@pytest.mark.parametrize(
    ("bound", "best", "strategy"),
    [
        (Reversed(), 0.0, None),
        (SMILE(), 2.0, PlainES(num_pairs=2)),
        (SMILE(), 2.0, SelfGuidedES(num_pairs=2)),
    ],
    ids=repr,
)
def test_guided_es_follows_the_bound_even_against_its_guide(bound, best, strategy, emulator):
    method = SAGABED(bound=bound, strategy=strategy, critic=emulator, num_restarts=1, num_steps=30)
    result = bed.optimize_design(MODEL, SPACE, 1, method=method, seed=0, progress=False)
    assert result.method == "sagabed"
    assert abs(result.design.item() - best) < 0.5


def test_a_design_that_the_search_did_not_move_keeps_the_name_of_its_start(emulator):
    still = Recipe(optimizer=GuidedAscent(num_steps=1, rate=0.0), critic=emulator)
    assert bed.optimize_design(MODEL, SPACE, 1, method=still, progress=False).method == "random"


@pytest.mark.parametrize("q", [2, 40, 400])
def test_the_row_critic_is_the_density_ratio_however_narrow_the_posterior(q, emulator):
    acquisition = qMutualInformation(MODEL, critic=emulator, bound=Joint(), seed=0)
    design = torch.linspace(-2, 2, q).double()[:, None]
    GuidedAscent(num_steps=1)(design[None], acquisition, -2.0, 2.0)
    estimate = acquisition.estimate(design)
    # The emulator's own error, which grows with q, can only lower it.
    assert -0.1 - q / 2000 < estimate.value - line_eig(design) + 4 * estimate.stderr
    assert estimate.value - line_eig(design) < 4 * estimate.stderr


@dataclass(frozen=True)
class Joint(Bound):
    """The mean score of true pairs, which is the EIG only if the critic is normalised rightly."""

    kind = "point"

    def terms(self, joint, marginal):
        return joint


def test_all_values_of_a_batch_come_from_one_estimator_and_reading_changes_nothing():
    designs = torch.tensor([[[2.0]], [[1.0]]], dtype=torch.float64)
    acquisition = qMutualInformation(line_model(), seed=0)
    before = acquisition(designs)
    acquisition.fit(designs[0], max_simulations=2000, num_steps=5)
    assert acquisition(designs[:1]) != before[0]
    assert torch.equal(acquisition(designs), before)


def test_coupled_rows_get_a_critic_of_whole_runs_and_are_refused_by_separation():
    problem, quick = COUPLED["offset"], Emulation(num_training_steps=10)
    start = problem.space.sample(3, 0)[None]
    acquisition = qMutualInformation(problem.model(), critic=quick, num_samples=64, seed=0)
    GuidedAscent(num_steps=2, max_simulations=2000)(start, acquisition, 0.0, 1.0)
    assert acquisition.emulator is None
    with pytest.raises(bed.InputError, match="independent measurements"):
        Exchange()(start, qSeparation(problem.model(), emulator=quick, seed=0), 0.0, 1.0)


def test_a_budget_too_small_for_an_emulator_gets_a_critic_of_whole_runs():
    acquisition = qMutualInformation(MODEL, num_samples=64, seed=0)
    start = SPACE.sample(2, 0)[None]
    acquisition(start)  # the checks on the simulator, which leaves the search only its own test
    design, _ = GuidedAscent(max_simulations=350)(start, acquisition, *SPACE.bounds)
    assert SPACE.is_feasible(design[0])
    assert acquisition.emulator is None


def test_bo_keeps_to_constraints_and_fixed_features_in_optimize_acqf():
    class Bowl(AcquisitionFunction):
        def forward(self, X):
            return -(X - torch.tensor([0.3, 0.6, 0.9])).square().sum((-1, -2))

    with seeded(0):
        best, _ = optimize_acqf(
            Bowl(MODEL),
            torch.tensor([[0.0] * 3, [1.0] * 3], dtype=torch.float64),
            1,
            2,
            8,
            fixed_features={2: 0.25},
            inequality_constraints=[(torch.tensor([0, 1]), torch.ones(2).double(), 1.3)],
            options={"maxiter": 40},
            gen_candidates=gen_candidates_bo,
        )
    assert best[0, 2] == 0.25
    assert best[0, :2].sum() >= 1.3 - 1e-9
    assert best[0, :2].tolist() == pytest.approx([0.5, 0.8], abs=0.05)


def test_exchange_takes_any_function_that_says_it_adds_up():
    def determinant(X):
        basis = X ** torch.arange(3)
        return torch.logdet(basis.mT @ basis + 1e-9 * torch.eye(3))

    start = torch.linspace(0.1, 0.6, 6).double().view(1, 6, 1)
    with pytest.raises(bed.InputError, match="adds up"):
        Exchange()(start, determinant, -1.0, 1.0)
    determinant.adds_up = True
    best = Exchange()(start, determinant, -1.0, 1.0)[0].flatten().sort().values
    assert best.tolist() == pytest.approx([-1, -1, 0, 0, 1, 1], abs=0.02)


@pytest.mark.parametrize("space", [{"x": {0.0, 0.5, 1.0}}, {"x": set(np.linspace(0, 1, 201))}])
def test_guided_es_finds_the_best_of_few_values_or_of_many(space):
    def skewed(X):
        return -(X.detach() - 0.45).mul(5).exp().sum((1, 2)) + 5 * X.detach().sum((1, 2))

    space, start = bed.DesignSpace(space), torch.zeros(1, 1, 1, dtype=torch.float64)
    best = GuidedAscent().within(skewed, space, start)
    assert best.item() == pytest.approx(space.snap([0.45]).item(), abs=0.011)


@given(st.integers(1, 60), st.integers(1, 12), st.integers(0, 2), st.integers(0, 100))
def test_blocks_keep_the_size_and_the_fixed_rows_and_share_copies_evenly(free, most, fixed, seed):
    space = SPACE.with_fixed(torch.ones(fixed, 1)) if fixed else SPACE
    design = space.sample(free + fixed, seed)
    thinned = Blocks.thinned(space, design, most)
    assert space.is_feasible(thinned.design())
    assert (len(thinned.design()), len(thinned.rows)) == (len(design), fixed + min(free, most))
    assert thinned.copies[fixed:].max() - thinned.copies[fixed:].min() <= 1
    assert torch.equal(Blocks.tied(space, thinned.design()).design(), thinned.design())
