"""NVIDIA machines as people have them: a healthy one passes in silence, and one that no job could use fails."""

import json
import struct

import pytest

from tests.e2e.checks import NO_WAIT, REPORTS, alerts, assert_ended, assert_fit, assert_unfit
from tests.e2e.test_health import log
from tests.sim import ROOT
from tests.sim import nvidia_machines as machines

RUN = f"run {NO_WAIT}"
PROHIBITED, EXCLUSIVE = 2, 3


def job_in_a_container(node):
    return node.runner(parent=node.container().init).job()


@pytest.mark.parametrize(
    "machine", ["hgx_h100", "cloud_t4", "h100_nvl", "capped_and_locked", "gh200", "gb10", "wsl2", "gvisor"]
)
def test_a_healthy_machine_passes_in_silence(node, runner, machine):
    getattr(machines, machine)(node)
    step = runner.job().tool(RUN)
    assert_fit(step)
    assert alerts(step) == ""


@pytest.mark.parametrize("machine", ["gh200", "gb10", "wsl2"])
def test_memory_that_is_shared_with_the_host_is_still_cleaned_and_gated(node, runner, machine):
    (gpu,) = getattr(machines, machine)(node)
    left = runner.leftover(gpu)
    assert_ended(runner.job().tool("run"), left)
    node.service("python3 serve.py", uid=runner.listener.uid).use(gpu, 1_000)
    assert_unfit(runner.job().tool(RUN), "busy")


def test_windows_memory_is_never_stranded(node, runner):
    machines.wsl2(node)[0].leak(9_000)
    assert_unfit(runner.job().tool(RUN), "busy")


@pytest.mark.parametrize("machine", ["gh200", "gb10"])
def test_unified_memory_cannot_be_judged_from_a_container(node, machine):
    getattr(machines, machine)(node)
    step = job_in_a_container(node).tool(RUN)
    assert_fit(step)
    assert "outside this container" in alerts(step)


def test_a_jetson_is_cleaned_and_a_persons_work_there_is_spared(node, runner):
    (gpu,) = machines.jetson(node)
    left, wanted = runner.leftover(gpu), node.login(runner.listener.uid).start("python3 camera.py").use(gpu, 900)
    runner.job().tool(f"clean {NO_WAIT}")
    assert (left.alive, wanted.alive) == (False, True)


@pytest.mark.parametrize(
    ("check", "call", "value"),
    [
        ("pcie-link", "CurrPcieLinkWidth", 4),
        ("nvlink", "NvLinkState.3", 0),
        ("power-limit", "PowerManagementLimit", 200_000),
        ("clocks", "CurrentClocksThrottleReasons", struct.pack("Q", 2)),
    ],
)
def test_only_the_gpu_that_differs_from_its_peers_is_warned_of(node, runner, check, call, value):
    machines.hgx_h100(node)[2].answer(f"DeviceGet{call}", value)
    step = runner.job().tool(RUN)
    assert_fit(step)
    (warning,) = step.annotations("warning")
    assert "GPU 2:" in warning
    assert f"(check {check})" in warning


def test_a_gpu_of_a_board_with_every_link_down_fails(node, runner):
    machines.set_links(machines.hgx_h100(node)[1], 0)
    step = runner.job().tool(RUN)
    assert_unfit(step, "hardware")
    assert step.outputs["clean-gpus"] == "0,2,3"


def test_an_hgx_a100_needs_its_fabric_manager_where_that_can_be_seen(node, runner):
    machines.hgx_a100(node)
    assert_unfit(runner.job().tool(RUN), "driver")
    assert alerts(job_in_a_container(node).tool(RUN)) == ""
    node.service("nv-fabricmanager")
    assert alerts(runner.job().tool(RUN)) == ""


@pytest.mark.parametrize(("severity", "warns"), [("Fatal", True), ("Non-fatal", False)])
def test_a_switchs_error_is_shown(node, gpu, runner, severity, warns):
    log(node, f"nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, {severity}, Link 30 LTSSM Fault Up")
    step = runner.job().tool(RUN)
    assert_fit(step)
    assert ("SXid 20034" in step.log, bool(alerts(step))) == (True, warns)


def test_prohibited_mode_fails(gpu, runner):
    gpu.answer("DeviceGetComputeMode", PROHIBITED)
    assert_unfit(runner.job().tool(RUN), "driver")


@pytest.mark.parametrize(
    ("command", "kind", "options", "fit"),
    [
        ("python3 dashboard.py", "Compute", "", False),
        ("python3 dashboard.py", "Compute", "--protect dashboard", False),
        ("Xorg", "Graphics", "", True),
        ("nvidia-cuda-mps-server", "Compute", "", True),
    ],
)
def test_exclusive_mode_with_a_small_holder(node, gpu, runner, command, kind, options, fit):
    gpu.answer("DeviceGetComputeMode", EXCLUSIVE)
    holder = node.service(command).use(gpu, 74, kind=kind)
    step = runner.job().tool(f"{RUN} {options}")
    assert (step.code == 0, "exclusive mode" in alerts(step), holder.alive) == (fit, not fit, True)
    assert "--protect" not in alerts(step)


def test_exclusive_mode_with_a_leftover_or_this_jobs_own_process(gpu, runner):
    gpu.answer("DeviceGetComputeMode", EXCLUSIVE)
    left, job = runner.leftover(gpu, 74), runner.job()
    assert_ended(job.tool("run"), left)
    job.start("vllm serve").use(gpu, 74)
    assert_fit(job.tool(RUN))


def test_only_a_container_needs_uvm_to_be_there(node, gpu, runner):
    node.files("/dev/nvidia-uvm").unlink()
    assert_fit(runner.job().tool(RUN))
    step = job_in_a_container(node).tool(RUN)
    assert_unfit(step, "driver")
    assert "nvidia-uvm" in alerts(step)


def test_a_sibling_compute_instances_memory_does_not_count(node, gpu, runner):
    ours, sibling = gpu.split(2)
    sibling.answer("DeviceGetGpuInstanceId", ours.instance_ids[0])
    node.service("python3 serve.py").use(sibling, 4_000)
    ours.leak(4_000)  # each reports the memory of both
    step = runner.job().tool(f"{RUN} --min-gpus 1")
    assert step.outputs["clean-gpus"] == "0:0"


@pytest.mark.parametrize("owner", ["this job", "protected", "another person"])
def test_memory_that_may_have_a_living_owner_is_not_stranded(node, gpu, runner, owner):
    job = runner.job()
    if owner == "another person":
        node.login().start("python3 child.py").use(gpu, 1, ids=[])
    else:
        (job.start if owner == "this job" else node.service)("python3 frames.py").use(gpu, 5_000)
    gpu.leak(55_000)
    step = job.tool(f"{RUN} {REPORTS} --protect frames")
    assert_unfit(step, "busy")
    assert json.loads((step.out / "report.json").read_text())["lasting_faults"] == {}
    assert ("--sudo" in alerts(step)) == (owner == "another person")


def test_daemons_and_a_desktop_do_not_hide_stranded_memory(node, gpu, runner):
    node.service("Xorg", uid=ROOT).use(gpu, 100, kind="Graphics")
    gpu.leak(55_000)
    assert_unfit(runner.job().tool(RUN), "stranded")


def test_memory_that_is_booked_to_an_mps_server_counts(node, gpu, runner):
    node.service("nvidia-cuda-mps-server").use(gpu, 40_000)
    step = runner.job().tool(RUN)
    assert_unfit(step, "busy")
    assert "MPS clients" in alerts(step)


def test_in_a_pod_the_only_listed_process_is_the_only_one_with_a_context(node):
    (gpu,) = node.nvidia(1, host_pids=True)
    job = job_in_a_container(node)
    job.start("vllm serve").use(gpu, 40_000)
    step = job.tool(RUN)
    assert_fit(step)
    assert alerts(step) == ""
    node.service("python3 outside.py").use(gpu, 20_000)
    assert_unfit(job.tool(RUN), "busy")


def test_a_spared_process_may_have_the_rest_of_a_gh200(node, runner):
    (gpu,) = machines.gh200(node)
    node.service("python3 managed.py").use(gpu, 300)
    assert_unfit(runner.job().tool(RUN), "busy")


@pytest.mark.parametrize("mps", [False, True])
def test_an_exclusive_gpu_that_is_taken_outside_the_container(node, mps):
    (gpu,) = node.nvidia(1, host_pids=True)
    gpu.answer("DeviceGetComputeMode", EXCLUSIVE)
    node.service("nvidia-cuda-mps-server" if mps else "python3 dashboard.py").use(gpu, 74)
    node.files.write("/run/mps/control", "")
    step = job_in_a_container(node).tool(RUN, env={"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"} if mps else {})
    assert (step.code == 0, "exclusive mode" in alerts(step)) == (mps, not mps)


def test_in_a_pod_an_mps_servers_memory_is_not_taken_for_the_jobs_own(node):
    (gpu,) = node.nvidia(1, host_pids=True)
    gpu.be_healthy()
    node.service("nvidia-cuda-mps-server").use(gpu, 70_000)
    node.files.write("/run/mps/control", "")
    job = job_in_a_container(node)
    job.start("python3 client.py").use(gpu, 1, ids=[])
    assert_unfit(job.tool(RUN, env={"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}), "busy")


def test_devices_takes_an_instance_by_its_ids(gpu, runner):
    gpu.split(2)
    assert_fit(runner.job().tool(f"{RUN} --devices MIG-{gpu.uuid}/8/0"), gpus="0:1")
