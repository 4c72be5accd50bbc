"""The two systems whose jobs do not descend from their agent."""

import pytest

from tests.ownership.host import CI, HIDDEN, SSH


def step_daemon(host, number, cgroup=True):
    place = f"/slurm/uid_1500/job_{number}/step_0" if cgroup else "/system.slice/slurmd.service"
    daemon = host.init.start("slurmstepd", cgroup=place).change(argv=(f"slurmstepd: [{number}.batch]",))
    daemon.handed = {"SLURM_JOB_ID": str(number), **SSH}  # as sbatch exports it
    return daemon


def node_script(host, slurmd, context, number):
    host.caller = slurmd.start("sh", {"SLURM_SCRIPT_CONTEXT": context, "SLURM_JOB_ID": str(number)})


def test_a_slurm_jobs_cgroup_is_place_and_mark(host, judged):
    host.service("slurmstepd infinity", cgroup="/system.slice/slurmstepd.scope/system")
    running, left = step_daemon(host, 1).detach(inherit=False), step_daemon(host, 2).leave(inherit=False)
    assert (judged(running), judged(left)) == ("live: running-job", "leftover: job-cgroup")
    host.visibility = HIDDEN
    assert judged(left) == "in doubt: agent-hidden"


def test_a_step_daemon_that_we_cannot_read_may_be_its(host, judged):
    left = step_daemon(host, 2).leave()
    host.init.start("slurmstepd", started=0, blocked=True)
    assert judged(left) == "in doubt: job-shows-no-id"


def test_without_cgroups_a_job_may_be_running_with_no_step_here(host, judged):
    host.service("slurmd")
    left, worker = step_daemon(host, 1, False).leave(), step_daemon(host, 2, False).leave(uid=CI).retitle()
    running = step_daemon(host, 3, False).detach()
    expected = ["in doubt: no-sign-of-end", "leftover: orphaned-worker", "live: running-job"]
    assert list(map(judged, (left, worker, running))) == expected


@pytest.mark.parametrize("cgroup", [True, False])
def test_in_an_epilog_its_job_has_ended_and_no_other(host, judged, cgroup):
    slurmd = host.service("slurmd")
    running, left = step_daemon(host, 1, cgroup).detach(), step_daemon(host, 2, cgroup).leave()
    node_script(host, slurmd, "epilog_slurmd", 2)
    assert (judged(running), judged(left)) == ("live: running-job", "leftover: finished-job")


def test_after_job_does_not_end_a_slurm_job(host, judged):
    daemon = step_daemon(host, 1)
    host.caller = daemon.start("bash")
    assert judged(daemon.detach(), after_job=True) == "live: running-job"


def build(number, **more):
    names = {
        "JENKINS_URL": "https://ci/",
        "NODE_NAME": "gpu",
        "EXECUTOR_NUMBER": "0",
        "BUILD_URL": f"https://ci/{number}",
    }
    return {**names, "JENKINS_NODE_COOKIE": f"cookie-{number}", **more}


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ({}, {}, "leftover: job-id"),
        ({"EXECUTOR_NUMBER": "1"}, {}, "in doubt: no-sign-of-end"),
        ({"EXECUTOR_NUMBER": "-1"}, {"EXECUTOR_NUMBER": "-1"}, "in doubt: no-sign-of-end"),
        ({"BUILD_URL": "x"}, {"BUILD_URL": "x"}, "in doubt: no-sign-of-end"),
        ({}, {"JENKINS_NODE_COOKIE": "dontKillMe"}, "in doubt: no-sign-of-end"),
    ],
)
def test_a_jenkins_build_has_ended_only_if_this_one_uses_its_executor(host, judged, theirs, ours, expected):
    agent = host.service("java -jar agent.jar")
    left = agent.detach(env=build(1, **theirs))
    host.caller = agent.detach("sh", env=build(2, **ours))
    assert judged(left) == expected


def test_a_detached_jenkins_step_ends_its_own_builds_leaks_after_the_job(host, judged):
    agent = host.service("java -jar agent.jar")
    earlier_step = agent.detach(env=build(1))
    host.caller = agent.detach("sh", env=build(1))
    leaks = earlier_step, host.caller.start()
    assert [judged(each) for each in leaks] == ["live: running-job"] * 2
    assert [judged(each, after_job=True) for each in leaks] == ["leftover: finished-job"] * 2
