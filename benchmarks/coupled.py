"""SAGABED on simulators whose measurements are coupled, and so on its critic of whole runs."""

import time

import typer

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.problems import sir


def closed_form(name: str, q: int, seed: int) -> None:
    problem, began = COUPLED[name], time.process_time()
    result = bed.optimize_design(problem.model(), problem.space, q, seed=seed, progress=False)
    seconds, eig, (random, best) = (
        time.process_time() - began,
        problem.eig(result.design),
        problem.reference(q),
    )
    print(
        f"{name} q={q}: gain {(eig - random) / (best - random):.2f}, true EIG {eig:.2f}, "
        f"{result.eig}, {result.num_simulations:,} simulations, {seconds:.0f} CPU seconds"
    )


def epidemic(q: int, seed: int) -> None:
    problem, began = sir(), time.process_time()
    result = bed.optimize_design(problem.model, problem.space, q, seed=seed, progress=False)
    print(
        f"{result.design.flatten().numpy().round(1)}, {result.eig}, "
        f"{time.process_time() - began:.0f} CPU seconds"
    )
    inner = problem.space.evenly_spaced(2 * q + 1)[1::2]
    designs = {"ours": result.design, "even": problem.space.evenly_spaced(q), "even, inner": inner}
    print(bed.compare_designs(problem.model, designs, seed=seed))
    print(result.check_calibration(1000, seed=seed))


def main(names: list[str], q: int = 10, seed: int = 0) -> None:
    """Any of drift, offset, schedule and sir."""
    for name in names:
        epidemic(q, seed) if name == "sir" else closed_form(name, q, seed)


if __name__ == "__main__":
    typer.run(main)
