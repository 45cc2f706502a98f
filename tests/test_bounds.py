import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal

from botorch_bed.core.seeding import generator
from botorch_bed.mi_bounds import (
    MINE,
    NWJ,
    SMILE,
    BarberAgakov,
    ContrastiveSum,
    InfoNCE,
    log_sum_blocks,
    split_scores,
)

BOUNDS = [SMILE(), MINE(), NWJ(), InfoNCE(), BarberAgakov()]


def exact_scores(x, n=4000, k=500):
    """The true log density ratio for y = x * theta + noise, whose MI is log(1 + x²) / 2."""
    theta, noise = torch.randn(2, n, 1, dtype=torch.float64, generator=generator(0))
    y = x * theta + noise
    others = torch.randn(n, k, dtype=torch.float64, generator=generator(1))
    scores = Normal(x * torch.cat([theta, others], 1), 1.0).log_prob(y)
    scores = scores - Normal(0.0, math.hypot(1, x)).log_prob(y)
    return scores[:, 0], scores[:, 1:]


@pytest.mark.parametrize("bound", BOUNDS, ids=repr)
def test_the_exact_critic_gives_the_true_information(bound):
    estimate = bound.estimate(*exact_scores(2.0))
    assert abs(estimate.value - 0.5 * math.log1p(4)) < 4 * estimate.stderr


@pytest.mark.parametrize("bound", BOUNDS[:4], ids=repr)
def test_the_exact_critic_is_the_best_to_train_towards(bound):
    joint, marginal = exact_scores(2.0, k=50)
    best = bound.critic_objective(joint, marginal)
    assert all(bound.critic_objective(s * joint, s * marginal) < best for s in (0.5, 2.0))


def test_smile_can_exceed_the_truth_but_its_objective_cannot_run_away():
    joint, marginal = exact_scores(math.exp(8))
    assert SMILE().value(joint, marginal) > 9
    assert SMILE().kind == "point"
    assert SMILE().critic_objective(joint + 1e6, marginal + 1e6) < SMILE().critic_objective(
        joint, marginal
    )


def test_infonce_says_when_it_is_at_its_ceiling():
    estimate = InfoNCE().estimate(*exact_scores(math.exp(8), k=20))
    assert estimate.saturated
    assert "ceiling" in str(estimate)
    assert not InfoNCE().estimate(*exact_scores(2.0)).saturated


def test_a_contrastive_sum_is_the_same_whole_in_blocks_or_weighted():
    joint, others = exact_scores(2.0, n=50, k=20)
    lower = (21 * joint.exp() / (joint.exp() + others.exp().sum(1))).log()
    upper = (joint.exp() / others.exp().mean(1)).log()
    for columns in (others, log_sum_blocks(others.split(7, 1))):
        total = ContrastiveSum.from_prior(joint, columns, 20)
        assert torch.allclose(total.lower(), lower) and torch.allclose(total.upper(), upper)
        assert torch.allclose(total.gaps(), upper - lower + math.log(21 / 20))
    weighted = ContrastiveSum(joint, joint - math.log(21), others - math.log(21))
    assert torch.allclose(weighted.lower(), lower)


def test_impossible_contrasts_give_the_ceiling_and_no_upper_bound():
    blocks = torch.full((2, 3, 4), -torch.inf)
    total = ContrastiveSum.from_prior(torch.zeros(3), log_sum_blocks(blocks), 8)
    assert torch.allclose(total.lower(), total.ceilings())
    assert total.ceilings().tolist() == pytest.approx([math.log(9)] * 3)
    assert total.upper().isposinf().all()


@given(st.integers(2, 12), st.integers(0, 1000), st.floats(0.1, 100))
def test_infonce_ignores_functions_of_y_and_keeps_below_log_n(n, seed, scale):
    scores = scale * torch.randn(n, n, dtype=torch.float64, generator=generator(seed))
    joint, marginal = split_scores(scores)
    assert torch.allclose(joint + marginal.sum(1), scores.sum(1))
    value = InfoNCE().value(joint, marginal)
    assert value <= math.log(n) + 1e-9
    assert torch.isclose(InfoNCE().value(*split_scores(scores + scores[:, :1])), value)
