import json
import math

import numpy as np
import pytest
import torch
from models import (
    LINE_PRIOR,
    QUICK,
    assert_bounds,
    assert_matches,
    line,
    line_eig,
    line_model,
    line_posterior,
)
from scipy.special import entr, expit
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods import SAGABED, Auto

BOUNDS = [[-2.0], [2.0]]
BEST = line_eig([-2.0, -2.0, 2.0, 2.0])


def design(model, space=BOUNDS, q=4, **options):
    return bed.optimize_design(
        model,
        space,
        q,
        **{"method": QUICK, "max_simulations": 8000, "seed": 0, "progress": False} | options,
    )


@pytest.fixture(scope="module")
def result():
    return design(line_model(independent=True))


def test_the_design_is_optimal_and_its_bound_is_tight(result):
    assert result.method == "emulator"
    assert line_eig(result.design) > BEST - 0.02
    assert_bounds(result.eig, line_eig(result.design), 0.1)


def test_a_seed_repeats_exactly_and_every_call_is_counted(result):
    sizes = []
    counted = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: sizes.append(len(theta)) or line(theta, design, rng),
        LINE_PRIOR,
        independent=True,
    )
    state = torch.get_rng_state()
    again = design(counted)
    assert torch.equal(again.design, result.design)
    assert again.eig == result.eig
    assert sum(sizes) == again.num_simulations <= 8000
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0.0), (1e9, 0.0), (1.0, 1e9)])
def test_units_do_not_matter(scale, offset):
    def rescaled(theta, design, rng):
        return line((theta - offset) / scale, (design - offset) / scale, rng) * scale + offset

    prior = {name: Normal(offset, scale) for name in LINE_PRIOR}
    found = design(
        bed.SimulatorModel.from_numpy(rescaled, prior, independent=True),
        np.array(BOUNDS) * scale + offset,
    )
    assert line_eig((found.design - offset) / scale) > BEST - 0.02
    assert_bounds(found.eig, BEST, 0.1)


def test_a_yes_or_no_outcome():
    def chance(theta, x):
        return expit(3 * (x - theta))

    def exact(x):
        nodes, weights = np.polynomial.hermite_e.hermegauss(80)
        p, weights = chance(nodes + 1, x), weights / weights.sum()
        return entr(weights @ p) + entr(1 - weights @ p) - weights @ (entr(p) + entr(1 - p))

    def simulator(theta, design, rng):
        return rng.random((len(theta), len(design))) < chance(theta, design[:, 0])

    found = design(
        bed.SimulatorModel.from_numpy(simulator, {"threshold": Normal(1.0, 1.0)}, independent=True),
        [-4, 4],
        1,
        max_simulations=8000,
    )
    assert exact(found.design.item()) > 0.95 * exact(1.0)
    assert_bounds(found.eig, exact(found.design.item()), 0.02)


def test_sagabed_finds_what_an_emulator_of_single_rows_cannot():
    problem = COUPLED["offset"]
    random, best = problem.reference(3)
    method = SAGABED(critic=CriticRecipe(num_training_steps=400), num_steps=40)
    found = design(problem.model(), problem.space, 3, method=method, max_simulations=12_000)
    assert found.method == "sagabed"
    assert found.num_simulations <= 12_000
    assert (problem.eig(found.design) - random) / (best - random) > 0.7
    assert_bounds(found.eig, problem.eig(found.design).item(), 0.2)


def test_without_the_promise_independent_rows_are_found_to_be_so():
    found = design(line_model(), method=Auto(emulator=QUICK), max_simulations=20_000)
    assert found.method == "regression"
    assert line_eig(found.design) > BEST - 0.02
    assert_bounds(found.eig, BEST, 0.1)


def test_the_design_is_feasible():
    space = bed.DesignSpace(BOUNDS, min_gap=0.5, fixed=[[2.0]])
    found = design(line_model(independent=True), space)
    assert space.is_feasible(found.design)
    assert line_eig(found.design) > line_eig([2.0, 1.5, -1.5, -2.0]) - 0.03


def test_outcomes_that_ignore_theta_are_said_to():
    model = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: line(0 * theta, design, rng), LINE_PRIOR, independent=True
    )
    with pytest.warns(bed.BedWarning, match="about 0"):
        assert abs(bed.estimate_eig(model, [1.0, 2.0], max_simulations=2000, seed=0).value) < 0.02


def test_the_bound_has_no_ceiling_unless_the_prior_is_a_set_of_draws():
    def likelihood(y, theta, design):
        return -0.5 * (y - theta[:, :1] - theta[:, 1:] * design[:, 0]) ** 2

    far, options = [-1e5, 1e5, 0.0], {"log_likelihood": likelihood}
    assert_bounds(bed.estimate_eig(line_model(**options), far, seed=0), line_eig(far), 0.1)
    draws = bed.SimulatorModel.from_numpy(
        line, line_model().sample_parameters(500, seed=0), **options
    )
    with pytest.warns(bed.BedWarning, match="ceiling"):
        assert bed.estimate_eig(draws, far, max_simulations=1000, seed=0).saturated


def test_a_saved_result_comes_back_whole(result, tmp_path):
    result.save(tmp_path)
    result.save(tmp_path)
    loaded, y = bed.load_result(tmp_path, result.model), [0.3, -1.0, 2.0, 1.0]
    assert torch.equal(loaded.design, result.design)
    assert (loaded.eig, loaded.space, len(loaded.history)) == (
        result.eig,
        result.space,
        len(result.history),
    )
    assert (
        loaded.posterior(y, max_simulations=50)
        .summary()
        .equals(result.posterior(y, max_simulations=50).summary())
    )
    assert_matches(loaded.posterior(y), *line_posterior(result.design, y))


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda data: data.replace(b"2", b"3")])
def test_a_damaged_result_is_named_as_such(result, tmp_path, pattern, damage):
    result.save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(bed.InputError, match="damaged"):
        bed.load_result(tmp_path, result.model)


def test_a_newer_format_or_another_model_is_refused(result, tmp_path):
    result.save(tmp_path)
    with pytest.raises(bed.InputError, match="another model"):
        bed.load_result(
            tmp_path, bed.SimulatorModel.from_numpy(line, LINE_PRIOR | {"slope": Normal(3.0, 1.0)})
        )
    (tmp_path / "result.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(bed.InputError, match="Upgrade"):
        bed.load_result(tmp_path, result.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": [[2.0], [-2.0]]}, "(?i)reversed|lower"),
        ({"q": 0}, "at least 1"),
        ({"q": 10**7}, "limit"),
        ({"method": "sagabad"}, "one of"),
        ({"max_simulations": 300}, "max_simulations"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(bed.InputError, match=message):
        design(line_model(independent=True), **options)


@pytest.mark.parametrize(
    ("y", "message"),
    [([1.0, 2.0], "Expected 4 outcomes"), ([1.0, math.nan, 0, 0], "Observation 1 is .nan")],
)
def test_bad_observations_are_named(result, y, message):
    with pytest.raises(bed.InputError, match=message):
        result.posterior(y)


def test_a_calibrated_posterior_passes_and_an_overconfident_one_fails(result):
    assert result.check_calibration(seed=0).passed
    noisier = bed.SimulatorModel.from_numpy(
        lambda theta, design, rng: 2 * line(theta / 2, design, rng), LINE_PRIOR
    )
    check = bed.DesignResult(**vars(result) | {"model": noisier}).check_calibration(seed=0)
    assert not check.passed
    assert (check.coverage(0.9) < 0.8).all()
