"""Text as Excel, R, pandas and NONMEM write it."""

import math
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sheet_files import pairs, read, times

from botorch_bed.core.errors import BedWarning, InputError
from botorch_bed.space import DesignSpace

BOTH = [(0.5, 3.2), (24, 0.8)]
NUMBERS = st.integers(-99_999, 99_999).map(lambda n: n / 100)
NOTES = st.sampled_from(["ok", "first sample", "5 µg", "a b c", "tube 7", "37 °C"])
DRUGS = DesignSpace({"drug": ["Aspirin", "low dose", "Ibuprofène"], "t": (0, 24)})


@settings(max_examples=100)
@given(
    st.sampled_from(["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["µg/L", "°C", "m²", "mg", "‰"]),
    st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=2),
)
def test_a_short_file_keeps_its_letters_in_any_western_encoding(encoding, gap, end, unit, rows):
    lines = [("drug", "t", f"y ({unit})"), *(("Ibuprofène", *row) for row in rows)]
    content = end.join(gap.join(map(str, line)) for line in lines).encode(encoding)
    assert pairs(content, space=DRUGS) == [(2, *row) for row in rows]
    assert read(content, DRUGS).reading.units == {"y": unit}


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "время"), ("cp932", "時間"), ("gbk", "时间"), ("mac_roman", "durée")],
)
def test_other_encodings_keep_their_numbers_and_can_be_named(encoding, word):
    assert pairs(f"t,y,note\n0.5,3.2,{word}\n24,0.8,\n".encode(encoding)) == BOTH
    content, space = f"{word},y\n0.5,3.2\n24,0.8\n".encode(encoding), DesignSpace({word: (0, 24)})
    with pytest.raises(InputError, match="encoding="):
        read(content, space)
    assert pairs(content, space=space, encoding=encoding) == BOTH


ORDINARY = {
    "write.csv": '"","t","y"\n"1",0.5,3.2\n"2",4,NA\n"3",24,0.8\n',
    "write.csv2": '"";"t";"y"\n"1";0,5;3,2\n"2";4;NA\n"3";24;0,8\n',
    "write.table": '"t" "y" "note"\n"1" 0.5 3.2 "a \\" b"\n"5" 4 NA ""\n"3" 24 0.8 NA\n',
    "write.table, NA as nothing": '"t" "y"\n"1" 0.5 3.2\n"2" 4 \n"3" 24 0.8\n',
    "write.table, commas": '"t","y"\n"7",0.5,3.2\n"2",4,NA\n"3",24,0.8\n',
    "write.table, tabs": "t\ty\n1\t0.5\t3.2\n2\t4\tNA\n3\t24\t0.8\n",
    "write.table, no quotes": "t y\n1 0.5 3.2\n2 4 NA\n3 24 0.8\n",
    "write.table, named rows": "t y\nAnn 0.5 3.2\nBob 4 NA\nCy 24 0.8\n",
    "print": (
        "      t   y   my note\n1   0.5 3.2 first one\n12  4.0  NA      <NA>\n"
        "13 24.0 0.8   redo it\n"
    ),
    "tibble": (
        "# A tibble: 3 x 2\n      t     y\n  <dbl> <dbl>\n"
        "1   0.5   3.2\n2   4    NA  \n3  24     0.8\n"
    ),
    "blank cells": (
        "t     y     note\n0.5   3.2\n4           5 µg\n24    0.8   late\nSigned by Al and Bo\n"
    ),
    "uneven spaces": "y against t\nt y note\n0.5    3.2\n4 NA tube broke\n 24 0.8 ok\n",
    "savetxt": "# t y\n5.0e-01 3.2e+00\n4.0e+00 nan\n2.4e+01 8.0e-01\n",
    "Excel": "t,y\n0.5,3.2\n4,#N/A\n24,0.8\n",
    "German Excel": "t;y\n0,5;3,2\n4;#NV\n24;0,8\n",
    "Markdown": "| t | y |\n|---|---|\n| 0.5 | 3.2 |\n| 4 | n/a |\n| 24 | 0.8 |\n",
    "comments": "t,y\n0.5,3.2\n#2,7.7\n# spilt, 3,2\n4,\n24,0.8\n",
    "numbered samples": "id,t,y\n#1,0.5,3.2\n#2,4,\n#3,24,0.8\n",
    "MDV": "ID,T,AMT,Y,MDV\n1,0,100,0,1\n1,0.5,.,3.2,.\n1,4,0,0,1\n1,24,0,0.8,0\n",
    "EVID": "#ID,T,Y,EVID\n1,0,0,1\n1,0.5,3.2,0\n1,2,0,2\n1,4,.,0\n1,9,5,4\n1,24,0.8,0\n",
    "AMT alone": "ID T AMT Y\n1 0 100 0\n1 0.5 . 3.2\nC1 2 . 7\nC spilt it\n1 4 . .\n1 24 . 0.8\n",
    "a header after C": "C Study 7\nC ID T Y MDV\n1 0.5 3.2 0\n1 4 0 1\n1 24 0.8 0\n",
    "a column of C": "C,ID,T,Y,MDV\n.,1,0.5,3.2,0\nC,1,2,7.7,0\n.,1,4,.,1\n,1,24,0.8,0\n",
    "a subject called C": "ID,T,Y,EVID\nA,0.5,3.2,0\nB,4,.,0\nC,24,0.8,0\n",
}


@pytest.mark.parametrize("name", ORDINARY)
def test_two_measurements_and_one_not_taken(name):
    assert pairs(ORDINARY[name]) == BOTH
    assert read(ORDINARY[name]).places.tolist() == [0, 2]
    assert times(ORDINARY[name]) == [0.5, 4, 24]


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.to_string(),
        lambda frame: frame.to_string(index=False),
        lambda frame: frame.to_string(na_rep=""),
        lambda frame: frame[["note", "heart rate", "t"]].to_string(),
        lambda frame: frame.assign(note="").to_string(),
        lambda frame: frame.set_index("t").to_string(),
        lambda frame: frame.to_csv(),
        lambda frame: frame.to_csv(sep=" "),
        lambda frame: frame.to_csv(sep="\t", index_label=False),
        lambda frame: frame.to_csv(sep=";", decimal=",", na_rep="NA"),
    ],
)
@given(st.tuples(NUMBERS, NUMBERS, NOTES), st.lists(st.tuples(NUMBERS, st.none() | NUMBERS, NOTES)))
def test_what_pandas_writes_reads_back(write, first, others):
    rows = [first, *others]
    frame = pd.DataFrame(rows, columns=["t", "heart rate", "note"]).astype({"heart rate": float})
    found = pairs(write(frame), outcomes=["heart_rate"], summary_rows=[])
    assert found == [(t, y) for t, y, _ in rows if y is not None]


def nonmem_table(*rows, titles="ID TIME MDV AMT DV DV PRED", number=1, gap=""):
    header = gap.join(f" {title:<11}" for title in titles.split())
    body = [gap.join(f"{value:12.4E}" for value in row) for row in rows]
    return "\n".join([f"TABLE NO.{number:3}", header, *body, ""])


@pytest.mark.parametrize("gap", ["", ","])
def test_a_nonmem_table_of_two_pages(gap):
    first = nonmem_table((1, 0, 1, 100, 0, 0, 0), (1, 0.5, 0, 0, 3.2, 3.2, -3), gap=gap)
    rest, names = [(1, 24, 0, 0, 0.8, 0.8, 1)], {"t": "TIME", "y": "DV"}
    with pytest.raises(InputError, match="columns="):
        read(first)
    assert pairs(first + nonmem_table(*rest, gap=gap), columns=names) == BOTH
    with pytest.raises(InputError, match="line 5: another table"):
        read(first + nonmem_table(*rest, number=2, gap=gap), columns=names)


@pytest.mark.parametrize(
    ("content", "units"),
    [
        ("t (h),y [mg/L]\n0.5,3.2\n24,0.8\n", {"t": "h", "y": "mg/L"}),
        ('"T\n(h)",y (cells per well)\n0.5,3.2\n24,0.8\n', {"t": "h", "y": "cells per well"}),
        ("t / min;y, µmol/L\n0,5;3,2\n24;0,8\n", {"t": "min", "y": "µmol/L"}),
        ("t_h,y in ng/mL\n0.5,3.2\n24,0.8\n", {"t": "h", "y": "ng/mL"}),
        ("t..h.,y..mg.L.\n0.5,3.2\n24,0.8\n", {"t": "h", "y": "mg.L"}),
        ("T,t (s),y,y (SD)\n37,0.5,3.2,0.1\n37,24,0.8,0.1\n", {"t": "s"}),
        ("t (h) y (mg / L)\n0.5 3.2\n24 0.8\n", {"t": "h", "y": "mg / L"}),
        ("t,y\nmin,10^9/L\n0.5,3.2\nt,y\nmin,10^9/L\n24,0.8\n", {"t": "min", "y": "10^9/L"}),
        ("id,t,y\nUnits,[fortnights],-\nA,0.5,3.2\nB,24,0.8\n", {"t": "fortnights"}),
        ("t     y\n      1/h\n0.5   3.2\n24    0.8\n", {"y": "1/h"}),
        ("t,y\n0.5 h,3.2mg\n24 h,0.8 mg\n", {"t": "h", "y": "mg"}),
        ("t (h),y\n0.5 h,3.2\n24,0.8\n", {"t": "h"}),
        ("t,unit,y\n0.5,min,3.2\n24,min,0.8\n", {"t": "min"}),
    ],
)
def test_units_are_reported_and_not_converted(content, units):
    reading = read(content).reading
    assert pairs(content) == BOTH and times(content) == [0.5, 24]
    assert reading.units == units
    assert all(f"{name} in {unit}" in str(reading) for name, unit in units.items())


def test_the_account_of_a_file():
    content = "Study 7\nid;T (h);DV\n;;µg/L\nA;0,5;3,2\nB;24;0,8\nMean;12,25;2\nSigned\n"
    assert str(read(content.encode("cp1252"), columns={"y": "DV"}).reading).splitlines() == [
        "Read as cp1252 text with semicolons between cells, decimal commas, header on line 2.",
        "Columns: t from 'T (h)', y from 'DV'.",
        "Columns that the model does not use: 'id'.",
        "Units: t in h, y in µg/L. They are not converted, so they must be the model's.",
        "Left out as units: line 3.",
        "Left out as summaries: line 6.",
        "Left out as remarks: line 7.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,y (SD)\n1,0.5\n", "no column named 'y'"),
        ("t,y (log10)\n1,0.5\n", "no column named 'y'"),
        ("t_max,y\n1,0.5\n", "no column named 't'"),
        ("t (h),t (min),y\n1,60,0.5\n", "both named 't'"),
        ("t (h),y\nmin,mg\n1,0.5\n", "line 2.*'min' here, but 'h'"),
        ("t (h),y\n1,0.5\nt (min),y\n90,0.4\n", "line 3.*header differs"),
        ("t,y\n1,0.5\ny,t\n0.4,2\n", "line 3.*header differs"),
        ("t,y\nh,mg\n1,0.5\nmin,mg\n90,0.4\n", "line 4"),
        ("t,y\n1 h,0.5\n90 min,0.4\n", "line 3.*unit"),
        ("t,y\n1,0.5\n2,0.4 mg\n", "line 3.*unit"),
        ("t,unit,y\n1,h,0.5\n90,min,0.4\n", "line 3.*unit"),
        ("t,y\nca. 1,ca. 3\n2,0.4\n", "line 2"),
        ("t,y\n1,(0.5)\n", "could be a negative number"),
        ("t,y\n08:30,0.5\n", "date or a time"),
        ("t,y\n1,#DIV/0!\n", "spreadsheet's error"),
        ("t,y\n#REF!,0.5\n", "spreadsheet's error"),
        ("t,y\nNA,0.5\n", "line 2, column 't'"),
        ("t y rep\n0.5 3.2 1\n4 2\n", "line 3.*2 values for 3 columns"),
        ("name t y\nA 0.5 3.2\ntube 2 4 1.5\n", "line 3.*4 values for 3 columns"),
        ("t\t\ty\n1\t\t0.5\n12.12345\t0.4\n", "line 3.*outside"),
        ("id t y note\ntube 1 0.5 3.2 ok\ntube 2 4 1.5 ok\n", "one more cell"),
        ("sample id t y note\nA 0.5 3.2 7\n", "4 values for 5 columns"),
        ("t,y,EVID\n1,0.5,7\n", "line 2, column 'EVID'"),
        ("t,y,CMT\n1,0.5,2\n1,80.5,3\n", "several quantities"),
        (nonmem_table((1, 0, 0), (1, 2, 3), titles="ID T Y"), "line 3.*Add MDV"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_amount_of_a_dose_is_not_a_setting_of_later_rows():
    with pytest.raises(InputError, match="AMT is the dose"):
        read("T,AMT,Y,EVID\n0,100,0,1\n1,0,3.2,0\n", DesignSpace({"t": (0, 9), "amt": (0, 100)}))
    assert pairs("t,amt,y\n1,100,0\n2,100,3.2\n") == [(1, 0), (2, 3.2)]


@pytest.mark.parametrize("titles", ["t,y,y.1", "t,y (mg),y (mg).1", "t y y.2", "t,y,t.1"])
def test_pandas_name_for_a_repeated_column_is_that_column(titles):
    with pytest.raises(InputError, match=r"both named.*a row of its own"):
        read(titles + "\n1,3.2,3.3\n".replace(",", titles[1]))


def test_a_numbered_title_that_is_no_rival():
    assert pairs("t,y,y.1\n1,3.2,3.2\n") == [(1, 3.2)]
    assert pairs("t,y,y.1\n1,3.2,3.3\n", outcomes=["y", "y.1"]) == [(1, 3.2, 3.3)]
    found = read(",t,y,y.1,y2\n0,1,3.2,3.3,3.4\n", columns={"y": "y.1"})
    assert (found.y.item(), found.reading.unused) == (3.3, ("y", "y2"))


def test_subjects_are_said_to_be_pooled():
    reading = read("ID,t,y\n1,1,3.2\n1,2,2.5\n2,1,4.1\n").reading
    (note,) = reading.notes
    assert note.startswith("The 2 values of 'ID' are read as one experiment.") and "--run" in note


def test_labels_of_several_words_in_aligned_columns():
    frame = pd.DataFrame({"t": [1, 2], "drug": ["low dose", "Aspirin"], "y": [True, False]})
    assert pairs(frame.to_string(), space=DRUGS) == [(1, 1, 1), (0, 2, 0)]


def test_na_in_one_of_two_outcomes_is_skipped_and_nan_may_be_a_failure():
    found = read("t,a,b\n1,NA,2.5\n2,1.5,NaN\n", outcomes=["a", "b"])
    assert found.skipped.tolist() == found.y.isnan().tolist() == [[True, False], [False, True]]
    with pytest.raises(InputError, match=r"line 3.*failure or"):
        read("t,y\n1,2.5\n2,NaN\n", allow_failures=True)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("t;y\n1;1,234\n", {"decimal": ","}, [(1, 1.234)]),
        ("t;y\n1;1,234\n", {"decimal": "."}, [(1, 1234)]),
        ("t\ty\n1\t1.234\n", {"decimal": "."}, [(1, 1.234)]),
        ("t,y,note\n0.5,3,2\n", {"decimal": "."}, [(0.5, 3)]),
        ("t,y\n1,7%\n", {"percent": "fraction"}, [(1, 0.07)]),
        ("t,y (%)\n1,7%\n", {"percent": "number"}, [(1, 7)]),
        ("t y\n2 0.5 3.2\n7 24 0.8\n", {"row_names": True}, BOTH),
        ("t,y\n1,1,3\n2,4,5\n", {"row_names": True}, [(1, 3), (4, 5)]),
        ("t,y,by\n0.5,3.2,AB\n24,0.8,SD\n", {"summary_rows": []}, BOTH),
        ("t,y,by\n0.5,3.2,\n24,0.8,\n9,9,Mean\n", {"summary_rows": [4]}, BOTH),
    ],
)
def test_a_refusal_offers_the_option_that_settles_it(content, options, expected):
    ((name, value),) = options.items()
    with pytest.raises(InputError, match=re.escape(f"{name}={value!r} (--")):
        read(content)
    assert pairs(content, **options) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"decimal": ","},
        {"encoding": "klingon"},
        {"encoding": "utf-32"},
        {"percent": True},
        {"sheet": 0},
        {"columns": {"z": "t"}},
        {"columns": {"y": "t"}},
        {"summary_rows": 2},
        {"summary_rows": [9]},
    ],
)
def test_an_option_that_does_not_fit_is_named(options):
    with pytest.raises(InputError, match=r"decimal|klingon|utf-32|percent|sheet|columns|summary_"):
        read("t,y\n1,2.5\n", **options)


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from(["1", "24", "0.5", "0,5"]), st.sampled_from(["3,2", "7", "1.5"])),
        min_size=1,
        max_size=4,
    ).filter(lambda rows: any("," in t + y for t, y in rows)),
    st.sampled_from(["", ",note", ",note,by", ",Comments"]),
    st.sampled_from(["", ",", ",ok"]),
)
def test_an_unquoted_decimal_comma_is_never_read(rows, more_titles, ending):
    with pytest.raises(InputError, match="decimal comma"):
        read(f"t,y{more_titles}\n" + "".join(f"{t},{y}{ending}\n" for t, y in rows))


@pytest.mark.parametrize(
    "content",
    [
        "t,y,xyz\n0.5,3,2\n24,0,8\n",
        "t,y,batch\n0.5,3.2\n24,0,8\n",
        "t,y,batch\n0.5,3,2\n24,0.8,\n",
        '"t","y","note"\n0.5,3,2\n',
        "t,y,batch\n0.5,3,05\n24,0,8\n",
        "t,y,flag\n0,5,3.2\n24,0.8,\n",
        "t,y,note\n1,2.5,\n2,1,234.5\n",
        "t,y,note\n1,2.5,\n0,5,,\n",
        "ID,t,y,MDV\n1,0.5,3,2,0\n",
        "t,y,operator,note\n0.5,3,2\n24,0,8\n",
        "t,y,operator notes\n0.5,3,2\n24,0,8\n",
    ],
)
def test_a_split_that_hides_in_another_column_is_refused(content):
    with pytest.raises(InputError, match="decimal comma"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "t,y\n1,3\n2,7\n",
        "t,y,\n1,3,\n2,7,\n",
        "t,y,note\n1,3,ok\n2,7,\n",
        "t,y,replicate\n1,3,1\n2,7,2\n",
        "t,y,pH\n1,3,7.4\n2,7,7.2\n",
        "t,y,xyz\n1,3,1\n2.0,7.0,2\n",
        '"t","y","xyz"\n1,3,1\n2,7,2\n',
        "xyz,t,y\n5,1,3\n6,2,7\n",
    ],
)
def test_whole_numbers_are_not_taken_for_split_ones(content):
    assert pairs(content) == [(1, 3), (2, 7)]


@pytest.mark.parametrize("title", ["total", "n", "trials", "tube", "operator", "Group size"])
def test_counts_beside_a_column_of_whole_numbers(title):
    assert pairs(f"t,y,{title}\n1,3,20\n1.5,5,20\n4,11,19\n") == [(1, 3), (1.5, 5), (4, 11)]
    assert pairs(f"t,y,{title}\n1,3,20\n2,,\n4,11,19\n") == [(1, 3), (4, 11)]
    for rows in "1,3,2,20 4,0,8,20", "1,3,20 4,0,8,20", "1,3,2 4,7", "1,3,2 4,7,", "1,3,05 4,0,8":
        with pytest.raises(InputError, match="decimal comma"):
            read("\n".join([f"t,y,{title}", *rows.split()]))


@pytest.mark.parametrize(
    "value",
    ["n.d.", "TNTC", "too low", "<"],
)
@pytest.mark.parametrize(
    "form",
    ["t,y\n1,{}\n2,3.5\n", "t,y\n1,3.5\n,{}\n", "t    y\n1    3.5\n2    {}\n", "t y\n1 {}\n"],
)
def test_no_message_advises_losing_a_censored_value(value, form):
    with pytest.raises(InputError) as refusal:
        read(form.format(value))
    assert "is information" in str(refusal.value)
    assert not re.search("delet|remov|empt|blank|drop|omit", str(refusal.value), re.IGNORECASE)


@pytest.mark.parametrize("form", ["t,y,BLQ\n1,3.5,0\n2,{},1\n", "t,sign,y\n1,=,3.5\n2,<,{}\n"])
def test_a_limit_that_is_flagged_as_one_is_not_read_as_a_value(form):
    assert read(form.format(0.05)).y.readings[1, 0] in ("<LOQ", "<0.05")
    found = read(form.format("failed"), allow_failures=True)
    assert math.isnan(found.y[1]) and not found.skipped.any()


@pytest.mark.parametrize("row", ["2,0.05,1,1", "2,BLQ,1,0", "2,,0,0,below LOQ"])
def test_censoring_that_only_mdv_or_a_note_speaks_of_gets_a_warning(row):
    with pytest.warns(BedWarning, match="bias the posterior: line 3"):
        assert pairs(f"t,y,MDV,BLQ,note\n1,3.5,0,0\n{row}\n") == [(1, 3.5)]


@pytest.mark.parametrize("row", ["ca. 5,", "5 h,", "NA,", "inf,", "#REF!,", ",3.2", "10:30,"])
def test_a_slip_in_a_design_is_not_dropped_as_a_remark(row):
    with pytest.raises(InputError, match="line 3"):
        times(f"t,y\n1,\n{row}\n2,\n")


def test_a_design_of_one_column():
    assert times("```\nt\n0.5\n24\n```\nSigned on 3 May\n") == [0.5, 24]
    assert times('"t"\n"1" 0.5\n"2" 24\n') == times("     t\n1  0.5\n2 24.0\n") == [0.5, 24]
    assert times("t h\n1 200\n2 300\n") == [1, 2]
    with pytest.raises(InputError, match="decimal=','"):
        times("t\n0,5\n24\n")
    assert times("t\n0,5\n24\n", decimal=",") == [0.5, 24]
    with pytest.raises(InputError, match=r"line 3.*not a label"):
        times("drug\nAspirin\nasprin\n", DesignSpace({"drug": ["Aspirin", "none"]}))
