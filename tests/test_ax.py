import math
from dataclasses import dataclass, field
from decimal import Decimal

import joblib
import numpy as np
import pytest
import torch
from ax.adapter.registry import Generators
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig
from ax.api.protocols.metric import IMetric
from ax.api.protocols.runner import IRunner
from ax.core import Experiment, ParameterType, RangeParameter, SearchSpace
from ax.core.arm import Arm
from ax.core.data import Data
from ax.core.parameter_constraint import ParameterConstraint
from ax.core.trial_status import TrialStatus
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MaxGenerationParallelism, MinTrials
from ax_models import (
    X,
    assert_exact,
    assert_matches,
    design_client,
    line,
    measure,
    stock_client,
    xs,
)
from scipy import stats

from botorch_bed import BedWarning, DesignLoop, InputError, LinearConstraint, SimulatorModel
from botorch_bed.ax import DesignClient, DesignNode, PosteriorSummary, restore_model
from botorch_bed.ax.trials import label_of
from botorch_bed.methods import Found
from botorch_bed.policies import StaticPolicy


@dataclass
class Corner:
    """Repeats the upper corner, and keeps each task that it was given."""

    tasks: list = field(default_factory=list)

    def search(self, task):
        self.tasks.append(task)
        free = task.space.bounds[1].expand(task.q - len(task.space.fixed), -1)
        return Found(torch.cat([task.space.fixed, free]), "corner")


@pytest.fixture
def tells(monkeypatch):
    """The outcomes of each call of `DesignLoop.tell`, with None for those skipped."""
    calls, tell = [], DesignLoop.tell

    def recording(self, design, y, *, run, skipped):
        calls.append([None if s[0] else v[0] for v, s in zip(y.tolist(), skipped, strict=True)])
        tell(self, design, y, run=run, skipped=skipped)

    monkeypatch.setattr(DesignLoop, "tell", recording)
    return calls


def test_an_ask_is_one_joint_design_whose_repeats_all_count():
    client = design_client(method=(method := Corner()), max_simulations=5000)
    trials = client.get_next_trials(4)
    assert xs(trials) == [2.0] * 4
    assert [(task.q, task.runner.max_simulations) for task in method.tasks] == [(4, 5000)]
    assert abs((gain := client.expected_gain()).value - 0.5 * math.log(17)) < 4 * gain.stderr
    for index, y in zip(trials, [1.0, 3.0, 2.5, 0.5], strict=True):
        client.complete_trial(index, {"y": y})
    assert_exact(client.posterior(), [2] * 4, [1.0, 3.0, 2.5, 0.5])
    assert xs(client.get_next_trials(1)) == [2.0]
    assert list(client.summarize()["y"][:4]) == [1.0, 3.0, 2.5, 0.5]


def test_n_jobs_reaches_the_simulations():
    with joblib.parallel_config("threading"):
        design_client(method=(method := Corner()), n_jobs=2).get_next_trials(1)
    assert method.tasks[0].runner.n_jobs == 2


def test_five_hundred_trials_come_from_one_design():
    method = Corner()
    assert len(design_client(method=method).get_next_trials(500)) == 500
    assert [task.q for task in method.tasks] == [500]


def test_a_stock_client_takes_a_plan_in_pieces():
    method = Corner()
    client = stock_client(DesignNode(line(), ["y"], q=4, method=method))
    assert xs(client.get_next_trials(3)) == [2.0] * 3
    assert xs(client.get_next_trials(2)) == [2.0] * 2
    # The second plan knows of the three running trials, and of the one not yet made a trial.
    assert [(task.q, len(task.space.fixed)) for task in method.tasks] == [(4, 0), (8, 4)]


@pytest.mark.parametrize("stock", [False, True])
def test_the_clients_seed_repeats_a_study_but_not_an_ask(stock):
    def study(seed):
        node = DesignNode(line(), "y", q=1, method="random")
        client = stock_client(node, random_seed=seed) if stock else design_client(random_seed=seed)
        (node if stock else client).posterior()
        first = client.get_next_trials(1)
        client.mark_trial_abandoned(0)
        return xs(first) + xs(client.get_next_trials(1))

    first, second = study(1)
    assert first != second
    assert [first, second] == study(1) != study(2)


def test_only_live_trials_are_pending_and_only_completed_ones_are_data():
    method = Corner()
    client = design_client(method=method)
    for index in client.get_next_trials(6):
        client.attach_data(index, {"y": 3.0 if index == 0 else -50.0})
    client.complete_trial(0)
    client.mark_trial_failed(1)
    client.mark_trial_abandoned(2)
    client.mark_trial_early_stopped(3)
    client.get_next_trials(1)
    assert method.tasks[-1].space.fixed.tolist() == [[2.0], [2.0]]
    assert_exact(client.posterior(), [2], [3])


def test_nan_is_a_measurement_not_taken():
    client = design_client()
    measure(client, 1, 2.0)
    measure(client, 2, math.nan)
    with pytest.warns(BedWarning, match=r"Trials \[1\]"):
        assert_exact(client.posterior(), [1], [2])


def test_the_loop_is_told_only_what_is_new_until_the_past_changes(tells):
    client = design_client()
    measure(client, 1, 1.0)
    measure(client, 2, 2.0)
    client.posterior()
    measure(client, 2, 3.0)
    client.get_next_trials(1)
    client.posterior()
    assert tells == [[1.0, 2.0], [3.0]]
    client.attach_data(1, {"y": -2.0})
    assert_exact(client.posterior(), [1, 2, 2], [1, -2, 3])
    assert tells[2:] == [[1.0, -2.0, 3.0]]


def shared_offset():
    """Every row of a run has the same standard normal offset, so repeats teach little."""

    def simulator(theta, design, rng):
        noise = 0.3 * rng.standard_normal((len(theta), len(design)))
        return theta + rng.standard_normal(theta.shape) + noise

    def log_likelihood(y, theta, design):
        return stats.multivariate_normal(cov=1 + 0.09 * np.eye(len(design))).logpdf(y - theta)

    return SimulatorModel.from_numpy(
        simulator, {"level": stats.norm()}, log_likelihood=log_likelihood
    )


def test_the_trials_of_one_ask_are_one_run_whenever_they_complete(tells):
    client = design_client(shared_offset(), max_simulations=2000)
    client.get_next_trials(3)
    client.complete_trial(1, {"y": 2.0})
    assert client.posterior() is client.posterior()
    client.complete_trial(2, {"y": 2.2})
    client.complete_trial(0, {"y": 1.8})
    precision = 1 + 1 / 1.03
    assert_matches(client.posterior(), 2 / 1.03 / precision, precision**-0.5)
    for index in client.attach_run([{"x": 0.0}, {"x": 0.0}]):
        client.complete_trial(index, {"y": 1.0})
    measure(client, 0, 0.5)
    client.posterior()
    assert tells == [[None, 2.0, None], [1.8, 2.0, 2.2], [1.0, 1.0], [0.5]]


def test_a_plan_that_is_still_being_handed_out_does_not_undo_earlier_runs(tells):
    client = stock_client(node := DesignNode(shared_offset(), "y", q=2, method="random"))
    measure(client, 0, 0.5)
    for index, y in [(1, 1.0), (2, 1.1)]:
        client.get_next_trials(1)
        client.complete_trial(index, {"y": y})
        node.posterior()
    assert tells == [[0.5], [1.0], [1.0, 1.1]]


def test_an_outcome_left_out_is_skipped_apart_from_whole_rows(monkeypatch):
    masks = []
    monkeypatch.setattr(
        DesignLoop, "tell", lambda self, design, y, run, skipped: masks.append(skipped)
    )
    client = design_client(outcomes=["y", "z"])
    measure(client, 1, 2.0)
    client.complete_trial(client.attach_trial({"x": 1.0}), {"y": 1.0, "z": 1.0})
    client.posterior()
    assert masks == [[[False, False]], [[False, True]]]


def test_a_failed_trial_counts_when_the_simulator_can_fail(tells):
    def simulator(theta, design, rng):
        return np.where(theta > 0, np.nan, rng.standard_normal((len(theta), len(design))))

    model = SimulatorModel.from_numpy(simulator, {"a": stats.norm()}, on_failure="missing")
    client = design_client(model, max_simulations=2000)
    client.get_next_trials(1)
    client.mark_trial_failed(0)
    assert (client.posterior().sample(1000, 0) > 0).double().mean() > 0.9
    client.posterior()
    assert len(tells) == 1


def test_several_outcomes_keep_their_order_and_targets_are_reported():
    def simulator(theta, design, rng):
        return theta[:, None] + rng.standard_normal((len(theta), len(design), 2))

    model = SimulatorModel.from_numpy(
        simulator,
        {"a": stats.norm(), "b": stats.norm()},
        log_likelihood=lambda y, theta, design: -0.5 * ((y - theta[:, None]) ** 2).sum(2),
        independent=True,
        targets={"difference": lambda theta: theta[:, 0] - theta[:, 1]},
    )
    client = design_client(model, outcomes=["z", "y"])
    client.get_next_trials(1)
    client.complete_trial(0, {"y": -1.0, "z": (2.0, 0.1)})
    means = client.posterior().summary()["mean"]
    assert means.to_dict() == pytest.approx({"a": 1, "b": -0.5, "difference": 1.5}, abs=0.14)


def test_outcomes_must_match_the_simulators():
    with pytest.raises(InputError, match="gives 1 outcomes"):
        design_client(outcomes=["y", "z"]).get_next_trials(1)
    with pytest.raises(InputError, match="distinct"):
        design_client(outcomes=["y", "y"])


MIXED = [
    X,
    RangeParameterConfig(name="dose", bounds=(1e-3, 1e3), parameter_type="float", scaling="log"),
    RangeParameterConfig(name="count", bounds=(1, 4), parameter_type="int"),
    ChoiceParameterConfig("route", ["oral", "iv", "nasal"], "str", is_ordered=False),
    ChoiceParameterConfig("size", [0.5, 5.0, 50.0, 500.0], "float", is_ordered=True),
    ChoiceParameterConfig("fed", [True, False], "bool", is_ordered=True),
    ChoiceParameterConfig("heat", [37.0], "float"),
    ChoiceParameterConfig("site", ["arm"], "str"),
]


def test_the_simulator_sees_the_users_units():
    seen = []

    def log_likelihood(y, theta, design):
        seen.append(design.tolist())
        return -0.5 * (y - theta * design[:, 0]) ** 2

    client = design_client(line(log_likelihood=log_likelihood), MIXED, method=Corner())
    values = [2.0, 1e3, 4, "nasal", 500.0, True, 37.0, "arm"]
    (trial,) = client.get_next_trials(1).values()
    assert [(v, type(v)) for v in trial.values()] == [(v, type(v)) for v in values]
    client.complete_trial(0, {"y": 1.0})
    client.posterior()
    assert seen[-1] == [[2, 1e3, 4, 2, 500, 1, 37, 0]]


def test_every_trial_obeys_the_search_space():
    client = design_client(parameters=MIXED, constraints=["x + count <= 2"])
    trials = list(client.get_next_trials(100).values())
    assert all(client._experiment.search_space.check_membership(trial) for trial in trials)
    assert min(trial["x"] + trial["count"] for trial in trials) < 1
    assert 30 < sum(trial["dose"] < 1 for trial in trials) < 70
    assert {trial["route"] for trial in trials} == {"oral", "iv", "nasal"}


def test_fixed_parameters_are_honoured_in_the_middle_of_a_plan():
    client = stock_client(DesignNode(line(), "y", q=5, method="random"), parameters=MIXED)
    client.get_next_trials(2)
    fixed = {"route": "iv", "dose": 0.25, "count": 2}
    assert all(fixed.items() <= t.items() for t in client.get_next_trials(3, fixed).values())
    for wrong in ({"dose": 1e4}, {"does": 1.0}):
        with pytest.raises(InputError, match="Cannot fix"):
            client.get_next_trials(1, wrong)


def test_gaps_and_totals_cover_what_is_pending():
    total = LinearConstraint({"x": 1}, upper=-1)
    client = design_client(min_gap=0.3, total_constraints=total)
    x = xs(client.get_next_trials(3)) + xs(client.get_next_trials(2))
    assert np.diff(sorted(x)).min() > 0.3 - 1e-9
    assert sum(x) < -1 + 1e-9


def test_equality_constraints_hold():
    parameters = [RangeParameter(name, ParameterType.FLOAT, 0, 1) for name in "ab"]
    experiment = Experiment(SearchSpace(parameters, [ParameterConstraint(equality="a + b == 1")]))
    strategy = GenerationStrategy(nodes=[DesignNode(line(), "y", q=3, method="random", seed=0)])
    rows = [strategy.gen_single_trial(experiment).arms[0].parameters for _ in range(3)]
    assert [row["a"] + row["b"] for row in rows] == pytest.approx([1] * 3)
    assert len({row["a"] for row in rows}) == 3
    with pytest.raises(InputError, match="BatchTrial"):
        strategy.gen(experiment, n=3)


@pytest.mark.parametrize(
    "extra",
    [
        DerivedParameterConfig("twice", "2 * x", "float"),
        ChoiceParameterConfig("kind", ["a", "b"], "str", True, dependent_parameters={"a": ["x"]}),
    ],
)
def test_an_unsupported_configuration_is_refused_and_can_be_replaced(extra):
    client = DesignClient(line(), "y", method="random")
    with pytest.raises(InputError, match=extra.name):
        client.configure_experiment([X, extra])
    client.configure_experiment([X])
    assert len(client.get_next_trials(1)) == 1


@pytest.mark.parametrize(
    "flags", [{"digits": 2}, {"logit_scale": True}, {"is_fidelity": True, "target_value": 0.9}]
)
def test_an_unsupported_parameter_is_refused(flags):
    space = SearchSpace([RangeParameter("x", ParameterType.FLOAT, 0.1, 0.9, **flags)])
    with pytest.raises(InputError, match="Cannot design"):
        GenerationStrategy(nodes=[DesignNode(line(), "y")]).gen(Experiment(space))


def test_bad_data_is_refused_before_anything_changes():
    client = design_client()
    client.get_next_trials(1)
    for raw_data, message in [({"Y": 1.0}, "'Y'"), ({"y": math.inf}, "finite"), (None, "no value")]:
        with pytest.raises(InputError, match=message):
            client.complete_trial(0, raw_data)
    assert client._experiment.trials[0].status.is_running
    assert list(client._experiment.metrics) == ["y"]
    client.configure_tracking_metrics(["cost"])
    client.complete_trial(0, {"y": 50.0, "cost": 3.0})
    with pytest.warns(BedWarning):
        assert client.posterior().sample(10).isfinite().all()
    with pytest.raises(InputError, match="replace the design"):
        client.configure_generation_strategy()


def test_a_stock_clients_misspelt_outcome_is_named_and_can_be_mended():
    client = stock_client(node := DesignNode(line(), "y", method="even"))
    x = xs(client.get_next_trials(1))
    client.complete_trial(0, {"why": 1.0})
    with pytest.raises(InputError, match="'why'"):
        node.posterior()
    client.attach_data(0, {"y": 1.0})
    assert_exact(node.posterior(), x, [1])


def test_outcome_constraints_are_not_ignored_in_silence():
    client = design_client()
    client.configure_optimization("y", outcome_constraints=["cost <= 1"])
    with pytest.warns(BedWarning, match="outcome constraints"):
        client.get_next_trials(1)


def test_an_experiment_with_trials_can_be_joined():
    stock = stock_client()
    with pytest.warns(RuntimeWarning, match="out-of-design"):
        measure(stock, 3, 2.0)
    batch = stock._experiment.new_batch_trial()
    batch.add_arms_and_weights([Arm({"x": 1.0}), Arm({"x": -1.0}), Arm({"x": 2.0})])
    batch.mark_running(no_runner_required=True)
    values = {arm.name: {"y": y} for arm, y in zip(batch.arms, [1.0, 0.0, -9.0], strict=True)}
    stock._experiment.attach_data(Data.from_multiple_data([batch._raw_evaluations_to_data(values)]))
    batch.mark_arm_abandoned(batch.arms[2].name).mark_completed()
    client = DesignClient.from_client(stock, line(), "y", method="random")
    assert_exact(client.posterior(), [3, 1, -1], [2, 1, 0])
    assert list(client.get_next_trials(2)) == [2, 3]


def test_the_node_follows_another_in_a_strategy():
    first = GenerationNode(
        "Sobol",
        [GeneratorSpec(Generators.SOBOL)],
        transition_criteria=[MinTrials(2, transition_to="Design")],
    )
    client = stock_client(first, node := DesignNode(line(), "y", q=2, method=Corner()))
    x = xs(client.get_next_trials(2))
    for index in (0, 1):
        client.complete_trial(index, {"y": 1.0})
    assert xs(client.get_next_trials(2)) == [2.0, 2.0]
    assert_exact(node.posterior(), x, [1, 1])
    assert client._generation_strategy.clone_reset().nodes_by_name["Design"].q == 2


def test_a_policy_decides_one_trial_at_a_time():
    client = design_client(method=StaticPolicy([-3.0, 3.0], [[1.0], [-2.0], [3.0]]))
    for index, x in enumerate([1.0, -2.0]):
        assert xs(client.get_next_trials(1)) == [x]
        with pytest.raises(InputError, match="one measurement at a time"):
            client.get_next_trials(1)
        client.complete_trial(index, {"y": 0.0})
    with pytest.raises(InputError, match="outside"):
        client.get_next_trials(1)


class Lab(IRunner):
    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def run_trial(self, trial_index, parameterization):
        if trial_index == self.stop_at:
            raise KeyboardInterrupt
        return dict(parameterization)

    def poll_trial(self, trial_index, trial_metadata):
        return TrialStatus.COMPLETED


def automated(read=lambda x: 0.5 * x, stop_at=None, **settings):
    class Reading(IMetric):
        def fetch(self, trial_index, trial_metadata):
            return 0, read(trial_metadata["x"])

    client = design_client(**settings)
    client.configure_runner(Lab(stop_at))
    client.configure_metrics([Reading("y")])
    return client


def sizes(method):
    return [task.q - len(task.space.fixed) for task in method.tasks]


@pytest.mark.parametrize("number", [float, np.float32, int, torch.tensor])
def test_run_trials_closes_the_loop(number):
    client = automated(lambda x: number(0.5 * x), method=(method := Corner()))
    client.run_trials(4, parallelism=2, initial_seconds_between_polls=0)
    assert sizes(method) == [2, 2]
    assert_exact(client.posterior(), [2] * 4, [1] * 4)
    assert "fetch" not in vars(client._experiment.metrics["y"])


@pytest.mark.parametrize(("num_waiting", "expected"), [(0, [3, 1, 3]), (2, [2, 3])])
def test_run_trials_plans_no_more_than_it_runs(num_waiting, expected):
    client = automated(method=(method := Corner()))
    for _ in range(num_waiting):
        client._experiment.new_trial().add_arm(Arm({"x": 1.0}))
    client.run_trials(4, 3, initial_seconds_between_polls=0)
    assert list(client.get_next_trials(3)) == [4, 5, 6]
    assert sizes(method) == expected


@pytest.mark.parametrize("reload_as", [None, DesignClient, Client])
def test_an_interrupted_run_leaves_no_plan_for_the_next_ask(reload_as, tmp_path):
    client = automated(stop_at=1, method="even")
    with pytest.raises(KeyboardInterrupt):
        client.run_trials(10, 10, initial_seconds_between_polls=0)
    for index in (0, 1):
        client.mark_trial_abandoned(index)
    if reload_as:
        # Ax cannot save the test's own runner and metric.
        client._experiment.runner = None
        client._experiment.remove_tracking_metric("y")
        client.configure_optimization("y")
        client.save_to_json_file(path := str(tmp_path / "study.json"))
        options = {"model": line()} if reload_as is DesignClient else {}
        restore_model(client := reload_as.load_from_json_file(path, **options), line())
    assert xs(client.get_next_trials(10)) == pytest.approx(np.linspace(-2, 2, 10))


def test_an_ask_takes_nothing_from_a_stock_clients_plan():
    stock = stock_client(DesignNode(line(), "y", q=10, method="even"))
    stock.mark_trial_abandoned(*stock.get_next_trials(1))
    client = DesignClient.from_client(stock, line(), "y", method="even")
    assert xs(client.get_next_trials(3)) == [-2, 0, 2]


def test_an_ask_that_ax_cuts_short_is_designed_at_that_size():
    node = DesignNode(line(), "y", method="even", pausing_criteria=[MaxGenerationParallelism(3)])
    client = design_client()
    client.set_generation_strategy(GenerationStrategy(nodes=[node]))
    assert xs(client.get_next_trials(9)) == [-2, 0, 2]


@pytest.mark.parametrize("change", [{"name": "Other"}, {"q": 3}, {"method": "even"}])
def test_another_node_does_not_hand_out_the_rest_of_a_plan(change):
    settings = {"q": 4, "method": Corner()}
    client = stock_client(DesignNode(line(), "y", **settings))
    client.get_next_trials(1)
    client.set_generation_strategy(
        GenerationStrategy(nodes=[DesignNode(line(), "y", **settings | change)])
    )
    client.get_next_trials(1)
    assert label_of(client._experiment.trials[1])["run"] == 1


def test_a_trial_from_elsewhere_ends_a_plan():
    client = stock_client(DesignNode(line(), "y", q=3, method="even", min_gap=0.5))
    client.get_next_trials(1)
    client.attach_trial({"x": 0.0})
    assert min(map(abs, xs(client.get_next_trials(2)))) >= 0.5


def test_an_interrupted_ask_of_a_stock_client_loses_no_row_of_the_plan(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    client = stock_client(DesignNode(line(), "y", q=3, method="even"))
    client.get_next_trials(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DesignLoop, "ask", interrupt)
        client.get_next_trials(3)
    assert xs(client.get_next_trials(2)) == [0, 2]


NUMBERS = [
    np.float16,
    np.float32,
    Decimal,
    torch.tensor,
    lambda y: np.array([y]),
    lambda y: (np.float32(y), None),
    lambda y: (torch.tensor(y), torch.tensor(0.1)),
]


@pytest.mark.parametrize("number", NUMBERS)
def test_an_outcome_of_any_numeric_type_is_taken_unless_it_is_infinite(number):
    client = design_client()
    client.attach_trial({"x": 1.0})
    with pytest.raises(InputError, match="finite"):
        client.complete_trial(0, {"y": number(-math.inf)})
    assert client._experiment.lookup_data().df.empty
    client.complete_trial(0, {"y": number(1.5)})
    assert client.summarize()["y"].tolist() == [1.5]


@pytest.mark.parametrize("value", [None, "1.5", [1.0, 2.0], (1.0, 2.0, 3.0)])
def test_what_is_not_one_number_is_refused(value):
    with pytest.raises(InputError, match="one number"):
        measure(design_client(), 1, value)


@pytest.mark.parametrize("max_trials", [1, 2])
def test_a_fetched_inf_stops_run_trials_and_can_be_corrected(max_trials):
    client = automated(lambda x: np.float32("inf"), method=Corner())
    with pytest.raises(InputError, match="finite 'y' for trial 0"):
        client.run_trials(max_trials, initial_seconds_between_polls=0)
    client.attach_data(0, {"y": 1.0})
    assert_exact(client.posterior(), [2], [1])


def test_the_default_analyses_show_the_posterior_and_the_trials():
    client = design_client()
    (prior,) = client.compute_analyses(display=False)
    assert prior.df["sd"].item() == pytest.approx(1, abs=0.1)
    measure(client, 2, 1.0)
    posterior, trials = client.compute_analyses()
    assert posterior.df.set_index("parameter").equals(client.posterior().summary())
    assert trials.df[["x", "y"]].to_numpy().tolist() == [[2, 1]]
    stock = stock_client(DesignNode(line(), "y"))
    assert stock.compute_analyses([PosteriorSummary()], False)[0].df["parameter"].item() == "slope"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("get_best_parameterization", [], "objective"),
        ("get_pareto_frontier", [], "objective"),
        ("should_stop_trial_early", [0], "objective"),
        ("predict", [[{"x": 1.0}]], "Simulate from the posterior"),
    ],
)
def test_what_a_design_cannot_answer_is_refused_with_the_reason(name, arguments, message):
    measure(client := design_client(), 1, 1.0)
    with pytest.raises(InputError, match=message):
        getattr(client, name)(*arguments)


def test_an_objective_lets_trials_be_ranked_and_an_experiment_comes_first():
    with pytest.raises(InputError, match="configure_experiment"):
        DesignClient(line(), "y").compute_analyses()
    (client := design_client()).configure_optimization("y")
    measure(client, 1, 1.0)
    measure(client, 2, 3.0)
    assert client.get_best_parameterization()[0] == {"x": 2.0}
