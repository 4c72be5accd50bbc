"""A scan passes over bystanders' open files, but only while no verdict can rest on them."""

import json

from tests.e2e.checks import NO_WAIT, assert_ended, assert_fit, assert_unfit
from tests.sim import CI, until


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
