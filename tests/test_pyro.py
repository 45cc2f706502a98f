"""Pyro models as people write them, against their exact posteriors."""

import math
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import special, stats

import botorch_bed as bed
from botorch_bed.models.priors import NamedPrior
from botorch_bed.models.simulators import Runner

from_pyro = bed.SimulatorModel.from_pyro
X = torch.tensor([[0.3], [1.0], [2.0]], dtype=torch.float64)
unvectorized = pytest.mark.filterwarnings("ignore:This Pyro model does not broadcast")


def normal(name):
    return pyro.sample(name, dist.Normal(0.0, 1.0))


def rows(design, mean, sd=0.5, name="y"):
    with pyro.plate(f"{name} rows", design.shape[-2], dim=-1):
        return pyro.sample(name, dist.Normal(mean, sd))


def slope_model(design):
    rows(design, normal("s") * design[..., 0])


def assert_slope(model, design, y, gains, sd=0.5):
    """For a standard normal slope, where each outcome is the slope times its gain."""
    gains, y = torch.as_tensor(gains).double(), torch.as_tensor(y).double()
    precision = 1 + gains.square().sum() / sd**2
    mean = (gains * y.nan_to_num()).sum() / sd**2 / precision
    found = model.condition_on_observations(design, y, seed=0).prior.summary().iloc[0]
    assert abs(found["mean"] - mean) < 0.1 * precision**-0.5
    assert abs(found["sd"] * precision**0.5 - 1) < 0.1


def channels_inside(gains):
    def program(design):
        s = normal("s")
        with pyro.plate("rows", design.shape[-2]), pyro.plate("channels", len(gains)):
            pyro.sample("y", dist.Normal(s * design[..., 0] * gains[:, None], 0.5))

    return program


def channels_outside(gains):
    def program(design):
        s = normal("s")
        with pyro.plate("channels", len(gains)), pyro.plate("rows", design.shape[-2]):
            pyro.sample("y", dist.Normal(s * design[..., :1] * gains, 0.5))

    return program


def channels_as_event(gains):
    def program(design):
        mean = normal("s")[..., None, None] * gains[:, None] * design[:, 0]
        pyro.sample("y", dist.Laplace(mean, 1.0).to_event(2).expand(mean.shape[:-2]))

    return program


@pytest.mark.parametrize("layout", [channels_inside, channels_outside])
@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("batched", [False, True])
def test_nested_plates_keep_each_outcome_with_its_row(layout, count, batched):
    gains = torch.linspace(-1, 2, count)
    model = from_pyro(
        layout(gains), independent=True, batched_design=batched and layout is channels_inside
    )
    expected = X * gains
    assert model.num_outputs == count
    assert torch.allclose(model.simulate([1000.0], X, seed=0), 1000 * expected, atol=3)
    assert_slope(model, X, 0.4 * expected + 0.1, expected)
    if model.simulator.batched_design:
        designs = torch.stack([X, X.flip(0)])
        y = model.simulator(torch.full((2, 1), 1000.0).double(), designs, 0)
        assert torch.allclose(y, 1000 * designs * gains, atol=3)


def test_the_likelihood_of_channels_in_an_event_is_that_of_their_rows():
    gains = torch.tensor([1.0, -1.0, 3.0])
    model, theta = from_pyro(channels_as_event(gains)), torch.tensor([[[0.5], [-2.0]]]).double()
    y = model.simulate([[1.0], [2.0]], X, seed=0)
    exact = -((y[:, None] - theta[..., None] * X * gains).abs() + math.log(2)).sum((2, 3))
    assert torch.allclose(model.likelihood(theta, y, X), exact)
    assert torch.allclose(model.likelihood(theta.expand(2, -1, -1), y, X), exact)


def masked_by_handler(design):
    s = normal("s")
    with poutine.mask(mask=design[..., 0] < 1.5):
        rows(design, s * design[..., 0])


def masked_by_method(design):
    s = normal("s")
    with pyro.plate("rows", design.shape[-2]):
        pyro.sample("y", dist.Normal(s * design[..., 0], 0.5).mask(design[..., 0] < 1.5))


@pytest.mark.parametrize("program", [masked_by_handler, masked_by_method])
@pytest.mark.parametrize("hidden", [6.0, math.nan])
def test_a_masked_outcome_says_nothing(program, hidden):
    model = from_pyro(program, independent=True)
    assert model.simulate([5.0], X, seed=0)[2].item() == 0
    assert_slope(model, X, [0.2, 0.9, hidden], [0.3, 1.0, 0.0])
    eig = bed.estimate_eig(model, X, seed=0)
    assert abs(eig.value - math.log1p(1.09 / 0.25) / 2) < 4 * eig.stderr


def randomly_masked(design):
    s = normal("s")
    with poutine.mask(mask=s * design[..., 0] < 4):
        rows(design, s * design[..., 0])


def sometimes_sampled(design):
    if normal("a") > 0:
        normal("b")
    rows(design, normal("s") * design[..., 0])


@unvectorized
@pytest.mark.parametrize(
    ("program", "message"),
    [
        (poutine.scale(slope_model, 0.1), "scale"),
        (poutine.mask(slope_model, False), "parameter 's' is under a mask"),
        (randomly_masked, r"mask .* depends on \['s'\]"),
        (poutine.condition(slope_model, {"s": torch.tensor(1.0)}), "poutine.do"),
        (
            lambda x: rows(
                x, pyro.sample("s", dist.Normal(torch.zeros(100_000), 1).to_event(1)).sum(-1)
            ),
            "limit",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused(program, message):
    with pytest.raises(bed.InputError, match=message):
        from_pyro(program)


def test_a_scale_that_shows_only_at_other_designs_is_refused():
    def program(design):
        s = normal("s")
        with poutine.scale(scale=1.0 + (design[..., 0] > 1.5)):
            rows(design, s * design[..., 0])

    with pytest.raises(bed.InputError, match="scale"):
        from_pyro(program).simulate([1.0], X)


def oed_by_row(design):
    with pyro.plate_stack("plate", design.shape[:-1]):
        pyro.sample("y", dist.Normal(normal("s") * design[..., 0], 0.5))


def oed_with_event(design):
    with pyro.plate_stack("plate", design.shape[:-1]):
        pyro.sample("y", dist.Normal(normal("s").unsqueeze(-1) * design, 0.5).to_event(1))


def oed_by_matrix(design):
    with pyro.plate_stack("plate", design.shape[:-2]):
        s = pyro.sample("s", dist.Normal(torch.zeros(1), 1.0).to_event(1))
        pyro.sample("y", dist.Normal((design @ s.unsqueeze(-1)).squeeze(-1), 0.5).to_event(1))


@pytest.mark.parametrize("program", [oed_by_row, oed_with_event, oed_by_matrix])
@pytest.mark.parametrize("options", [{}, {"batched_design": True, "example_design": X}])
def test_a_model_for_pyro_contrib_oed_has_one_theta_for_all_rows(program, options):
    model = from_pyro(program, parameters=["s"], independent=True, **options)
    assert model.parameter_names == ("s",)
    assert_slope(model, X, [0.2, 0.9, 1.0], X[:, 0])
    designs = torch.stack([X, X.flip(0)])
    y = model.simulator(torch.tensor([[1000.0], [-1000.0]]).double(), designs, 0)
    assert torch.allclose(y, 1000 * designs * torch.tensor([1, -1])[:, None, None], atol=3)


def test_an_intervention_is_a_constant_and_no_parameter():
    def program(design):
        rows(design, normal("level") + normal("s") * design[..., 0])

    model = from_pyro(poutine.do(program, {"level": torch.tensor(1000.0)}))
    assert model.parameter_names == ("s",)
    assert torch.allclose(model.simulate([0.0], X, seed=0), torch.tensor(1000.0).double(), atol=3)


def with_param(design):
    gain = pyro.param("gain", lambda: torch.tensor(2.0), constraint=dist.constraints.positive)
    rows(design, gain * normal("s") * design[..., 0], 1e-6)


def test_params_are_read_from_the_store_and_never_written_to_it():
    with pyro.get_param_store().scope():
        model = from_pyro(with_param)
        assert model.simulate([1.0], [1.0], seed=0).item() == pytest.approx(2, abs=1e-4)
        assert not list(pyro.get_param_store().keys())
        pyro.param("gain", torch.tensor(3.0))
        sent = pickle.dumps(model.simulator)
        model.simulator(torch.ones(1, 1).double(), X.clone().requires_grad_(), 0).sum().backward()
        assert (pyro.param("gain").dtype, pyro.param("gain").grad) == (torch.float32, None)
    with pyro.get_param_store().scope():  # as in a worker
        y = Runner(pickle.loads(sent), 3).run(torch.ones(1, 1).double(), X, 0)
    assert torch.allclose(y[0], 3 * X, atol=1e-4)


def test_modules_with_one_name_keep_their_own_params():
    class Noisy(pyro.nn.PyroModule):
        def __init__(self, sd):
            super().__init__()
            self.sd = pyro.nn.PyroParam(torch.tensor(sd), dist.constraints.positive)

        def forward(self, design):
            rows(design, normal("s") * design[..., 0], self.sd)

    for sd in (0.1, 2.0):
        y = from_pyro(Noisy(sd)).simulate(torch.zeros(2000, 1), [1.0], seed=0)
        assert y.std().item() == pytest.approx(sd, rel=0.07)
    assert "sd" not in pyro.get_param_store()


def rare_parent(design):
    a = pyro.sample("a", dist.Bernoulli(1e-4))
    rows(design, pyro.sample("s", dist.Normal(0.0, 0.01 + 3 * a)) * design[..., 0])


def rare_parent_by_index(design):
    a = pyro.sample("a", dist.Categorical(torch.tensor([1 - 1e-4, 1e-4])))
    rows(design, pyro.sample("s", dist.Normal(0.0, torch.tensor([0.01, 3.01])[a])) * design[..., 0])


def rare_branch(design):
    sd = 3.01 if pyro.sample("a", dist.Bernoulli(0.03)) else 0.01
    rows(design, pyro.sample("s", dist.Normal(0.0, sd)) * design[..., 0])


@pytest.mark.parametrize("program", [rare_parent, rare_parent_by_index])
def test_a_rare_parent_has_its_exact_posterior(program):
    y = 1.08 * X[:, 0]
    evidence = [
        math.log(p)
        + stats.multivariate_normal(cov=sd**2 * (X @ X.T).numpy() + 0.25 * np.eye(3)).logpdf(y)
        for p, sd in ((1 - 1e-4, 0.01), (1e-4, 3.01))
    ]
    exact = special.softmax(evidence)[1]
    found = from_pyro(program).condition_on_observations(X, y, seed=0).prior.summary()
    assert 0.3 < exact < 0.7
    assert abs(found.loc["a", "mean"] - exact) < 0.06


@unvectorized
def test_dependence_through_a_branch_is_seen():
    theta = from_pyro(rare_branch).sample_parameters(1000, seed=0)
    assert theta[theta[:, 0] == 1, 1].std() > 1.5
    assert theta[theta[:, 0] == 0, 1].std() < 0.02


@unvectorized
@pytest.mark.parametrize("program", [rare_parent, rare_branch])
def test_a_rare_parent_cannot_be_left_out_of_the_parameters(program):
    with pytest.raises(bed.InputError, match="not among them"):
        from_pyro(program, parameters=["s"])


def test_sites_that_only_meet_later_keep_their_own_distributions():
    def program(design):
        rate = normal("log_rate").exp()
        rows(design, normal("s") * rate * design[..., 0])

    assert isinstance(from_pyro(program).prior, NamedPrior)


@unvectorized
def test_a_site_that_comes_and_goes_is_no_parameter():
    with pytest.raises(bed.InputError, match=r"in some runs and not in others|no parameter site"):
        from_pyro(sometimes_sampled, parameters=["a", "b", "s"]).sample_parameters(50, seed=0)
