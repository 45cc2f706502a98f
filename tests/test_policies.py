"""Training and judging policies, against models whose best design and EIG are known."""

import math

import pytest
import torch
from scipy.stats import binom, norm
from torch.distributions import Bernoulli, Normal, Uniform

from botorch_bed.core.errors import BudgetError, InputError, SimulatorError
from botorch_bed.model import SimulatorModel
from botorch_bed.policies import (
    GreedyPolicy,
    RandomPolicy,
    StaticPolicy,
    evaluate_policy,
    train_policy,
)
from botorch_bed.policies.particles import Beliefs
from botorch_bed.problems import death, location
from botorch_bed.space import DesignSpace

PRIOR = {"slope": Normal(0.0, 1.0)}
BOUNDS = [[0.0], [2.0]]


def line(theta, design):
    mean = theta * design[..., 0]
    return mean + torch.randn_like(mean)


def line_log_likelihood(y, theta, design):
    return -0.5 * (y - theta * design[..., 0]) ** 2


def line_model(simulator=line, **options):
    options = {"log_likelihood": line_log_likelihood, "batched_design": True} | options
    return SimulatorModel(simulator, PRIOR, **options)


def line_eig(rows):
    return 0.5 * math.log1p(sum(x**2 for x in rows))


def quick(model, space=BOUNDS, horizon=2, steps=60, batch=64, cost=1, **options):
    budget = int(1.06 * steps * batch * horizon * cost) + 600
    return train_policy(
        model, space, horizon, num_steps=steps, max_simulations=budget, seed=0, **options
    )


@pytest.mark.parametrize("independent", [True, False])
def test_bounds_agree_with_the_closed_form(independent):
    rows = [0.5, 1.0, 2.0]
    model = line_model(independent=independent)
    value = evaluate_policy(model, StaticPolicy(BOUNDS, rows), num_contrastive=1000, seed=0)
    assert (
        value.lower.kind,
        value.upper.kind,
    ) == ("lower", "upper")
    assert 3000 < value.num_simulations < 3500  # the experiments, and the checks before them
    for bound in (value.lower, value.upper):
        assert abs(bound.value - line_eig(rows)) < 4 * bound.stderr


def test_few_contrasts_bracket_the_truth_and_flag_the_ceiling():
    policy = StaticPolicy([0.0, 30.0], [30.0])
    value = evaluate_policy(line_model(), policy, num_contrastive=5, seed=0)
    assert value.lower.value <= math.log(6) < line_eig([30.0]) < value.upper.value
    assert value.lower.saturated


def test_contrasts_add_up_across_blocks(monkeypatch):
    monkeypatch.setattr("botorch_bed.policies.evaluation._CONTRASTS_AT_ONCE", 70)
    monkeypatch.setattr("botorch_bed.policies.scorers._VALUES_AT_ONCE", 50)
    policy = StaticPolicy(BOUNDS, [0.0])
    value = evaluate_policy(line_model(), policy, num_experiments=3, num_contrastive=200, seed=0)
    assert (value.lower.value, value.upper.value) == pytest.approx((0, 0), abs=1e-12)


@pytest.mark.parametrize("targets", [None, ["slope"]])
def test_a_critic_judges_a_black_box_or_its_targets(targets, monkeypatch):
    monkeypatch.setattr("botorch_bed.policies.scorers._CRITIC_STEPS", 150)

    def simulator(theta, design):
        return torch.stack([line(column, design) for column in theta.split(1, 1)], -1)

    prior = PRIOR | {"other": Normal(0.0, 1.0)}
    model = SimulatorModel(simulator, prior, batched_design=True, targets=targets)
    policy = StaticPolicy(BOUNDS, [2.0, 2.0])
    value = evaluate_policy(model, policy, num_contrastive=500, max_simulations=12_000, seed=0)
    truth = line_eig([2.0, 2.0]) * (1 if targets else 2)
    assert value.upper is None and value.num_simulations <= 12_000
    assert abs(value.lower.value - truth) < 4 * value.lower.stderr


def counts(theta, design):
    return torch.poisson((theta * design[..., 0]).exp().detach())


def counts_log_likelihood(y, theta, design):
    return y * theta * design[..., 0] - (theta * design[..., 0]).exp() - (y + 1).lgamma()


def no_gradient(theta, design):
    return torch.normal(theta * design[..., 0], 1.0)


@pytest.mark.parametrize(
    ("model", "method", "gradient"),
    [
        (line_model(), "dad", "pathwise"),
        (line_model(log_likelihood=None), "idad", "pathwise"),
        (line_model().as_black_box(), "black-box", "probes"),
        (line_model(no_gradient), "dad", "probes"),
        (line_model(counts, log_likelihood=counts_log_likelihood), "dad", "score"),
        (line_model(counts, log_likelihood=None), "black-box", "es"),
    ],
)
def test_each_gradient_finds_the_most_telling_end(model, method, gradient):
    cost = 3 if gradient == "probes" else 1
    policy = quick(model, [0.0, 1.0], horizon=1, steps=200, batch=100, cost=cost, adaptive=False)
    assert (policy.method, policy.training.gradient) == (method, gradient)
    assert policy.next_design().item() > 0.8


def threshold(theta, design):
    return torch.tanh(4 * (theta - design[..., 0])) + 0.2 * torch.randn_like(theta)


def test_a_policy_follows_the_outcomes():
    policy = quick(line_model(threshold, log_likelihood=None), [-3.0, 3.0], steps=400)
    first = policy.next_design()
    assert policy.next_design(first, [-1.0]) < first - 0.3
    assert policy.next_design(first, [1.0]) > first + 0.3


@pytest.mark.parametrize(("target", "best"), [("a", 0.0), ("b", 1.0)])
def test_targets_decide_the_category(target, best):
    def simulator(theta, design):
        return line(theta.gather(1, design[..., 0].long()), torch.full_like(design, 3.0))

    prior = {"a": Normal(0.0, 1.0), "b": Bernoulli(0.5), "c": Normal(0.0, 3.0)}
    model = SimulatorModel(simulator, prior, batched_design=True, targets=[target])
    policy = quick(model, DesignSpace({"assay": list("abc")}), horizon=1, steps=500)
    assert policy.next_design().item() == best


@pytest.mark.parametrize("batched", [True, False])
def test_every_simulation_is_counted_and_inside_the_bounds(batched):
    seen = []

    def simulator(theta, design, rng):
        seen.append(len(theta))
        assert ((design >= 0) & (design <= 2)).all()
        return theta * design[..., 0] + rng.normal(size=(len(theta), 1))

    model = SimulatorModel.from_numpy(simulator, PRIOR, batched_design=batched)
    policy = train_policy(model, BOUNDS, 2, max_simulations=2500, seed=0)
    assert 2300 < sum(seen) == policy.num_simulations <= 2500


def test_failures_are_outcomes_if_the_model_says_so():
    def simulator(theta, design):
        return line(theta, design).masked_fill(design[..., 0] > 1.5, torch.nan)

    policy = quick(line_model(simulator, on_failure="missing"), steps=20, cost=2)
    assert policy.next_design([[1.9]], [math.nan]).isfinite().all()
    with pytest.raises(InputError, match="NaN"):
        quick(line_model(), steps=20).next_design([[1.9]], [math.nan])


def test_training_repeats_and_leaves_global_generators_alone():
    model, state = line_model(), torch.get_rng_state()
    with torch.no_grad():
        first, second = (quick(model, steps=5).next_design([1.0], [0.3]) for _ in range(2))
    assert torch.equal(first, second) and torch.equal(state, torch.get_rng_state())


def test_units_do_not_matter():
    scaled = line_model(lambda t, x: 1e6 * line(t, x * 1e4) + 1e9, log_likelihood=None)
    plain = quick(line_model(log_likelihood=None), steps=10).next_design([1.0], [0.5])
    other = quick(scaled, [0.0, 2e-4], steps=10).next_design([1e-4], [1e9 + 5e5])
    assert 1e4 * other.item() == pytest.approx(plain.item(), rel=0.02)


def test_a_prior_of_draws_trains_and_plays_greedily():
    draws = torch.randn(500, 1, generator=torch.Generator().manual_seed(0))
    model = SimulatorModel(line, draws, log_likelihood=line_log_likelihood, batched_design=True)
    assert quick(model, horizon=1, adaptive=False).next_design() > 1.6
    assert GreedyPolicy(model, BOUNDS, 2, seed=0).next_design([2.0], [3.0]) > 1.6


@pytest.mark.parametrize("ends", [range(9), [8]], ids=["row by row", "at once"])
@pytest.mark.parametrize("as_draws", [False, True])
def test_particles_match_the_conjugate_posterior(as_draws, ends):
    model = line_model(independent=True)
    if as_draws:
        draws = norm.ppf((torch.arange(20_000) + 0.5) / 20_000)
        model = SimulatorModel(line, draws, log_likelihood=line_log_likelihood, independent=True)
    design, y = torch.full((40, 8, 1), 2.0).double(), torch.full((40, 8, 1), 3.0).double()
    beliefs = Beliefs(model, 40, 500, seed=0)
    for end in ends:
        beliefs.update(design[:, :end], y[:, :end])
    draws = beliefs.sample(500)[..., 0]
    for found, exact in ((draws.mean(1), 48 / 33), ((draws - 48 / 33).square().mean(1), 1 / 33)):
        assert abs(found.mean() - exact) < 4 * found.std() / 40**0.5


def test_particles_follow_rows_that_together_rule_out_all_the_first_draws():
    def log_likelihood(y, theta, design):
        mean = theta * design[..., 0]
        return Uniform(mean - 1, mean + 1, validate_args=False).log_prob(y)

    design = 4.0 ** torch.arange(10).double().view(1, 10, 1)
    beliefs = Beliefs(line_model(log_likelihood=log_likelihood), 1, 200, seed=0)
    beliefs.update(design, 0.3 * design)
    assert (beliefs.sample(50) - 0.3).abs().max() <= 4.0**-9
    with pytest.raises(InputError, match="No particle can explain"):
        beliefs.update(design[:, [*range(10), 0]], torch.cat([0.3 * design, 9 * design[:, :1]], 1))


def test_greedy_asks_where_theta_probably_is():
    def log_likelihood(y, theta, design):
        return -12.5 * (y - torch.tanh(4 * (theta - design[..., 0]))) ** 2

    model = SimulatorModel(threshold, PRIOR, log_likelihood=log_likelihood)
    policy = GreedyPolicy(model, [-5.0, 5.0], 3, seed=0)
    assert policy.next_design([1.0, 1.0], [0.0, 0.0]).item() == pytest.approx(1.0, abs=0.15)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: train_policy(m, BOUNDS, 2, method="ppo"), InputError, "one of"),
        (lambda m: train_policy(m, BOUNDS, 0), InputError, "horizon"),
        (lambda m: train_policy(m, BOUNDS, 2, max_simulations=100), BudgetError, "at least"),
        (lambda m: quick(m.as_black_box(), method="dad"), InputError, "needs a likelihood"),
        (lambda m: quick(m.as_black_box(), method="idad"), InputError, "differentiate"),
        (lambda m: quick(m.replace(targets=["slope"]), method="dad"), InputError, "targets"),
        (lambda m: GreedyPolicy(m.as_black_box(), BOUNDS, 2), InputError, "likelihood"),
        (lambda m: GreedyPolicy(m, BOUNDS, 2, max_simulations=9).next_design(), BudgetError, "9"),
        (lambda m: evaluate_policy(m, [[1.0]]), InputError, "StaticPolicy"),
        (
            lambda m: evaluate_policy(m, RandomPolicy(BOUNDS, 2), max_simulations=3),
            BudgetError,
            "max_simulations is 3",
        ),
        (
            lambda m: evaluate_policy(
                line_model(log_likelihood=lambda y, theta, design: (0 * y).log()),
                RandomPolicy(BOUNDS, 2),
            ),
            SimulatorError,
            "-inf for an outcome",
        ),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(line_model())


def test_the_problems_have_the_stated_distributions():
    def check(model, theta, row, exact):
        theta, design = torch.tensor([theta]).double(), torch.tensor([row]).double()
        y = model.simulate(theta.expand(4000, -1), design, seed=0)
        assert abs(y.mean() - exact.mean()) < 4 * exact.std() / 4000**0.5
        assert y.std().item() == pytest.approx(exact.std(), rel=4 / 8000**0.5)
        log_prob = getattr(exact, "logpmf" if hasattr(exact.dist, "pmf") else "logpdf")
        found = model.likelihood(theta[None], y, design)
        assert found.numpy() == pytest.approx(log_prob(y[:, 0].numpy()))

    check(death().model, [1.5], [0.5], binom(50, 1 - math.exp(-0.75)))
    mean = math.log(0.1 + 1 / 1.0001 + 1 / 13.0001)
    check(location().model, [1.0, 2.0, -1.0, -2.0], [1.0, 1.0], norm(mean, 0.5))
