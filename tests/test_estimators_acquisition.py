import pytest
import torch
from botorch.optim import optimize_acqf
from likelihood_models import (
    DESIGN,
    PRIOR,
    coin_eig,
    coin_model,
    line,
    line_eig,
    line_log_likelihood,
    line_model,
    numpy_line_model,
)
from torch.distributions import Normal, Uniform

import botorch_bed as bed
from botorch_bed.acquisition import qExpectedInformationGain
from botorch_bed.estimators import ACE, LFIRE, MLMC, PCE, VNMC, Laplace, Marginal
from botorch_bed.estimators.gradient import find_route
from botorch_bed.models.simulators import Runner
from botorch_bed.optim import gen_candidates_guided_es
from botorch_bed.problems import pk, rabi

BOUNDS = torch.tensor([[-2.0], [2.0]], dtype=torch.float64)
SEARCH = {"num_restarts": 1, "raw_samples": 8, "options": {"seed": 0, "maxiter": 15}}


def with_noise(make, draw):
    return bed.SimulatorModel(
        lambda theta, design: draw(make(line(theta, design))),
        PRIOR,
        log_likelihood=lambda y, theta, design: make(line(theta, design)).log_prob(y),
    )


def unit_normal(mean):
    return Normal(mean, 1.0)


@pytest.mark.parametrize(
    ("make", "route"),
    [
        (line_model, "pathwise"),
        (lambda: pk(black_box=False).model, "pathwise"),
        (coin_model, "score function"),
        (lambda: with_noise(unit_normal, Normal.sample), "score function"),
        (lambda: with_noise(unit_normal, lambda n: torch.normal(n.loc, 1.0)), "score function"),
        (lambda: with_noise(lambda m: Uniform(m, m + 1, False), Uniform.rsample), None),
        (lambda: line_model(lambda y, t, d: line_log_likelihood(y, t, d.detach())), None),
        (numpy_line_model, None),
        (lambda: rabi(black_box=False).model, None),
    ],
)
def test_only_a_valid_gradient_is_chosen(make, route):
    model = make()
    design = torch.tensor([[0.2, 1.0], [0.5, 2.0], [0.9, 3.0]], dtype=torch.float64)
    design = design if "B" in model.parameter_names else design[:, :1]
    assert find_route(model, design, Runner(model.simulator, 3), seed=0) == route


@pytest.mark.parametrize("estimator", [MLMC, ACE, PCE])
@pytest.mark.parametrize("pathwise", [True, False])
def test_gradients_match_the_closed_form(estimator, pathwise):
    model = line_model() if pathwise else with_noise(unit_normal, Normal.sample)
    design = (DESIGN[::3] / 2).requires_grad_()
    (exact,) = torch.autograd.grad(line_eig(design), design)
    function = qExpectedInformationGain(model, estimator(num_samples=150, num_contrastive=256))
    slopes = []
    for function.seed in range(10):
        slopes.append(function.gradient(design))
    mean, stderr = torch.stack(slopes).mean(0), torch.stack(slopes).std(0) / 10**0.5
    assert ((mean - exact).abs() < 4 * stderr).all()
    assert (4 * stderr < exact.abs()).all()


def test_the_enumerated_gradient_matches_quadrature():
    function = qExpectedInformationGain(coin_model(), "rao-blackwell")
    slopes = []
    for function.seed in range(10):
        slopes.append(function.gradient([1.0]).item())
    slopes, exact = torch.tensor(slopes), (coin_eig(1.01) - coin_eig(0.99)) / 0.02
    assert abs(slopes.mean() - exact) < 4 * slopes.std() / 10**0.5 < abs(exact) / 5


@pytest.mark.parametrize("name", ["pce", "nmc", "ace", "importance-nmc", "mlmc"])
def test_values_are_a_function_of_the_design(name):
    function = qExpectedInformationGain(line_model(), name, X_pending=DESIGN[2:], seed=0)
    X = DESIGN[:2].expand(2, -1, -1)
    values = function(X)
    assert values.shape == (2,)
    assert values[0] == values[1] == function.estimate(DESIGN[:2]).value
    assert torch.allclose(function(X[:1].clone().requires_grad_()), values[0])
    assert abs(values[0] - line_eig(DESIGN)) < 4 * function.estimate(DESIGN[:2]).stderr


def test_botorch_finds_the_best_design():
    function = qExpectedInformationGain(line_model(), seed=0)
    design, _ = optimize_acqf(function, BOUNDS, q=2, **SEARCH)
    assert design.abs().min() == 2
    function = qExpectedInformationGain(coin_model(), "rao-blackwell", seed=0)
    design, _ = optimize_acqf(function, BOUNDS, q=1, **SEARCH)
    assert abs(design.item()) < 0.15


def test_guided_es_needs_no_gradient():
    function = qExpectedInformationGain(
        numpy_line_model(), PCE(num_samples=128, num_contrastive=32), seed=0
    )
    with pytest.raises(bed.InputError, match="gen_candidates_guided_es"):
        function(DESIGN[None].clone().requires_grad_())
    start = torch.tensor([[[1.5]]], dtype=torch.float64)
    design, _ = gen_candidates_guided_es(start, function, *BOUNDS, options={"maxiter": 15})
    assert design.item() == 2


@pytest.mark.parametrize(
    "estimator",
    [
        Marginal(num_samples=50, num_training_runs=200),
        VNMC(num_samples=50, num_training_runs=200, num_steps=5),
        LFIRE(num_samples=50, num_training_runs=200, num_steps=5),
        Laplace(num_samples=50),
    ],
)
def test_what_is_fitted_is_never_ascended_or_carried(estimator):
    function = qExpectedInformationGain(line_model(), estimator, seed=0)
    values = function(torch.stack([DESIGN, 5 * DESIGN, DESIGN]))
    assert values[0] == values[2] != values[1]
    with pytest.raises(bed.InputError, match="fitted again at each design"):
        function(DESIGN[None].clone().requires_grad_())
