import csv
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sheet_files import TIME, read

from botorch_bed.core.errors import InputError
from botorch_bed.sheets import (
    check_replaceable,
    read_design,
    read_observations,
    table,
    write_design,
)
from botorch_bed.space import DesignSpace


def fill_in(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *([*row[:-1], "1.5"] for row in rows)])


@pytest.mark.parametrize(
    "content",
    [
        "t,y\n0.5,3.25\n2,-1.234\n",
        "\ufefft,y\r\n0.5,3.25\r\n2,-1.234",
        "t,y\r0.5,3.25\r2,-1.234\r",
        "t;y\n0,5;3,25\n2;-1,234\n",
        "sep=;\nt;y\n0.5;3,25\n2;-1,234\n",
        "t\ty\n0.5\t3.25\n2\t-1.234\n",
        't,y\n"0,5","3,25"\n2,"-1,234"\n',
        '"Run 7; 5 inch, ward 2\n\nt,y\n0.5,3.25\n2,-1.234\n',
        ",,\n,t,y\n\n,0.5,3.25\n,,\n,2,-1.234\n  \n",
        'note, Y ,T\n"two\nlines",3.25,0.5\n,-1.234,2\n',
        "t,y\n.5,325E-2,redone\nt,y\n\uff12,\u22121\uff0e234\nSigned by the lab\n",
        "T,t,y\n37,0.5,3.25\n37,2,-1.234\n",
    ],
)
def test_forms_of_one_file(content):
    found = read(content)
    assert (found.design.tolist(), found.y.tolist()) == ([[0.5], [2]], [[3.25], [-1.234]])
    assert found.num_not_taken == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t;y\n1;1,234\n", r"line 2, column 'y': '1,234' could mean 1.234 or 1234"),
        ("t;y\n0,5;3,2\n1;1.234\n", "line 3.*could mean"),
        ('t,y\n0.5,3.2\n1,"1,234"\n', "line 3.*could mean"),
        ("t,y\n1,3,2\n", "line 2.*decimal comma"),
        ("t,y,\n1,3,2\n", "line 2.*decimal comma"),
        ("t,y\n1,2\n1.5;3.2\n", "line 3.*separator"),
        ('Title\nt,y,note\n1,2,"a\nb"\n\n2,lost,\n', "line 6.*'lost'"),
        ('t,y,note\n1,2,"\n3,4,"\n', "line 2.*quotation"),
        ('t,y\n1,2\n3,"4\n', "line 3.*quotation"),
        ("t,y\n1,-\n2,-inf\n", "not a finite number"),
        ("t,y\n1,1e999\n", "not a finite number"),
        ("t,y\n1,10\u00b2\n", "not a finite number"),
        ("t,y\n1,failed\n", "not allowed"),
        ("t,y\n,2\n", "line 2, column 't'.*empty"),
        ("id,t,y\na,1,2\nTotal,1,2\n", "line 3.*summary"),
        ("t,yy\n1,2\n", "no column named 'y'.*t,yy"),
        ("t,y,y\n1,2,3\n", "both named 'y'"),
        ("t,y\n1,\n", "no measurements"),
        ("", "empty"),
        pytest.param("t,y\n" + "1,2\n" * 20_001, "limit.*20,000", id="many rows"),
    ],
)
def test_refusals_name_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_thousands_are_read_where_the_column_proves_them():
    assert read("t;y\n1;1.234,5\n2;2.500\n3;1 000\n").y.flatten().tolist() == [1234.5, 2500, 1000]


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_observations(tmp_path / "absent.csv", TIME, ["y"])
    monkeypatch.setattr(table, "MAX_FILE_BYTES", 7)
    with pytest.raises(InputError, match="limit of 7 bytes"):
        read("t,y\n1,2\n")


def test_empty_failed_and_edited_cells():
    found = read("t,a,b\n30,1,\n2,,\n1,Failed,4\n", outcomes=["a", "b"], allow_failures=True)
    assert found.design.tolist() == [[30], [1]]
    assert found.y.nan_to_num(-9).tolist() == [[1, -9], [-9, 4]]
    assert found.skipped.tolist() == [[False, True], [False, False]]
    assert found.num_not_taken == 1


def test_labels():
    space = DesignSpace({"drug": ["Aspirin", "0.50", "NA"]})
    assert read("drug;y\naspirin;1\n0,5;2\nNA;3\n", space).design.tolist() == [[0], [1], [2]]
    with pytest.raises(InputError, match=r"line 2.*Aspirin"):
        read("drug,y\nasprin,1\n", space)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.just(1.234), min_size=1))
def test_values_round_trip_exactly(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("sheet") / "design.csv"
    write_design(path, values, TIME, ["y"])
    fill_in(path)
    assert read_observations(path, TIME, ["y"]).design.flatten().tolist() == values


LOADED_WORDS = ["Mean", "N", "NA", "min", "<", "#1", "C", "---", "BLQ", "t (h)", "MDV", "y y", "."]


@given(
    st.sampled_from(LOADED_WORDS), st.lists(st.sampled_from(LOADED_WORDS), min_size=2, unique=True)
)
@settings(max_examples=100)
def test_the_models_own_words_mean_nothing_else(tmp_path_factory, name, labels):
    path, space = tmp_path_factory.mktemp("sheet") / "design.csv", DesignSpace({name: labels})
    design = torch.arange(len(labels), dtype=torch.float64)[:, None]
    write_design(path, design, space, ["y"])
    assert torch.equal(read_design(path, space), design)
    fill_in(path)
    assert torch.equal(read_observations(path, space, ["y"]).design, design)


def test_names_never_become_formulas(tmp_path):
    labels = ["+", "-", "@x", " =1", "'-", 'a;=1,"b"', "µ"]
    space, path = DesignSpace({"=A1": labels, "n": (-3, 3)}, integer="n"), tmp_path / "design.csv"
    design = torch.tensor([[i, -2] for i in range(len(labels))], dtype=torch.float64)
    write_design(path, design, space, ["-log p"])
    for separator in ",;":
        rows = csv.reader(path.read_text("utf-8-sig").splitlines(), delimiter=separator)
        cells = {cell.strip() for row in rows for cell in row} - {"-2"}
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    fill_in(path)
    assert torch.equal(read_observations(path, space, ["-log p"]).design, design)


@pytest.mark.parametrize("change", [(b"2.0,", b"2.0,7"), (b"2.0", b"2.5"), (b"2.0,\r\n", b"")])
def test_only_an_untouched_file_is_replaced(tmp_path, change):
    path = tmp_path / "design.csv"
    check_replaceable(path)
    write_design(path, [math.pi], TIME, ["y"])
    write_design(path, [1, 2], TIME, ["y"])
    assert path.read_bytes() == b"t,y\r\n1.0,\r\n2.0,\r\n"
    path.write_bytes(edited := path.read_bytes().replace(*change))
    with pytest.raises(InputError, match="may hold your work"):
        write_design(path, [3], TIME, ["y"])
    assert path.read_bytes() == edited


def test_a_file_from_elsewhere_is_kept(tmp_path):
    (tmp_path / "design.csv").write_text("t,y\n1.0,\n")
    with pytest.raises(InputError, match="may hold your work"):
        check_replaceable(tmp_path / "design.csv")


def test_a_failed_write_leaves_the_last_file(tmp_path, monkeypatch):
    path = tmp_path / "design.csv"
    write_design(path, [1], TIME, ["y"])
    replace = type(path).replace

    def locked(draft, target):
        if target == path:
            raise PermissionError("in use")
        return replace(draft, target)

    monkeypatch.setattr(type(path), "replace", locked)
    with pytest.raises(InputError, match="in use"):
        write_design(path, [2], TIME, ["y"])
    assert path.read_text() == "t,y\n1.0,\n"
    assert not list(tmp_path.glob("*.tmp"))
    check_replaceable(path)


def test_an_outcome_cannot_share_a_name_with_a_variable(tmp_path):
    with pytest.raises(InputError, match="name of its own"):
        write_design(tmp_path / "design.csv", [1], TIME, ["t"])
