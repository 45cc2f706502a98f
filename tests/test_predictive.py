import math

import numpy as np
import pyro
import pytest
import torch
from botorch.acquisition import qProbabilityOfImprovement, qSimpleRegret, qUpperConfidenceBound
from botorch.acquisition.logei import qLogExpectedImprovement, qLogNoisyExpectedImprovement
from botorch.acquisition.objective import (
    ExpectationPosteriorTransform,
    ScalarizedPosteriorTransform,
)
from botorch.generation import MaxPosteriorSampling
from botorch.optim import optimize_acqf
from botorch.sampling.get_sampler import get_sampler
from torch.distributions import Normal

from botorch_bed import InputError, SimulatorError, SimulatorModel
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
