"""Studies in which one run teaches far more than the prior knows, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import botorch_bed as bed
from botorch_bed.estimators import study

NUM_RUNS = 10


def line_model(prior_sd, between, within):
    def subject(theta, design, rng):
        intercept = theta[:, :1] + between * rng.standard_normal((len(theta), 1))
        return rng.normal(intercept + theta[:, 1:] * design[:, 0], within)

    prior = {"a": stats.norm(0, prior_sd), "b": stats.norm(0, prior_sd)}
    return bed.SimulatorModel.from_numpy(subject, prior, rows_per_simulation=32)


def exact(x, prior_sd, between, within):
    """The EIG, the posterior's covariance, and the map from summed outcomes to its mean."""
    basis = np.column_stack([np.ones(len(x)), x])
    weighted = basis.T @ np.linalg.inv(between**2 + within**2 * np.eye(len(x)))
    covariance = np.linalg.inv(np.eye(2) / prior_sd**2 + NUM_RUNS * weighted @ basis)
    return -np.linalg.slogdet(covariance / prior_sd**2)[1] / 2, covariance, covariance @ weighted


@pytest.mark.parametrize("sds", [(30, 0.8, 0.5), (1, 1, 0.02)], ids=["wide prior", "slight noise"])
def test_the_design_its_bound_its_precision_and_its_posterior_hold(sds, tmp_path):
    model = line_model(*sds)
    result = bed.optimize_design(model, [0, 1], 4, runs=[NUM_RUNS], seed=0, progress=False)
    eig, covariance, to_mean = exact(result.schedules[0, :, 0], *sds)
    sd = np.sqrt(covariance.diagonal())
    assert eig > exact([0, 0, 1, 1], *sds)[0] - 0.05
    assert eig - 0.7 < result.eig.value < eig + 3 * result.eig.stderr
    assert result.precision()["expected_sd"].tolist() == pytest.approx(sd, 0.2)

    result.save(tmp_path)
    y = model.simulate(
        np.tile([0.7 * sds[0], -0.4 * sds[0]], (NUM_RUNS, 1)), result.schedules[0], seed=1
    )
    summary = bed.load_result(tmp_path, model).posterior(y.flatten(), seed=0).summary()
    assert np.abs((summary["mean"] - to_mean @ y.sum(0)[:, 0].numpy()) / sd).max() < 0.5
    assert summary["sd"].tolist() == pytest.approx(sd, 0.25)


def test_a_bound_far_below_the_emulators_own_estimate_is_reported(monkeypatch):
    fit = study.simulate_fits

    def mismatched(*arguments):
        theta, fits = fit(*arguments)
        return theta.roll(1, 0), fits

    monkeypatch.setattr(study, "simulate_fits", mismatched)
    design, run = np.tile([0.0, 1.0], NUM_RUNS), np.repeat(range(NUM_RUNS), 2)
    with pytest.warns(bed.BedWarning, match="not learned the simulator well"):
        bed.estimate_eig(line_model(1, 0.3, 0.2), design, run=run, max_simulations=3000, seed=0)
