import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import scipy.stats
import torch
from models import LINE_PRIOR, line, line_model

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.models.simulators import Runner
from botorch_bed.models.simulators.checks import check_simulator
from botorch_bed.models.simulators.independence import (
    OTHER_ROWS,
    SHARED_FAILURE,
    SHARED_NOISE,
    find_couplings,
)
from botorch_bed.problems import PROBLEMS

BOUNDS = [[-1.0], [1.0]]


def noise(theta, design, rng):
    return rng.normal(size=(len(theta), len(design)))


def explode(theta, design, rng):
    if (theta[:, 0] > 0).any():
        raise ArithmeticError("stiff")
    return line(theta, design, rng)


FAULTS = {
    "transposed": (
        lambda theta, design, rng: line(theta, design, rng).T,
        r"shape 7 x 2.*got shape \(2, 7\)",
    ),
    "one theta": (
        lambda theta, design, rng: theta[0] + rng.normal(size=len(design)),
        "vectorized=False",
    ),
    "first row": (
        lambda theta, design, rng: theta[0] + noise(theta, design, rng),
        "mixes up particles",
    ),
    "mean": (
        lambda theta, design, rng: theta.mean() + noise(theta, design, rng),
        "mixes up particles",
    ),
    "shared": (
        lambda theta, design, rng: theta[:, :1] + rng.normal(size=len(design)),
        "shares noise",
    ),
    "own seed": (
        lambda theta, design: line(theta, design, np.random.default_rng(0)),
        "its own seed",
    ),
    "no noise": (lambda theta, design: theta[:, :1] * design[:, 0], "EIG has no limit"),
    "raises": (explode, r"stiff.*theta = \[.*design = \[.*on_failure"),
    "nan": (
        lambda theta, design, rng: np.where(theta[:, :1] > 0, np.nan, noise(theta, design, rng)),
        r"NaN at theta = \[",
    ),
    "none": (lambda theta, design: None, "returned None"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_simulator_is_told_what_is_wrong(fault):
    simulator, message = FAULTS[fault]
    with pytest.raises(bed.SimulatorError, match=message):
        bed.optimize_design(
            bed.SimulatorModel.from_numpy(simulator, LINE_PRIOR), BOUNDS, 2, seed=0, progress=False
        )


SOUND = {
    "normal": line,
    "counts": lambda theta, design, rng: rng.poisson(np.exp(theta[:, :1] + design[:, 0])),
    "rare": lambda theta, design, rng: noise(theta, design, rng) + theta[:, :1] > 3,
    "heavy": lambda theta, design, rng: (
        theta[:, :1] + rng.standard_cauchy((len(theta), len(design)))
    ),
    "pairs": lambda theta, design, rng: (
        line(theta, design, rng)[..., None] + rng.normal(size=(len(theta), len(design), 2))
    ),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_simulator_raises_no_false_alarm(kind):
    model, space = bed.SimulatorModel.from_numpy(SOUND[kind], LINE_PRIOR), bed.DesignSpace(BOUNDS)
    for seed in range(10):
        runner, design = Runner(model.simulator, 6), space.sample(6, seed)
        check_simulator(runner, model.prior, design, seed)
        spare = space.sample(6, seed + 99)
        assert not find_couplings(runner, model.prior, design, spare, 200, seed)


@pytest.mark.parametrize(
    ("name", "cause"), [("offset", SHARED_NOISE), ("drift", SHARED_NOISE), ("schedule", OTHER_ROWS)]
)
def test_a_false_promise_of_independence_is_refused(name, cause):
    with pytest.raises(bed.SimulatorError, match=cause):
        bed.optimize_design(
            COUPLED[name].model(independent=True),
            [0, 1],
            10,
            max_simulations=2000,
            seed=0,
            progress=False,
        )


def test_an_unseeded_simulator_is_warned_of():
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design: line(theta, design, np.random.default_rng()), LINE_PRIOR
    )
    with pytest.warns(bed.BedWarning, match="same seed"):
        check_simulator(Runner(model.simulator, 2), model.prior, torch.ones(2, 1).double(), 0)


def test_a_simulator_may_write_to_its_arguments_or_hold_float32_tensors():
    weights = torch.ones(2, 3)

    def simulator(theta, design):
        design += 1
        return theta @ weights + design[:, 0]

    design = torch.zeros(3, 1, dtype=torch.float64)
    y = bed.SimulatorModel(simulator, LINE_PRIOR).simulator(torch.ones(4, 2).double(), design, 0)
    assert y.flatten().tolist() == [3.0] * 12
    assert not design.any()
    assert torch.get_default_dtype() == torch.float32


def pyro_line(design):
    theta = pyro.sample("theta", dist.Normal(torch.zeros(2), 1.0).to_event(1))
    pyro.sample("y", dist.Normal(theta[..., :1] + theta[..., 1:] * design[:, 0], 1e-6).to_event(1))


def pyro_scalars(design):
    a, b = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "ab")
    wobble = pyro.sample("wobble", dist.Normal(torch.zeros(len(design)), 1e-6).to_event(1))
    pyro.deterministic("y", a[..., None] + b[..., None] * design[:, 0] + wobble)


def pyro_looped(design):
    a, b = pyro.sample("a", dist.Normal(0.0, 1.0)), pyro.sample("b", dist.Normal(0.0, 1.0))
    values = [
        pyro.sample(f"e{i}", dist.Normal(float(a + b * x), 1e-6))
        for i, x in enumerate(design[:, 0])
    ]
    pyro.deterministic("y", torch.stack(values))


@pytest.mark.filterwarnings("ignore:This Pyro model does not broadcast")
@pytest.mark.parametrize("program", [pyro_line, pyro_scalars, pyro_looped])
def test_pyro_models_in_any_style_give_each_theta_its_own_outcomes(program):
    model = bed.SimulatorModel.from_pyro(program)
    theta, x = model.sample_parameters(3, seed=0), torch.tensor([1.0, 2.0, 5.0])
    assert torch.allclose(
        model.simulate(theta, x, seed=0)[..., 0], theta[:, :1] + theta[:, 1:] * x, atol=1e-4
    )


def test_dependent_pyro_sites_keep_their_joint_density():
    def program(design):
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        b = pyro.sample("b", dist.Normal(a, 1.0))
        with pyro.plate("rows", len(design)):
            pyro.sample("y", dist.Normal(b * design[:, 0], 1.0))

    prior = bed.SimulatorModel.from_pyro(program).prior
    exact = dist.MultivariateNormal(
        torch.zeros(2).double(), torch.tensor([[1.0, 1.0], [1.0, 2.0]]).double()
    )
    theta = prior.sample(4000, seed=0)
    assert torch.allclose(prior.log_prob(theta), exact.log_prob(theta))
    assert torch.allclose(theta.T.cov(), exact.covariance_matrix, atol=0.18)
    with pytest.raises(bed.InputError, match="not among them"):
        bed.SimulatorModel.from_pyro(program, parameters=["b"])


@pytest.mark.parametrize("options", [{"observations": "yy"}, {"parameters": ["thetta"]}])
def test_a_misspelt_site_is_named(options):
    with pytest.raises(bed.InputError, match="Did you mean"):
        bed.SimulatorModel.from_pyro(pyro_line, **options)


@pytest.mark.parametrize(
    ("name", "row", "mean", "variance"),
    [
        ("linear", [2.0], 13.0, 9.0),
        ("pk", [1.0], 15.18656, 2.406316),
        ("rabi", [0.13, 1.6], 99229.0, 99229.0),
    ],
)
def test_the_built_in_problems_have_the_stated_moments_and_are_black_boxes(
    name, row, mean, variance
):
    problem, n = PROBLEMS[name](), 20_000
    y = problem.model.simulate([problem.true_theta] * n, [row], seed=0)
    assert abs(y.mean() - mean) < 4 * (variance / n) ** 0.5
    assert y.var().item() == pytest.approx(variance, rel=0.06)
    assert problem.model.likelihood is None
    assert not problem.model.simulator.differentiable


def test_a_longer_design_counts_in_proportion_and_the_budget_holds():
    model = line_model()
    runner, theta = (
        Runner(model.simulator, 2, max_simulations=40),
        model.sample_parameters(10, seed=0),
    )
    runner.run(theta, torch.ones(1, 1).double(), 0)
    runner.run(theta, torch.ones(6, 1).double(), 0)
    assert runner.num_simulations == 40
    with pytest.raises(bed.BudgetError):
        runner.run(theta[:1], torch.ones(1, 1).double(), 0)


@pytest.mark.parametrize(("whole_run", "cause"), [(True, SHARED_FAILURE), (False, None)])
def test_a_failure_that_takes_the_whole_run_couples_its_rows(whole_run, cause):
    def simulator(theta, design, rng):
        fails = theta[:, :1] * design[:, 0] > 1
        fails = fails.any(1, keepdims=True) if whole_run else fails
        return np.where(fails, np.nan, line(theta, design, rng))

    model = bed.SimulatorModel.from_numpy(simulator, LINE_PRIOR, on_failure="missing")
    design = torch.tensor([[0.2], [1.0], [2.0], [4.0]], dtype=torch.float64)
    found = find_couplings(Runner(model.simulator, 4), model.prior, design, design, 100, 0)
    assert found == {cause} - {None}


def test_a_misnamed_generator_or_an_unfrozen_prior_is_named():
    with pytest.raises(bed.InputError, match="named rng"):
        bed.SimulatorModel.from_numpy(lambda theta, design, gen: None, LINE_PRIOR)
    with pytest.raises(bed.InputError, match="family"):
        bed.SimulatorModel.from_numpy(line, {"a": scipy.stats.lognorm})
