"""Targeted designs for a quadratic with normal noise, against the closed form."""

import typer

import botorch_bed as bed
from botorch_bed.benchmark.coupled import LinearGaussian, quadratic, white

Q = 6


def main(seed: int = 0, independent: bool = True) -> None:
    problem = LinearGaussian(quadratic, white)
    options = {"space": problem.space, "q": Q, "seed": seed, "progress": False}
    plain = bed.optimize_design(problem.model(independent=independent), **options).design  # type: ignore[arg-type]
    print(f"no target: {plain.flatten().numpy().round(2)}")
    for index in range(3):
        model = problem.model(independent=independent, targets=[f"theta[{index}]"])
        result = bed.optimize_design(model, **options)  # type: ignore[arg-type]
        random, best = problem.reference(Q, [index])
        ours, theirs = (problem.eig(design, [index]) for design in (result.design, plain))
        print(
            f"theta[{index}]: {result.design.flatten().numpy().round(2)}, gain "
            f"{(ours - random) / (best - random):.2f} "
            f"(untargeted {(theirs - random) / (best - random):.2f}), "
            f"true EIG {ours:.2f}, {result.eig}"
        )


if __name__ == "__main__":
    typer.run(main)
