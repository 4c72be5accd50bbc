"""Drivers that are dead, hung or old, and GPUs that are lost or absent."""

import shutil

import pytest

from tests.e2e.checks import FOREVER, alerts, assert_ended, assert_fit, assert_unfit
from tests.sim import nvidia, pci


@pytest.mark.parametrize("command", ["run", "preflight"])
@pytest.mark.parametrize(
    ("error", "words"),
    [(nvidia.DRIVER_NOT_LOADED, "not loaded"), (nvidia.VERSION_MISMATCH, "mismatch"), (nvidia.UNKNOWN, "999")],
)
def test_a_driver_that_does_not_start_is_never_skipped(node, gpu, runner, command, error, words):
    node.driver.fail(error)
    step = runner.job().tool(f"{command} --if-no-gpu skip")
    assert_unfit(step, "driver")
    assert words in alerts(step).lower()


def test_a_missing_library(node, gpu, runner):
    node.driver.remove_library()
    assert_unfit(runner.job().tool("run --if-no-gpu skip"), "driver")


@pytest.mark.parametrize("vendor", [0x10DE, 0x1002])
def test_hardware_without_a_driver(node, runner, vendor):
    pci.plug(node.files, pci.address(0), vendor, 0x1234, 0x030200, None)
    assert_unfit(runner.job().tool("run --if-no-gpu skip"), "driver")


def test_a_hang_in_a_late_call(gpu, runner):
    gpu.fail(nvidia.HANG, *nvidia.MEMORY_CALLS)
    assert_unfit(runner.job().tool(f"run --driver-timeout 2 --release-timeout {FOREVER}"), "driver")


def test_a_caller_stuck_in_the_driver_holds_none_of_the_steps_pipes(node, gpu, runner):
    node.driver.wedge()
    step = runner.job().step("gpu-hygiene run --driver-timeout 2 2>&1 | cat")
    assert (step.outputs["status"], step.outputs["reason"]) == ("failed", "driver")


@pytest.mark.parametrize("command", ["status", "clean", "run --warn-only"])
def test_best_effort_commands_exit_0_without_errors(node, gpu, runner, command):
    node.driver.fail(nvidia.DRIVER_NOT_LOADED)
    step = runner.job().tool(command)
    assert (step.code, step.annotations("error")) == (0, [])
    assert "not loaded" in step.log


def test_a_lost_gpu_fails_alone(node, runner):
    gpus = node.nvidia(3)
    gpus[1].fail(nvidia.GPU_IS_LOST)
    step = runner.job().tool(f"run --release-timeout {FOREVER}")
    assert_unfit(step, "hardware")
    assert step.outputs["clean-gpus"] == "0,2"


def test_a_lost_gpu_out_of_scope_does_not_matter(node, runner):
    node.nvidia(2)[1].fail(nvidia.GPU_IS_LOST)
    assert_fit(runner.job().tool("run --devices 0"), gpus="0")


def test_naming_a_gpu_that_only_the_bus_has_is_unfit(node, runner):
    gpus = node.nvidia(2)
    node.driver.answer("DeviceGetCount_v2", 1)
    shutil.rmtree(node.files(f"/proc/driver/nvidia/gpus/{gpus[1].address}"))
    assert_unfit(runner.job().tool("run --devices 0,1"), "hardware")


def test_an_old_driver_without_the_newest_symbols(node, gpu, runner):
    gpu.reserved = 0
    left = runner.leftover(gpu)
    lists = [f"DeviceGet{kind}RunningProcesses_v3" for kind in ("Compute", "Graphics", "MPSCompute")]
    node.driver.forget("DeviceGetMemoryInfo_v2", "DeviceGetMigMode", *lists)
    assert_ended(runner.job().tool("run"), left)


def test_a_device_file_that_the_job_may_not_open(node, gpus, runner):
    node.files(gpus[1].file).chmod(0o600)
    step = runner.job().tool("run")
    assert_unfit(step)
    assert step.outputs["clean-gpus"] == "0"
    assert gpus[1].file in alerts(step)


@pytest.mark.parametrize(("command", "code"), [("run", 1), ("preflight", 1), ("run --if-no-gpu skip", 0), ("clean", 0)])
def test_a_machine_without_gpus(node, runner, command, code):
    pci.plug(node.files, "0000:03:00.0", 0x1A03, 0x2000, 0x030000, "ast")  # the board's own display chip
    step = runner.job().tool(command)
    assert (step.code, bool(step.annotations("error"))) == (code, bool(code))
    assert "no gpu" in step.log.lower()
