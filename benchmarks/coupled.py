"""Designs for simulators whose measurements are coupled."""

import time
from itertools import product

import typer

import botorch_bed as bed
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.benchmark.routes import ROUTES, Counted, Request
from botorch_bed.problems import sir


def closed_form(name: str, q: int, seed: int, method: str) -> None:
    problem, (method, _, route) = COUPLED[name], method.partition("@")
    model = problem.model()
    model, began = (
        model.replace(simulator=(counted := Counted(model.simulator, q))),
        time.process_time(),
    )
    answer = ROUTES[route or "python"](Request(model, problem.space, q, method, seed, None, None))
    seconds, count = time.process_time() - began, counted.count
    eig, (random, best) = problem.eig(answer.design), problem.reference(q)
    print(
        f"{name} q={q} seed {seed}, {answer.method}: gain {(eig - random) / (best - random):.2f}, "
        f"true EIG {eig:.2f}, {answer.estimate()}, {count:,.0f} simulations, {seconds:.0f} CPU s",
        flush=True,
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


def main(names: list[str], q: int = 10, num_seeds: int = 1, method: str = "auto") -> None:
    """Any of drift, offset, schedule and sir. `method` is as in the benchmark; sir has "auto"."""
    for seed, name in product(range(num_seeds), names):
        epidemic(q, seed) if name == "sir" else closed_form(name, q, seed, method)


if __name__ == "__main__":
    typer.run(main)
