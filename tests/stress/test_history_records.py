"""The parser of the history's records, on what runs write and on what is left of it."""

import json

from hypothesis import given
from hypothesis import strategies as st

from ci_gpu.model.history import Query
from ci_gpu.model.report import sanitised
from ci_gpu.report import history
from ci_gpu.report.formats import history as formats
from ci_gpu.state import records
from ci_gpu.state.history import Tally
from ci_gpu.util.sanitise import sanitise
from tests.stress.inputs import made_of, seeded

words = made_of("\t.\n", "1\trun\t", " / ", "::", "##[", "failed", ".", most=3)


@st.composite
def record(draw):
    kind = draw(st.sampled_from(list(records.FIELDS)))
    fields = [draw(st.integers(0, 10**14 - 1) if "0-9" in each else words) for each in records.FIELDS[kind]]
    return kind, draw(st.integers(0, 10**10 - 1)), *fields


def parsed(content):
    found = records.Records()
    found.parse(content)
    return found


@seeded
@given(st.lists(record(), max_size=4))
def test_what_is_written_is_read_whatever_the_names(written):
    found = parsed("".join(records.line(*each) for each in written).encode())
    expected = {kind: [] for kind in records.FIELDS}
    for kind, *fields in written:
        expected[kind].append(tuple(sanitise(str(each)[: records.MOST_CHARACTERS]) for each in fields))
    assert (found.of, found.damaged, found.newer) == (expected, 0, 0)


@seeded
@given(
    record(), record(), st.integers(0, 500), st.integers(0, 9), st.binary(max_size=3) | words.map(ascii).map(str.encode)
)
def test_damage_costs_only_its_own_line(sound, other, start, length, junk):
    good, line = records.line(*sound).encode(), records.line(*other).encode()
    start %= len(line)
    content = b"\n".join((good, line[:start] + junk + line[start + length :], good))
    found = parsed(content)
    assert found.of[sound[0]].count(parsed(good).of[sound[0]][0]) >= 2
    lines = sum(map(bool, content.split(b"\n")))
    assert sum(map(len, found.of.values())) + found.damaged + found.newer == lines
    assert all(value >= 0 for value in Tally(content).totals.values())
    summary = sanitised(history.summarise("gpu01", found, Query(0, False)))
    assert all(each.isprintable() for each in formats.lines(summary, "gpu01", 1_800_000_000))
    assert json.loads(formats.as_json(summary))["damaged_lines"] == found.damaged
