"""Whatever a file holds, it is read or gets a `BedError`.

FUZZED_FILES=200000 pytest -s tests/test_sheets_fuzzed.py    # all of them, not just the first
"""

import os
from collections import Counter

import pytest
from sheet_fuzzer import fuzzed

from botorch_bed.core.errors import BedError
from botorch_bed.sheets import read_design, read_observations

NUM_FILES = int(os.environ.get("FUZZED_FILES", "1000"))


def check(path, seed, space, options):
    if seed % 3 == 0:
        design = read_design(path, space, **options)
    else:
        outcomes, can_fail = ["y", "z"][: seed % 3], seed % 2 == 0
        found = read_observations(path, space, outcomes, allow_failures=can_fail, **options)
        design = found.design
        assert found.y.shape == found.skipped.shape == (len(design), len(outcomes))
        assert found.y[found.skipped].isnan().all() and not found.skipped.all(1).any()
        assert found.y[~found.skipped & ~(can_fail & found.y.isnan())].isfinite().all()
        assert str(found.reading).encode().startswith(b"Read as")
    assert len(design) > 0 and design.shape[1] == space.dim and design.isfinite().all()


@pytest.mark.filterwarnings("ignore::botorch_bed.core.errors.BedWarning", "error::RuntimeWarning")
def test_a_damaged_file_is_read_or_refused(tmp_path):
    path, counts = tmp_path / "lab.csv", Counter()
    for seed in range(NUM_FILES):
        content, space, options = fuzzed(seed)
        path.write_bytes(content)
        kind = "workbook" if content.startswith(b"PK") else "text"
        try:
            check(path, seed, space, options)
            counts[kind, "read"] += 1
        except BedError as error:
            assert str(path) in str(error), f"seed {seed}"
            counts[kind, "refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {content[:500]!r}, {options}")
            raise
    print(dict(counts))
    # A fuzzer whose files all fail at the door would test nothing.
    assert len(counts) == 4 and min(counts.values()) > NUM_FILES / 50
