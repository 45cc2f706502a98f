"""A model carries a likelihood only if it is the simulator's own."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from likelihood_models import (
    DESIGN,
    PRIOR,
    coin_model,
    line,
    line_log_likelihood,
    line_model,
    numpy_line_model,
)
from torch.distributions import MultivariateNormal, Normal

import botorch_bed as bed
from botorch_bed.models.simulators import Runner
from botorch_bed.problems import death, location, pk, rabi


def from_tail(tail, observations="y"):
    def model(design):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", design.shape[-2], dim=-1):
            tail(slope * design[..., 0])

    return bed.SimulatorModel.from_pyro(model, observations, ["slope"])


def check(model, design=DESIGN, seed=0):
    model.check(Runner(model.simulator, len(design)), design, seed)


def noise(mean):
    return pyro.sample("noise", dist.Normal(torch.zeros_like(mean), 1.0))


@pytest.mark.parametrize(
    "tail",
    [
        lambda m: pyro.deterministic("y", m + torch.randn_like(m), event_dim=0),
        lambda m: pyro.sample("y", dist.Delta(m + torch.randn_like(m))),
        lambda m: pyro.sample("y", dist.Normal(m + noise(m), 1.0)),
        lambda m: pyro.sample("y", dist.Normal(m + torch.randn_like(m), 1.0)),
        lambda m: pyro.sample("y", dist.Normal(m + np.random.default_rng().normal(), 1.0)),
        lambda m: pyro.sample("y", dist.Normal(m, 1.0).mask(False)),
    ],
    ids=["deterministic", "delta", "latent", "torch noise", "numpy noise", "masked"],
)
def test_sites_that_give_no_likelihood(tail):
    assert from_tail(tail).likelihood is None


def test_noise_that_shows_only_at_other_designs_is_caught():
    def model(design):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        mean = slope * design[..., 0]
        with pyro.plate("rows", len(design), dim=-1):
            pyro.sample("y", dist.Normal(mean + (design[:, 0] > 2) * torch.randn_like(mean), 1.0))

    with pytest.raises(bed.SimulatorError, match="is random"):
        check(bed.SimulatorModel.from_pyro(model))
    assert bed.SimulatorModel.from_pyro(model, log_likelihood=None).likelihood is None


@pytest.mark.parametrize(
    "make",
    [
        lambda m: dist.Normal(m, m.abs() + 0.5),
        lambda m: dist.Normal(1e6 * m, 1e-3),
        lambda m: dist.Normal(1e9 + m, 1.0),
        lambda m: dist.LogNormal(m, 1.0),
        lambda m: dist.Poisson(m.exp()),
        lambda m: dist.Categorical(logits=torch.stack([m, -m, 0 * m], -1)),
        lambda m: dist.Normal(torch.stack([m, m**2], -1), 1.0).to_event(1),
    ],
)
def test_a_site_gives_its_own_density(make):
    model = from_tail(lambda m: pyro.sample("y", make(pyro.deterministic("m", m, event_dim=0))))
    theta = model.sample_parameters(5, seed=0)
    y = model.simulate(theta, DESIGN, seed=0)
    exact = make(theta * DESIGN[:, 0]).log_prob(y.squeeze(2)[:, None]).sum(2).double()
    for rows in (theta[None], theta.expand(5, -1, -1)):
        assert torch.allclose(model.likelihood(rows, y, DESIGN), exact, rtol=1e-6, atol=1e-5)


def test_several_sites_are_each_given_the_earlier_ones():
    def tail(mean):
        level = pyro.sample("level", dist.Normal(mean, 1.0))
        pyro.sample("alarm", dist.Bernoulli(logits=level * mean))

    model = from_tail(tail, ["alarm", "level"])
    theta = model.sample_parameters(5, seed=0)
    y = model.simulate(theta, DESIGN, seed=0)
    (alarm, level), mean = y[:, None].unbind(3), theta * DESIGN[:, 0]
    exact = Normal(mean, 1.0).log_prob(level) + dist.Bernoulli(logits=level * mean).log_prob(alarm)
    assert torch.allclose(model.likelihood(theta[None], y, DESIGN), exact.sum(2))
    check(model)
    assert from_tail(tail, "alarm").likelihood is None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, t, d: Normal(line(t, d), 2.0).log_prob(y), "disagrees"),
        (lambda y, t, d: Normal(line(t, d), 0.7).log_prob(y), "disagrees"),
        (lambda y, t, d: Normal(line(t, d) + 0.5, 1.0).log_prob(y), "disagrees"),
        (lambda y, t, d: line_log_likelihood(y, t.flip(1), d), "disagrees"),
        (lambda y, t, d: -line_log_likelihood(y, t, d), "disagrees"),
        (lambda y, t, d: line_log_likelihood(y, t, d).exp(), "disagrees"),
        (lambda y, t, d: line_log_likelihood(y, t, d).mean(1), "disagrees"),
        (lambda y, t, d: line_log_likelihood(y, t, d) + (y > 0).log(), "-inf for an outcome"),
        (lambda y, t, d: line_log_likelihood(y, t[:1], d), "mixes up"),
        (lambda y, t, d: line_log_likelihood(y, t, d).log_softmax(0), "mixes up"),
        (lambda y, t, d: line_log_likelihood(y + torch.randn_like(y), t, d), "is random"),
        (lambda y, t, d: line_log_likelihood(y, t, d).sum(), "one for each theta"),
        (lambda y, t, d: line_log_likelihood(y, t, d).log(), "NaN"),
        (lambda y, t, d: y @ t, "log_likelihood failed"),
    ],
)
def test_a_wrong_function_is_refused(function, message):
    with pytest.raises(bed.SimulatorError, match=message):
        check(line_model(function))


def test_every_door_checks():
    model = line_model(lambda y, theta, design: Normal(line(theta, design), 3.0).log_prob(y))
    for call in (
        lambda: bed.estimate_eig(model, DESIGN, seed=0),
        lambda: bed.optimize_design(model, [[-3.0], [3.0]], 4, seed=0, progress=False),
        lambda: model.condition_on_observations(DESIGN, [0.0] * 4, seed=0),
    ):
        with pytest.raises(bed.SimulatorError, match="disagrees"):
            call()


def test_right_functions_pass():
    unnormalized = line_model(lambda y, t, d: -((y - line(t, d)) ** 2) / 2 + y)
    named = line_model(lambda theta, design, y: line_log_likelihood(y, theta, design))
    looped = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: rng.normal(line(theta[None], design))[0],
        PRIOR,
        log_likelihood=lambda y, theta, design: line_log_likelihood(y, theta[None], design),
        vectorized=False,
    )
    for model in (unnormalized, named, looped, numpy_line_model(independent=True), coin_model()):
        check(model)
    for problem in (pk(black_box=False), rabi(black_box=False), death(), location()):
        for seed, q in enumerate((1, 30)):
            check(problem.model, problem.space.sample(q, seed), seed)


def test_a_false_promise_of_independence_shows_in_the_likelihood():
    def outcomes(theta, design):
        return MultivariateNormal(line(theta, design), torch.eye(len(design)) + 1.0)

    model = bed.SimulatorModel(
        lambda theta, design: outcomes(theta, design).sample(),
        PRIOR,
        log_likelihood=lambda y, theta, design: outcomes(theta, design).log_prob(y),
    )
    check(model)
    with pytest.raises(bed.SimulatorError, match="not a sum over"):
        check(model.replace(independent=True))
