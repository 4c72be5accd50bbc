"""Verify and the memory gate."""

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, alerts, assert_ended, assert_fit, assert_unfit
from tests.sim import nvidia, until


def test_memory_that_comes_back_late_is_waited_for(gpus, runner):
    left = runner.leftover(gpus[0], 8_000, linger=0.5)
    step = runner.job().tool(f"run --release-timeout {FOREVER}")
    assert_ended(step, left)
    assert step.outputs["freed-mib"] == "8000"


def test_a_long_wait_shows_progress_and_ends_with_the_memory(node, gpu, runner):
    draining = gpu.leak()
    step = runner.job().begin(f"exec gpu-hygiene run --release-timeout {FOREVER}")
    until(lambda: "wait" in step.log.lower(), "a word of progress")
    node.memory.free(draining)
    assert step.wait().code == 0


def test_memory_that_nobody_owns_is_stranded(gpus, runner):
    gpus[1].leak()
    step = runner.job().tool("run --release-timeout 0.2")
    assert_unfit(step, "stranded")
    assert step.outputs["clean-gpus"] == "0"
    assert "GPU 1" in alerts(step)


def test_from_a_container_it_may_be_a_neighbours(gpus, runner):
    gpus[1].leak()
    assert_unfit(runner.container_step(runner.job()).tool(f"run {NO_WAIT}"), "busy")


def test_preflight_waits_for_nothing(gpu, runner):
    gpu.leak()
    patient = {"GPU_HYGIENE_RELEASE_TIMEOUT": FOREVER, "GPU_HYGIENE_WAIT_BUSY": FOREVER}
    assert_unfit(runner.job().tool("preflight", env=patient))


def test_another_users_process_is_busy_at_once(node, gpus, runner):
    theirs = node.login().start("python3 notebook.py").use(gpus[0])
    step = runner.job().tool(f"run --release-timeout {FOREVER}")
    assert_unfit(step, "busy")
    assert str(theirs.pid) in alerts(step)


def test_wait_busy_passes_once_the_gpu_is_free(node, gpu, runner):
    theirs = node.login().start("python3 notebook.py").use(gpu)
    step = runner.job().begin(f"exec gpu-hygiene run --wait-busy {FOREVER}")
    until(lambda: "wait" in step.log.lower(), "a word of progress")
    theirs.exit()
    assert_fit(step.wait())


def test_wait_busy_gives_up(node, gpu, runner):
    node.login().start("python3 notebook.py").use(gpu)
    assert_unfit(runner.job().tool("run --wait-busy 0.3"), "busy")


@pytest.mark.parametrize(
    ("mib", "limit", "code"),
    [
        (450, "", 0),
        (550, "", 1),
        (2_000, "--max-used-mib 2100", 0),
        (200, "--max-used-mib 100", 1),
        (8_000, "--max-used-percent 10", 0),
        (8_400, "--max-used-percent 10", 1),
    ],
)
def test_the_limit(gpu, runner, mib, limit, code):
    gpu.leak(mib)
    assert runner.job().tool(f"preflight {limit}").code == code


def test_our_own_memory_does_not_hide_anothers(gpus, runner):
    job = runner.job()
    job.start("python3 serve.py").use(gpus[0])
    gpus[0].leak(2_000)
    assert_unfit(job.tool(f"run {NO_WAIT}"), "busy")


@pytest.mark.parametrize("error", [nvidia.UNKNOWN, nvidia.NO_PERMISSION])
def test_unreadable_nvidia_memory_is_not_zero(gpu, runner, error):
    gpu.fail(error, *nvidia.MEMORY_CALLS)
    assert_unfit(runner.job().tool(f"run {NO_WAIT}"))


@pytest.mark.parametrize("text", ["", "busy"])
def test_unreadable_amd_memory_is_not_zero(node, runner, text):
    node.amd(1)[0].set(mem_info_vram_used=text)
    assert_unfit(runner.job().tool(f"run {NO_WAIT}"))


@pytest.fixture(params=["GB10", "MI300A"])
def unified(node, request):
    if request.param == "MI300A":
        return node.amd(1, apu=True)[0]
    [gpu] = node.nvidia(1, name="NVIDIA GB10")
    gpu.fail(nvidia.NOT_SUPPORTED, *nvidia.MEMORY_CALLS)
    return gpu


def test_unified_memory_is_cleaned(unified, runner):
    left = runner.leftover(unified)
    assert_ended(runner.job().tool("run"), left)


def test_unified_memory_is_the_sum_over_processes(node, unified, runner):
    for _ in range(2):
        node.login().start("python3 notebook.py").use(unified, 300)
    assert_unfit(runner.job().tool("run"), "busy")
