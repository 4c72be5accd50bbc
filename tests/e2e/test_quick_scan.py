"""A scan passes over bystanders' open files, but only while no verdict can rest on them."""

import json

from tests.e2e.checks import NO_WAIT, assert_ended, assert_fit, assert_unfit
from tests.sim import CI, ROOT, until
from tests.sim.amd import RADEON


def pids(step):
    return [row["pid"] for row in json.loads((step.out / "r.json").read_text())["processes"]]


def test_a_bystander_is_read_only_when_memory_is_unexplained_or_for_status(node, gpus, runner):
    bystander = node.service("inference", uid=CI).open(*gpus[0].device_files).map(*gpus[0].device_files)
    assert_fit(step := runner.job().tool("run --json $OUT/r.json"))
    assert pids(step) == []
    assert pids(runner.job().tool("status --json $OUT/r.json")) == [bystander.pid]
    gpus[0].leak()
    assert_unfit(step := runner.job().tool(f"run {NO_WAIT} --json $OUT/r.json"), "busy")
    assert pids(step) == [bystander.pid]


def test_memory_that_outlives_a_leftover_is_not_called_stranded_after_a_quick_scan(node, gpu, runner):
    leftover = runner.leftover(gpu).catch_term()
    node.service("inference", uid=CI).open(*gpu.device_files).map(*gpu.device_files)
    step = runner.job().begin(f"gpu-hygiene run {NO_WAIT}")
    until(lambda: leftover.terms, "SIGTERM")
    gpu.leak()
    leftover.exit()
    assert_unfit(step.wait(), "busy")


def test_a_leftover_with_no_memory_is_found_even_after_its_runner_has_gone(node, gpus, runner):
    job = (gone := node.runner("gone")).job()
    leftover = job.start("python3 starting.py").open(*gpus[0].device_files)
    job.exit()
    gone.stop()
    assert_ended(runner.job().tool("run"), leftover)


def test_an_mps_client_is_seen_although_its_memory_is_booked_to_the_server(node, gpu, runner):
    node.service("nvidia-cuda-mps-server", uid=CI).use(gpu, 40_000)
    node.service("inference", uid=CI).open(*gpu.device_files).map(*gpu.device_files)
    (job := runner.job()).start("python3 test.py").use(gpu, 10)
    assert_unfit(job.tool(f"run {NO_WAIT}"), "busy")


def test_a_small_desktop_does_not_tip_a_gpu_over_the_limit(node):
    [gpu] = node.amd([RADEON])
    gpu.draw(node.service("gnome-shell"), 250)
    node.service("transcoder").use(gpu, 300)
    assert_fit(node.runner(uid=ROOT).job().tool(f"run {NO_WAIT}"))


def test_a_leftover_is_found_beside_a_namesake_that_has_moved_to_another_cgroup(gpus, runner):
    job = runner.job()
    moved = [job.start("python3 server.py", cgroup="system.slice/run-1.scope")]
    leftover = job.start("python3 starting.py").open(*gpus[0].device_files)
    moved.append(job.start("python3 server.py", cgroup="system.slice/run-2.scope"))
    job.exit()
    assert_ended(runner.job().tool("run"), leftover)
    assert all(each.alive for each in moved)


def test_what_a_job_left_beside_us_is_found_where_no_agent_runs(gpus, runner):
    step = runner.job().start("bash", cgroup="system.slice/run-1.scope", session=True)
    shell = step.start("sh")
    leftover = shell.start("python3 starting.py").open(*gpus[0].device_files)
    shell.exit()
    assert_ended(step.tool("clean --after-job"), leftover)


def test_memory_that_appears_before_a_second_scan_is_not_called_stranded(node, gpu, runner):
    probe = node.service("hygiene-probe", uid=CI).use(gpu, 400)
    node.service("inference", uid=CI).open(*gpu.device_files).map(*gpu.device_files)
    step = runner.job().begin("gpu-hygiene preflight --driver-timeout 60")
    until(lambda: "another run's probe" in step.log, "the wait")
    gpu.leak()
    probe.exit()
    assert_unfit(step.wait(), "busy")
