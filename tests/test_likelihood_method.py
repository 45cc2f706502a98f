"""The search with a likelihood, mostly from a given start."""

from dataclasses import dataclass

import pytest
import torch
from likelihood_models import PRIOR, coin_model, line, line_eig, line_model, numpy_line_model
from torch.distributions import MultivariateNormal, Normal

import botorch_bed as bed
from botorch_bed.methods import Auto, EmulatorDesign, Found, LikelihoodDesign

BOUNDS = [[-2.0], [2.0]]


@dataclass(frozen=True)
class GivenStart(EmulatorDesign):
    """Stands in for the emulator, so that only the likelihood can improve the design."""

    start: torch.Tensor | None = None

    def explore(self, task, **settings):
        task.report(self.start, bed.Estimate(0.0, 0.0, "point"))
        return Found(self.start, "given")


def search(model, start, space=BOUNDS, max_work=1e7, **options):
    given = GivenStart(start=torch.tensor(start, dtype=torch.float64)[:, None])
    method = LikelihoodDesign(num_steps=30, max_work=max_work, emulator=given)
    return bed.optimize_design(
        model, space, len(start), method=method, seed=0, progress=False, **options
    )


@pytest.mark.parametrize("make", [line_model, numpy_line_model])
def test_a_start_is_polished_with_or_without_gradients(make):
    result = search(make(independent=True), [-1.7, 1.7], max_work=4e7)
    assert result.method == "likelihood"
    assert result.design.abs().min() > 1.9
    assert abs(result.eig.value - line_eig(result.design)) < 4 * result.eig.stderr


def test_discrete_outcomes_are_enumerated():
    result = search(coin_model(), [0.4])
    assert abs(result.design.item()) < 0.15
    assert result.num_simulations < 4000


def test_the_space_and_the_budget_are_honoured():
    space = bed.DesignSpace(BOUNDS, min_gap=0.5)
    result = search(line_model(independent=True), [-1.8, 1.2, 1.8], space, max_simulations=6000)
    assert space.is_feasible(result.design)
    assert line_eig(result.design) > line_eig(torch.tensor([[-1.8], [1.2], [1.8]]))
    assert result.num_simulations <= 6000


def test_a_target_changes_the_direction():
    result = search(line_model(targets=["intercept"]), [0.5], max_work=1e8, max_simulations=4000)
    assert abs(result.design.item()) < 0.4


def coupled_model(**options):
    """Noise that nearby rows share, so that repeating a row teaches little."""

    def outcomes(theta, design):
        return MultivariateNormal(line(theta, design), covariance(design))

    return bed.SimulatorModel(
        lambda theta, design: outcomes(theta, design).rsample(),
        PRIOR,
        log_likelihood=lambda y, theta, design: outcomes(theta, design).log_prob(y),
        **options,
    )


def covariance(design):
    return (-((design - design.T) ** 2)).exp() + 0.3 * torch.eye(len(design))


def test_coupled_rows_are_raced_from_several_starts():
    design = search(coupled_model(), [0.0, 0.1, 0.2], max_work=4e6).design
    every = torch.combinations(torch.linspace(-2, 2, 9).double(), 3, with_replacement=True)
    best = max(line_eig(rows, covariance(rows)) for rows in every[..., None])
    assert line_eig(design, covariance(design)) > best - 0.05


def test_a_false_promise_is_refused():
    with pytest.raises(bed.SimulatorError, match="independent=True"):
        search(coupled_model(independent=True), [0.0, 0.1, 0.2])


def test_auto_uses_the_likelihood_unless_it_is_hidden():
    rough = GivenStart(start=torch.tensor([[1.0]], dtype=torch.float64))
    method = Auto(likelihood=LikelihoodDesign(max_work=1e6, emulator=rough))
    model = line_model(prior={**PRIOR, "slope": Normal(0.0, 2.0)}, independent=True)
    result = bed.optimize_design(
        model, BOUNDS, 1, method=method, max_simulations=2000, seed=0, progress=False
    )
    assert result.method == "likelihood"
    assert result.num_simulations <= 2000
    with pytest.raises(bed.InputError, match="needs a model with a likelihood"):
        bed.optimize_design(model.as_black_box(), BOUNDS, 1, method="likelihood", progress=False)
