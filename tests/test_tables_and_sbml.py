import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from study_models import PRIOR, exact_eig, subject
from torch.distributions import Normal

import botorch_bed as bed

ROWS = np.linspace(-1, 1, 21)
THETA = np.random.default_rng(0).standard_normal((400, 2))
MEANS = THETA[:, :1] + THETA[:, 1:] * ROWS
Y = np.random.default_rng(1).normal(MEANS, 0.5)


def noise(mean, theta):
    return Normal(mean, 0.5)


@pytest.mark.parametrize(
    "arguments",
    [
        {"theta": THETA, "y": Y},
        {"theta": pd.DataFrame(THETA[:, ::-1], columns=["b", "a"]), "y": Y, "prior": PRIOR},
        {"theta": THETA, "y": MEANS, "prior": PRIOR, "noise": noise},
    ],
)
def test_a_table_gives_the_best_of_its_rows_with_no_new_runs(arguments):
    model = bed.SimulatorModel.from_table(rows=ROWS, **arguments)
    result = bed.optimize_design(model, [-0.85, 0.85], 4, seed=0, progress=False)
    assert result.design[:, 0].tolist() == pytest.approx([-0.8, -0.8, 0.8, 0.8])
    assert result.num_simulations == 0 and result.eig.kind == "point" and "table" in str(result)
    assert result.eig.value == pytest.approx(np.log(17 * (1 + 16 * 0.64)) / 2, abs=0.2)
    mean = result.posterior([1.8, 1.8, 0.2, 0.2], seed=0).summary()["mean"]
    assert mean.tolist() == pytest.approx([16 / 17, -10.24 / 11.24], abs=0.08)
    with pytest.raises(bed.InputError, match="table has no row"):
        model.simulate([0, 0], [0.123])


def test_a_table_of_subjects_keeps_what_their_rows_share():
    y = subject(THETA, ROWS[:, None], np.random.default_rng(1))
    model = bed.SimulatorModel.from_table(THETA, ROWS, y, PRIOR)
    runs = model.simulate(np.zeros((4000, 2)), [-1, 1], seed=0)[..., 0]
    assert runs.T.cov().flatten().tolist() == pytest.approx([0.89, 0.64, 0.64, 0.89], abs=0.15)
    eig = bed.estimate_eig(
        model, [-1, 1] * 100, run=np.arange(200) // 2, max_simulations=1500, seed=0
    )
    assert eig.value == pytest.approx(exact_eig([[-1], [1]] * 100, np.arange(200) // 2), abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta": pd.DataFrame(THETA, columns=["a", "B"])}, r"no column \['b'\].*\['a', 'B'\]"),
        ({"y": Y.T}, "Expected y of shape n x G"),
        ({"y": MEANS}, "have no noise"),
        ({"y": np.where(Y > 4, np.nan, Y)}, "has NaN"),
        ({"theta": THETA[:9], "y": Y[:9]}, "at least 40 runs"),
        ({"prior": dict.fromkeys("ab", stats.norm(0, 5))}, "of its prior lies outside"),
    ],
)
def test_a_bad_table_is_refused(arguments, message):
    with pytest.raises(bed.InputError, match=message):
        bed.SimulatorModel.from_table(
            **{"theta": THETA, "rows": ROWS, "y": Y, "prior": PRIOR, **arguments}
        )


DECAY = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model id="decay">
<listOfCompartments><compartment id="cell" size="2"/></listOfCompartments>
<listOfSpecies>
<species id="A" compartment="cell" initialConcentration="1"/>
<species id="B" compartment="cell" initialConcentration="0"/>
</listOfSpecies>
<listOfParameters><parameter id="k" value="1"/><parameter id="A0" value="1"/></listOfParameters>
<listOfInitialAssignments><initialAssignment symbol="A">
<math xmlns="http://www.w3.org/1998/Math/MathML"><ci>A0</ci></math>
</initialAssignment></listOfInitialAssignments>
<listOfReactions><reaction id="r" reversible="false">
<listOfReactants><speciesReference species="A"/></listOfReactants>
<listOfProducts><speciesReference species="B"/></listOfProducts>
<kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><times/><ci>cell</ci><ci>k</ci><ci>A</ci></apply></math></kineticLaw>
</reaction></listOfReactions></model></sbml>"""


@pytest.fixture
def from_sbml(tmp_path):
    pytest.importorskip("roadrunner")
    (tmp_path / "decay.xml").write_text(DECAY)
    usual = {"path": tmp_path / "decay.xml", "prior": {"k": stats.lognorm(0.1)}, "outcomes": ["B"]}
    return lambda **given: bed.SimulatorModel.from_sbml(**{**usual, "noise": noise, **given})


def test_an_sbml_model_solves_each_row(from_sbml):
    rows = np.array([[2.0, 3.0], [0.0, 3.0], [0.5, 1.0], [2.0, 3.0], [0.0, 7.0]])
    solver = from_sbml(design=["time", "A0"]).simulator.function
    for own in solver, pickle.loads(pickle.dumps(solver)):
        exact = rows[:, 1] * -np.expm1(-0.7 * rows[:, 0])
        assert own(np.array([0.7]), rows)[:, 0] == pytest.approx(exact, abs=1e-6)
    solver = from_sbml(design=["B"], outcomes=["A", "B"], times=[1, 2]).simulator.function
    left = np.exp([-1.0, -2.0])
    exact = np.column_stack([left, 6 - left]).ravel()
    assert solver(np.array([1.0]), np.array([[5.0]]))[0] == pytest.approx(exact, abs=1e-6)


def test_a_space_in_another_order_is_refused(from_sbml):
    space = bed.DesignSpace({"A0": (1, 2), "time": (0, 5)})
    with pytest.raises(bed.InputError, match="in that order"):
        bed.optimize_design(from_sbml(design=["time", "A0"]), space, 2)


def test_an_sbml_model_is_best_measured_after_one_lifetime(from_sbml):
    model = from_sbml(noise=lambda mean, theta: Normal(mean, 0.01))
    result = bed.optimize_design(model, [0, 6], 1, max_simulations=1000, seed=0, progress=False)
    assert result.design.item() == pytest.approx(1.0, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ["C"]}, r"\['C'\].*\['A', 'B', 'k', 'A0', 'cell'\]"),
        ({"prior": {"K": stats.norm()}}, r"\['K'\].*\['k', 'A0', 'cell', 'A', 'B'\]"),
        ({"design": ["t"]}, r"\['t'\].*\['time', 'k'"),
        ({"design": ["A0"]}, "Say when"),
        ({"path": __file__}, "Cannot read"),
    ],
)
def test_a_wrong_sbml_name_gets_the_right_ones(from_sbml, options, message):
    with pytest.raises(bed.InputError, match=message):
        from_sbml(**options)
