"""How runs share one page of metrics, and what the real promtool makes of it and of the alert rules."""

import fcntl
import os
import re
import shutil
import subprocess
import threading

import pytest

from ci_gpu.model.findings import Code, Finding, Level, Reason, Status
from ci_gpu.model.report import GpuRow, Report, Stage
from ci_gpu.report.formats import metrics
from ci_gpu.util import shared_file
from tests.sim import CHECKOUT

RULES = CHECKOUT / "docs/alerts.yml"


def page(id="0", uuid="A", pci="0000:01:00.0", reason=Reason.NONE, used=1, **how):
    gpu = GpuRow(id, "NVIDIA", "A100", uuid, pci, "580", 100, used, used, True, not reason, reason)
    lasting = {id: reason} if reason is Reason.HARDWARE else {}
    status = Status.FAILED if reason else Status.CLEAN
    return metrics.render(Report("run", "host", status, reason, 0, "", gpus=(gpu,), lasting_faults=lasting, **how))


FAULTY = page(reason=Reason.HARDWARE)
NEIGHBOUR = page("1", "B", "0000:02:00.0")
CANCELLED = (Stage("verify", 0, (Finding(Code.CANCELLED, "cancelled", Level.WARNING, ""),)),)


def promtool(*arguments, feed=""):
    program = shutil.which("promtool") or pytest.skip("promtool is not installed")
    done = subprocess.run([program, *map(str, arguments)], input=feed, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", CHECKOUT / "tests/unit/alerts_test.yml")


def test_a_shared_page_is_valid_and_has_what_the_rules_use():
    shared = metrics.merge(FAULTY, NEIGHBOUR)
    promtool("check", "metrics", feed=shared)
    assert set(re.findall(r"gpu_hygiene_\w+", RULES.read_text())) <= set(re.findall(r"(?m)^\w+", shared))


@pytest.mark.parametrize(
    ("later", "stays"),
    [
        pytest.param(NEIGHBOUR, True, id="a neighbour"),
        pytest.param(page("0", "B", "0000:02:00.0"), True, id="a neighbour's container, which counts from 0"),
        pytest.param(page(stages=CANCELLED), True, id="a cancelled run"),
        pytest.param(page(reason=Reason.BUSY, used=None), True, id="a run that could not ask the driver"),
        pytest.param(page(), False, id="the same GPU"),
        pytest.param(page("3"), False, id="the same GPU under another index"),
        pytest.param(page(uuid="New"), False, id="a new card"),
        pytest.param(page("0:1", "MIG-A"), False, id="the same card, now split"),
    ],
)
def test_a_fault_stays_until_its_own_gpu_is_fit(later, stays):
    shared = metrics.merge(FAULTY, later)
    signs = ('reason="hardware"', "\ngpu_hygiene_lasting_fault 1", "\ngpu_hygiene_fit 0")
    assert [sign in shared for sign in signs] == [stays] * 3
    series = [line.rpartition(" ")[0] for line in shared.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))


def test_mig_instances_of_one_card_are_kept_apart():
    assert 'reason="stranded"' in metrics.merge(page("0:0", "M0", reason=Reason.STRANDED), page("0:1", "M1"))


def test_a_damaged_line_costs_no_other():
    assert metrics.merge('gpu_hygiene_gpu_fit{gpu="\n\0\n' + FAULTY, NEIGHBOUR) == metrics.merge(FAULTY, NEIGHBOUR)


def test_no_update_is_lost_among_writers(tmp_path):
    def write():
        for _ in range(5):
            shared_file.update(str(tmp_path / "file"), lambda earlier: earlier + b"x")

    writers = [threading.Thread(target=write) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for writer in writers:
            step(writer)
    assert (tmp_path / "file").read_text() == "x" * 20


def test_a_lock_that_is_never_released_does_not_stop_the_update(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_file, "LOCK_TIMEOUT", 0.05)
    folder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    shared_file.update(str(tmp_path / "file"), lambda _: b"new")
    os.close(folder)
    assert (tmp_path / "file").read_text() == "new"
