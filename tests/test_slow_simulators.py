import os
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from models import LINE_PRIOR, QUICK, line

import botorch_bed as bed
from botorch_bed.models.simulators import Runner

DESIGN = torch.ones(2, 1, dtype=torch.float64)


def global_generator_model(fatal_file=None):
    def simulator(theta, design):
        if fatal_file is not None and theta[0] > 1:
            try:
                os.close(os.open(fatal_file, os.O_CREAT | os.O_EXCL))
                os._exit(1)
            except FileExistsError:
                pass
        return theta[0] + theta[1] * design[:, 0] + np.random.normal(size=len(design))

    return bed.SimulatorModel.from_numpy(simulator, LINE_PRIOR, vectorized=False)


def outcomes(model, n_jobs):
    return Runner(model.simulator, 2, n_jobs=n_jobs).run(
        model.sample_parameters(100, seed=0), DESIGN, 0
    )


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_do_not_change_the_outcomes(backend):
    expected = outcomes(global_generator_model(), 1)
    assert len(expected.unique()) == 200
    with joblib.parallel_config(backend=backend):
        assert torch.equal(outcomes(global_generator_model(), 2), expected)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_outcomes(tmp_path):
    fatal = str(tmp_path / "died")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        y = outcomes(global_generator_model(fatal), -1)
    assert Path(fatal).exists()
    assert torch.equal(y, outcomes(global_generator_model(), 1))


class Counted:
    def __init__(self, stop_at=None, shift=0.0):
        self.count, self.stop_at, self.shift = 0, stop_at, shift

    def run(self, theta, design, rng):
        self.count += len(theta)
        if self.stop_at is not None and self.count > self.stop_at:
            raise KeyboardInterrupt
        return line(theta, design, rng) + self.shift

    def design(self, **options):
        model = bed.SimulatorModel.from_numpy(self.run, LINE_PRIOR, independent=True)
        return bed.optimize_design(
            model, [-2, 2], 2, method=QUICK, max_simulations=2000, progress=False, **options
        )


def test_an_interrupted_run_keeps_its_design_and_resumes_without_paying_again(tmp_path):
    with pytest.warns(bed.BedWarning, match="Interrupted"):
        partial = Counted(stop_at=1200).design(cache=tmp_path)
    assert partial.interrupted
    assert partial.design.shape == (2, 1)
    assert partial.eig.kind == "point"
    resuming = Counted()
    resumed, undisturbed = resuming.design(cache=tmp_path), Counted().design(seed=partial.seed)
    assert torch.equal(resumed.design, undisturbed.design)
    assert resumed.eig == undisturbed.eig
    assert resuming.count < 850
    with pytest.raises(bed.InputError, match="different simulator"):
        Counted(shift=1.0).design(cache=tmp_path)
