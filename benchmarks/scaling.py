"""Time and memory at the limits of size, and at a tenth of them, each in a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.stats import norm

import botorch_bed as bed

SIZES = {"parameters": (10, 100), "outcomes": (10, 100), "observations": (500, 5000)}


def model_of(kind: str, size: int) -> bed.SimulatorModel:
    """A cosine series, or a decay to a baseline that is read at one rate or at many."""
    modes = np.arange(size)

    def series(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta @ (np.cos(np.pi * design * modes) / (1 + modes)).T, 0.05)

    def decay(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        height, rate, baseline = theta.T[:, :, None, None]
        times = design * (np.linspace(0.2, 5, size) if kind == "outcomes" else 3.0)
        return rng.normal(np.exp(0.3 * height - np.exp(0.4 * rate) * times) + 0.1 * baseline, 0.1)

    simulator, count = (series, size) if kind == "parameters" else (decay, 3)
    prior = {f"theta_{index}": norm() for index in range(count)}
    return bed.SimulatorModel.from_numpy(simulator, prior, independent=True)


def measure(kind: str, size: int) -> np.ndarray:
    """CPU seconds for a design and for a posterior of evenly spaced rows, and megabytes."""
    model, q = model_of(kind, size), {"parameters": 20, "outcomes": 5}.get(kind, size)
    began = time.process_time()
    bed.optimize_design(model, [0, 1], q, seed=0, progress=False)
    designed, rows = time.process_time(), np.linspace(0, 1, q)[:, None]
    y = model.simulate(model.sample_parameters(1, seed=1)[0], rows, seed=2)
    model.condition_on_observations(rows, y, seed=0)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return np.array([designed - began, time.process_time() - designed, megabytes])


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, sizes in SIZES.items():
            small, large = pool.map(measure, [name] * 2, sizes)
            print(name, sizes, small.round(1), large.round(1), "ratios", (large / small).round(1))
