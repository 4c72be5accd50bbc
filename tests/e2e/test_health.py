import struct
import time

import pytest

from ci_gpu.vendors import check_names
from tests.e2e.checks import REPORTS, alerts, assert_fit, assert_unfit, junit
from tests.sim import CHECKOUT
from tests.sim.nvidia import NO_PERMISSION, UNKNOWN

RECOVERY, ECC = "DeviceGetFieldValues.230", "DeviceGetTotalEccErrors.10"
SLOWDOWN = "DeviceGetCurrentClocksThrottleReasons"


def rows(*numbers):
    return {"DeviceGetRemappedRows": struct.pack("4I", *numbers)}


def fabric(status, state):
    return {"DeviceGetGpuFabricInfo": struct.pack("16x2IB", status, 0, state)}


def heat(degrees):
    return {"DeviceGetTemperature.0": degrees, "DeviceGetTemperatureThreshold.1": 89}


def links(*states):
    return {f"DeviceGetNvLinkState.{link}": state for link, state in enumerate(states)}


def log(node, line, priority=4):
    with node.files("/dev/kmsg").open("a") as file:
        file.write(f"{priority},1,{time.monotonic_ns() // 1000},-;{line}\n")


def xid(gpu, number, inside=""):
    return f"NVRM: Xid (PCI:{gpu.address[:-2]}{inside}): {number}, pid=77, name=private-job, text"


def assert_verdict(step, verdict, check):
    """On GPU 1 of two."""
    if verdict == "fail":
        assert_unfit(step, "hardware")
        assert step.outputs["clean-gpus"] == "0"
    else:
        assert_fit(step, gpus="0,1")
    assert (check in alerts(step)) == (verdict != "pass")


@pytest.mark.parametrize(
    ("check", "answers", "verdict"),
    [
        ("recovery-action", {RECOVERY: 1}, "fail"),
        ("recovery-action", {RECOVERY: 5}, "pass"),
        ("recovery-action", {RECOVERY: 6}, "fail"),
        ("row-remapping", rows(0, 4, 1, 0), "fail"),
        ("row-remapping", rows(0, 4, 0, 1), "fail"),
        ("row-remapping", rows(7, 4, 0, 0), "pass"),
        ("retired-pages", {"DeviceGetRetiredPagesPendingStatus": 1}, "fail"),
        ("ecc", {ECC: 2}, "fail"),
        ("ecc", {ECC: 2, RECOVERY: 0}, "warn"),
        ("ecc", {ECC: 0, "DeviceGetTotalEccErrors.11": 9, "DeviceGetTotalEccErrors.0": 9}, "pass"),
        ("ecc", {"DeviceGetUnrepairableMemoryFlag_v1": struct.pack("2I", 0, 1), RECOVERY: 0}, "fail"),
        *(("fabric", fabric(*state), "fail") for state in ((0, 1), (0, 2), (999, 3))),
        *(("fabric", fabric(*state), "pass") for state in ((0, 0), (0, 3))),
        ("slowdown", {SLOWDOWN: 0x80}, "fail"),
        ("slowdown", {SLOWDOWN: 0x1 | 0x4 | 0x20}, "pass"),
        ("temperature", heat(89), "fail"),
        ("temperature", heat(88), "pass"),
        ("pcie-link", {"DeviceGetCurrPcieLinkWidth": 4, "DeviceGetMaxPcieLinkWidth": 16}, "pass"),
        ("nvlink", links(1, 0, 1), "pass"),
        ("nvlink", links(0, 0), "pass"),
        ("persistence", {"DeviceGetPersistenceMode": 0}, "pass"),
    ],
)
def test_nvidia(node, runner, check, answers, verdict):
    gpu, job = node.nvidia(2)[1], runner.job()
    for call, value in answers.items():
        gpu.answer(call, value)
    assert_verdict(job.tool("run"), verdict, check)
    assert_verdict(job.tool(f"run --skip-check {check.upper()}"), "pass", check)


@pytest.mark.parametrize(
    ("number", "recovery", "verdict"),
    [(62, None, "fail"), (79, None, "fail"), (79, 0, "warn"), (63, None, "warn"), (31, None, "pass")],
)
def test_an_xid_counts_for_its_own_gpu(node, runner, number, recovery, verdict):
    gpu = node.nvidia(2)[1]
    if recovery is not None:
        gpu.answer(RECOVERY, recovery)
    log(node, xid(gpu, number, " GPU-I:05"))
    step = runner.job().tool(f"run {REPORTS}")
    assert_verdict(step, verdict, "xid")
    assert "private-job" not in step.written


def test_history_and_imitations_in_the_kernel_log_do_not_count(node, gpu, runner):
    log(node, xid(gpu, 79))
    log(node, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module")
    log(node, xid(gpu, 79), priority=12)
    log(node, f"nvidia-nvswitch0: S{xid(gpu, 79)[6:]}")
    assert_fit(runner.job().tool("run"))


def test_an_old_xid_does_not_count(node, gpu, runner):
    log(node, xid(gpu, 79))
    later = runner.job().step("exec unshare --user --map-current-user --time --monotonic 7300 gpu-hygiene run")
    assert_fit(later)


def test_a_slowdown_that_passes_is_none(node, gpu, runner):
    gpu.answer(SLOWDOWN, 0x8)
    answer = node.files(f"/sim/nvml/{gpu.handle}/{SLOWDOWN}")
    unread = answer.stat().st_atime_ns
    node.reflexes.append(lambda: answer.stat().st_atime_ns == unread or gpu.answer(SLOWDOWN, 0))
    assert_fit(runner.job().tool("run"))


def test_what_cannot_be_asked_is_skipped_and_any_other_error_fails(node, gpu, runner):
    node.files("/dev/kmsg").chmod(0o600)
    gpu.fail(NO_PERMISSION, "DeviceGetRemappedRows")
    step = runner.job().tool(f"run {REPORTS}")
    assert_fit(step)
    skipped = {case.get("name") for case in junit(step).iter("testcase") if case.find("skipped") is not None}
    assert skipped >= {"row-remapping", "xid", "fabric"}
    gpu.fail(UNKNOWN, "DeviceGetRemappedRows")
    assert_unfit(runner.job().tool("run"), "driver")


def hwmon(degrees):
    return {"hwmon/hwmon3/temp2_input": degrees * 1000, "hwmon/hwmon3/temp2_crit": 100_000}


@pytest.mark.parametrize(
    ("check", "files", "verdict"),
    [
        ("ras", {"ras/umc_err_count": "ue: 1\nce: 0"}, "fail"),
        ("ras", {"ras/umc_err_count": "ue: 0\nce: 0\nde: 2"}, "warn"),
        ("ras", {"ras/umc_err_count": "ue: 0\nce: 90", "ras/gfx_err_count": "Query currently inaccessible"}, "pass"),
        ("bad-pages", {"ras/gpu_vram_bad_pages": "0x00000001 : 0x00001000 : R"}, "pass"),
        *(("bad-pages", {"ras/gpu_vram_bad_pages": f"0x00000001 : 0x00001000 : {flag}"}, "fail") for flag in "PF"),
        ("temperature", hwmon(100), "fail"),
        ("temperature", hwmon(99), "pass"),
    ],
)
def test_amd(node, runner, check, files, verdict):
    node.amd(2)[1].set(**files)
    assert_verdict(runner.job().tool("run"), verdict, f"check {check}")


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        (["GPU reset(2) failed"], "fail"),
        (["device lost from bus!"], "fail"),
        (["GPU reset(2) failed", "GPU reset(3) succeeded!"], "pass"),
        (["ring gfx timeout", "[gfxhub0] retry page fault"], "pass"),
    ],
)
def test_amds_kernel_log(node, runner, lines, verdict):
    gpu = node.amd(2)[1]
    for line in lines:
        log(node, f"amdgpu {gpu.address}: amdgpu: {line}")
    assert_verdict(runner.job().tool("run"), verdict, "kernel-log")


def test_a_gpu_missing_from_the_driver_counts_only_where_the_job_should_have_it(node, runner):
    gpus = node.nvidia(2)
    node.driver.answer("DeviceGetCount_v2", 1)
    assert_unfit(runner.job().tool("run"), "hardware")
    assert_fit(runner.job().tool("run --skip-check bus"))
    assert_fit(runner.container_step(runner.job(), gpus=gpus[:1]).tool("run"))


def test_every_check_is_in_the_manual():
    page = (CHECKOUT / "docs/health.md").read_text()
    assert [name for name in check_names() if f"| `{name}`" not in page] == []
