import json
import subprocess
import sys
from pathlib import Path

import pytest
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.core.data import Data, DataRow
from ax.exceptions.storage import JSONEncodeError
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.transition_criterion import MinTrials
from ax.storage.json_store.decoder import object_from_json
from ax.storage.json_store.encoder import object_to_json
from ax.storage.sqa_store import db
from ax_models import assert_exact, design_client, line, measure, stock_client, xs
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from botorch_bed import InputError, LinearConstraint, SimulatorModel
from botorch_bed.ax import (
    DesignClient,
    DesignNode,
    mutual_information_spec,
    restore_model,
    save_client,
)
from botorch_bed.ax.trials import label_of
from botorch_bed.methods import EvenDesign

TINY = [1.2e-12, -0.3333333333333333e-12]


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(db, "SESSION_FACTORY", None)
    config = StorageConfig(url=f"sqlite:///{tmp_path / 'study.db'}")
    db.init_engine_and_session_factory(url=config.url)
    db.create_all_tables(engine := db.get_engine())
    yield config
    engine.dispose()


@pytest.fixture(params=["json", "sql"])
def store(request, tmp_path):
    """A storage config, and a function that saves a client and loads it as some class."""
    config = request.getfixturevalue("database") if request.param == "sql" else None

    def reload(client, kind, **arguments):
        if config:
            return kind.load_from_database("study", config, **arguments)
        client.save_to_json_file(str(tmp_path / "study.json"))
        return kind.load_from_json_file(str(tmp_path / "study.json"), **arguments)

    return config, reload


def means(client):
    return client._experiment.lookup_data().df["mean"].tolist()


def test_a_design_client_resumes_mid_batch_with_exact_observations(store):
    config, reload = store
    client = design_client(line(1e-12), storage_config=config, method="even")
    x = xs(client.get_next_trials(4))
    for index, y in enumerate(TINY):
        client.complete_trial(index, {"y": y})
    loaded = reload(client, DesignClient, model=line(1e-12))
    assert means(loaded) == TINY
    assert [t.arm.parameters["x"] for t in loaded._experiment.trials.values()] == x
    loaded.complete_trial(3, {"y": 2e-12})
    loaded.mark_trial_failed(2)
    assert list(loaded.get_next_trials(2)) == [4, 5]
    again = reload(loaded, DesignClient, model=line(1e-12))
    assert_exact(again.posterior(), [x[0], x[1], x[3]], [1.2, -1 / 3, 2])
    assert [label_of(t)["run"] for t in again._experiment.trials.values()] == [0, 0, 0, 0, 1, 1]


def test_a_stock_client_resumes_mid_plan_with_exact_observations(store):
    config, reload = store
    client = stock_client(DesignNode(line(1e-12), "y", q=5, method="even"), storage_config=config)
    client.get_next_trials(2)
    for index, y in enumerate(TINY):
        client.complete_trial(index, {"y": y})
    loaded = reload(client, Client)
    assert means(loaded) == TINY
    with pytest.raises(InputError, match="restore_model"):
        loaded._generation_strategy.current_node.posterior()
    restore_model(loaded, line(1e-12))
    assert xs(loaded.get_next_trials(3)) == pytest.approx([0, 1, 2])


def test_the_settings_are_saved_and_a_loaded_client_asks_the_same(store):
    config, reload = store
    total = LinearConstraint({"x": 1}, upper=1)
    settings = {"max_simulations": 900, "n_jobs": 1, "min_gap": 0.1, "total_constraints": total}
    client = design_client(storage_config=config, random_seed=None, **settings)
    client.get_next_trials(2)
    loaded = reload(client, DesignClient, model=line())
    assert loaded.node.campaign.to_dict() == client.node.campaign.to_dict()
    client._db_settings = None
    assert loaded.get_next_trials(3) == client.get_next_trials(3)


def test_a_method_object_must_be_given_again(store):
    config, reload = store
    client = design_client(storage_config=config, method=EvenDesign())
    with pytest.raises(InputError, match=r"EvenDesign object.*method="):
        reload(client, DesignClient, model=line())
    loaded = reload(client, DesignClient, model=line(), method=EvenDesign())
    assert xs(loaded.get_next_trials(3)) == [-2, 0, 2]


def test_another_model_is_refused(store):
    config, reload = store
    other = SimulatorModel.from_numpy(lambda theta, design: theta, {"other": stats.norm()})
    with pytest.raises(InputError, match="slope"):
        reload(design_client(storage_config=config), DesignClient, model=other)


def test_a_stored_experiment_can_be_joined(store):
    config, reload = store
    stock = stock_client(storage_config=config)
    stock.configure_generation_strategy(method="random_search")
    measure(stock, 1, 2.0)
    with pytest.raises(InputError, match="from_client"):
        reload(stock, DesignClient, model=line())
    client = DesignClient.from_client(reload(stock, Client), line(), "y", method="random")
    client.get_next_trials(1)
    assert_exact(reload(client, DesignClient, model=line()).posterior(), [1], [2])


def test_the_modular_generator_resumes(store):
    config, reload = store
    settings = {"num_restarts": 1, "num_steps": 1, "max_simulations": 1000, "seed": 0}
    spec = mutual_information_spec(line(), "y", **settings)
    client = stock_client(GenerationNode("Information", [spec]), storage_config=config)
    measure(client, 1, 1.2e-12)
    client.get_next_trials(1)
    loaded = reload(client, Client)
    restore_model(loaded, line())
    loaded.get_next_trials(1)
    assert [label_of(t).get("run") for t in loaded._experiment.trials.values()] == [None, 0, 1]
    assert means(loaded) == [1.2e-12]


NEW_PROCESS = """
import sys
from ax.api.client import Client
from ax.api.configs import StorageConfig

plain, saved, url = sys.argv[1:]
print(Client.load_from_json_file(plain)._experiment.lookup_data().df["mean"].tolist())

from ax_models import DesignClient, line

for client in (
    DesignClient.load_from_json_file(saved, model=line(1e-12)),
    DesignClient.load_from_database("study", StorageConfig(url=url), model=line(1e-12)),
):
    client.complete_trial(1, {"y": 2e-12})
    print(client.posterior().summary()["mean"].item())
"""


def test_a_new_process_resumes_and_plain_ax_reads_the_exact_data(database, tmp_path):
    plain = stock_client()
    measure(plain, 1, 1.2e-12)
    save_client(plain, tmp_path / "plain.json")
    client = design_client(line(1e-12), storage_config=database, method="even")
    client.get_next_trials(2)
    client.complete_trial(0, {"y": -1.2e-12})
    client.save_to_json_file(tmp_path / "study.json")
    paths = [tmp_path / "plain.json", tmp_path / "study.json", database.url]
    done = subprocess.run(
        [sys.executable, "-c", NEW_PROCESS, *paths],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    read, *posterior_means = done.stdout.splitlines()
    assert read == "[1.2e-12]"
    assert [float(mean) for mean in posterior_means] == pytest.approx([6.4 / 9] * 2, abs=0.2 / 3)


@given(st.lists(st.floats(), min_size=1, max_size=5))
def test_any_float_survives(values):
    data = Data([DataRow(i, "arm", "y", "y", value, abs(value)) for i, value in enumerate(values)])
    loaded = object_from_json(json.loads(json.dumps(object_to_json(data))))
    assert loaded.df.equals(data.df)


def test_a_nodes_criteria_are_saved():
    criteria = [MinTrials(3, transition_to="Next")]
    node = DesignNode(line(), "y", q=7, name="First", transition_criteria=criteria)
    loaded = object_from_json(json.loads(json.dumps(object_to_json(node))))
    assert (loaded.q, loaded.name, loaded.transition_criteria) == (7, "First", criteria)
    assert not loaded.should_deduplicate


def test_a_failed_save_leaves_the_last_good_file(tmp_path):
    client, path = design_client(), tmp_path / "study.json"
    client.get_next_trials(1)
    client.save_to_json_file(path)
    good = path.read_bytes()
    client._experiment.trials[0].update_run_metadata({"unsaveable": object()})
    with pytest.raises(JSONEncodeError):
        client.save_to_json_file(path)
    assert path.read_bytes() == good
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
    ],
)
def test_a_damaged_or_newer_file_is_named_as_such(tmp_path, damage, message):
    path = tmp_path / "study.json"
    design_client().save_to_json_file(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=message):
        DesignClient.load_from_json_file(path, model=line())
