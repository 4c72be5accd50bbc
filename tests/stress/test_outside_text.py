"""The readers of --expect, --since, a workflow's masks, shared metrics, the tally, failed probes and py-spy."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from ci_gpu.config import expectations, history
from ci_gpu.dump import py_spy
from ci_gpu.dump.records import Detail, Missing
from ci_gpu.host import job_env
from ci_gpu.host.clock import boot_id
from ci_gpu.report.formats import metrics
from ci_gpu.runner import job_mask
from ci_gpu.state import failed_probes, shared
from ci_gpu.state.history import Tally
from tests.stress.inputs import damaged, made_of, seeded
from tests.stress.test_stored_state import files
from tests.unit.test_expectations import H100, holds
from tests.unit.test_job_mask import CUDA, env
from tests.unit.test_metrics import FAULTY, NEIGHBOUR

quick = settings(seeded, max_examples=100)
entries = st.tuples(
    st.sampled_from(["driver", "GPUs", "model", "disk free", ""]),
    st.sampled_from(["=", " == ", "!=", ">=", "<", "≤"]),
    made_of("570", ".86", ".x", "8", "H100", "|", "GiB", "%", "e9", "'", most=3),
).map("".join)
FRAME = {"name": "secret", "filename": "/srv/secret/a.py", "short_filename": "secret/a.py", "line": 7}


@seeded
@given(st.lists(entries, min_size=1, max_size=2).map(",".join))
def test_an_expectation_is_refused_or_can_be_compared_and_written_again(text):
    try:
        found = expectations.parse(text)
    except ValueError:
        return
    again = ",".join(map(str, found))
    assert (expectations.parse(again), holds(again, H100)) == (found, holds(text, H100))


@quick
@given(made_of("2026-03-31", "0001-01-01", "9999-12-31", "T23:59", "Z", " UTC", "+23:59", "7", "d", "w", "ago", most=4))
def test_since_is_refused_or_is_a_time(text):
    with suppress(ValueError):
        assert 0 <= history.moment(text) < 1 << 38


@seeded
@given(st.sampled_from(["1", {"type": 0, "lit": "1"}, {"type": 6, "num": 1}]).map(env).flatmap(damaged))
def test_a_damaged_env_gives_text_or_is_unknown(message):
    with suppress(ValueError):
        found = job_env.declared(json.dumps(message), [CUDA])
        assert found.keys() <= {CUDA}
        assert all(isinstance(value, str) for value in found.values())


@quick
@given(made_of(f"{CUDA}=9\n", f"{CUDA}<<", "A<<B\n", "B\n", "="), st.sampled_from([f"{CUDA}=3", f"{CUDA}<<E\n3\nE"]))
def test_no_other_exported_value_is_taken_for_a_mask(value, ours):
    assert job_mask._exported(f"{ours}\nNOTE<<THE END\n{value}\nTHE END\n") == {CUDA: "3"}


@seeded
@given(
    st.sampled_from(["gpu_fit", "gpu_lasting_fault", "runs_total"]),
    made_of('gpu="7"', 'user="a"', ",", '"', "\\", "=", 'a.b="c"', '"a b"="c"', '__name__="x"', most=3),
    made_of("1", " 5", " # ", most=2),
)
@example("gpu_fit", '__name__="x"', "1")
@example("gpu_fit", '"a b"="c",a_b="d"', "1")
def test_no_line_in_shared_metrics_spoils_the_page(name, labels, value):
    lines = (f'{metrics.PREFIX}{name}{{gpu="8"{more}}} {end}\n' for more, end in ((f",{labels}", 1), ("", value)))
    earlier = ("".join(lines) + FAULTY).encode(errors="replace").decode()
    page = metrics.merge(earlier, NEIGHBOUR) + metrics.counters(earlier, "ci", {"runs": 1})
    samples = [each for family in text_string_to_metric_families(page) for each in family.samples]
    assert [each.value for each in samples if each.name == f"{metrics.PREFIX}lasting_fault"] == [1]
    # An exporter that meets any other name refuses the whole file.
    assert all(re.fullmatch(r"[a-z]\w*", label, re.ASCII) for each in samples for label in each.labels)


@quick
@given(st.sampled_from(["total", "open"]), *[made_of("7", "\t", ".", "x", most=2)] * 3)
@example("open", "9" * 400, "7", "probe")
def test_no_line_of_the_tally_costs_another_or_stops_a_run(kind, when, number, rest):
    tally = Tally(f"1\t{kind}\t{when}\tx\t{number}\t{rest}\t.\n1\ttotal\t0\truns\t5\t.\n".encode(errors="replace"))
    assert Tally(tally.encode()).totals["runs"] == 5
    assert all(abs(time.time() - recorded) < 1e15 for recorded, _, _ in tally.open_faults.values())


@quick
@given(files({"format": 1, "boot": boot_id(), "uuid": "A", "when": 1.0, "failed": True}))
def test_no_record_of_a_probe_outweighs_a_later_one(content):
    with TemporaryDirectory() as folder, shared.moved_to(folder):
        Path(folder, "probe-A-other").write_bytes(content)
        failed_probes.record({"A": False, "B": True})
        assert failed_probes.read() & {"A", "B"} == {"B"}


@quick
@given(files([{"thread_name": "MainThread", "os_thread_id": 7, "owns_gil": True, "frames": [FRAME]}]))
def test_any_answer_of_py_spy_gives_frames_that_name_no_repository(answer):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(py_spy.subprocess, "run", lambda argv, **_: CompletedProcess(argv, 0, answer, b""))
        found = py_spy.stacks("py-spy", 1, Detail.PUBLIC)
    assert found is Missing.FAILED or "secret" not in repr(found)
