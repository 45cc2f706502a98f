import math
from functools import partial

import numpy as np
import pytest
import torch
from botorch.acquisition.logei import qLogExpectedImprovement
from scipy.stats import norm
from torch.distributions import Normal

from botorch_bed import InputError, SimulatorError, SimulatorModel
from botorch_bed.predictive import PredictiveSampler
from botorch_bed.probo import (
    acquisition_values,
    maximize_plain,
    maximize_with_botorch,
    random_search,
)

NOISE = 0.05
BOUNDS = [[-2.0], [2.0]]
PEAK = 0.7
ROWS = np.array([[-1.0], [0.5], [1.0]])


# y = slope * x - x^2 / 2 + noise peaks at x = slope, whose normal prior is conjugate.
def inf(design, y, seed):
    x = design[:, 0]
    precision = 1 + x @ x / NOISE**2
    return x @ (y + x**2 / 2) / NOISE**2 / precision, precision**-0.5


def post(belief, num_samples, seed):
    return np.random.default_rng(seed).normal(*belief, (num_samples, 1))


def gen(theta, design, seed):
    return np.random.default_rng(seed).normal(mean(theta, design), NOISE)


def mean(theta, design):
    return theta * design[:, 0] - design[:, 0] ** 2 / 2


def parabola(unit=1.0):
    def outcome(theta, design):
        return Normal(unit * mean(theta, design / unit), unit * NOISE)

    return SimulatorModel(
        lambda theta, design: outcome(theta, design).rsample(),
        {"slope": Normal(0.0, 1.0)},
        log_likelihood=lambda y, theta, design: outcome(theta, design).log_prob(y),
        independent=True,
    )


def measure(row):
    return mean(PEAK, row[None])


plain = partial(maximize_plain, inf=inf, post=post, gen=gen, num_candidates=16)
stock = partial(maximize_with_botorch, model=parabola(), num_candidates=16)


def exact(belief):
    return mean(belief[0], ROWS), np.hypot(belief[1] * ROWS[:, 0], NOISE)


def test_both_routes_agree_on_ei_and_with_the_closed_form():
    design, y, best, count = np.array([[0.1]]), np.array([0.06]), 0.1, 4000
    belief = inf(design, y, 0)
    centre, sd = exact(belief)
    z = (centre - best) / sd
    ei = sd * (z * norm.cdf(z) + norm.pdf(z))
    stderr = np.sqrt((sd**2 * ((z**2 + 1) * norm.cdf(z) + z * norm.pdf(z)) - ei**2) / count)
    ours = acquisition_values(
        "ei", ROWS, belief, post=post, gen=gen, best=best, num_samples=count, seed=0
    ).numpy()
    model = parabola().condition_on_observations(design, y, seed=0)
    function = qLogExpectedImprovement(model, best, PredictiveSampler(torch.Size([count])))
    theirs = function(torch.from_numpy(ROWS)[:, None]).exp().numpy()
    # The model's draws are resampled from particles, which have an error of their own.
    inflation = 1 + count / model.prior.num_atoms
    assert (abs(ours - ei) < 4 * stderr).all()
    assert (abs(theirs - ei) < 4 * stderr * math.sqrt(inflation)).all()
    assert (abs(ours - theirs) < 4 * stderr * math.sqrt(1 + inflation)).all()


def test_pi_and_ucb_match_their_closed_forms():
    belief, count = (0.3, 0.5), 4000
    centre, sd = exact(belief)
    values = partial(acquisition_values, post=post, gen=gen, best=0.1, num_samples=count, seed=0)
    chance = norm.sf(0.1, centre, sd)
    error = values("pi", ROWS, belief).numpy() - chance
    assert (abs(error) < 4 * np.sqrt(chance * (1 - chance) / count)).all()
    error = values("ucb", ROWS, belief, beta=4.0).numpy() - (centre + 2 * sd)
    assert (abs(error) < 4 * sd * math.sqrt((1 + 4 * (math.pi / 2 - 1)) / count)).all()


def test_thompson_sampling_follows_one_theta_at_a_time():
    values = partial(acquisition_values, "thompson", [[1.0], [2.0]], (0.0, 1.0), post=post, gen=gen)
    first, second = torch.stack([values(best=0.0, seed=seed) for seed in range(100)]).T
    assert (second + 2 - 2 * (first + 0.5)).abs().max() < 5 * NOISE / math.sqrt(512)
    assert abs(first.std() - 1) < 4 / math.sqrt(200)


@pytest.mark.parametrize("acquisition", ["ei", "pi", "ucb", "thompson"])
@pytest.mark.parametrize(
    "route", [plain, stock, partial(stock, optimizer="guided-es")], ids=["plain", "lbfgsb", "es"]
)
def test_every_route_closes_in_on_the_peak(route, acquisition):
    trace = route(measure, BOUNDS, acquisition=acquisition, num_rounds=2, seed=0)
    assert trace.design.shape == (4, 1)
    assert abs(trace.design[-1].item() - PEAK) < 0.2
    assert torch.equal(trace.y, mean(PEAK, trace.design))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    trace = stock(
        lambda row: unit * measure(row / unit),
        unit * np.array(BOUNDS),
        model=parabola(unit),
        num_rounds=1,
        seed=0,
    )
    usual = stock(measure, BOUNDS, num_rounds=1, seed=0)
    assert torch.allclose(trace.design / unit, usual.design, atol=1e-3)


def test_a_models_methods_are_inf_post_and_gen():
    model = parabola()
    trace = plain(
        measure,
        BOUNDS,
        inf=model.condition_on_observations,
        post=SimulatorModel.sample_parameters,
        gen=model.simulate,
        num_rounds=1,
        seed=0,
    )
    assert abs(trace.design[-1].item() - PEAK) < 0.2


@pytest.mark.parametrize("route", [plain, stock, random_search])
def test_a_seed_repeats_and_spares_global_generators(route):
    state = torch.get_rng_state()
    first, second = (route(measure, BOUNDS, num_rounds=1, seed=3) for _ in range(2))
    assert torch.equal(first.design, second.design)
    assert torch.equal(state, torch.get_rng_state())


def test_a_black_box_gets_guided_es_and_is_refused_lbfgsb_before_any_measurement():
    model = parabola()
    hidden = model.as_black_box().replace(likelihood=model.likelihood)
    trace = stock(measure, BOUNDS, model=hidden, num_rounds=1, seed=0)
    assert abs(trace.design[-1].item() - PEAK) < 0.2
    with pytest.raises(InputError, match="Guided ES"):
        stock(pytest.fail, BOUNDS, model=hidden, optimizer="l-bfgs-b", num_rounds=1)


def test_a_bad_measurement_stops_the_loop_and_keeps_the_earlier_ones():
    outcomes = iter([0.1, 0.2, math.nan])
    with pytest.raises(InputError, match="one finite number") as caught:
        plain(lambda row: next(outcomes), BOUNDS, num_rounds=3, seed=0)
    assert caught.value.trace.y.tolist() == [0.1, 0.2]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"acquisition": "EI"}, InputError, "thompson"),
        ({"beta": -1}, InputError, "beta"),
        ({"post": lambda belief, count, seed: np.zeros(1)}, SimulatorError, "512 rows"),
        ({"gen": lambda theta, design, seed: 0.0}, SimulatorError, "for each of 512"),
        ({"gen": lambda theta, design, seed: theta * math.nan}, SimulatorError, "NaN"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        plain(measure, BOUNDS, num_rounds=1, **options)


def with_setting(effect):
    """The parabola, plus the effect of a second variable."""

    def outcome(theta, design):
        return Normal(mean(theta, design) + effect(design[:, 1]), NOISE)

    return SimulatorModel(
        lambda theta, design: outcome(theta, design).rsample(),
        {"slope": Normal(0.0, 1.0)},
        log_likelihood=lambda y, theta, design: outcome(theta, design).log_prob(y),
        independent=True,
    )


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (lambda x: x.round(), "guided_es"),
        (lambda x: x.detach(), "guided_es"),
        (lambda x: x.long() - 0.1 * x, "guided_es"),
        (lambda x: x + (x > 3.3), "guided_es"),
        (lambda x: torch.sin(20 * x), "scipy"),
        (lambda x: x.clamp(min=6), "scipy"),
        (lambda x: 0, "scipy"),
    ],
    ids=["rounded", "detached", "sawtooth", "jump", "wavy", "plateau", "ignored"],
)
def test_auto_follows_gradients_only_where_they_tell_the_whole_story(effect, expected, monkeypatch):
    chosen = []

    def optimize(function, bounds, gen_candidates, **options):
        chosen.append(gen_candidates.__name__)
        return bounds[:1], None

    monkeypatch.setattr("botorch_bed.probo.stock.optimize_acqf", optimize)
    model, bounds = with_setting(effect), [[-2, 0], [2, 10]]
    stock(
        lambda row: measure(row) + float(effect(torch.tensor(row[1]))),
        bounds,
        model=model,
        num_rounds=1,
    )
    assert chosen == [f"gen_candidates_{expected}"]


def test_a_rounded_variable_is_optimized_and_is_refused_lbfgsb_before_any_measurement():
    def effect(x):
        return -((x.round() - 7) ** 2) / 100

    def measured(row):
        return measure(row) + effect(row[1])

    options = {"model": with_setting(effect), "num_rounds": 1, "acquisition": "ucb", "seed": 0}
    trace = stock(measured, [[-2, 0], [2, 10]], num_candidates=2, **options)
    assert trace.design[-1, 1].round() == 7
    with pytest.raises(InputError, match=r"columns \[1\]"):
        stock(pytest.fail, [[-2, 0], [2, 10]], optimizer="l-bfgs-b", **options)
