"""--expect and --unfit-exit, from the command line and from Python."""

import json
import shlex
import sys

import pytest

from tests.e2e.checks import NO_WAIT, REPORTS, alerts, assert_fit, assert_unfit, junit_failures
from tests.sim import CHECKOUT
from tests.sim.fuse import dead_mount, why_no_fuse
from tests.sim.nvidia import GPU_IS_LOST, VERSION


def test_an_unmet_expectation_fails_the_job_and_is_no_lasting_fault(node, gpu, runner):
    job = runner.job()
    assert_fit(job.tool("run", env={"GPU_HYGIENE_EXPECT": "Driver >= 570\ngpus==1, model=a100, disk-free>1KiB"}))
    step = job.tool(f"run --expect 'driver>=590' --expect gpus=2 --on-unhealthy 'touch $OUT/ran' --burn 1 {REPORTS}")
    assert_unfit(step)
    assert [words for words in (f"the driver is {VERSION}", "it has 1 GPU") if words not in alerts(step)] == []
    report = json.loads((step.out / "report.json").read_text())
    assert (report["lasting_faults"], report["burns"], (step.out / "ran").exists()) == ({}, [], False)
    assert report["headline"].startswith("The machine does not meet driver>=590, gpus=2.")
    assert_fit(job.tool("clean --after-job --expect gpus=2"))


def test_a_dropped_gpu_need_not_meet_it(node, runner):
    node.nvidia(2)[1].fail(GPU_IS_LOST)
    assert_fit(runner.job().tool("preflight --min-gpus 1 --expect 'model=A100, driver>=570'"), "degraded")


def test_a_machine_with_no_gpu_has_no_driver_to_meet_it(runner):
    step = runner.job().tool("preflight --if-no-gpu skip --expect 'driver<999'")
    assert_unfit(step)
    assert "there is no GPU" in alerts(step)


def test_disk_free_is_of_the_working_folder(node, gpu, runner):
    job = runner.job()
    node.init.mount("small", job.children_cwd, "tmpfs", options="size=8m")
    assert_fit(job.tool("preflight --expect 'disk-free>=7MiB, disk-free>=90%'"))
    assert f"{job.children_cwd} has 8 MiB free" in alerts(job.tool("preflight --expect 'disk-free>=9MiB'"))


@pytest.mark.skipif(bool(why_no_fuse()), reason=str(why_no_fuse()))
def test_a_dead_mount_fails_the_gate_and_hangs_nothing(node, gpu, runner):
    job = runner.job()
    with dead_mount(node, job.children_cwd):
        step = job.tool("preflight --expect 'disk-free>=1'")
    assert_unfit(step)
    assert "disk gave no answer" in alerts(step)


def test_unfit_exit_changes_nothing_but_the_status_of_a_failure(gpu, runner):
    job = runner.job()
    assert_fit(job.tool("run --unfit-exit 75"))
    gpu.leak()
    step = job.tool(f"run --unfit-exit 75 {NO_WAIT} {REPORTS}")
    assert (step.code, bool(step.annotations("error")), bool(junit_failures(step))) == (75, True, True)
    assert [job.tool(f"{words} --unfit-exit 75").code for words in ("status", "preflight --warn-only")] == [0, 0]
    program = "import ci_gpu; exit(ci_gpu.preflight(unfit_exit=75, expect=['gpus=1', 'driver>1']).exit_status)"
    assert job.step(shlex.join([sys.executable, "-c", program]), env={"PYTHONPATH": str(CHECKOUT)}).code == 75


def test_a_job_does_not_wait_for_a_busy_gpu_that_it_would_then_refuse(node, gpu, runner):
    node.runner("runner-b").job().start("python3 train.py").use(gpu)
    step = runner.job().tool("run --wait-busy 1h --expect 'driver>=999'")
    assert step.code == 1
    assert f"the driver is {VERSION}" in alerts(step)
