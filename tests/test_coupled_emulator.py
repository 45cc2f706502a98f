"""One emulator of whole runs, for the search, the bound, the posterior and later runs."""

import numpy as np
import pytest
import torch
from scipy import stats

import botorch_bed as bed
from botorch_bed.acquisition.coupled import CoupledEmulation
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.critics.coupled import CoupledEmulator
from botorch_bed.critics.coupled.network import log_density
from botorch_bed.critics.coupled.runs import Outcomes
from botorch_bed.methods import CoupledDesign

DRIFT = COUPLED["drift"]
QUICK = CoupledDesign(emulator=CoupledEmulation(num_training_steps=600))


@pytest.fixture(scope="module")
def found():
    model = DRIFT.model(rows_per_simulation=48)
    return bed.optimize_design(
        model, DRIFT.space, 6, method=QUICK, max_simulations=2000, seed=0, progress=False
    )


def assert_exact(posterior, mean, covariance):
    summary, sd = posterior.summary(), covariance.diag().sqrt().numpy()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.15)
    assert (np.abs(summary["mean"] - mean.numpy()) < 0.3 * sd).all()


def test_the_design_is_near_the_best_and_its_bound_is_tight(found):
    (random, best), eig = DRIFT.reference(6), DRIFT.eig(found.design).item()
    assert (eig - random) / (best - random) > 0.9
    assert abs(found.eig.value - eig) < 3 * found.eig.stderr
    assert (found.pilot.rows_share_noise, found.pilot.longest_run) == (True, 48)


def test_it_serves_other_rows_and_skipped_ones_after_loading(found, tmp_path):
    found.save(tmp_path)
    loaded, design = bed.load_result(tmp_path, found.model), DRIFT.space.sample(5, 3)
    y = found.model.simulate([0.5, -0.3, 0.2], design, seed=0)
    posterior = loaded.posterior(y, design, skipped=[0, 0, 1, 0, 0], seed=0)
    assert_exact(posterior, *DRIFT.posterior(design[[0, 1, 3, 4]], y[[0, 1, 3, 4]]))


def test_later_runs_and_designs_train_nothing(found, monkeypatch):
    monkeypatch.setattr(CoupledEmulator, "learn", lambda *_, **__: pytest.fail("trained again"))
    loop = bed.DesignLoop(
        found.model.remembering(found.critic), DRIFT.space, seed=0, max_simulations=400
    )
    precision, pulled = torch.eye(3).double(), torch.zeros(3).double()
    for seed in range(2):
        design = loop.ask(3)
        loop.tell(design, y := found.model.simulate([0.5, -0.3, 0.2], design, seed=seed))
        mean, covariance = DRIFT.posterior(design, y)
        precision += covariance.inverse() - torch.eye(3)
        pulled += covariance.inverse() @ mean
    assert_exact(loop.posterior(), precision.inverse() @ pulled, precision.inverse())


def test_it_learns_rows_that_drive_the_system():
    problem = COUPLED["schedule"]
    result = bed.optimize_design(
        problem.model(),
        problem.space,
        5,
        method=QUICK,
        max_simulations=2000,
        seed=0,
        progress=False,
    )
    (random, best), eig = problem.reference(5), problem.eig(result.design).item()
    assert result.critic.driven
    assert (eig - random) / (best - random) > 0.9
    assert abs(result.eig.value - eig) < 3 * result.eig.stderr


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("change", "copies"),
    [
        (lambda y, rng: y, 6),
        (lambda y, rng: y + np.arange(6) / 4, 1),
        (lambda y, rng: y * [1, 1, 1, 1, 1, 3], 1),
        (lambda y, rng: y + rng.normal(size=(8, 8, 10, 1)), 1),
    ],
)
def test_outcomes_are_copies_only_if_they_are_alike_and_unrelated(change, copies, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(8, 8, 10, 6)) + 0.5 * rng.normal(size=(8, 8, 1, 6))
    assert Outcomes.of(torch.tensor(change(y, rng) + rng.normal(size=(8, 10, 1)))).copies == copies


def test_a_missing_value_is_marginalised():
    root = torch.randn(4, 4, generator=torch.Generator().manual_seed(0)).double()
    covariance, kept = root @ root.T + torch.eye(4), [0, 2, 3]
    values = torch.tensor([0.3, torch.nan, -1.0, 2.0]).double()
    found = log_density(values[None, :, None], torch.zeros(1, 4).double(), covariance[None])
    exact = stats.multivariate_normal(cov=covariance[kept][:, kept]).logpdf(values[kept])
    assert found.item() == pytest.approx(exact + 1.5 * np.log(2 * np.pi))
