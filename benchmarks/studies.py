"""Studies of subjects: PopED's warfarin example, the theophylline data, and exact cases."""

import time

import numpy as np
import torch
import typer
from torch.distributions import Normal

import botorch_bed as bed
from benchmarks.subjects import SUBJECTS
from botorch_bed.inference import Posterior
from botorch_bed.problems import theophylline_data

app = typer.Typer()
TYPICAL, VARIANCES = np.array([0.15, 8.0, 1.0]), np.array([0.07, 0.02, 0.6, 0.01, 0.25])


def one_compartment(
    dose: np.ndarray, k_a: np.ndarray, k_e: np.ndarray, t: np.ndarray
) -> np.ndarray:
    """The amount in the body after an oral dose."""
    return dose * k_a * (np.exp(-k_e * t) - np.exp(-k_a * t)) / (k_a - k_e)


def warfarin_subject(theta: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Theta is standard normal: typical values, and variances between and within subjects."""
    variances = VARIANCES * np.exp(0.4 * theta[:, 3:])
    own = TYPICAL * np.exp(rng.normal(0.2 * theta[:, :3], np.sqrt(variances[:, :3])))
    clearance, volume, k_a = own.T[:, :, None]
    level = one_compartment(70 / volume, k_a, clearance / volume, design[:, 0])
    return rng.normal(level, np.sqrt(variances[:, 3:4] * level**2 + variances[:, 4:]))


def theophylline_subject(
    theta: np.ndarray, design: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Theta has the logs of k_e, k_a, Cl, the sds of log k_a and log Cl, and the noise's sd."""
    k_a, clearance = np.exp(rng.normal(theta[:, 1:3], np.exp(theta[:, 3:5]))).T[:, :, None]
    k_e = np.exp(theta[:, :1])
    level = one_compartment(design[:, 1] * k_e / clearance, k_a, k_e, design[:, 0])
    return rng.normal(level, np.exp(theta[:, 5:]))


@app.command()
def warfarin(q: int = 8, runs: str = "32", seeds: str = "0,1,2", studies: int = 0) -> None:
    """Designs; and with `studies`, the posteriors of that many simulated ones."""
    for seed in map(int, seeds.split(",")):
        prior, began = Normal(torch.zeros(8), 1.0), time.process_time()
        model = bed.SimulatorModel.from_numpy(warfarin_subject, prior, rows_per_simulation=64)
        sizes = list(map(int, runs.split(",")))
        result = bed.optimize_design(model, [0, 120], q, runs=sizes, seed=seed, progress=False)
        print(f"{result}\n{time.process_time() - began:.1f} CPU s", flush=True)
        rng, covered, sds = np.random.default_rng(seed), [], []
        for index, theta in enumerate(rng.standard_normal((studies, 8))):
            schedules = result.design.view(-1, q, 1).numpy()
            y = np.concatenate([warfarin_subject(theta[None], rows, rng)[0] for rows in schedules])
            summary = result.posterior(y, seed=index).summary()
            covered.append((summary["5%"] <= theta) & (theta <= summary["95%"]))
            sds.append(summary["sd"])
        if studies:
            ratios = result.precision()["expected_sd"].to_numpy() / np.mean(sds, 0)
            print(f"Coverage {np.mean(covered):.3f}: {np.mean(covered, 0)}", flush=True)
            print(f"expected_sd over the mean sd: {ratios.round(2)}", flush=True)


@app.command()
def theophylline(seeds: str = "0,1,2") -> None:
    data, centres = theophylline_data(), torch.tensor([-2.3, 0.2, -3.0, -0.7, -1.4, -0.5])
    for seed in map(int, seeds.split(",")):
        model = bed.SimulatorModel.from_numpy(theophylline_subject, Normal(centres, 0.5))
        began, rows = time.process_time(), data[["Time", "Dose"]]
        belief = model.condition_on_observations(rows, data["conc"], run=data["Subject"], seed=seed)
        assert isinstance(belief.prior, Posterior)
        print(f"{belief.prior.summary()}\n{time.process_time() - began:.1f} CPU s", flush=True)


@app.command()
def exact(names: list[str], seeds: str = "0,1,2", studies: int = 4) -> None:
    """Designs, bounds, precisions and posteriors of the cases in `subjects`, against quadrature."""
    for name in names:
        case = SUBJECTS[name]
        random, best = case.random_and_best_eig()
        prior = Normal(torch.zeros(case.dim, dtype=torch.float64), 1.0)
        model = bed.SimulatorModel(case.simulate, prior, rows_per_simulation=64)
        for seed in map(int, seeds.split(",")):
            began = time.process_time()
            result = bed.optimize_design(
                model, list(case.bounds), case.q, runs=[case.num_runs], seed=seed, progress=False
            )
            seconds, rows = time.process_time() - began, result.schedules[0].double()
            eig, sds = case.eig(rows[:, 0]), case.expected_sd(rows[:, 0])
            ratios = result.precision()["expected_sd"].to_numpy() / sds.numpy()
            errors, widths = [], []
            for index, theta in enumerate(model.sample_parameters(studies, seed=1000 + seed)):
                y = model.simulate(theta.expand(case.num_runs, -1), rows, seed=index)[..., 0]
                summary = result.posterior(y.flatten(), seed=index).summary()
                mean, sd = (part.numpy() for part in case.posterior(theta, y, rows[:, 0]))
                errors.append(np.abs((summary["mean"] - mean) / sd).max())
                widths.append(np.abs(summary["sd"] / sd - 1).max())
            print(
                f"{name} seed {seed}: gain {(eig - random) / (best - random):.2f}, true EIG "
                f"{eig:.2f} of {best:.2f}, {result.eig}, {seconds:.0f} CPU s; expected_sd over "
                f"exact {ratios.round(2)}; each posterior's worst mean {np.round(errors, 2)} sd "
                f"and worst sd {np.round(widths, 2)}",
                flush=True,
            )


if __name__ == "__main__":
    app()
