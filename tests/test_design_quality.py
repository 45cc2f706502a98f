"""Designs judged by their true EIG, tightly enough to fail if a search is broken."""

import pytest

import botorch_bed as bed
from botorch_bed.benchmark import gain, true_eig
from botorch_bed.benchmark.coupled import COUPLED
from botorch_bed.critics.emulator.learner import Emulation
from botorch_bed.critics.training import CriticRecipe
from botorch_bed.methods import SAGABED, EmulatorDesign, MineBO
from botorch_bed.problems import PROBLEMS

BRIEF = Emulation(num_training_steps=1600, max_measurements=300_000, preview_share=0.0)


@pytest.mark.parametrize(
    ("name", "q", "method", "least"),
    [
        # At q=50, gradient steps alone leave the wrong number of rows at each time.
        ("pk", 50, EmulatorDesign(emulator=BRIEF), 0.95),
        ("rabi", 10, EmulatorDesign(emulator=BRIEF), 0.9),
        ("pk", 10, SAGABED(), 0.9),
        ("rabi", 10, SAGABED(emulator=BRIEF, num_steps=80), 0.9),
        ("linear", 10, MineBO(num_designs=60, critic_steps=15), 0.5),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "search") else None,
)
def test_the_papers_problems(name, q, method, least):
    problem = PROBLEMS[name]()
    result = bed.optimize_design(
        problem.model,
        problem.space,
        q,
        method=method,
        max_simulations=12_000,
        seed=0,
        progress=False,
    )
    assert gain(name, q, true_eig(name, result.design)) > least


def test_doses_that_linger():
    problem, critic = COUPLED["schedule"], CriticRecipe(num_training_steps=1000)
    random, best = problem.reference(6)
    result = bed.optimize_design(
        problem.model(), problem.space, 6, method=SAGABED(critic=critic), seed=0, progress=False
    )
    assert (problem.eig(result.design) - random) / (best - random) > 0.85
