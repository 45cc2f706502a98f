"""Policies, which choose each measurement from the outcomes so far, and their evaluation."""

from botorch_bed.policies.base import Policy, RandomPolicy, StaticPolicy
from botorch_bed.policies.evaluation import PolicyValue, evaluate_policy
from botorch_bed.policies.greedy import GreedyPolicy
from botorch_bed.policies.trained import TrainedPolicy, load_policy
from botorch_bed.policies.training import train_policy

__all__ = [
    "GreedyPolicy",
    "Policy",
    "PolicyValue",
    "RandomPolicy",
    "StaticPolicy",
    "TrainedPolicy",
    "evaluate_policy",
    "load_policy",
    "train_policy",
]
