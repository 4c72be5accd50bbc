"""`status` tells a host that is at work from one that has failed."""

import pytest

from tests.sim import ROOT


def last_word(step):
    return step.log.splitlines()[-1].split()[0]


@pytest.fixture
def at_work(node, gpus):
    node.runner("runner-b").job().start("pytest").use(gpus[0])


def test_a_working_host_is_busy_and_only_a_gate_fails(node, gpus, runner, at_work):
    node.login().start("python3 thesis.py").use(gpus[1])
    job = runner.job()
    step = job.tool("status")
    assert (last_word(step), step.outputs["status"], step.outputs["reason"]) == ("BUSY", "failed", "busy")
    assert step.summary.splitlines()[0].endswith("GPU hygiene: busy")
    assert last_word(job.tool("preflight")) == "FAILED"


@pytest.mark.parametrize("trouble", ["leftover", "stranded"])
def test_work_hides_no_trouble(node, gpus, runner, at_work, trouble):
    runner.leftover(gpus[1]) if trouble == "leftover" else gpus[1].leak()
    assert last_word(node.login(ROOT).tool("status")) == "FAILED"
