"""Designs for pk under a minimum gap, and from a pool without repeats."""

import torch
import typer
from torch import Tensor

import botorch_bed as bed
from botorch_bed.benchmark import gain, true_eig
from botorch_bed.benchmark.likelihoods import EXACT_MODELS
from botorch_bed.core.seeding import generator
from botorch_bed.problems import pk


def exact_exchange(pool: Tensor, q: int) -> float:
    """The best true EIG that exchanges reach, ranked by the exact Fisher information."""
    model, eye = EXACT_MODELS["pk"](pool), torch.eye(3, dtype=torch.float64)
    z = torch.randn(256, 1, 3, dtype=torch.float64, generator=generator(0))
    mean, variance = model.moments(z)
    slopes = ((model.moments(z + 1e-5 * eye)[0] - mean) / 1e-5 / variance.sqrt()).mT
    ends = set()
    for start in range(8):
        chosen = torch.randperm(len(pool), generator=generator(start))[:q].tolist()
        for _ in range(4 * q):
            rest = slopes[:, chosen[1:]]
            gains = (
                (slopes @ torch.linalg.inv(eye + rest.mT @ rest) * slopes).sum(2).log1p().mean(0)
            )
            chosen = [*chosen[1:], int(gains.index_fill(0, torch.tensor(chosen[1:]), -1).argmax())]
        ends.add(tuple(sorted(chosen)))
    return max(true_eig("pk", pool[list(end)]) for end in ends)


def main(seed: int = 0) -> None:
    model, space = pk().model, bed.DesignSpace([0, 24], min_gap=0.25)
    design = bed.optimize_design(model, space, 10, seed=seed, progress=False).design
    print(
        f"gap: {design.flatten().tolist()}, feasible {space.is_feasible(design)}, "
        f"gain {gain('pk', 10, true_eig('pk', design)):.3f}"
    )
    pool = 24 * torch.rand(400, 1, dtype=torch.float64, generator=generator(seed, "pool"))
    design = bed.optimize_design(
        model, bed.DesignSpace.from_candidates(pool), 5, seed=seed, progress=False
    ).design
    print(
        f"pool: {design.flatten().tolist()}, true EIG {true_eig('pk', design):.3f}, "
        f"exact exchange {exact_exchange(pool, 5):.3f}"
    )


if __name__ == "__main__":
    typer.run(main)
