import time

import pytest
import torch
from botorch.acquisition import AcquisitionFunction
from botorch.optim import optimize_acqf
from hypothesis import given
from hypothesis import strategies as st
from models import line_eig, line_log_likelihood, line_model

import botorch_bed as bed
from botorch_bed.acquisition import qMutualInformation
from botorch_bed.core.seeding import generator, seeded
from botorch_bed.critics import FlatCritic, MixtureCritic
from botorch_bed.mi_bounds import MINE, NWJ, SMILE, BarberAgakov, InfoNCE
from botorch_bed.optim import GuidedES, PlainES, SelfGuidedES, gen_candidates_guided_es
from botorch_bed.optim.probing import Gait, ProbingAscent

STRATEGIES = [GuidedES(), PlainES(), SelfGuidedES()]
CUBE = torch.tensor([[0.0] * 3, [1.0] * 3], dtype=torch.float64)


class Staircase(AcquisitionFunction):
    """Highest at (0.3, 0.6, 1), with a gradient of zero everywhere."""

    def __init__(self):
        super().__init__(line_model())
        self.seen = []

    def forward(self, X):
        self.seen.append(X.detach())
        return -((X * 100).round() / 100 - torch.tensor([0.3, 0.6, 1.2])).square().sum((-1, -2))


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda s: type(s).__name__)
@given(st.integers(1, 8), st.integers(0, 100))
def test_the_estimate_has_mean_sigma_times_the_gradient(strategy, size, seed):
    rng, search = generator(seed), strategy.start(size)
    slope, guide = torch.randn(2, size, dtype=torch.float64, generator=rng)
    steps = search.draw(8, rng)
    search.update(steps, steps @ slope)
    search.follow(guide)
    basis, rank = search.basis, search.basis.shape[1]
    sigma = torch.eye(size).double() / size
    if rank:
        sigma = search.alpha * sigma + (1 - search.alpha) / rank * basis @ basis.T
    batches = search.draw(20_000, rng).chunk(100)
    estimates = torch.stack([search.gradient(steps, 2 * steps @ slope) for steps in batches])
    # The cap keeps an estimator from passing by being noisy.
    tolerance = (5 * estimates.std(0) / 10).clamp_max(0.1 * (sigma @ slope).norm())
    assert ((estimates.mean(0) - sigma @ slope).abs() < tolerance).all()


def test_a_biased_guide_is_overruled():
    space = bed.DesignSpace(CUBE)
    ascent = ProbingAscent(
        space, torch.full((1, 3), 0.5).double(), Gait(GuidedES(), 0.02, 1.0), seed=0
    )
    for step in range(300):
        ascent.follow(-2 * (ascent.design - 0.8))
        probes = ascent.ask()
        plus, minus = (-(side - 0.3).square().sum((1, 2)) for side in probes[1:])
        ascent.tell(probes, plus - minus, 0.02 * (1 - step / 300))
    assert (ascent.design - 0.3).abs().max() < 0.1


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda s: type(s).__name__)
def test_any_acquisition_is_optimized_within_bounds_without_gradients(strategy):
    function = Staircase()
    best, _ = gen_candidates_guided_es(
        torch.full((1, 2, 3), 0.8).double(), function, *CUBE, strategy=strategy
    )
    assert (best - torch.tensor([0.3, 0.6, 1.0])).abs().max() < 0.03
    assert all(((X >= 0) & (X <= 1)).all() for X in function.seen)


def test_fixed_features_and_constraints_hold_in_optimize_acqf():
    at_least = [(torch.tensor([0, 1]), torch.ones(2).double(), 1.3)]
    with seeded(0):
        best, _ = optimize_acqf(
            Staircase(),
            CUBE,
            1,
            1,
            4,
            fixed_features={2: 0.25},
            inequality_constraints=at_least,
            gen_candidates=gen_candidates_guided_es,
        )
    assert best[0, 2] == 0.25
    assert best[0, :2].sum() >= 1.3 - 1e-9
    assert torch.allclose(best[0, :2], torch.tensor([0.5, 0.8]).double(), atol=0.05)


def on_a_plane(q=1, **rules):
    """The best design for x0 + 2 x1 in the unit square."""
    start = torch.full((1, q, 2), 0.2).double()
    return gen_candidates_guided_es(
        start, lambda X: (X[..., 0] + 2 * X[..., 1]).sum(-1), 0, 1, **rules
    )[0][0]


def rule(indices, rhs):
    """The indexed entries sum to at most `rhs`, or to exactly that."""
    return [(torch.tensor(indices), -torch.ones(len(indices)).double(), -rhs)]


@pytest.mark.parametrize("kind", ["inequality_constraints", "equality_constraints"])
@pytest.mark.parametrize(
    ("q", "indices", "rhs", "sums"),
    [
        (1, [0, -1], 0.5, [0, 0.5]),
        (1, [-1], 0.5, [1, 0.5]),
        (1, [1, -1], 0.5, [1, 0.25]),
        (2, [[0, -1], [-1, 1]], 0.5, [2, 0.5]),
    ],
)
def test_a_negative_index_in_a_constraint_counts_from_the_end(kind, q, indices, rhs, sums):
    best = on_a_plane(q, **{kind: rule(indices, rhs)})
    assert best.sum(0).tolist() == pytest.approx(sums, abs=0.01)


def test_a_negative_key_of_fixed_features_counts_from_the_end():
    assert on_a_plane(fixed_features={-1: 0.25})[0].tolist() == pytest.approx([1, 0.25], abs=0.01)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"inequality_constraints": rule([0, 2], 1)}, "2 design variables"),
        ({"equality_constraints": rule([-3], 1)}, "2 design variables"),
        ({"inequality_constraints": rule([[1, 0]], 1)}, "1 rows"),
        ({"inequality_constraints": rule([[0, 0, 0]], 1)}, "k x 2"),
        ({"fixed_features": {-3: 0.5}}, "2 design variables"),
        ({"fixed_features": {1: 0.5, -1: 0.7}}, "twice"),
    ],
)
def test_an_index_that_names_nothing_is_refused(rules, message):
    with pytest.raises(bed.InputError, match=message):
        on_a_plane(**rules)


@pytest.mark.parametrize(("width", "height"), [(0.003, 1.0), (0.001, 1.0), (0.1, 1e-200)])
def test_a_start_on_a_narrow_or_low_peak_climbs_it(width, height):
    def peak(X):
        return height * (-((X.detach() - 0.4) / width).square().sum((-1, -2)) / 2).exp()

    start = torch.full((1, 1, 10), 0.4 + 0.4 * width, dtype=torch.float64)
    assert peak(start) < 0.5 * height
    assert gen_candidates_guided_es(start, peak, 0, 1)[1] > 0.95 * height


def test_a_timeout_ends_the_search(monkeypatch):
    function = Staircase()
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(function.seen)))
    gen_candidates_guided_es(torch.full((1, 1, 3), 0.8).double(), function, *CUBE, timeout_sec=10)
    assert len(function.seen) < 20  # of more than 250 without the timeout


@pytest.mark.parametrize("bound", [SMILE(), MINE(), NWJ(), InfoNCE(), BarberAgakov()], ids=repr)
def test_values_are_right_at_any_design_and_any_place_in_a_batch(bound):
    function = qMutualInformation(
        line_model(), bound=bound, X_pending=torch.tensor([[1.0]]), seed=0
    )
    values = function(torch.tensor([[[-1.0]], [[0.5]], [[-1.0]]]))
    estimate = function.estimate([[-1.0]])
    assert values[0] == values[2] == pytest.approx(estimate.value)
    assert values[0] > values[1]
    assert abs(estimate.value - line_eig([-1.0, 1.0])) < 4 * estimate.stderr


@pytest.mark.parametrize("critic", [MixtureCritic, FlatCritic])
@pytest.mark.parametrize("bound", [SMILE(), MINE(), NWJ(), InfoNCE()], ids=repr)
def test_every_critic_learns_under_every_bound(critic, bound):
    function = qMutualInformation(line_model(), critic=critic, bound=bound, seed=0)
    estimate = function.fit(
        [[2.0]], max_simulations=4000, num_steps=100 if critic is MixtureCritic else 400
    ).estimate([[2.0]])
    assert abs(estimate.value - line_eig([2.0])) < 4 * estimate.stderr


def test_barber_agakov_refuses_a_critic_without_a_density():
    with pytest.raises(bed.InputError, match="density"):
        qMutualInformation(line_model(), critic=FlatCritic, bound=BarberAgakov()).fit(
            [[1.0]], max_simulations=500
        )


def test_a_likelihood_serves_as_a_critic():
    model = line_model(log_likelihood=line_log_likelihood)
    estimate = qMutualInformation(model, critic=model.likelihood, bound=InfoNCE(), seed=0).estimate(
        [[2.0]]
    )
    assert abs(estimate.value - line_eig([2.0])) < 4 * estimate.stderr


def test_guided_es_trains_the_critic_as_it_moves_and_lbfgs_is_refused():
    function = qMutualInformation(line_model(), X_pending=torch.tensor([[3.0]]), seed=0)
    bounds, start = torch.tensor([[-3.0], [3.0]]).double(), torch.tensor([[[1.0]]]).double()
    with pytest.raises(bed.InputError, match="gen_candidates_guided_es"):
        optimize_acqf(function, bounds, 1, 1, batch_initial_conditions=start)
    best, value = optimize_acqf(
        function,
        bounds,
        1,
        1,
        batch_initial_conditions=start,
        options={"maxiter": 60},
        gen_candidates=gen_candidates_guided_es,
    )
    assert line_eig([3.0, best.item()]) > line_eig([3.0, -3.0]) - 0.2
    assert value.item() == pytest.approx(line_eig([3.0, best.item()]), abs=0.2)
