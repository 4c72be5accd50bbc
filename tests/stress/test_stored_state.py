"""The readers of the kernel log's incidents, the notes, the announced faults and the reset records."""

import json
import math
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.gate import aftermath
from ci_gpu.host.clock import boot_id
from ci_gpu.model.gpu import AMD, NVIDIA, Gpu
from ci_gpu.model.incident import LogLine
from ci_gpu.model.process import Process
from ci_gpu.pipeline.stranded import Stranded
from ci_gpu.state import private, resets, shared
from ci_gpu.state.announced import Announced
from ci_gpu.state.job_start import GpuAtStart, JobNote, JobStart
from ci_gpu.vendors import kernel_log, vendor_of
from tests.stress.inputs import damaged, made_of, seeded

quick = settings(seeded, max_examples=80)
XID, AMDGPU = "NVRM: Xid (PCI:0000:08:00): ", "amdgpu 0000:08:00.0: amdgpu: "
tails = made_of(
    *("31", "45", "154", ", pid=", ", name=", r"\xe8", "caused by previous Xid ", "page fault", " Process ", " pid "),
    *("GPU reset begin", "GPU reset(1) succeeded", XID, AMDGPU),
)
START = JobStart(1.0, ("0",), True, {"0": GpuAtStart(True, {"uncorrected": 2})}, 1.0, ("ecc",))


def files(document):
    """What a file may hold in place of this document: a part, another value in one place, or any bytes."""
    whole = json.dumps(document).encode()
    parts = st.integers(0, len(whole)).map(lambda size: whole[:size])
    changed = damaged(document).map(lambda each: json.dumps(each).encode())
    return st.one_of(changed, changed, changed, parts, st.binary(), st.just(b"[" * 100_000))


def note(facts, version=1):
    return {"format": version, "boot": boot_id(), "facts": facts}


def plant(home, name, content):
    path = Path(f"{home}/gpu-hygiene/{name}-{os.uname().nodename}.json")
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    return {"XDG_STATE_HOME": home}


@quick
@given(st.lists(st.tuples(st.sampled_from([XID, AMDGPU]), tails).map("".join), max_size=4))
def test_no_text_in_one_cards_lines_blames_another(texts):
    lines = [LogLine(0, text) for text in texts]
    for vendor in (NVIDIA, AMD):
        ours, other = Gpu(vendor, 0, "0000:08:00.0"), Gpu(vendor, 1, "0000:09:00.0")
        assert all(each.gpu == "0" and len(each.process) <= 64 for each in vendor_of(ours).logged(ours, lines))
        assert not list(vendor_of(other).logged(other, lines))


@quick
@given(st.text(st.characters(exclude_categories=["C"]), max_size=4), made_of(" UID:", ")", " (", "total-vm"))
def test_the_name_of_what_the_oom_killer_ended_comes_back(name, rest):
    escaped = "".join(chr(byte) if byte < 128 and chr(byte) != ")" else rf"\x{byte:02x}" for byte in name.encode())
    table = SimpleNamespace(me=Process(1, 0, 0, ""), visibility=SimpleNamespace(contained=True))
    assessment = SimpleNamespace(table=table, ownership=SimpleNamespace(context=SimpleNamespace(jobs=None)))
    assessment.ownership.context.jobs = SimpleNamespace(running=[])
    line = LogLine(0, f"Out of memory: Killed process 7 ({escaped}) {rest}")
    assert [(each.pid, each.process) for each in aftermath.killed_for_memory([line], assessment)] == [
        (7, name.replace(")", r"\x29"))
    ]


@quick
@given(made_of("4,", "12,", "1,", ",-;", ";", XID, "\n SUBSYSTEM=pci", most=12))
def test_no_damaged_record_hides_the_next_or_moves_the_mark(text):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "kmsg").write_bytes(os.fsencode(f"{text}\n4,9,5000000,-;last\n DEVICE=+pci\n"))
        patch.setattr(kernel_log, "FILE", f"{folder}/kmsg")
        log = kernel_log._Log()
        log.catch_up()
        os.close(log._file)
        assert (kernel_log.lines_since(1)[0][-1], log.mark.when) == ((5, "last"), 5)


@quick
@given(files(note({"job": "7", **json.loads(json.dumps(START._asdict()))})))
def test_a_jobs_note_is_sound_or_ignored_and_can_be_replaced(content):
    with TemporaryDirectory() as home:
        stored = JobNote("7", plant(home, "jobs/7", content))
        if start := stored.read():
            assert math.isfinite(start.logged)
            assert start.when <= time.monotonic()
            assert all(0 <= count < 1 << 64 for gpu in start.gpus.values() for count in gpu.counters.values())
        stored.write(START)
        assert stored.read() == START


def test_a_newer_versions_note_is_ignored(tmp_path):
    environ = plant(str(tmp_path), "any", json.dumps(note({"a": 1}, version=2)).encode())
    assert [private.Note("any", version, environ).read() for version in (1, 2)] == [{}, {"a": 1}]


@quick
@given(files(note({"bus 0": {"bytes": 1 << 30, "watched": -1}})))
def test_no_damage_says_that_other_memory_was_there(content):
    with TemporaryDirectory() as home:
        session = SimpleNamespace(
            environ=plant(home, "stranded", content), settings=SimpleNamespace(keeps_state=True, release_timeout=120)
        )
        stranded, status = Stranded(session), SimpleNamespace(gpu=Gpu(NVIDIA, 0, "bus"), loose=2 << 30)
        assert (stranded.was_there(status), stranded.was_waited_out(status)) == (False, False)


@quick
@given(files({"format": 1, "faults": {"0": "hardware"}, "failed_jobs": {"1": ["a", "b"]}}))
def test_damaged_announcements_invent_no_failed_jobs_and_can_be_replaced(content):
    with TemporaryDirectory() as home:
        first, second = (Announced("url", "host", {"XDG_STATE_HOME": home}) for _ in range(2))
        os.mkdir(f"{home}/gpu-hygiene")
        Path(first._paths[0]).write_bytes(content)
        with first.loaded():
            assert all(len(jobs) <= 2 for jobs in first.failed_jobs.values())
            assert first.update({"5": "driver"}, {})
        with second.loaded():
            assert (second.faults, second.failed_jobs) == ({"5": "driver"}, {})


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's records are believed")
@quick
@given(files({"format": 1, "boot": boot_id(), "tried": 1.0, "succeeded": 2.0, "logged": 2.0}))
def test_no_reset_record_hides_later_xids_or_holds_off_resets_for_good(content):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "FOLDER", folder)
        Path(folder, "reset-bus").write_bytes(content)
        assert all(when <= 2 for when in resets.last("bus"))
        resets.record("bus", True, 3.0)
        assert resets.last("bus").logged == 3
