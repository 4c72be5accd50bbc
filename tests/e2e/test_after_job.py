import json
import struct
import time

import pytest

from tests.e2e.checks import alerts
from tests.e2e.test_health import log, xid
from tests.e2e.test_limits import USER, limited
from tests.sim import CI

AFTER = "clean --after-job"


@pytest.fixture
def two(node):
    gpus = node.nvidia(2)
    for gpu in gpus:
        gpu.be_healthy()
        gpu.answer("DeviceGetTotalEccErrors.0", bytes(8))
        gpu.answer("DeviceGetViolationStatus.0", bytes(16))
    return gpus


def fault(job, options=""):
    step = job.tool(f"{AFTER} {options}")
    assert step.code == 0
    return step.outputs["fault"]


@pytest.mark.parametrize(("code", "blame"), [(31, "application"), (94, "hardware"), (92, "none"), (999, "unknown")])
def test_an_xid_is_put_into_words_with_its_process(node, two, runner, code, blame):
    log(node, xid(two[0], 13))
    (job := runner.job()).tool("run")
    assert fault(job) == "none"
    log(node, xid(two[1], code))
    step = job.tool(AFTER)
    assert (step.outputs["fault"], f"On GPU 1, Xid {code}: " in step.summary) == (blame, True)
    assert "in private-job (pid 77)" in step.log
    assert "Xid 13" not in step.log


def test_the_summary_leads_with_the_answer(node, two, runner):
    (job := runner.job()).tool("run")
    log(node, xid(two[0], 31))
    step = job.tool(AFTER)
    assert "application" in step.summary.splitlines()[0]
    assert not step.log.splitlines()[-1].startswith("CLEAN")


def test_the_hook_learns_the_exported_mask_from_the_first_run(node, two, runner):
    node.login().start("python3 thesis.py").use(two[0])
    job = runner.job()
    for command in ("run --warn-only", "run --min-gpus 1", "run --warn-only"):
        job.tool(command)
    log(node, xid(two[0], 79))
    assert fault(job) == "none"
    log(node, xid(two[1], 31))
    assert fault(job) == "application"


def test_counters_count_from_the_first_run_even_with_a_closed_log(node, two, runner):
    two[0].answer("DeviceGetTotalEccErrors.10", struct.pack("Q", 5))
    node.files("/dev/kmsg").chmod(0o600)
    (job := runner.job()).tool("run")
    two[0].answer("DeviceGetTotalEccErrors.0", struct.pack("Q", 9))
    two[0].answer("DeviceGetViolationStatus.0", struct.pack("2Q", 0, 42 * 10**9))
    step = job.tool(AFTER)
    assert (step.outputs["fault"], "for 42 s" in step.summary, "harm no result: 9" in step.summary) == (
        "unknown",
        True,
        True,
    )
    assert "incident" not in alerts(step)
    two[0].answer("DeviceGetTotalEccErrors.10", struct.pack("Q", 6))
    job.tool("run")
    assert fault(job) == "hardware"
    job.exit()
    (job := runner.job()).tool("run")
    assert fault(job) == "unknown"


def test_sudo_opens_a_closed_log(node, two, runner, sudoers):
    node.files("/dev/kmsg").chmod(0o600)
    job = runner.job()
    assert (fault(job), fault(job, "--sudo")) == ("unknown", "none")


def test_a_gpu_that_is_lost_during_the_job_is_the_hardware_but_not_one_lost_before(two, runner):
    two[0].fail(15)
    (job := runner.job()).tool("run")
    assert fault(job) == "none"
    two[1].fail(15)
    assert fault(job) == "hardware"


def test_without_a_run_it_counts_from_the_jobs_start_and_says_so(node, two, runner):
    log(node, xid(two[0], 94))
    node.tick()
    step = (job := runner.job()).tool(AFTER)
    assert (step.outputs["fault"], "No earlier `run`" in step.log) == ("none", True)
    log(node, xid(two[0], 13))
    assert (fault(job), "not known when this job began" in node.login().tool(AFTER).log) == ("application", True)


def test_a_log_that_has_wrapped_proves_nothing(node, two, runner):
    (job := runner.job()).tool("run")
    log(node, "eth0: link up")
    node.files("/dev/kmsg").write_text(node.files("/dev/kmsg").read_text().replace("4,1,", "4,9000,"))
    assert fault(job) == "unknown"


def test_a_neighbours_process_and_mig_instance_do_not_count(node, two, runner):
    two[0].split(2)
    neighbour = node.runner("other").job().start("python3 train.py").use(two[1], 10)
    (job := runner.job()).tool("run --devices 0:0,1")
    log(node, xid(two[0], 31, " GPU-I:08"))
    log(node, xid(two[1], 31).replace("pid=77", f"pid={neighbour.pid}"))
    assert fault(job) == "none"
    log(node, xid(two[0], 31, " GPU-I:07"))
    assert fault(job) == "application"


def test_the_oom_killer_counts_only_in_this_runners_cgroup(node, two, runner):
    (job := runner.job()).tool("run")
    ours = job.step("cat /proc/self/cgroup").log.split("actions.runner")[1].split()[0]
    for cgroup, blame in (("/user.slice", "none"), (f"/system.slice/actions.runner{ours}", "application")):
        log(node, f"oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg={cgroup},task=python3,pid=99,uid=1500")
        log(node, "Out of memory: Killed process 99 (python3) total-vm:1kB, anon-rss:1kB, UID:1500 pgtables:1kB")
        assert fault(job) == blame


def test_on_amd(node, runner):
    gpus = node.amd(2)
    (job := runner.job()).tool("run --devices 1")
    log(node, f"amdgpu {gpus[0].address}: amdgpu: GPU reset(1) failed")
    log(node, f"amdgpu {gpus[1].address}: amdgpu: 0 uncorrectable hardware errors detected in umc block")
    gpus[1].set(**{"ras/umc_err_count": "ue: 0\nce: 3"})
    assert fault(job) == "none"
    for line in (
        "ring comp_1.0.0 timeout, signaled seq=1",
        " Process python3 pid 812 thread x pid 813",
        "GPU reset(2) succeeded!",
    ):
        log(node, f"amdgpu {gpus[1].address}: amdgpu: {line}")
    step = job.tool(AFTER)
    assert (step.outputs["fault"], "python3 (pid 812)" in step.summary) == ("application", True)
    gpus[1].set(**{"ras/umc_err_count": "ue: 1\nce: 3"})
    assert fault(job) == "hardware"


def drifted(node, line, seconds):
    """Logs a line as a kernel does whose log's clock has drifted. The host may have been up only briefly."""
    now = time.monotonic()
    with node.files("/dev/kmsg").open("a") as file:
        file.write(f"4,1,{int(max(now + seconds, now / 2) * 1e6)},-;{line}\n")


@pytest.mark.parametrize("drift", [-600, 600])
def test_the_jobs_start_is_found_by_the_logs_own_clock(node, two, runner, drift):
    drifted(node, xid(two[0], 94), drift)
    (job := runner.job()).tool("run")
    assert fault(job) == "none"
    drifted(node, xid(two[0], 31), drift)
    assert fault(job) == "application"


def test_a_stand_in_for_the_log_proves_nothing(node, two, runner):
    node.init.bind("/dev/null", "/dev/kmsg")
    (job := runner.job()).tool("run")
    assert fault(job) == "unknown"


def test_a_fault_that_the_first_run_was_told_to_skip_is_not_the_jobs(two, runner):
    two[0].answer("DeviceGetRemappedRows", struct.pack("4I", 0, 1, 1, 0))
    (job := runner.job()).tool("run --skip-check row-remapping")
    assert fault(job) == "none"


def test_a_counter_that_began_anew_still_counts(two, runner):
    two[0].answer("DeviceGetTotalEccErrors.10", struct.pack("Q", 5))
    (job := runner.job()).tool("run")
    two[0].answer("DeviceGetTotalEccErrors.10", bytes(8))
    assert fault(job) == "none"
    two[0].answer("DeviceGetTotalEccErrors.10", struct.pack("Q", 1))
    assert fault(job) == "hardware"


def test_a_reset_for_a_fault_from_before_the_job_is_not_the_jobs(node, two, runner):
    two[0].answer("DeviceGetRemappedRows", struct.pack("4I", 0, 1, 1, 0))
    (job := runner.job()).tool("run")
    boot = job.step("cat /proc/sys/kernel/random/boot_id").log.strip()
    for gpu, blame in zip(two, ("none", "hardware")):
        record = json.dumps({"boot": boot, "succeeded": time.monotonic()})
        node.files.write(f"/run/lock/gpu-hygiene/reset-{gpu.address}", record)
        assert fault(job) == blame


def test_the_process_limit_is_not_the_hardware(node, two):
    (job := node.runner(uid=USER).job()).tool("run")
    assert limited(job, AFTER, limit=1).outputs["fault"] == "unknown"


def test_a_gpu_that_vanishes_is_the_hardware(node, runner):
    gpus = node.amd(2)
    (job := runner.job()).tool("run")
    nodes = node.files("/sys/class/kfd/kfd/topology/nodes").iterdir()
    for gone in (max(nodes, key=lambda each: int(each.name)), node.files("/sys/bus/pci/devices") / gpus[1].address):
        gone.rename(node.files("/tmp") / gone.name)
    step = job.tool(AFTER)
    assert (step.outputs["fault"], "vanished" in step.log, gpus[1].address in step.log) == ("hardware", True, False)


def test_a_process_from_before_the_job_is_a_neighbours_unless_it_serves_mps(node, two, runner):
    older = [node.service(name).use(two[0], 10) for name in ("tritonserver", "nvidia-cuda-mps-server")]
    node.tick()
    (job := runner.job()).tool("run")
    for process, blame in zip(older, ("none", "application")):
        log(node, xid(two[0], 31).replace("pid=77", f"pid={process.pid}"))
        assert fault(job) == blame


def test_an_oom_kill_in_a_cgroup_that_two_running_jobs_share_cannot_be_placed(node, two):
    shell = node.login(CI)
    job, other = (node.runner(name, parent=shell).job() for name in "ab")
    job.tool("run")
    ours = max((line.split(":")[2] for line in job.step("cat /proc/self/cgroup").log.split()), key=len)
    log(node, f"oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg={ours},task=python3,pid=99,uid=1500")
    log(node, "Out of memory: Killed process 99 (python3) total-vm:1kB, anon-rss:1kB, UID:1500 pgtables:1kB")
    assert fault(job) == "unknown"
    other.exit()
    assert fault(job) == "application"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"Killed process 99 (python3), UID {CI}, total-vm:1kB, anon-rss:1kB", "python3"),
        (r"Memory cgroup out of memory: Killed process 99 (\xe8\xae\xad\xe7\xbb\x83) total-vm:1kB", "训练"),
        ("Out of memory: Killed process 99 ((sd-pam)) total-vm:1kB", "(sd-pam)"),
        ('audit: name="/tmp/Out of memory: Killed process 99 (python3) "', None),
    ],
)
def test_the_oom_killers_lines(node, two, runner, line, name):
    job = runner.job()
    node.tick()
    log(node, line)
    step = job.tool(AFTER)
    assert (step.outputs["fault"], f"in {name} (pid 99)" in step.log) == ("application" if name else "none", bool(name))


def test_a_flood_of_odd_lines_gives_a_short_report_and_no_command(node, two, runner):
    (job := runner.job()).tool("run")
    now, head = time.monotonic_ns() // 1000, xid(two[0], 31).partition(", pid")[0]
    names = (b"::error::x", b"##[error]x", b"\xff\x1b[2J", b"<b>|`")
    lines = (b"4,1,%d,-;%s, pid=%d, name=%s\n" % (now, head.encode(), 9000 + n, names[n % 4]) for n in range(50_000))
    node.files("/dev/kmsg").write_bytes(b"".join(lines))
    step = job.tool(AFTER)
    assert (step.outputs["fault"], step.annotations("error"), len(step.log) < 20_000) == ("application", [], True)
    assert "\x1b[2J" not in step.log


def test_an_oom_kill_in_a_container_from_before_the_job_is_not_blamed_on_it(node, two, runner):
    service = node.container()
    node.tick()
    (job := runner.job()).tool("run")
    for container, blame in ((service.id, "unknown"), ("ab" * 32, "application")):
        log(node, f"oom-kill:global_oom,task_memcg=/system.slice/docker-{container}.scope,task=java,pid=99,uid=0")
        log(node, "Out of memory: Killed process 99 (java) total-vm:1kB, anon-rss:1kB, UID:0 pgtables:1kB")
        assert fault(job) == blame
        node.files("/dev/kmsg").write_text("")
