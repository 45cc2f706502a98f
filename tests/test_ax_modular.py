import pytest
from ax.adapter.registry import Generators, MBM_X_trans, Y_trans
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax_models import X, assert_exact, design_client, line, measure, stock_client, xs
from own_bound import Interpolated
from scipy import stats

from botorch_bed import InputError, SimulatorModel
from botorch_bed.acquisition import qMutualInformation
from botorch_bed.ax import mutual_information_spec
from botorch_bed.ax.trials import label_of
from botorch_bed.methods import SAGABED
from botorch_bed.mi_bounds import SMILE


def client_with(spec, **settings):
    return stock_client(GenerationNode("Information", [spec]), **settings)


@pytest.mark.parametrize(("optimizer", "bound"), [("guided-es", None), ("bo", Interpolated())])
def test_the_helper_designs_on_the_posterior(optimizer, bound):
    settings = {"num_restarts": 1, "num_steps": 30, "max_simulations": 3000, "seed": 0}
    spec = mutual_information_spec(line(), "y", optimizer=optimizer, bound=bound, **settings)
    positive = RangeParameterConfig(name="x", bounds=(0.1, 4.0), parameter_type="float")
    client = client_with(spec, parameters=[positive])
    measure(client, 0.5, 1.0)
    assert xs(client.get_next_trials(1))[0] > 3.5
    acquisition = spec.fitted_adapter.generator._acquisition.acqf
    assert isinstance(acquisition, qMutualInformation)
    assert acquisition.bound == (bound or SMILE())
    assert_exact(acquisition.model.prior, [0.5], [1])


def test_the_client_ascends_a_bound_of_ones_own():
    class Reversed(Interpolated):
        def terms(self, joint, marginal):
            return -super().terms(joint, marginal)

    def planned(bound):
        method = SAGABED(bound=bound, num_restarts=1, num_steps=30)
        client = design_client(method=method, max_simulations=3000)
        return abs(xs(client.get_next_trials(1))[0])

    assert planned(Interpolated()) > 1.8
    assert planned(Reversed()) < 0.5


def test_the_helper_keeps_units_and_its_budget():
    seen, counts = [], []

    def simulator(theta, design, rng):
        seen.extend(design.tolist())
        counts.append(len(theta))
        return theta + rng.standard_normal((len(theta), len(design)))

    model = SimulatorModel.from_numpy(
        simulator,
        {"a": stats.norm()},
        log_likelihood=lambda y, theta, design: -0.5 * (y - theta) ** 2,
        independent=True,
    )
    parameters = [
        RangeParameterConfig(name="dose", bounds=(10, 1e4), parameter_type="float", scaling="log"),
        ChoiceParameterConfig("route", ["oral", "iv", "nasal"], "str", is_ordered=False),
        ChoiceParameterConfig("heat", [37.0], "float"),
    ]
    spec = mutual_information_spec(model, "y", num_restarts=1, num_steps=2, max_simulations=1000)
    client = client_with(spec, parameters=parameters, random_seed=0)
    client.complete_trial(
        client.attach_trial({"dose": 50.0, "route": "iv", "heat": 37.0}), {"y": 1.0}
    )
    trials = client.get_next_trials(2, fixed_parameters={"route": "nasal"})
    assert [trial["route"] for trial in trials.values()] == ["nasal"] * 2
    assert sum(counts) <= 3 * 1000
    assert len(spec.fitted_adapter.generator._acquisition.acqf.X_pending) == 1
    assert [label_of(t).get("run") for t in client._experiment.trials.values()] == [None, 0, 0]
    assert all(
        10 <= dose <= 1e4 and route in (0, 1, 2) and heat == 37 for dose, route, heat in seen
    )


def with_transforms(keep):
    spec = mutual_information_spec(line(), "y")
    own = spec.generator_kwargs["transforms"]
    spec.generator_kwargs["transforms"] = own + Y_trans if keep else MBM_X_trans + Y_trans
    return spec


def bare(**options):
    arguments = {"botorch_acqf_class": qMutualInformation, "botorch_acqf_options": options}
    return GeneratorSpec(Generators.BOTORCH_MODULAR, generator_kwargs=arguments)


@pytest.mark.parametrize(
    "spec", [bare(), bare(model=line()), with_transforms(True), with_transforms(False)]
)
def test_transforms_that_change_units_are_refused(spec):
    client = client_with(spec, parameters=[X])
    measure(client, 1, 1.0)
    measure(client, 2, 3.0)
    with pytest.raises(InputError, match="mutual_information_spec"):
        client.get_next_trials(1)


def test_what_needs_predictions_says_that_there_are_none():
    spec = mutual_information_spec(
        line(), "y", num_restarts=1, num_steps=1, max_simulations=1000, seed=0
    )
    client = client_with(spec, parameters=[X])
    measure(client, 1, 1.0)
    measure(client, 2, 3.0)
    client.get_next_trials(1)
    for call in (client.get_best_parameterization, lambda: client.predict([{"x": 1.0}])):
        with pytest.raises(InputError, match="no Gaussian process"):
            call()
    assert client.get_best_parameterization(use_model_predictions=False)[0] == {"x": 2.0}
