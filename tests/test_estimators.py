import math

import pytest
import torch
from likelihood_models import (
    DESIGN,
    PRIOR,
    coin_eig,
    coin_model,
    line,
    line_eig,
    line_log_likelihood,
    line_model,
    line_precision,
)
from torch.distributions import Normal, Uniform

import botorch_bed as bed
from botorch_bed.estimators import (
    ACE,
    ESTIMATORS,
    LFIRE,
    MLMC,
    NMC,
    PCE,
    VNMC,
    ImportanceNMC,
    Laplace,
    Marginal,
    RaoBlackwell,
    bracket_eig,
)

TRUTH = line_eig(DESIGN).item()
SHARP = torch.tensor([[-3000.0], [3000.0]], dtype=torch.float64)
NAMES = [name for name in ESTIMATORS if name != "lfire"]
quietly = pytest.mark.filterwarnings("ignore::botorch_bed.BedWarning")


def estimate(model, design, estimator, **options):
    return bed.estimate_eig(model, design, estimator=estimator, seed=0, **options)


@pytest.mark.filterwarnings("error::botorch_bed.BedWarning")
@pytest.mark.parametrize(
    ("estimator", "kind"),
    [
        (NMC(num_contrastive=2000), "upper"),
        (ImportanceNMC(), "upper"),
        (MLMC(), "point"),
        (Marginal(num_training_runs=3000), "upper"),
        (VNMC(num_steps=50), "upper"),
        (PCE(num_contrastive=2000), "lower"),
        (ACE(), "lower"),
        (Laplace(), "point"),
        (LFIRE(num_steps=400), "point"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_matches_the_closed_form(estimator, kind):
    result = estimate(line_model(), DESIGN, estimator)
    assert result.kind == kind
    assert abs(result.value - TRUTH) < 4 * result.stderr < 0.15


@quietly
def test_few_inner_draws_show_each_bias_and_mlmc_has_none():
    draws = line_model(prior=line_model().sample_parameters(100_000, seed=0))
    design, sizes = DESIGN / 4, {"num_samples": 60_000, "num_contrastive": 8}
    lower, upper, unbiased = (estimate(draws, design, e(**sizes)) for e in (PCE, NMC, MLMC))
    truth = line_eig(design).item()
    assert lower.value + 4 * lower.stderr < truth < upper.value - 4 * upper.stderr
    assert abs(unbiased.value - truth) < 4 * unbiased.stderr < upper.value - truth


@pytest.mark.parametrize("estimator", [ACE, ImportanceNMC, MLMC, VNMC, Laplace])
def test_proposals_have_no_ceiling(estimator):
    options = {"num_steps": 50} if estimator is VNMC else {}
    result = estimate(line_model(), SHARP, estimator(num_samples=500, **options))
    assert not result.saturated
    assert abs(result.value - line_eig(SHARP)) < 4 * result.stderr < 0.3


def test_prior_draws_say_when_they_fall_short():
    with pytest.warns(bed.BedWarning, match="ceiling of 4.6"):
        assert estimate(line_model(), SHARP, PCE(num_contrastive=99)).saturated
    with pytest.warns(bed.BedWarning, match="loose"):
        estimate(line_model(), SHARP, NMC(num_contrastive=99))


def test_laplace_says_when_the_posterior_has_two_modes():
    def noise(theta, design):
        return Normal(theta**2 * design[:, 0], 0.1)

    model = bed.SimulatorModel(
        lambda theta, design: noise(theta, design).sample(),
        {"a": Normal(0.0, 1.0)},
        log_likelihood=lambda y, theta, design: noise(theta, design).log_prob(y),
    )
    with pytest.warns(bed.BedWarning, match="far from normal"):
        estimate(model, [1.0], "laplace")


def test_discrete_outcomes_match_quadrature():
    summed, sampled, marginal = (
        estimate(coin_model(), [0.5], e)
        for e in (RaoBlackwell(num_samples=2000), PCE(num_contrastive=500), Marginal())
    )
    assert abs(summed.value - coin_eig(0.5)) < 4 * summed.stderr
    assert summed.stderr < sampled.stderr
    assert marginal.value > coin_eig(0.5) - 4 * marginal.stderr


@pytest.mark.parametrize("estimator", [ACE(), PCE(num_contrastive=1000), LFIRE(num_steps=300)])
def test_targets_are_honoured(estimator):
    truth = -line_precision(DESIGN).inverse()[0, 0].log() / 2
    result = estimate(line_model(targets=["intercept"]), DESIGN, estimator)
    assert abs(result.value - truth) < 4 * result.stderr


def test_a_bracket_holds_the_truth():
    for model, design in (
        (line_model(), SHARP),
        (line_model(prior=line_model().sample_parameters(50_000, seed=0)), DESIGN),
    ):
        bracket = bracket_eig(model, design, num_samples=400, seed=0)
        assert (bracket.lower.kind, bracket.upper.kind) == ("lower", "upper")
        assert 0 < bracket.upper.value - bracket.lower.value < 0.1
        low, high = bracket.interval(4)
        assert low < line_eig(design) < high
    with pytest.raises(bed.InputError, match="no upper bound"):
        bracket_eig(line_model().as_black_box(), DESIGN)


@pytest.mark.parametrize("name", NAMES)
def test_refusals(name):
    with pytest.raises(bed.InputError, match="needs a likelihood"):
        estimate(line_model().as_black_box(), DESIGN, name)
    if name not in ("pce", "ace"):
        with pytest.raises(bed.InputError, match="has targets"):
            estimate(line_model(targets=["slope"]), DESIGN, name)
    if name in ("importance-nmc", "vnmc", "ace", "laplace"):
        with pytest.raises(bed.InputError, match="normalised density"):
            estimate(line_model(prior=line_model().sample_parameters(99, seed=0)), DESIGN, name)


def test_bad_choices():
    for choice in ("nested", PCE, 3):
        with pytest.raises(bed.InputError, match="Expected estimator"):
            estimate(line_model(), DESIGN, choice)
    for make in (lambda: PCE(num_contrastive=0), lambda: NMC(num_samples=1), lambda: MLMC(decay=1)):
        with pytest.raises(bed.InputError, match="Expected"):
            make()
    with pytest.raises(bed.InputError, match="continuous ones"):
        estimate(line_model(), DESIGN[:1], "rao-blackwell")


def test_missing_constants_are_caught_where_they_matter():
    shifted = line_model(lambda y, theta, design: line_log_likelihood(y, theta, design) - 1)
    with pytest.raises(bed.InputError, match="below a lower bound"):
        estimate(shifted, DESIGN, Marginal(num_samples=200, num_training_runs=500))
    coin = coin_model()
    exact = coin.likelihood.function
    coin = bed.SimulatorModel(coin.simulator, coin.prior, log_likelihood=lambda *a: exact(*a) + 1)
    with pytest.raises(bed.InputError, match="sum to about one"):
        estimate(coin, [0.0], "rao-blackwell")


@quietly
def test_an_impossible_outcome_is_never_a_silent_infinity():
    def noise(theta, design):
        mean = line(theta, design)
        return Uniform(mean - 0.01, mean + 0.01, validate_args=False)

    model = bed.SimulatorModel(
        lambda theta, design: noise(theta, design).sample(),
        PRIOR,
        log_likelihood=lambda y, theta, design: noise(theta, design).log_prob(y),
    )
    sizes = {"num_samples": 100, "num_contrastive": 9}
    with pytest.raises(bed.InputError, match="infinite"):
        estimate(model, DESIGN, NMC(**sizes))
    assert estimate(model, DESIGN, PCE(**sizes)).value == pytest.approx(math.log(10))


@pytest.mark.parametrize("estimator", ["mlmc", Marginal(), VNMC(num_steps=5), LFIRE(num_steps=5)])
@quietly
def test_budget_seed_and_global_generator(estimator):
    counts, model = [], line_model()
    simulate = model.simulator.function
    model.simulator.function = lambda theta, d: (counts.append(len(theta)), simulate(theta, d))[1]
    state = torch.get_rng_state()
    first, second = (estimate(model, DESIGN, estimator, max_simulations=600) for _ in range(2))
    assert first == second
    assert sum(counts) <= 2 * 600
    assert torch.equal(state, torch.get_rng_state())
