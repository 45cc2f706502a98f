"""A row whose label starts with the mark of a comment is never lost as one."""

import pandas as pd
import pytest
from sheet_files import pairs, read, times

from botorch_bed.core.errors import InputError
from botorch_bed.space import DesignSpace

ROWS = [(1, 3.2), (2, 2.5), (4, 1.1)]
WRITERS = [
    lambda frame: frame.to_csv(index=False),
    lambda frame: frame.to_csv(index=False, sep="\t"),
    lambda frame: frame.to_csv(index=False, sep=" "),
    lambda frame: frame.to_string(index=False),
    lambda frame: frame.set_index("sample").rename_axis(None).to_string(),
    lambda frame: frame.assign(amt=5).to_csv(index=False),
]


def written(write, labels):
    frame = pd.DataFrame(ROWS, columns=["t", "y"])
    frame.insert(0, "sample", labels.split(","))
    return write(frame)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "labels",
    [
        "ctrl,#A1,#A2",
        "#1-1,#1-2,QC",
        "#1,#2,3",
        "#A1,#A2,#B1",
        "A1,#2,A3",
        "#1,#2,#2 repeat",
        "# 1,# 2,# 3",
        "1,2,ctrl",
        "1,C2,3",
        "1,@2,@home",
    ],
)
def test_a_mark_in_a_label_is_part_of_it(write, labels):
    content = written(write, labels)
    assert pairs(content) == ROWS
    assert times(content) == [1, 2, 4]
    assert ("part of a label" in str(read(content).reading)) == ("#" in labels)


def test_a_mark_in_a_row_name_that_has_no_title():
    assert pairs("t,y\n#A,1,3.2\n#B,2,2.5\n#C,4,1.1\n") == ROWS
    assert pairs("t y\nctrl 1 3.2\n#1 2 2.5\n# spilt it\n#2 4 1.1\n") == ROWS
    assert pairs("    t    y  note\n#A  1  3.2\n#B  2  2.5  late\n#C  4  1.1\n") == ROWS


@pytest.mark.parametrize("write", WRITERS[:4])
@pytest.mark.parametrize("labels", ["1,#2,3", "A,#B,C", "S1,# S2,S3", "#1,##2,#3", "A,# bad,C"])
def test_a_row_that_may_have_been_struck_out_is_refused(write, labels):
    with pytest.raises(InputError, match=r"line 3: .*without its '#'.*put # before"):
        read(written(write, labels))


@pytest.mark.parametrize("gap", ", ")
@pytest.mark.parametrize(
    "line",
    ["# the pump failed", "#checked", "# tubes 1, 2, and 3 were late", "B,#2,99", "#B,#2,99"],
)
def test_prose_and_a_mark_before_a_value_are_comments(line, gap):
    content = f"sample,t,y\n#A,1,3.2\n{line}\n#C,4,1.1\n".replace(",", gap)
    assert pairs(content) == [(1, 3.2), (4, 1.1)]
    assert read(content).reading.left_out == {"remarks": (3,)}


@pytest.mark.parametrize("row", ["#A2,,2.5", "#A2,2,n.d.", "#A2,2,lost"])
def test_a_slip_under_such_a_label_is_refused(row):
    with pytest.raises(InputError, match="line 3, column"):
        read(f"sample,t,y\nctrl,1,3.2\n{row}\n")


def test_a_slip_in_aligned_columns_is_refused():
    with pytest.raises(InputError, match="line 3, column"):
        read("sample t y\nctrl 1 3.2\n#A2 2 lost\n")


def test_a_models_own_label_in_aligned_columns():
    space = DesignSpace({"lot": ["#1", "@2"]})
    assert pairs("lot y\n#1 3.2\n@2 2.5\n", space=space) == [(0, 3.2), (1, 2.5)]


@pytest.mark.parametrize("gap", ", ")
@pytest.mark.parametrize("mark", ["#", "C", "@"])
def test_nonmems_marks_hold_only_in_its_files(mark, gap):
    def found(titles, end):
        lines = [titles, f"1,1,3.2{end}", f"{mark}1,2,2.5{end}", f"1,4,1.1{end}"]
        return pairs("\n".join(lines).replace(",", gap), columns={"y": "DV"})

    assert found("ID,t,DV,MDV", ",0") == found("ID,t,DV,AMT", ",0") == [ROWS[0], ROWS[2]]
    with pytest.raises(InputError, match=r"line 3: .*could be the label"):
        found("ID,t,DV", "")
    with pytest.raises(InputError, match=r"line 3: .*could be the label"):
        found("id,t,DV,amt", ",5")
    assert mark == "#" or found("sample,t,DV", "") == ROWS


def test_a_file_of_comments_says_that_they_were_left_out():
    with pytest.raises(InputError, match="Left out as remarks: lines 2, 3"):
        read("t,y\n#1,3.2\n#2,2.5\n")
