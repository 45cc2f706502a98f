"""A slow simulator on two workers, and a run that is killed halfway or loses a Dask worker."""

import multiprocessing
import os
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
from torch import Tensor

import botorch_bed as bed
from botorch_bed.models.simulators import Runner

PRIOR = {"rate": torch.distributions.LogNormal(0.0, 0.5)}


def decay(
    theta: np.ndarray, design: np.ndarray, burn: float = 0.0, fuse: Path | None = None
) -> np.ndarray:
    """Burns `burn` CPU seconds. With a `fuse`, the 1,000th call kills the process that makes it."""
    end = time.process_time() + burn
    while time.process_time() < end:
        pass
    if fuse is not None:
        with fuse.open("ab", buffering=0) as file:
            file.write(b".")
            if file.tell() == 1000:
                os.kill(os.getpid(), signal.SIGKILL)
    return np.exp(-theta[0] * design[:, 0]) + 0.05 * np.random.normal(size=len(design))


def design(fuse: Path | None = None, cache: str | None = None, n_jobs: int = 1) -> Tensor:
    torch.set_num_threads(1)
    model = bed.SimulatorModel.from_numpy(
        partial(decay, fuse=fuse), PRIOR, vectorized=False, independent=True
    )
    return bed.optimize_design(
        model, [0, 5], 3, max_simulations=2000, seed=0, progress=False, cache=cache, n_jobs=n_jobs
    ).design


def speed_up() -> float:
    model = bed.SimulatorModel.from_numpy(partial(decay, burn=0.005), PRIOR, vectorized=False)
    theta, rows, seconds = model.sample_parameters(2000, seed=0), torch.ones(3, 1).double(), []
    for n_jobs in (1, 2):
        runner = Runner(model.simulator, 3, n_jobs=n_jobs)
        runner.run(theta[:200], rows, 0)  # starts the workers
        began = time.perf_counter()
        runner.run(theta, rows, 0)
        seconds.append(time.perf_counter() - began)
    return seconds[0] / seconds[1]


def main() -> None:
    from distributed import Client, LocalCluster

    print(f"2 workers simulate {speed_up():.2f} times as fast as 1")
    undisturbed = design()
    with tempfile.TemporaryDirectory() as folder:
        fuse = Path(folder) / "calls"
        victim = multiprocessing.get_context("spawn").Process(target=design, args=(fuse, folder))
        victim.start()
        victim.join()
        same = torch.equal(design(fuse, folder), undisturbed)
        print(
            f"killed (exit {victim.exitcode}) and resumed: same design {same}, "
            f"{fuse.stat().st_size} calls in all"
        )
        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster),
            joblib.parallel_config(backend="dask"),
        ):
            same = torch.equal(design(Path(folder) / "cluster calls", n_jobs=-1), undisturbed)
        print(f"a Dask worker killed: same design {same}")


if __name__ == "__main__":
    main()
