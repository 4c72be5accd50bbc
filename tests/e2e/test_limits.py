"""A user who can start no more processes or threads, and a host with no temporary folder."""

import os

import pytest

from tests.e2e.checks import alerts, assert_ended, assert_unfit
from tests.sim import ROOT

LIMIT = 20
USER = 100_000 + os.getpid()  # the kernel counts a user's processes across the whole machine


@pytest.fixture
def runner(node):
    return node.runner(uid=USER)


def limited(job, arguments, limit=LIMIT, **how):
    return job.step(f"exec prlimit --nproc={limit} gpu-hygiene {arguments}", **how)


def fill(process):
    for _ in range(LIMIT):
        process.thread()
    return process


def test_a_leftover_that_fills_the_limit_is_ended_and_the_run_goes_on_as_usual(node, gpus, runner):
    elsewhere, leftover = runner.leftover(gpus[1]), fill(runner.leftover(gpus[0]))
    persons = node.login(USER).start("python3 thesis.py").use(gpus[0], 10)
    step = limited(runner.job(), "run --devices 0")
    assert_ended(step, leftover)
    assert (persons.alive, elsewhere.alive, alerts(step)) == (True, True, "")
    assert "process limit" not in step.log


def test_split_gpus_are_judged_once_the_driver_can_be_asked(gpu, runner):
    leftover = fill(runner.leftover(gpu.split(2)[0], 1000))
    assert_ended(limited(runner.job(), "run"), leftover)


def test_with_no_room_at_all_a_leftover_still_goes_but_no_gpu_passes(node, gpu, runner):
    leftover = runner.leftover(gpu)
    step = limited(runner.job(), "run --json $OUT/report.json", limit=1)
    assert_unfit(step, "busy")
    assert (leftover.alive, "process limit" in alerts(step)) == (False, True)
    assert '"lasting_faults": {}' in (step.out / "report.json").read_text()


def test_status_at_the_limit_does_not_call_an_unjudged_gpu_busy(gpu, runner):
    assert limited(runner.job(), "status", limit=1).log.splitlines()[-1].startswith("FAILED")


@pytest.mark.parametrize("spare", [1, 2, 3])
def test_a_little_room_is_enough(node, gpu, runner, spare):
    leftover, job = runner.leftover(gpu), runner.job()
    in_use = sum(each.alive and each.uid == USER for each in node.processes) + 1  # with the tool itself
    assert_ended(limited(job, "run", limit=in_use + spare), leftover)


def test_a_wedged_process_and_a_hung_driver_hang_nothing_at_the_limit(node, gpu, runner):
    node.login(USER).start("python3 stuck.py").wedge()
    node.driver.wedge("Init_v2", "InitWithFlags")
    leftover = fill(runner.leftover(gpu))
    assert_unfit(limited(runner.job(), "run --driver-timeout 0.5"), "driver")
    assert not leftover.alive


def test_a_program_runs_with_no_writable_temporary_folder(node, gpu, runner):
    gpu.leak()
    folders = "/tmp /var/tmp /dev/shm"
    script = f"for each in {folders}; do mount --rbind $each $each; mount -o remount,bind,ro $each; done"
    assert node.login(ROOT).step(script).code == 0
    step = runner.job().tool("run --release-timeout 0 --on-unhealthy 'touch $OUT/ran'", cwd="/")
    assert_unfit(step, "stranded")
    assert (step.out / "ran").exists()


def test_a_job_that_is_masked_to_a_mig_instance_loses_its_leftover(gpu, runner):
    instance = gpu.split(2)[0]
    leftover = fill(runner.leftover(instance, 1000))
    assert_ended(limited(runner.job(env={"CUDA_VISIBLE_DEVICES": instance.uuid}), "run"), leftover)


def test_a_running_jobs_process_that_fills_the_limit_is_spared_under_any_scope(node, gpu, runner):
    wanted = fill(node.runner("runner-b", uid=USER).job().start("pytest").use(gpu))
    assert_unfit(limited(runner.job(), "run --scope all"), "busy")
    assert wanted.alive


def test_the_files_of_a_wedged_process_are_not_read_without_a_thread(gpu, runner):
    runner.leftover(gpu).wedge()
    assert "train.py" not in limited(runner.job(), "status", limit=1).log
    assert "train.py" in runner.job().tool("status").log
