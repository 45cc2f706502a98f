"""All that is saved is versioned, and refused, in one way."""

import sqlite3
from contextlib import closing

import pytest
from models import line_model

from botorch_bed import InputError
from botorch_bed.core.envelope import Envelope
from botorch_bed.models.simulators import Runner

ENVELOPE = Envelope(2, "Restore it.", key="v")


def test_it_reads_what_it_wrote_and_what_came_before():
    assert ENVELOPE.encode({"a": 1}, indent=None) == b'{"v": 2, "a": 1}'
    for version, saved in [(2, ENVELOPE.encode({"a": 1})), (1, {"v": 1, "a": 1})]:
        with ENVELOPE.opened(saved, "It") as found:
            assert found == (version, {"a": 1})


@pytest.mark.parametrize(
    "saved", [b"{", b"[]", b"7", b"\xff", b'{"v": 0, "a": 1}', b'{"v": "2", "a": 1}', b'{"v": 2}']
)
def test_damage_is_named_with_its_fix(saved):
    message = r"^It is damaged.*Restore it\.$"
    with pytest.raises(InputError, match=message), ENVELOPE.opened(saved, "It") as (_, content):
        content["a"]


def test_a_newer_part_is_not_taken_for_damage_to_the_whole():
    with (
        pytest.raises(InputError, match=r"^The part is too new.*version 3.*Upgrade"),
        ENVELOPE.opened({"v": 2, "part": {"v": 3}}, "The whole") as (_, content),
        ENVELOPE.opened(content["part"], "The part"),
    ):
        pass


@pytest.mark.parametrize(("version", "message"), [("3", "Upgrade"), ("null", "damaged")])
def test_a_cache_of_an_unknown_version_is_refused(version, message, tmp_path):
    Runner(line_model().simulator, 1, cache=tmp_path)
    with closing(sqlite3.connect(tmp_path / "simulations.sqlite")) as database, database:
        database.execute("UPDATE facts SET value = ? WHERE name = 'format'", (version,))
    with pytest.raises(InputError, match=message):
        Runner(line_model().simulator, 1, cache=tmp_path)
