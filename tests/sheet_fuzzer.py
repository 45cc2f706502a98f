"""Damaged observation files, each made from its seed alone."""

import datetime
import random
import re
from functools import cache

from sheet_files import pack, unpack, workbook

from botorch_bed.space import DesignSpace

SPACES = [
    DesignSpace({"t": (0, 24)}),
    DesignSpace({"t": (0, 24), "drug": ["A", "low dose", "0.50"]}),
]
TABLES = [
    "id,t,drug,y,z,note|1,0.5,A,3.25,1,ok|2,4,low dose,,NA,|3,24,0.50,0.8,2,5 µg",
    "Study 7||T (h),Drug,y [mg/L],z|h,,mg/L,-|1,A,3.1,5|1,A,3.3,7|Mean,,3.2,6|SD,,0.14,1.4",
    "C,ID,T,DRUG,AMT,Y,Z,EVID,MDV|.,1,0,A,9,0,0,1,1|C,1,1,A,.,2,2,0,0|.,2,2,A,.,1.5,3,0,0",
    "TABLE NO.  1|ID,t,drug,y,y,z,MDV|1E+00,5.0E-01,A,3.2E+00,3.2E+00,1,0|1E+00,2,A,0,0,0,1",
    "t,drug,y,z|1,0.5,A,3.2,TRUE|2,4,A,NA,FALSE|3,24,A,0.8,TRUE",
    "rep,t,unit,drug,y,z|1,1,h,A,3.5,7%|2,1,h,A,4.5,9%|Avg,1,h,A,4,8%|1,2,h,A,failed,1%",
]
NAMES = "t y z drug T Y MDV EVID AMT ID C CMT BLQ unit note Mean SD n N Total min 25% CV% x\u0304"
SIGNS = "NA NaN #N/A #DIV/0! . - <LOQ < OVER failed TRUE inf 1e999 1e-999 1e308 -1e308 0 -0"
NUMBERS = "1,234 1.234 1.234,5 1'000 0,5 1e+ ,5 5. 5% 1e308% 3mg h (h) [] () y() =A1 12:30 ' # ²"
WORDS = [
    *f"{NAMES} {SIGNS} {NUMBERS} ---".split(),
    *["", " ", '"', '""', "\n", "\r", "\t", "\0", "\ufeff", "\u00a0", "\u2028", "\u0663", "\uff15"],
    *[
        "9" * 400,
        "0." + "0" * 400 + "1",
        "a " * 200,
        "TABLE NO. 2",
        "t (min)",
        "1 000",
        "Mean ± SD",
    ],
]
VALUES = [0, -1, 1.234, 1e308, 5e-324, True, "=SUM(D2:D3)", "=B2", datetime.time(1, 2), "#REF!"]
FORMATS = ["0%", '"<"0', "yyyy-mm-dd", "[h]:mm", "@", "0.0E+00"]
XML = [
    *b"0 1 -1 99999 1048577 1e999 nan A1 B2 XFD3 ZZZZ1 A0 A1:B9 B2:B1048576 A:A 3:4".split(),
    *b"s str n b d e inlineStr hidden true &amp; < xl/styles.xml".split(),
    b"",
]
ELEMENTS = [
    b"<f>SUM(D2:D3)</f>",
    b"<f/>",
    b"<v>1</v>",
    b"<c/>",
    b'<c r="D9"><v>2</v></c>',
    b'<row hidden="1"><c><v>1</v></c></row>',
    b'<mergeCells><mergeCell ref="B2:B4"/></mergeCells>',
]
ENCODINGS = ["utf-8"] * 6 + ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "cp932"]
OPTIONS = {
    "decimal": [".", ","],
    "encoding": ["utf-8", "utf-16", "cp1251", "utf-7", "hex"],
    "percent": ["fraction", "number"],
    "row_names": [True, False],
    "sheet": ["Data", "Other"],
    "summary_rows": [[], [3], [2, 4]],
    "columns": [{"t": "id"}, {"t": "T (h)"}],
}


def fuzzed(seed):
    """The bytes of a file, a space and the options to read it with. One in five is a workbook."""
    rng = random.Random(seed)
    content = _workbook(rng) if seed % 5 == 0 else _text(rng)
    if rng.random() < 0.25:
        content = _damage_bytes(content, rng)
    options = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.08}
    return content, rng.choice(SPACES), options


def _rows(rng):
    rows = [line.split(",") for line in rng.choice(TABLES).split("|")]
    for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
        row, other = rng.choice(rows), rng.choice(rows)
        j = rng.randrange(len(row) + 1)
        match rng.randrange(8):
            case 0 | 1:
                row[j : j + 1] = [rng.choice(WORDS)]
            case 2:
                row.insert(j, rng.choice(WORDS))
            case 3:
                del row[j : j + rng.choice([1, 9])]
            case 4:
                rows.insert(rng.randrange(len(rows) + 1), rng.choice([list(other), []]))
            case 5:
                row[:], other[:] = list(other), list(row)
            case 6:
                row[j : j + 1] = ["".join(row[j : j + 1]) + rng.choice(WORDS)]
            case 7:
                word = rng.choice([[], [rng.choice(WORDS)]])
                for cells in rows:
                    cells[j : j + rng.randrange(2)] = word
    return rows


def _text(rng):
    form = rng.choice(["{}", "{}", '"{}"', "{:>11}", "{:<11}"])
    separator, end = rng.choice(",,,;\t|   "), rng.choice(["\n", "\n", "\r\n", "\r"])
    text = end.join(separator.join(map(form.format, row)) for row in _rows(rng))
    if rng.random() < 0.1:
        text = text.replace(".", ",")
    return text.encode(rng.choice(ENCODINGS), "replace")


@cache
def _parts(number):
    """A few hundred workbooks are written, and then damaged in their XML, which is quicker."""
    rng = random.Random(number)

    def stored(cell):
        if rng.random() < 0.01:
            return rng.choice(VALUES)
        return float(cell) if re.fullmatch(r"[0-9]\.?[0-9]{0,3}", cell) else cell.replace("\0", "")

    def edit(sheet):
        sheet.cell(rng.randint(1, 8), rng.randint(1, 8)).number_format = rng.choice(FORMATS)
        sheet.row_dimensions[rng.randint(1, 20)].hidden = True

    rows = [list(map(stored, row)) for row in _rows(rng)]
    parts = unpack(workbook(rows, edit, Other=rng.choice([rows, *[[], [["Notes"]]] * 4])))
    # It holds the time of writing.
    del parts["docProps/core.xml"]
    return parts


def _workbook(rng):
    parts = dict(_parts(rng.randrange(500)))
    for _ in range(rng.choice([0, 0, 1, 1, 2, 4])):
        name = rng.choice([*parts, *["xl/worksheets/sheet1.xml"] * 12])
        part = parts.pop(name, b"")
        pattern, replacements = rng.choice(
            [
                (rb'(?<==")[^"]*', XML),
                (rb"(?<=>)[^<]+", XML + [word.encode() for word in WORDS]),
                (rb"<(c|v|row)\b.*?</\1>", [b"", *ELEMENTS]),
                (rb"(?=<v>|<c |</row>|</sheetData>|<pageMargins)", ELEMENTS),
            ]
        )
        if matches := list(re.finditer(pattern, part)):
            start, end = rng.choice(matches).span()
            parts[name] = part[:start] + rng.choice(replacements) + part[end:]
        elif rng.random() < 0.7:
            parts[name] = _damage_bytes(part, rng)
    return pack(parts)


def _damage_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 10])):
        i, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 30])
        match rng.randrange(5):
            case 0 | 1:
                content[i : i + size] = rng.randbytes(size)
            case 2:
                del content[i : i + size]
            case 3:
                content[i:i] = content[max(0, i - size) : i] * rng.choice([1, 50])
            case 4:
                del content[i:]
    return bytes(content)
