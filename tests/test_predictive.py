import math

import numpy as np
import pyro
import pytest
import torch
from botorch.acquisition import (
    qMaxValueEntropy,
    qProbabilityOfImprovement,
    qSimpleRegret,
    qUpperConfidenceBound,
)
from botorch.acquisition.logei import qLogExpectedImprovement, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import (
    ExpectationPosteriorTransform,
    GenericMCObjective,
    ScalarizedPosteriorTransform,
)
from botorch.generation import MaxPosteriorSampling
from botorch.optim import optimize_acqf
from botorch.sampling import IIDNormalSampler, SobolQMCNormalSampler
from botorch.sampling.get_sampler import get_sampler
from botorch.sampling.index_sampler import IndexSampler
from torch.distributions import Gamma, Normal

from botorch_bed import InputError, SimulatorError, SimulatorModel
from botorch_bed.core.seeding import seeded
from botorch_bed.optim import gen_candidates_guided_es

BOUNDS = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
X = torch.tensor([[0.0], [0.5], [2.0]], dtype=torch.float64)
SLOPE = {"slope": Normal(1.0, 2.0)}
HEIGHT = {"height": Normal(1.0, 0.1)}


def torch_line(theta, design):
    return Normal(theta * design[:, 0], 0.5).rsample()


def numpy_line(theta, design, rng):
    return rng.normal(theta * design[:, 0], 0.5)


def pyro_line(design):
    slope = pyro.sample("slope", pyro.distributions.Normal(1.0, 2.0))
    with pyro.plate("rows", len(design), dim=-1):
        return pyro.sample("y", pyro.distributions.Normal(slope * design[:, 0], 0.5))


LINES = {
    "torch": lambda **options: SimulatorModel(torch_line, SLOPE, **options),
    "numpy": lambda **options: SimulatorModel.from_numpy(numpy_line, SLOPE, **options),
    "pyro": lambda **options: SimulatorModel.from_pyro(pyro_line, **options),
}


def hill(theta, design):
    """No noise, and every theta peaks at 0.3."""
    return theta * torch.exp(-8 * (design[:, 0] - 0.3) ** 2)


def draws(posterior, count=4000):
    return get_sampler(posterior, torch.Size([count]))(posterior)


def best_x(acquisition, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        found, _ = optimize_acqf(acquisition, BOUNDS, q=1, num_restarts=1, raw_samples=4, **options)
    return found.item()


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("kind", LINES)
def test_moments_match_the_closed_form(kind, independent):
    posterior = LINES[kind](independent=independent).posterior(X)
    variance = 4 * X**2 + 0.25
    assert ((posterior.mean - X).abs() < 4 * (variance / 512).sqrt()).all()
    assert ((posterior.variance / variance - 1).abs() < 4 * math.sqrt(2 / 512)).all()


@pytest.mark.parametrize("kind", LINES)
def test_a_design_has_one_value_anywhere_in_any_batch(kind):
    model = LINES[kind]()
    batch = torch.stack([X, X + 1, X + 2, X + 3, X + 4, X]).reshape(2, 3, 3, 1)
    together = draws(model.posterior(batch), 16)
    assert together.shape == (16, 2, 3, 3, 1)
    assert torch.equal(together[:, 0, 0], together[:, 1, 2])
    assert torch.equal(together[:, 0, 0], draws(model.posterior(X), 16))


@pytest.mark.parametrize("kind", LINES)
def test_an_independent_row_has_one_value_anywhere_along_q(kind):
    model = LINES[kind](independent=True)
    forwards, backwards = (draws(model.posterior(rows), 16) for rows in (X, X.flip(0)))
    assert torch.equal(forwards, backwards.flip(1))
    assert torch.equal(forwards[:, 1:2], draws(model.posterior(X[1:2]), 16))


@pytest.mark.parametrize("independent", [False, True])
def test_observation_noise_gives_repeats_their_own_noise(independent):
    model = LINES["torch"](independent=independent)
    y = draws(model.posterior(X[[1, 1]], observation_noise=True))
    assert abs((y[:, 0] - y[:, 1]).var() / 0.5 - 1) < 4 * math.sqrt(2 / len(y))


def test_rsample_follows_torch_and_the_sampler_leaves_it_alone():
    posterior = LINES["torch"]().posterior(X.float())
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert draws(posterior, 4).dtype == posterior.dtype == torch.float32
    assert torch.equal(state, torch.get_rng_state())
    first, second = (posterior.rsample(torch.Size([2, 5])) for _ in range(2))
    assert first.shape == posterior._extended_shape(torch.Size([2, 5])) == (2, 5, 3, 1)
    torch.manual_seed(1)
    assert torch.equal(first, posterior.rsample(torch.Size([2, 5])))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("kind", ["torch", "pyro"])
def test_gradients_match_finite_differences(kind):
    model = LINES[kind](independent=True)
    assert torch.autograd.gradcheck(
        lambda rows: draws(model.posterior(rows), 2), X.clone().requires_grad_()
    )


def test_outcomes_can_be_chosen_and_weighed():
    model = SimulatorModel(lambda t, x: torch.stack([hill(t, x), torch_line(t, x)], -1), HEIGHT)
    mean = model.posterior(X).mean
    assert torch.allclose(model.posterior(X, output_indices=[1]).mean, mean[:, 1:])
    transform = ScalarizedPosteriorTransform(torch.tensor([2.0, -1.0]), offset=3.0)
    weighed = model.posterior(X, posterior_transform=transform).mean
    assert torch.allclose(weighed, 3 + 2 * mean[:, :1] - mean[:, 1:])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (X, {"output_indices": [1]}, "from 0 to 0"),
        (X, {"observation_noise": X}, "its own noise"),
        (X, {"posterior_transform": ExpectationPosteriorTransform(3)}, "objective="),
        (X, {"posterior_transform": ScalarizedPosteriorTransform(torch.ones(2))}, "a weight"),
        (X[:, 0], {}, "batch x q x d"),
        (X.long(), {}, "floating-point"),
        (X / 0, {}, "finite"),
    ],
)
def test_bad_arguments_are_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        LINES["torch"]().posterior(rows, **options).rsample()


def test_a_failure_never_becomes_a_nan_acquisition():
    model = SimulatorModel(lambda t, x: torch_line(t, x).log(), SLOPE, on_failure="missing")
    with pytest.raises(SimulatorError, match="no value to optimize"):
        qSimpleRegret(model)(X[None])


ACQUISITIONS = {
    "qLogEI": lambda model: qLogExpectedImprovement(model, best_f=0.9),
    "qLogNEI": lambda model: qLogNoisyExpectedImprovement(model, X),
    "qPI": lambda model: qProbabilityOfImprovement(model, best_f=0.9, tau=0.2),
    "qUCB": lambda model: qUpperConfidenceBound(model, beta=2.0),
    "qSimpleRegret": qSimpleRegret,
}


@pytest.mark.parametrize("name", ACQUISITIONS)
def test_stock_acquisitions_find_the_peak_with_either_optimizer(name):
    model = SimulatorModel(hill, HEIGHT, independent=True)
    assert best_x(ACQUISITIONS[name](model)) == pytest.approx(0.3, abs=1e-3)
    found = best_x(
        ACQUISITIONS[name](model.as_black_box()),
        gen_candidates=gen_candidates_guided_es,
        options={"maxiter": 30},
    )
    assert found == pytest.approx(0.3, abs=0.01)


def test_thompson_sampling_picks_each_end_as_often_as_it_is_best():
    sampling = MaxPosteriorSampling(LINES["numpy"](independent=True))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        picks = sampling(X, num_samples=2000)
    chance = Normal(0.0, 1.0).cdf(torch.tensor(0.5)).item()
    assert set(picks.flatten().tolist()) == {0.0, 2.0}
    assert abs((picks == 2).double().mean() - chance) < 4 * math.sqrt(chance * (1 - chance) / 2000)


@pytest.mark.parametrize(
    "model",
    [
        SimulatorModel(hill, HEIGHT).as_black_box(),
        SimulatorModel.from_numpy(lambda t, x: t * np.sin(x[:, 0]), HEIGHT),
        SimulatorModel(lambda t, x: hill(t, (x * 100).round() / 100), HEIGHT),
        SimulatorModel(lambda t, x: Normal(hill(t, x), 0.1).sample(), HEIGHT),
        SimulatorModel(lambda t, x: torch.normal(hill(t, x), 0.1), HEIGHT),
        SimulatorModel(lambda t, x: torch.poisson(hill(t, x)), HEIGHT),
    ],
    ids=["hidden", "numpy", "rounded", "sample", "torch.normal", "poisson"],
)
def test_lbfgsb_without_a_gradient_points_to_guided_es(model):
    with pytest.raises(InputError, match="gen_candidates_guided_es"):
        best_x(qSimpleRegret(model))


def two_hills(second, **options):
    """Peaks at (0.3, 0.6), with the second variable passed through `second`."""

    def simulator(theta, design):
        return hill(theta, design) * torch.exp(-8 * (second(design[:, 1]) - 0.6) ** 2)

    return SimulatorModel(simulator, HEIGHT, **options)


def best_row(acquisition, **options):
    with seeded(0):
        return optimize_acqf(acquisition, BOUNDS.repeat(1, 2), 1, 1, 8, **options)[0][0].tolist()


HIDDEN_SLOPES = {
    "rounded": lambda x: (x * 10).round() / 10,
    "integer": lambda x: (x * 10).long() / 10,
    "threshold": lambda x: torch.where(x > 0.5, 0.6, 0.0),
    "detached": lambda x: x.detach(),
    "partly detached": lambda x: 2 * x.detach() - x,
    "sampled": lambda x: Normal(x, 0.01).sample(),
}


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("kind", HIDDEN_SLOPES)
def test_lbfgsb_is_refused_a_variable_without_a_true_slope_unless_it_is_fixed(kind, independent):
    acquisition = qSimpleRegret(two_hills(HIDDEN_SLOPES[kind], independent=independent))
    with pytest.raises(InputError, match=r"column 1 .*gen_candidates_guided_es"):
        best_row(acquisition)
    assert best_row(acquisition, fixed_features={1: 0.6}) == pytest.approx([0.3, 0.6], abs=1e-3)


def test_a_hidden_slope_is_found_from_a_single_design():
    rows = torch.tensor([[[0.5, 0.2]]], dtype=torch.float64, requires_grad=True)
    with pytest.raises(InputError, match="column 1"):
        qSimpleRegret(two_hills(torch.round))(rows).backward()


@pytest.mark.parametrize(
    "second",
    [
        lambda x: 0.6 + 0 * x.detach(),
        lambda x: x.clamp(max=0.6),
        lambda x: 0.6 + (x - 0.6).abs(),
        lambda x: (x.float() + 1000) - 1000,
        lambda x: 0.6 + 0.01 * Gamma(2 + x, 1.0).rsample(),
    ],
    ids=["ignored", "plateau", "kink", "float32", "gamma"],
)
def test_a_true_slope_is_followed_without_leaving_the_bounds(second):
    seen = []
    model = two_hills(lambda x: seen.append(x.item()) or second(x))
    assert best_row(qSimpleRegret(model))[0] == pytest.approx(0.3, abs=0.01)
    assert 0 <= min(seen) <= max(seen) <= 1


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_true_slope_passes_from_a_single_design_in_any_unit(unit):
    rows = torch.tensor([[0.5 * unit]], dtype=torch.float64, requires_grad=True)
    mean = SimulatorModel(lambda t, x: hill(t, x / unit), HEIGHT).posterior(rows).mean
    mean.backward()
    assert rows.grad.item() * unit == pytest.approx(-16 * 0.2 * mean.item())


def test_only_the_outcomes_that_are_optimized_need_a_slope():
    def simulator(theta, design):
        return torch.stack([hill(theta, design), hill(theta, design.detach())], -1)

    def regret(outcome):
        objective = GenericMCObjective(lambda samples, X=None: samples[..., outcome])
        return qSimpleRegret(SimulatorModel(simulator, HEIGHT), objective=objective)

    assert best_x(regret(0)) == pytest.approx(0.3, abs=1e-3)
    with pytest.raises(InputError, match="column 0"):
        best_x(regret(1))


@pytest.mark.parametrize("kind", [IIDNormalSampler, SobolQMCNormalSampler])
def test_stock_samplers_give_true_draws_that_follow_their_seed(kind):
    model, shape = LINES["numpy"](), torch.Size([50, 80])
    y, variance = kind(shape, seed=1)(model.posterior(X)), 4 * X**2 + 0.25
    assert ((y.mean((0, 1)) - X).abs() < 4 * (variance / 4000).sqrt()).all()
    assert ((y.var((0, 1)) / variance - 1).abs() < 4 * math.sqrt(2 / 4000)).all()
    assert torch.equal(y, kind(shape, seed=1)(model.posterior(torch.stack([X + 1, X])))[:, :, 1])
    assert not torch.equal(y, kind(shape, seed=2)(model.posterior(X)))
    smooth = SimulatorModel(hill, HEIGHT, independent=True)
    noisy_ei = qLogNoisyExpectedImprovement(smooth, X, sampler=kind(torch.Size([32])))
    assert best_x(noisy_ei) == pytest.approx(0.3, abs=1e-3)


def test_quantiles_match_the_closed_form():
    levels = LINES["torch"]().posterior(X).quantile(torch.tensor([0.25, 0.75]))
    sd = (4 * X**2 + 0.25).sqrt()
    assert ((levels - torch.stack([X - 0.674 * sd, X + 0.674 * sd])).abs() < 4 * 0.06 * sd).all()


def test_what_needs_a_gaussian_process_says_so():
    model = LINES["torch"]()
    with pytest.raises(InputError, match="no Gaussian process"):
        qMaxValueEntropy(model, X)(X[:, None])
    with pytest.raises(InputError, match="no Gaussian process"):
        IndexSampler(torch.Size([4]))(model.posterior(X))
    assert not hasattr(model.posterior(X), "distribution")
