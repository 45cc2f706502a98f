import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sheet_files import read
from study_models import BETWEEN, PRIOR, WITHIN, mixed_model, simulate
from torch.distributions import Normal

import botorch_bed as bed
from botorch_bed.critics.cells import Cells
from botorch_bed.critics.mixed.readout import limited_information

T = np.linspace(0, 2, 12)
GRID = np.stack(np.meshgrid(*[np.linspace(-3, 3, 121)] * 2), -1).reshape(-1, 2)


def line(theta, design):
    return theta[:, :1] + theta[:, 1:] * design[:, 0]


def noisy(theta, design, rng):
    return rng.normal(line(theta, design), WITHIN)


def log_terms(y, limit, mean):
    censored = stats.norm.logcdf(limit, mean, WITHIN)
    return np.where(y < limit, censored, stats.norm.logpdf(y, mean, WITHIN)).sum(-1)


def assert_matches(posterior, log_likelihood):
    mass = special.softmax(log_likelihood + stats.norm.logpdf(GRID).sum(1))
    mean, summary = mass @ GRID, posterior.summary()
    sd = np.sqrt(mass @ (GRID - mean) ** 2)
    assert np.abs((summary["mean"] - mean) / sd).max() < 0.3
    assert np.abs(summary["sd"] / sd - 1).max() < 0.15


@pytest.mark.parametrize("route", ["black box", "noise", "limits"])
def test_censored_rows_give_the_exact_posterior(route):
    y = noisy(np.array([[0.8, -0.9]]), T[:, None], np.random.default_rng(0))[0]
    limit, make = float(np.quantile(y, 1 / 3)), bed.SimulatorModel.from_numpy
    model, word = {
        "black box": (make(noisy, PRIOR), f"<{limit}"),
        "noise": (make(line, PRIOR, noise=lambda mean, _: Normal(mean, WITHIN)), f"≤ {limit}"),
        "limits": (make(noisy, PRIOR, detection_limits=(limit, None)), "<LOQ"),
    }[route]
    readings = [word if value < limit else value for value in y]
    posterior = model.condition_on_observations(T, readings, seed=0).prior
    assert_matches(posterior, log_terms(y, limit, line(GRID, T[:, None])))


def test_censored_values_of_subjects_give_the_exact_posterior():
    t, run = np.tile(T[::3], 9), np.repeat(range(9), 4)
    y = simulate(t[:, None], run, 0)
    limit, (effects, weights) = np.quantile(y, 1 / 3), np.polynomial.hermite_e.hermegauss(31)
    mean = line(GRID, T[::3, None])[:, None] + BETWEEN * effects[:, None]
    each = [special.logsumexp(log_terms(own, limit, mean), 1, weights) for own in y.reshape(9, 4)]
    readings = [f"<{limit}" if value < limit else value for value in y]
    model = mixed_model().condition_on_observations(t, readings, run=run, seed=0)
    assert_matches(model.prior, np.sum(each, 0))


def test_limits_clip_the_simulator_and_name_themselves():
    model = bed.SimulatorModel.from_numpy(noisy, PRIOR, detection_limits=(-1, 2))
    y = model.simulate(model.sample_parameters(200, seed=0), T, seed=0)
    assert (y.min(), y.max()) == (-1, 2)
    seen = model.check_observation(T[:5], ["BLQ", "OVER", -5, "<-1", "<0.5"], None)
    assert seen.y[:, 0].tolist() == [-1, 2, -1, -1, 0.5]
    assert seen.sides[:, 0].tolist() == [0, 0, 0, 0, -1]
    with pytest.raises(bed.InputError, match="limit that has no value"):
        mixed_model().condition_on_observations([0, 1], [1.0, "<LOQ"])
    with pytest.raises(bed.InputError, match="below its high one"):
        bed.SimulatorModel.from_numpy(noisy, PRIOR, detection_limits=(2, 1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-9, 9), st.floats(0.05, 5) | st.just(np.inf), st.floats(0.3, 2))
def test_a_range_has_the_mass_and_the_moments_of_a_truncated_normal(low, width, sd):
    cells = Cells(*torch.tensor([[low], [low + width]], dtype=torch.float64))
    at = torch.tensor([[0.0], [np.log(sd)]], dtype=torch.float64)
    exact = stats.truncnorm(low / sd, (low + width) / sd)
    mass = stats.norm.logpdf(exact.median()) - exact.logpdf(exact.median())
    assert cells.log_prob(*at).item() == pytest.approx(mass, abs=1e-5)
    moments = [part.item() for part in cells.residuals(*at)[:2]]
    assert moments == pytest.approx([exact.mean(), exact.moment(2)], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(("low", "high"), [(-9.0, 9.0), (0.3, 9.0), (-1.0, 0.5), (0.7, 0.7)])
def test_the_information_within_limits_is_the_variance_of_the_score(low, high):
    u = torch.special.ndtri((torch.arange(200_000).double() + 0.5) / 200_000)
    cells = Cells(
        u.clamp_max(high).where(u > low, -torch.inf), u.clamp_min(low).where(u < high, torch.inf)
    )
    first, second, _ = cells.residuals(0 * u, 0 * u)
    exact = torch.stack([first, second - 1]).cov()
    found = limited_information(torch.tensor(low), torch.tensor(high), torch.tensor(0.0))
    assert list(map(float, found)) == pytest.approx(exact.flatten()[[0, 1, 3]].tolist(), abs=5e-3)


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        ("t,y\n1,3.5\n2,<0.05\n", "<0.05"),
        ("t;y\n1;3,5\n2;< 0,05\n", "<0.05"),
        ("t    y\n1    3.5\n2    ≥100\n", ">100.0"),
        ("t y\n1 3.5\n2 BQL\n", "<LOQ"),
        ("t,y\n1,3.5\n2,OVRFLW\n", "OVER"),
        ("t,sign,y\n1,=,3.5\n2,>,9\n", ">9.0"),
        ("t,y,CENS\n1,3.5,0\n2,0.05,1\n", "<0.05"),
        ("t,y,CENS\n1,3.5,0\n2,50,-1\n", ">50.0"),
        ("t,y,BLQ\n1,3.5,0\n2,0,1\n", "<LOQ"),
        ("t,y,BLQ,LLOQ\n1,3.5,0,0.1\n2,.,1,0.1\n", "<0.1"),
    ],
)
def test_censored_values_in_files(text, reading):
    found = read(text)
    assert found.y.readings[:, 0].tolist() == [3.5, reading] and not found.skipped.any()
    assert "1 of the values are censored" in str(found.reading)


def test_a_file_passes_its_censored_values_on_and_a_slice_cannot_lose_them_silently():
    found, model = read("t,y\n1,3.5\n2,<0.05\n"), mixed_model()
    assert model.check_observation(found.design, found.y, None).sides[:, 0].tolist() == [0, -1]
    with pytest.raises(bed.InputError, match="NaN"):
        model.check_observation(found.design, found.y[:, 0], None)
    with pytest.raises(bed.InputError, match="on which side"):
        read("t,y,censored\n1,3.5,no\n2,0.05,yes\n")
