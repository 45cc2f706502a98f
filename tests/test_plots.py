from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.text import Text
from torch.distributions import Bernoulli, Normal

from botorch_bed import DesignResult, DesignSpace, Estimate, InputError, SimulatorModel, plots
from botorch_bed.inference import Calibration, Posterior
from botorch_bed.methods import Checkpoint
from botorch_bed.methods.questions import EigCurve

# Matplotlib raises when it draws this as a formula.
NAME = r"$\nonsense$"


def result_for(space, design, simulator=None, **options):
    def line(theta, rows, rng):
        return rng.normal(theta * rows.sum(1), 0.01)

    model = SimulatorModel.from_numpy(simulator or line, {NAME: Normal(0.0, 1.0)}, **options)
    rows, eig = torch.tensor(design, dtype=torch.float64), Estimate(2.0, 0.1, "lower")
    history = [Checkpoint(100 * k, k, Estimate(k / 2, 0.1, "point"), rows) for k in (1, 2, 3)]
    return DesignResult(rows, eig, 400, "even", 0, False, model, space, None, history)


def texts(figure):
    """The figure's words, once it has been drawn."""
    figure.draw_without_rendering()
    return {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}


def test_one_variable_gets_curves_and_a_mark_for_each_setting():
    result = result_for(DesignSpace({NAME: (0, 4)}), [[1.0], [3.0], [3.0]])
    figure = plots.plot_design(result, [NAME + " out"])
    assert {NAME, NAME + " out", "2"} <= texts(figure)
    *curves, first, second = figure.axes[0].lines
    assert (first.get_xdata()[0], second.get_xdata()[0]) == (1, 3)
    x, y = curves[0].get_data()
    assert (x.min(), x.max()) == (0, 4)
    assert np.abs(y - x * y[-1] / 4).max() < 0.06
    assert figure.png().startswith(b"\x89PNG")


def test_two_variables_get_a_map_with_their_scales_and_labels():
    space = DesignSpace({"dose": (0.1, 10), "kind": ["plain", NAME]}, log_scale=["dose"])
    figure = plots.plot_design(result_for(space, [[1.0, 0.0], [5.0, 1.0]]))
    mesh, points = figure.axes[0].collections
    assert NAME in texts(figure) and figure.axes[0].get_xscale() == "log"
    assert points.get_offsets().tolist() == [[1, 0], [5, 1]]
    assert mesh.get_array().max() > 10 * mesh.get_array().min()


def test_wide_designs_get_a_line_for_each_row():
    space = DesignSpace([[0, 0, 0], [1, 2, 4]], names=["a", "b", NAME])
    figure = plots.plot_design(result_for(space, [[0.0, 1.0, 4.0], [1.0, 1.0, 1.0]]))
    assert NAME in texts(figure)
    drawn = [line.get_ydata().tolist() for line in figure.axes[0].lines]
    assert drawn == [[0, 0.5, 1], [1, 0.5, 0.25]]


@pytest.mark.parametrize("limit", [1, 30, 500])
@pytest.mark.parametrize("dim", [1, 2])
def test_the_design_plot_keeps_to_its_budget(limit, dim):
    spent = []

    def counted(theta, rows, rng):
        spent.append(len(theta) * max(1, len(rows) / 2))
        return rng.normal(size=(len(theta), len(rows), 2))

    result = result_for(DesignSpace([[0] * dim, [1] * dim]), [[0.0] * dim, [1.0] * dim], counted)
    plots.plot_design(result, max_simulations=limit)
    assert 0 < sum(spent) <= limit


def test_a_simulator_that_refuses_a_grid_is_shown_at_the_design():
    result = result_for(
        DesignSpace([0, 1]), [[0.2], [0.9]], lambda theta, rows: theta * rows.reshape(2)
    )
    assert plots.plot_design(result).axes[0].lines[0].get_xdata().tolist() == [0.2, 0.9]


def test_convergence_shows_the_history_if_there_is_one():
    result = result_for(DesignSpace({NAME: (0, 4)}), [[1.0]])
    figure = plots.plot_convergence(result)
    assert NAME in texts(figure)
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[100, 0.5], [200, 1], [300, 1.5]]
    bare = plots.plot_convergence(replace(result, history=[]))
    assert bare.axes[0].lines[0].get_xydata().tolist() == [[400, 2]]


def test_the_eig_curve_marks_a_bound_at_its_ceiling():
    result = result_for(DesignSpace([0, 1]), [[1.0]])
    capped = replace(result, eig=Estimate(7.0, 0.1, "lower", saturated=True))
    lines = plots.plot_eig_curve(EigCurve({1: result, 100: capped})).axes[0].lines
    assert lines[0].get_xydata().tolist() == [[1, 2], [100, 7]]
    assert lines[-1].get_xydata().tolist() == [[100, 7]]


@pytest.fixture(scope="module")
def beliefs():
    def outcome(theta, rows):
        return Normal(theta[:, :1] * rows[:, 0], 0.1)

    model = SimulatorModel(
        lambda theta, rows: outcome(theta, rows).sample(),
        {NAME: Normal(0.0, 1.0), "switch": Bernoulli(0.5)},
        log_likelihood=lambda y, theta, rows: outcome(theta, rows).log_prob(y),
        targets={"twice": lambda theta: 2 * theta[:, 0]},
    )
    return [model.prior, model.condition_on_observations([1.0], [0.5], seed=0).prior]


def test_the_posterior_is_drawn_over_its_prior(beliefs):
    figure = plots.plot_posterior(beliefs[1], truth=[0.5, 1])
    assert {NAME, "switch", "twice", "truth"} <= texts(figure) and len(figure.axes) == 6
    prior, posterior = (patch.get_data().values.max() for patch in figure.axes[0].patches)
    assert prior == pytest.approx(0.4, rel=0.15) and posterior == pytest.approx(4.0, rel=0.15)
    with pytest.raises(InputError, match="true value for each"):
        plots.plot_posterior(beliefs[1], truth=[0.5])


def test_many_parameters_get_a_panel_each():
    model = SimulatorModel(lambda theta, rows: theta @ rows.T, Normal(torch.zeros(7), 1.0))
    assert len(plots.plot_posterior(Posterior.of(model.prior, 0)).axes) == 7


def test_narrowing_follows_the_intervals(beliefs):
    figure = plots.plot_narrowing(beliefs, truth=[0.5, 1])
    assert NAME in texts(figure)
    rounds, values = figure.axes[0].collections[0].get_paths()[0].vertices.T
    widths = [np.ptp(values[rounds == index]) for index in (0, 1)]
    assert widths == pytest.approx([3.29, 0.327], rel=0.1)


def test_an_overconfident_posterior_shows_as_failed():
    ranks = torch.tensor([[0.01], [0.99]], dtype=torch.float64).repeat(50, 1)
    figure = plots.plot_calibration(Calibration((NAME,), ranks))
    assert {"Calibration FAILED", "90% intervals cover 0%"} <= texts(figure)
    assert [bar.get_height() for bar in figure.axes[0].containers[0]] == [50, *[0] * 8, 50]


@pytest.mark.parametrize(("dim", "count"), [(1, 5), (2, 5), (3, 5), (1, 17)])
def test_every_outcome_is_shown(dim, count):
    def many(theta, rows, rng):
        return rng.normal(size=(len(theta), len(rows), count))

    result = result_for(DesignSpace([[0] * dim, [1] * dim]), [[0.5] * dim], many)
    names = [f"<{index}>" for index in range(count)]
    words = " ".join(texts(plots.plot_design(result, names, max_simulations=600)))
    assert all(name in words for name in names)


def test_convergence_shows_every_variable():
    space = DesignSpace([[0] * 4, [9] * 4])
    figure = plots.plot_convergence(result_for(space, [[1.0, 2.0, 3.0, 4.0]]))
    drawn = {a.get_ylabel(): a.collections[-1].get_offsets()[0, 1] for a in figure.axes[1:]}
    assert drawn == {"x1": 1, "x2": 2, "x3": 3, "x4": 4}
