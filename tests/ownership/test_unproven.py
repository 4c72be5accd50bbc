"""What is protected, and what `--scope all` spares of work that has no proof."""

import pytest

from tests.ownership.host import CI, HIDDEN, SSH

NO_PROOF = "foreign: no-proof"
FAR_JOB = {"RUNNER_NAME": "head", "GITHUB_RUN_ID": "88"}


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("nvidia-persistenced", "gpu-daemon"),
        ("Xorg", "display-server"),
        ("conmon", "container-shim"),
        ("buildkite-agent start", "ci-agent"),
        ("bash /home/b/runsvc.sh", "ci-agent"),
        ("java -jar /opt/agent.jar", "ci-agent"),
        ("cache-server", "protect-option"),
    ],
)
def test_what_is_protected_though_an_ended_job_started_it(runner, judged, command, rule):
    assert judged(runner.job().leave(command), protect=("^cache",)) == f"protected: {rule}"


def test_pid_1_and_the_ancestors_of_this_tool_and_of_an_agent(host, judged):
    host.caller, supervisor = host.login(), host.service("supervisor")
    host.runner(parent=supervisor)
    rules = ["pid-1", "this-tool", "ci-agent"]
    assert list(map(judged, (host.init, host.caller, supervisor))) == [f"protected: {rule}" for rule in rules]


def test_protect_reaches_descendants(runner, judged):
    assert judged(runner.job().leave("cache-server").start(), protect=("^cache",)) == "protected: protect-option"


def test_a_running_jobs_id_spares_a_process_anywhere(host, runner, judged):
    app = host.service("pm2").start(env=runner.job().start().handed)
    assert judged(app.start().retitle()) == "live: running-job"


def test_an_orphan_where_a_running_job_runs_may_be_that_jobs(host, judged):
    shell = host.service("supervisor", uid=CI)
    older = shell.detach()
    host.runner(parent=shell).job()
    sibling, elsewhere = shell.start(), host.service("ollama")
    assert judged(shell.detach().start()) == "in doubt: orphan-during-job"
    assert list(map(judged, (older, sibling, elsewhere))) == [NO_PROOF] * 3


def test_so_may_one_in_a_session_that_its_sudo_opened(runner, judged):
    orphan = runner.job().detach(inherit=False, uid=0, cgroup="/user.slice/session-c2.scope")
    assert judged(orphan) == "in doubt: orphan-during-job"


def test_or_in_the_session_that_its_stage_runs_in(host, judged):
    stage = host.gitlab(uid=0).job(1, cgroup="/user.slice/session-4.scope")
    assert judged(stage.detach(inherit=False)) == "in doubt: orphan-during-job"


def test_and_an_older_one_where_a_job_has_stages(host, judged):
    agent = host.gitlab(cgroup="/user.slice/session-3.scope")
    orphan = agent.job(1).leave(inherit=False)
    agent.job(1).start("pytest")
    assert judged(orphan) == "in doubt: orphan-during-job"


def test_beside_a_step_whose_agent_we_cannot_see_any_orphan_may_be_its_jobs(host, judged):
    older = host.init.start(cgroup="/box", ppid=0)
    host.caller = host.init.start("sh", FAR_JOB, cgroup="/box")
    assert judged(older) == "in doubt: orphan-during-job"


def test_an_orphan_beside_a_jenkins_agent_may_be_a_builds(host, judged):
    agent = host.service("java -jar agent.jar")
    assert (judged(agent.detach()), judged(host.service("ollama"))) == ("in doubt: orphan-of-unseen-job", NO_PROOF)


@pytest.mark.parametrize(
    "sign", [{"CI": "true"}, {"CI": "1"}, {"TF_BUILD": "True"}, {"TEAMCITY_VERSION": "2026.1"}], ids=str
)
def test_a_job_of_a_ci_system_that_we_do_not_know(host, judged, sign):
    agent = host.service("unknown-agent")
    earlier = [agent.start("sh", sign).leave(), agent.detach().retitle("gunicorn")]
    left = [agent.start("sh", {**sign, "DRONE_BUILD_NUMBER": "1"}).leave(), agent.detach().retitle(), agent.detach()]
    step = agent.start("sh", {**sign, "DRONE_BUILD_NUMBER": "2", "JOB_ID": "7"})
    earlier.append(agent.detach(env={**step.handed, "JOB_ID": "6"}, started=1 + agent.facts.started))
    assert judged(step.start().retitle()) == "in doubt: job-elsewhere"
    assert set(map(judged, (*earlier, step.detach().retitle()))) == {"in doubt: orphan-of-unknown-job"}
    assert set(map(judged, (*left, host.service("ollama", env=sign)))) == {NO_PROOF}


def test_an_unknown_agent_that_has_ci_set_itself(host, judged):
    assert judged(host.service("unknown-agent", env={"CI": "true"}).start()) == "in doubt: job-elsewhere"


@pytest.mark.parametrize("value", ["", "0", "False"])
def test_ci_set_to_no(host, judged, value):
    assert judged(host.service("ollama").start(env={"CI": value})) == NO_PROOF


@pytest.mark.parametrize("how", ["under its launcher", "detached from ssh", "in a pod", "where processes are hidden"])
def test_another_hosts_rank(host, judged, how):
    launcher = host.service("sshd", env=SSH if "ssh" in how else {})
    rank = launcher.start(env=FAR_JOB) if "launcher" in how else launcher.detach(env=FAR_JOB)
    if "pod" in how:
        rank.change(cgroup="/kubepods/burstable/pod1234/x")
    if "hidden" in how:
        host.visibility = HIDDEN
    assert judged(rank) == "in doubt: job-elsewhere"


def test_a_local_runner_does_not_explain_a_rank_that_names_no_runner(host, runner, judged):
    assert judged(host.service("sshd", env=SSH).detach(env={"CI": "true"})) == "in doubt: job-elsewhere"


def test_what_a_local_runner_left_in_its_earlier_login_did_not_come_from_another_host(host, judged):
    first = host.runner(parent=host.login())
    left = first.job().leave(terminal=0)
    first.listener.exit()
    assert judged(left) == "in doubt: job-elsewhere"
    host.runner(parent=host.login())
    assert judged(left) == NO_PROOF


def test_a_kept_server_with_children_is_only_foreign(host, judged):
    server = host.runner(parent=host.login()).job().leave(env={"RUNNER_TRACKING_ID": "", "RUNNER_NAME": None})
    assert judged(server.start()) == "foreign: kept"


def test_a_kept_server_may_work_for_a_newer_job(host, judged):
    runner = host.runner(parent=host.login())
    server = runner.job().leave("bazel", env={"RUNNER_TRACKING_ID": ""})
    runner.job()
    assert judged(server.start("gpu_test", inherit=False)) == "in doubt: job-server"


def test_on_a_fleets_host_whatever_began_during_the_calling_job_may_be_its_rank(host, judged):
    older = host.service("ollama")
    host.caller_started = host.tick()
    assert (judged(older), judged(host.service("rank"))) == (NO_PROOF, "in doubt: during-calling-job")


def test_a_process_whose_files_block(host, judged):
    assert judged(host.service("ollama", blocked=True).start()) == "in doubt: unreadable-environment"


def test_a_persons_process_is_said_to_be_one(host, judged):
    assert judged(host.login().start()) == "foreign: terminal"
