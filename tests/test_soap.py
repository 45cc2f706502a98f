"""The optimizer behind every network, against problems whose answers are known."""

import math

import pytest
import torch

from botorch_bed.core.seeding import generator
from botorch_bed.critics.soap import Soap


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=generator(seed))


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.float64, requires_grad=True)


def cooling(rate, num_steps):
    return [rate * (1 - step / num_steps) for step in range(num_steps)]


@pytest.mark.parametrize("seed", range(3))
def test_ill_conditioned_least_squares_is_solved_far_better_than_by_adam(seed):
    # The curvatures span 10,000 along rotated axes, which no scale for each weight can undo.
    axes = torch.linalg.qr(normal(8, 8, seed=seed)).Q
    inputs, solution = axes * torch.logspace(0, -2, 8) @ axes.T, normal(8, 4, seed=seed + 10)

    def loss(weights):
        return (inputs @ (weights - solution)).square().sum()

    def by_adam(rate):
        adam = torch.optim.Adam([weights := zeros(8, 4)])
        for adam.param_groups[0]["lr"] in cooling(rate, 300):
            adam.zero_grad()
            loss(weights).backward()
            adam.step()
        return (weights - solution).norm()

    soap = Soap([weights := zeros(8, 4)], 0.1)
    for rate in cooling(0.1, 300):
        soap.step(loss(weights), rate)
    error = (weights - solution).norm()
    assert error < 0.01 * solution.norm()
    assert error < 0.1 * min(map(by_adam, (0.03, 0.1, 0.3, 1.0)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_parameters_of_any_shape_reach_their_minimum(dtype):
    shapes = [(), (3,), (1, 1), (4, 3), (301, 2), (2, 301), (2, 3, 4), (0, 3)]
    goals = [normal(*shape).to(dtype) for shape in shapes]
    weights, unused = [torch.zeros_like(goal, requires_grad=True) for goal in goals], zeros(2, 2)
    soap = Soap([*weights, unused.to(dtype)], 0.1)
    for rate in cooling(0.1, 300):
        soap.step(sum((w - g).square().sum() for w, g in zip(weights, goals, strict=True)), rate)
    for found, goal in zip(weights, goals, strict=True):
        torch.testing.assert_close(found, goal, atol=0.01, rtol=0)
    assert not soap.parameters[-1].any()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_loss_that_is_not_finite_changes_nothing(bad):
    def run(factors):
        soap = Soap([weights := zeros(3, 2)], 0.1, decay=0.5)
        for factor in factors:
            soap.step(factor * (weights - normal(3, 2)).square().sum())
        return weights

    assert torch.equal(run([bad, 1, 1, bad, 1, 1, 1, bad]), run([1] * 5))


def test_decay_shrinks_matrices_alone_at_the_rate_of_each_step():
    matrix, vector = normal(3, 2).requires_grad_(), normal(3).requires_grad_()
    soap = Soap([matrix, vector], 0.1, decay=0.5)
    for rate in (None, 0.4, 0.0, None):
        soap.step(0 * (matrix.sum() + vector.sum()), rate)
    torch.testing.assert_close(matrix, normal(3, 2) * 0.95 * 0.8 * 0.95)
    assert torch.equal(vector, normal(3))


def test_a_steady_gradient_moves_a_weight_by_the_rate_once_warm():
    soap = Soap([weight := zeros()], 0.1)
    for _ in range(30):
        soap.step(3 * weight)
    for rate, moved in ((0.5, 0.5), (0.0, 0.0), (None, 0.1)):
        before = weight.item()
        soap.step(3 * weight, rate)
        assert before - weight.item() == pytest.approx(moved)
