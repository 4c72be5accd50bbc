"""A claim lasts as long as its job or its shell, and is refused where that cannot be seen."""

import signal
import uuid

import pytest

from tests.claims.support import AT_ONCE, SHARED, claim, denied, files, granted, queue_up, shown
from tests.e2e.test_other_ci import Agent, buildkite, gitlab, jenkins
from tests.sim import ALICE, CI, ROOT, until
from tests.sim.slurm import Slurm
from tests.sim.stand_in import JOB_PATIENCE, StandIn
from tests.sim.sudo import set_sudoers, why_no_sudo


class Azure(Agent):
    def __init__(self, node):
        self.process = node.service("/home/ci/agent/bin/Agent.Listener run", uid=CI)

    def job(self, number):
        worker = self.process.start("/home/ci/agent/bin/Agent.Worker spawnclient 1 2")
        worker.env.update(TF_BUILD="True", BUILD_BUILDID=str(number), VSTS_PROCESS_LOOKUP_ID=f"vsts_{uuid.uuid4()}")
        return worker


@pytest.fixture
def sudo(node):
    if reason := why_no_sudo():
        pytest.skip(reason)
    set_sudoers(node, "Defaults secure_path=/sim/bin:/usr/bin:/bin\nci ALL=(ALL) NOPASSWD: ALL")
    return "sudo"


@pytest.mark.parametrize("system", [buildkite, Azure, gitlab])
def test_a_claim_ends_with_its_job_in_other_ci_systems(node, gpus, new_job, system):
    job = system(node).job(41)
    assert claim(job, 1) == claim(job, 1) == "0"
    step = queue_up(new_job(), 2)
    assert shown(node) == ["0", 1]
    job.exit()
    assert granted(step) == "0,1"


def test_a_gitlab_claim_outlasts_the_gap_between_two_stages(node, gpus):
    agent = gitlab(node)
    stage = agent.job(41)
    claim(stage, 2)
    stage.exit()
    other = agent.job(42).begin(f"gpu-hygiene run --claim 1 {AT_ONCE}")
    assert not other.process.ends_within(0.6)  # it has missed job 41, and waits to scan again
    stage = agent.job(41)
    stage.start("python3 train.py")
    assert (other.wait().code, claim(stage, 2, AT_ONCE)) == (1, "0,1")


def test_a_gitlab_job_whose_processes_do_not_show_its_id_keeps_its_claim(node, gpus, new_job):
    job = gitlab(node).job(41)
    claim(job, 2)
    job.start("VLLM::EngineCore").wipe_environment()
    for uid in (CI, ALICE):
        assert "GitLab job 41 has claimed it" in denied(new_job(uid=uid), 1, AT_ONCE)


def test_a_gitlab_job_can_claim_through_sudo(node, gpus, sudo):
    job = gitlab(node).job(41)
    job.start("python3 serve.py")
    assert job.step(f"{sudo} gpu-hygiene run --claim 1").code == 0
    assert [claim(job, 1)] == shown(node)
    assert "another user made this job's claim" in denied(job, 2)


def test_a_claim_ends_with_its_job_under_a_real_slurm(node, gpus, new_job):
    if reason := Slurm.why_unavailable():
        pytest.skip(reason)
    slurm, pause = Slurm(node, gpus, "Epilog", ":"), StandIn(node)
    number = slurm.submit(f"gpu-hygiene run --claim 1 && {pause}", gpus=2)
    running = pause.process
    assert f"Slurm job {number} has claimed it" in denied(new_job(uid=ALICE), 2, AT_ONCE)
    step = queue_up(new_job(uid=ALICE), 2)
    running.exit()
    assert granted(step.wait(JOB_PATIENCE)) == "0,1"


@pytest.mark.parametrize("through", ["", "timeout 60", "sudo"])
def test_outside_ci_a_claim_lasts_as_long_as_the_calling_shell(request, node, gpus, through):
    shell = node.login(CI)
    assert claim(shell, 1, through=request.getfixturevalue("sudo") if through == "sudo" else through) == "0"
    assert claim(node.login(), 1) == "1"
    assert claim(shell.start("bash script.sh"), 1) == "0"
    assert "under which this runs, has claimed fewer" in denied(shell.start("bash script.sh"), 2)
    shell.signal(signal.SIGKILL)
    assert shown(node) == ["1"]


def test_a_killed_workers_claim_is_gone_although_its_pid_is_used_again(node, gpus, new_job):
    job, later = new_job(), new_job()
    claim(job, 2)
    job.signal(signal.SIGKILL)
    until(lambda: not (node.proc / str(job.pid)).exists(), "the Worker to be reaped")
    node.init.write("/proc/sys/kernel/ns_last_pid", job.pid - 1)
    assert node.init.start("sleep infinity").pid == job.pid
    assert claim(later, 2, AT_ONCE) == "0,1"
    assert len(files(node)) == 1


def test_a_claim_from_another_boot_does_not_count(node, gpus, new_job):
    claim(new_job(), 2)
    node.files.write("/sim/boot_id", f"{uuid.uuid4()}\n")
    node.init.bind("/sim/boot_id", "/proc/sys/kernel/random/boot_id")
    assert claim(new_job(), 2, AT_ONCE) == "0,1"


def hidden(node):
    node.mount_proc(node.init, options="hidepid=2")
    return node.runner().job()


def in_a_job_container(node):
    runner = node.runner()
    return runner.container_step(runner.job())


def unwritable(node):
    node.files.folder(SHARED, 0o755, owner=ROOT)
    return node.runner().job()


@pytest.mark.parametrize(
    ("caller", "cause", "remedy"),
    [
        (in_a_job_container, "this is a container", "hook install --claim"),
        (lambda node: node.container().enter(env={"KUBERNETES_SERVICE_HOST": "10.0.0.1"}), "a container", "the host"),
        (lambda node: jenkins(node).job(41), "the end of this job would not be seen", "env -i"),
        (lambda node: node.service("agent", env={"CI": "true", "JOB_ID": "4"}), "would not be seen", "env -i"),
        (lambda node: node.init, "no job or shell called", "from the shell"),
        (hidden, "processes are hidden", "--sudo"),
        (unwritable, "it cannot be recorded", "tmpfiles"),
    ],
    ids=["job container", "pod", "Jenkins", "unknown CI", "systemd", "hidepid", "unwritable"],
)
def test_a_refusal_gives_its_cause_and_its_remedy(node, gpus, caller, cause, remedy):
    log = denied(caller(node), 1)
    assert ([words for words in (cause, remedy) if words not in log], files(node)) == ([], [])


def test_a_mask_of_indices_on_unlike_cards_is_refused(node, gpus, new_job):
    gpus[1].answer("DeviceGetName", "Tesla T4")
    assert "which GPUs the job's mask means" in denied(new_job({"CUDA_VISIBLE_DEVICES": "0"}), 1)
