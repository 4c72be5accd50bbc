"""--on-fault, --on-unhealthy and --reset. `nvidia-smi` is a script here, so no real GPU can be reset."""

import fcntl
import json
import os
import re
import signal
import struct

import pytest

from tests.e2e.checks import NO_WAIT, alerts, assert_fit, assert_unfit
from tests.e2e.test_after_job import drifted
from tests.e2e.test_health import log, xid
from tests.sim import ALICE, ROOT, until
from tests.sim.cuda import Cuda, why_no_cuda
from tests.sim.nvidia import DRIVER_NOT_LOADED, GPU_IS_LOST

PENDING, FAILED = struct.pack("4I", 0, 1, 1, 0), struct.pack("4I", 0, 1, 0, 1)
COMMAND = "--on-unhealthy 'echo $GPU_HYGIENE_GPUS $GPU_HYGIENE_PCI >$OUT/ran'"
SHARED = "/run/lock/gpu-hygiene"


def sicken(*gpus, how=PENDING):
    for gpu in gpus:
        gpu.answer("DeviceGetRemappedRows", how)


def ran(step):
    return (step.out / "ran").read_text().split() if (step.out / "ran").exists() else None


class Smi:
    """The system's nvidia-smi. It cures every pending remap."""

    def __init__(self, node):
        self.node = node
        node.files.write("/tmp/resets", "", 0o666)
        self.says("All done.")
        node.init.bind("/sim/sbin", "/usr/local/sbin")

    def says(self, words, status=0):
        cure = "for f in /sim/nvml/*/DeviceGetRemappedRows; do head -c 20 /dev/zero >$f; done" * (not status)
        script = f'#!/bin/sh\necho "$(id -u) $*" >>/tmp/resets\n{cure}\necho "{words}"; exit {status}\n'
        self.node.files.write("/sim/sbin/nvidia-smi", script, 0o755)

    @property
    def calls(self):
        return self.node.files("/tmp/resets").read_text().splitlines()


@pytest.fixture
def smi(node):
    return Smi(node)


@pytest.fixture
def three(node):
    gpus = node.nvidia(3)
    for gpu in gpus:
        gpu.be_healthy()
    return gpus


@pytest.fixture
def root(node):
    return node.runner("root", uid=ROOT)


def test_the_command_gets_only_the_gpus_that_nobody_works_on(node, three, root):
    node.runner("other").job().start("python3 train.py").use(three[0], 100)
    node.service("nvtop").watch(three[1])
    sicken(three[0], three[1])
    step = root.job().tool(f"run {COMMAND} --on-fault 'echo $GPU_HYGIENE_GPUS >$OUT/fault'")
    assert ran(step) == ["1", three[1].address]
    assert (step.out / "fault").read_text() == "0,1\n"
    assert "did not run for GPU 0" in alerts(step)


def test_this_jobs_own_work_and_protected_work_count(node, three, root):
    job = root.job()
    job.start("python3 warm_up.py").use(three[0])
    node.service("tritonserver").use(three[1])
    sicken(three[0], three[1])
    assert ran(job.tool(f"run {COMMAND} --protect tritonserver")) is None


def test_a_sibling_mig_instance_counts(node, root):
    (gpu,) = node.nvidia(1)
    node.login().start("python3 thesis.py").use(gpu.split(2)[1], 100)
    sicken(gpu)
    assert ran(root.job().tool(f"run --devices 0:0 {COMMAND}")) is None


def test_for_a_fault_of_the_host_no_gpu_may_be_in_use(node, three, root):
    work = node.login().start("python3 thesis.py").use(three[2])
    node.driver.fail(DRIVER_NOT_LOADED)
    assert ran(root.job().tool(f"run --devices 0 {COMMAND}")) is None
    work.exit()
    assert ran(root.job().tool(f"run --devices 0 {COMMAND}")) == ["0", three[0].address]


def test_work_that_cannot_be_seen_counts(node, three, runner):
    node.login().start("python3 thesis.py").use(three[0])
    three[0].fail(GPU_IS_LOST)
    step = runner.job().tool(f"run {COMMAND}")
    assert (ran(step), "--sudo" in alerts(step)) == (None, True)
    assert ran(runner.container_step(runner.job()).tool(f"run {COMMAND}")) is None


def test_one_command_at_a_time_and_none_for_what_another_has_cured(node, three, root):
    sicken(three[0])
    first = root.job().begin(
        "gpu-hygiene run --on-unhealthy 'touch $OUT/ran; until [ -e /tmp/go ]; do sleep .02; done'"
    )
    until((first.out / "ran").exists, "the first command")
    other = node.runner("other", uid=ALICE)
    assert "another run" in alerts(other.job().tool(f"run {COMMAND} --on-unhealthy-timeout 0.1"))
    second = other.job().begin(f"gpu-hygiene run {COMMAND} --on-fault 'touch $OUT/fault'")
    until(lambda: "another run's reset" in second.log, "the second run's wait")
    assert (second.out / "fault").exists()
    sicken(three[0], how=bytes(16))
    node.files.write("/tmp/go", "")
    assert_fit(first.wait())
    assert_fit(second.wait())
    assert ran(second) is None


@pytest.mark.parametrize("planted", ["closed", "link for the folder", "link for the lock", "fifo"])
def test_a_shared_folder_that_cannot_be_used_is_said_and_misleads_nobody(node, three, runner, planted):
    target = node.files.folder("/home/ci/target", 0o777)
    if planted == "closed":
        node.files("/run/lock").chmod(0o755)
    elif planted == "link for the folder":
        node.files.link(SHARED, "/home/ci/target")
    elif planted == "fifo":
        os.mkfifo(node.files.folder(SHARED, 0o1777) / "remedy.lock")
    else:
        (node.files.folder(SHARED, 0o1777) / "remedy.lock").symlink_to("/home/ci/target/file")
    sicken(three[0])
    step = runner.job().tool(f"run {COMMAND}")
    assert (bool(ran(step)), "tmpfiles" in alerts(step), list(target.iterdir())) == (True, True, [])


def test_a_reset_cures_and_is_not_repeated_for_half_an_hour(node, three, root, smi):
    sicken(three[1])
    step = root.job().tool(f"run --reset {COMMAND}")
    assert_fit(step)
    assert (smi.calls, "All done" in alerts(step), ran(step)) == ([f"0 --gpu-reset -i {three[1].uuid}"], True, None)
    sicken(three[1])
    step = root.job().tool("run --reset")
    assert_unfit(step, "hardware")
    assert (len(smi.calls), "0 min ago" in alerts(step)) == (1, True)
    record = node.files(f"{SHARED}/reset-{three[1].address}")
    facts = json.loads(record.read_text())
    record.write_text(json.dumps({**facts, "tried": facts["tried"] - 1801}))
    assert_fit(root.job().tool("run --reset"))


def test_a_reset_that_fails_says_why_and_forgets_nothing(node, three, root, smi):
    smi.says("In use by another client", 255)
    three[0].fail(3, "DeviceGetFieldValues.230")
    log(node, xid(three[0], 119))
    for _ in range(2):
        assert_unfit(step := root.job().tool("run --reset"), "hardware")
    assert len(smi.calls) == 1
    assert "In use by another client" in node.steps[0].log
    assert "Xid 119" in alerts(step)


def test_an_xid_from_before_a_reset_is_forgotten_but_only_on_roots_word(node, three, root, runner, smi):
    three[0].fail(3, "DeviceGetFieldValues.230")
    log(node, xid(three[0], 119))
    assert_fit(root.job().tool("run --reset"))
    assert alerts(runner.job().tool("run")) == ""
    os.chown(node.files(f"{SHARED}/reset-{three[0].address}"), ALICE, ALICE)
    assert_unfit(runner.job().tool("run"), "hardware")


def test_a_reset_goes_through_sudo_and_never_to_the_jobs_path(node, three, runner, smi, sudoers):
    node.files.write("/home/ci/bin/nvidia-smi", "#!/bin/sh\ntouch /tmp/planted\n", 0o755)
    sicken(three[0])
    assert "needs root" in alerts(runner.job().tool("run --reset"))
    assert_fit(runner.job().step("PATH=/home/ci/bin:$PATH gpu-hygiene run --reset --sudo --min-gpus 2"), gpus="0,1,2")
    assert ([call[:2] for call in smi.calls], node.files("/tmp/planted").exists()) == (["0 "], False)


def test_no_reset_under_work_or_for_what_it_cannot_cure(node, three, root, smi):
    node.login().start("python3 thesis.py").use(three[0], 100)
    sicken(three[0])
    sicken(three[1], how=FAILED)
    assert "works on GPU 0" in alerts(root.job().tool("run --reset"))
    sicken(three[2])
    for command in ("run --dry-run", "run --warn-only", "preflight", "clean", "status"):
        root.job().tool(f"{command} --reset")
    assert smi.calls == []


def test_linked_gpus_older_than_ampere_are_reset_together_or_not_at_all(node, three, root, smi):
    for gpu in three:
        gpu.answer("DeviceGetCudaComputeCapability", struct.pack("2I", 7, 0))
    work = node.login().start("python3 thesis.py").use(three[2])
    sicken(three[0])
    assert "works on GPU 2" in alerts(root.job().tool("run --reset --devices 0"))
    work.exit()
    until(lambda: not three[2].used, "the memory")
    assert_fit(root.job().tool("run --reset --devices 0"))
    assert smi.calls == [f"0 --gpu-reset -i {','.join(gpu.uuid for gpu in three)}"]


def test_no_reset_that_cannot_be_recorded_nor_of_mig_nor_on_amd(node, new_node, three, root, smi):
    three[1].split(2)
    sicken(three[1])
    assert "MIG instances" in alerts(root.job().tool("run --reset"))
    node.files.folder(f"{SHARED}/reset-{three[0].address}/in-the-way")
    sicken(three[0])
    assert ("tmpfiles" in alerts(root.job().tool("run --reset")), smi.calls) == (True, [])
    other = new_node()
    other.amd(1)[0].leak()
    assert "--on-unhealthy" in alerts(other.runner(uid=ROOT).job().tool(f"run --reset {NO_WAIT}"))


def test_a_gpu_that_was_reset_gets_a_context_even_from_a_timer(node, three, smi):
    if reason := why_no_cuda():
        pytest.skip(reason)
    Cuda(node)
    sicken(three[1])
    step = node.service("systemd-run").tool("run --reset")
    assert (step.code, "probe on GPU 1: CUDA wrote a pattern" in step.log) == (0, True)


def test_work_on_a_lost_gpu_counts_though_only_another_gpu_lists_it(node, three, root):
    node.login().start("python3 thesis.py").use(three[0]).use(three[1])
    node.login().start("python3 other.py").use(three[0]).watch(three[2])
    three[1].fail(GPU_IS_LOST)
    three[2].fail(GPU_IS_LOST)
    assert ran(root.job().tool(f"run {COMMAND}")) == ["2", three[2].address]


def test_with_a_dead_driver_roots_running_job_counts_for_a_user_who_cannot_see_into_it(node, three, root, runner):
    (other := root.job()).start("python3 train.py").use(three[0])
    node.driver.fail(DRIVER_NOT_LOADED)
    step = (job := runner.job()).tool(f"run {COMMAND}")
    assert (ran(step), "--sudo" in alerts(step)) == (None, True)
    other.exit()
    assert ran(job.tool(f"run {COMMAND}"))


def test_slurms_health_check_sees_work_that_began_while_it_waited_for_its_turn(node, three):
    sicken(three[0])
    with (node.files.folder(SHARED, 0o1777) / "remedy.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        step = node.service("slurmd").begin(f"gpu-hygiene run {COMMAND}", env={"SLURMD_NODENAME": "gpu-node-1"})
        until(lambda: "another run's reset" in step.log, "the wait")
        node.login().start("python3 thesis.py").use(three[0], 100)
    assert (ran(step.wait()), "works on GPU 0" in step.log) == (None, True)


@pytest.mark.parametrize("option", ["--reset", "--on-unhealthy nvidia-smi", "--on-fault nvidia-smi"])
def test_a_cancelled_remedy_is_reported_and_frees_the_lock(node, three, root, smi, option):
    node.files.write("/sim/sbin/nvidia-smi", "#!/bin/sh\ntouch /tmp/begun; exec sleep 100\n", 0o755)
    sicken(three[0])
    step = (job := root.job()).begin(f"PATH=/usr/local/sbin:$PATH exec gpu-hygiene run {option}")
    until(node.files("/tmp/begun").exists, "the remedy")
    step.process.signal(signal.SIGINT)
    assert re.search(r"GPU 0.* was cancelled", alerts(step.wait()))
    assert "sleep 100" not in node.command_lines()
    assert ran(job.tool(f"run {COMMAND} --on-unhealthy-timeout 1"))


@pytest.mark.parametrize("drift", [-600, 600])
def test_a_reset_forgets_by_the_logs_own_clock(node, three, root, smi, drift):
    three[0].fail(3, "DeviceGetFieldValues.230")
    drifted(node, xid(three[0], 119), drift)
    assert_fit(root.job().tool("run --reset"))
    drifted(node, xid(three[0], 119), drift)
    assert_unfit(root.job().tool("run"), "hardware")


def test_with_a_full_shared_folder_there_is_no_reset_but_the_command_runs(node, three, root, smi):
    node.limit_space("/run/lock", "4k")
    root.job().step("cat /dev/zero >/run/lock/full")
    sicken(three[0])
    step = root.job().tool(f"run --reset {COMMAND}")
    assert (smi.calls, "No space" in alerts(step), bool(ran(step))) == ([], True, True)


def test_a_service_that_has_no_memory_yet_counts_although_a_quick_scan_passes_over_it(node, three, root, smi):
    node.service("inference").open(*three[0].device_files).map(*three[0].device_files)
    sicken(three[0])
    assert (ran(root.job().tool(f"run --reset {COMMAND}")), smi.calls) == (None, [])
