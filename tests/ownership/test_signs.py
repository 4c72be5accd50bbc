"""What spares a process that a job is proved to have started."""

import pytest

from ci_gpu.model.process import TICKS
from tests.ownership.host import ALICE, CI, CONTAINED, HIDDEN, SSH

LEFTOVER = "leftover: job-id"


@pytest.mark.parametrize(("offset", "expected"), [(-1, "leftover: orphaned-worker"), (0, "live: began-during-job")])
def test_a_tie_in_start_time_goes_to_the_running_job(runner, judged, offset, expected):
    job = runner.job()
    assert judged(job.detach(started=job.facts.started + offset).retitle()) == expected


def test_a_worker_whose_files_block_may_be_any_runners(host, runner, judged):
    left = runner.job().leave()
    host.init.start("Runner.Worker", started=0, ppid=0, blocked=True)
    assert judged(left) == "live: began-during-job"


def test_a_worker_that_has_exited_runs_no_job(runner, judged):
    job = runner.job()
    left = job.detach()
    job.change(state="Z")
    assert judged(left) == LEFTOVER


def test_a_worker_that_has_outlived_its_listener_still_runs_its_job(runner, judged):
    engine = runner.job().detach().retitle()
    runner.listener.exit()
    assert judged(engine) == "live: began-during-job"


def test_only_this_jobs_part_of_an_old_server_is_its_own(host, runner, judged):
    server = runner.job().leave("tmux")
    job = host.caller = runner.job()
    ours, theirs = server.start(env=job.handed), server.start(env=host.runner("b").job().start().handed)
    assert list(map(judged, (server, ours, theirs))) == ["live: running-job"] * 3
    assert [host.judgement(each).own for each in (server, ours, theirs)] == [False, True, False]


def test_what_may_be_either_of_two_running_jobs_is_not_our_own(host):
    supervisor = host.service("supervisor", uid=CI)
    host.caller = host.runner(parent=supervisor).job()
    assert not host.judgement(host.runner("b", parent=supervisor).job().detach().retitle()).own


def test_nor_is_what_a_neighbour_that_has_ended_since_may_have_left(host):
    agent = host.gitlab()
    host.caller = agent.job(1)
    assert not host.judgement(agent.job(2).leave().retitle()).own
    supervisor = host.service("supervisor", uid=CI)
    host.caller = host.runner(parent=supervisor).job()
    assert not host.judgement(host.runner("b", parent=supervisor).job().leave().retitle()).own


def test_an_earlier_jobs_id_on_a_late_orphan_is_not_taken_for_this_jobs(host, runner, judged):
    old = runner.job().exit().handed
    job = host.caller = runner.job()
    assert judged(job.detach(env=old)) == "in doubt: old-id-in-new-job"


def test_what_began_during_the_scan_may_be_a_job_that_it_missed(host, runner, judged):
    host.scan_began = host.tick()
    assert judged(runner.job().leave()) == "in doubt: began-during-scan"


def test_an_agent_is_gone_only_if_we_would_have_seen_it(host, runner, judged):
    left = runner.job().leave()
    host.visibility = HIDDEN
    assert judged(left) == LEFTOVER
    runner.listener.exit()
    assert judged(left) == "in doubt: agent-hidden"


class TestAnOldServer:
    @pytest.fixture
    def server(self, runner):
        return runner.job().leave("bazel")

    def test_that_starts_something_during_a_newer_job_may_work_for_it(self, host, server, judged):
        host.runner("b").job().start("bazel test")
        assert judged(server.start("gpu_test", inherit=False)) == judged(server) == "in doubt: serves-newer-job"

    def test_but_not_if_that_came_before_the_job(self, host, server, judged):
        server.start("gpu_test", inherit=False)
        host.runner("b").job()
        assert judged(server) == LEFTOVER

    def test_nor_beside_a_job_that_is_older_than_itself(self, host, runner, judged):
        host.runner("b").job()
        server = runner.job().leave("bazel")
        assert judged(server.start("gpu_test", inherit=False)) == LEFTOVER

    def test_nor_for_a_worker_a_fork_or_a_child_with_its_id(self, runner, server, judged):
        runner.job()
        server.start().retitle(), server.start("bazel", inherit=False), server.start("nvcc")
        server.start("gone", inherit=False, state="Z"), server.start("going", inherit=False, dying=True)
        assert judged(server) == LEFTOVER

    def test_with_a_child_whose_id_may_be_that_of_a_job_between_its_steps(self, runner, server, judged):
        job = runner.job()
        server.start("gpu_test", env=job.handed)
        assert judged(server) == "in doubt: serves-newer-job"

    def test_with_a_child_whose_id_is_seen_not_to_be_the_running_jobs(self, runner, server, judged):
        earlier = runner.job().exit().handed
        runner.job().start("make")
        server.start("gpu_test", env=earlier)
        assert judged(server) == LEFTOVER

    def test_with_a_child_of_a_job_that_we_may_not_see(self, host, runner, server, judged):
        server.start("gpu_test", env=runner.job().exit().handed)
        assert judged(server) == LEFTOVER
        host.visibility = HIDDEN
        assert judged(server) == "in doubt: guest-of-hidden-job"


def test_an_app_under_a_process_manager_in_the_runners_own_place(host, judged):
    supervisor = host.service("supervisor", uid=CI)
    manager = supervisor.detach("pm2")
    variables = host.runner(parent=supervisor).job().exit().handed
    apps = [manager.start(env=variables), manager.start("sh").start(env=variables), supervisor.start(env=variables)]
    assert list(map(judged, apps)) == ["in doubt: living-parent"] * 3
    assert judged(supervisor.detach("bash").start(env=variables)) == LEFTOVER


@pytest.mark.parametrize(
    ("facts", "our_uid", "expected"),
    [
        ({"blocked": True}, CI, "in doubt: unreadable-environment"),
        ({"denied": True}, CI, "in doubt: unreadable-environment"),
        ({"denied": True, "uid": ALICE}, 0, "in doubt: unreadable-environment"),
        ({"denied": True, "uid": 0}, CI, "leftover: orphan-in-unit"),
    ],
)
def test_a_top_whose_keep_mark_we_could_not_read(host, runner, judged, facts, our_uid, expected):
    top = runner.job().leave(inherit=False, **facts)
    host.caller = host.login(our_uid)
    assert judged(top.start(blocked=False)) == expected


def test_a_member_whose_files_block_may_be_one_that_protect_names(runner, judged):
    launcher = runner.job().leave()
    silent = launcher.start(blocked=True)
    assert list(map(judged, (launcher, silent, silent.start()))) == [
        LEFTOVER,
        *["in doubt: unreadable-environment"] * 2,
    ]


@pytest.mark.parametrize(
    "env",
    [
        *({"RUNNER_TRACKING_ID": value} for value in ("", "0", "github_keep", None)),
        *({"BUILD_ID": "dontKillMe"}, {"JENKINS_NODE_COOKIE": "dontKillMe"}, {"PROCESS_CLEAN": "False"}),
    ],
    ids=str,
)
def test_one_kept_member_keeps_its_tree(runner, judged, env):
    launcher = runner.job().leave()
    assert judged(launcher.start(env=env).start().retitle()) == judged(launcher) == "foreign: kept"


def test_unsetting_the_id_keeps_a_process_in_a_runners_own_container_too(host, runner, judged):
    host.visibility = CONTAINED
    assert judged(runner.job().leave(env={"RUNNER_TRACKING_ID": None})) == "foreign: kept"


def test_a_job_containers_missing_id_keeps_nothing(runner, judged):
    left = runner.job().leave()
    left.start(env={"RUNNER_TRACKING_ID": None, "RUNNER_TEMP": "/__w/_temp"})
    left.start(env={"RUNNER_TRACKING_ID": None, "RUNNER_TEMP": None})
    assert judged(left) == LEFTOVER


@pytest.mark.parametrize(("window", "rule"), [({"terminal": 34816}, "terminal"), ({"env": SSH}, "ssh-session")])
def test_a_persons_window_in_a_jobs_tmux(runner, judged, window, rule):
    tmux = runner.job().leave("tmux")
    assert judged(tmux.start("bash", **window).start()) == f"foreign: {rule}"


def test_the_terminal_and_connection_of_a_runner_started_by_hand_are_no_persons(host, judged):
    assert judged(host.runner(parent=host.login()).job().leave()) == LEFTOVER


def test_an_overwritten_environment_may_have_had_a_keep_mark(runner, judged):
    server = runner.job().leave().retitle("gunicorn: master")
    assert judged(server) == "foreign: overwritten-environment"
    assert judged(server, leftover=("gunicorn",)) == "leftover: orphan-in-unit"


class TestGitLab:
    def test_a_job_has_ended_only_once_it_has_been_missing_for_a_second(self, host, judged):
        left = host.gitlab().job(1).leave()
        host.scan_began = host.tick()
        host.jobless_since = {left.pid: host.scan_began - TICKS + 1}
        assert judged(left) == "in doubt: between-stages"
        host.jobless_since = {left.pid: host.scan_began - TICKS}
        assert judged(left) == LEFTOVER

    def test_a_kept_server_costs_that_second_only_under_scope_all(self, host, judged):
        server = host.gitlab().job(1).leave(env={"RUNNER_TRACKING_ID": ""})
        host.jobless_since = {server.pid: host.tick()}
        assert (judged(server), judged(server, scope="all")) == ("foreign: kept", "in doubt: between-stages")

    def test_a_stage_that_shows_no_id_may_be_any_jobs(self, host, judged):
        agent = host.gitlab()
        server = agent.job(1).leave()
        stage = agent.job(2)
        assert judged(server) == "in doubt: job-shows-no-id"
        stage.start("pytest")
        assert judged(server) == LEFTOVER

    def test_a_worker_may_be_from_an_earlier_stage_unless_the_job_says_when_it_began(self, host, judged):
        agent = host.gitlab()
        host.tick(100 * TICKS)
        worker = agent.job(1).leave().retitle()
        host.tick(100 * TICKS)
        step = agent.job(2).start("pytest")
        assert judged(worker) == "in doubt: later-stage"
        for began, expected in (("02:30", "leftover: orphaned-worker"), ("01:00", "live: began-during-job")):
            step.change(env={**step.facts.env, "CI_JOB_STARTED_AT": f"1970-01-01T00:{began}Z"})
            assert judged(worker) == expected

    def test_an_id_clears_a_leftover_beside_a_long_job(self, host, judged):
        agent = host.gitlab()
        agent.job(1).start("make docs")
        assert judged(agent.job(2).leave()) == LEFTOVER


def test_a_buildkite_job_that_shows_no_id_cannot_own_what_is_older(host, judged):
    agent = host.buildkite()
    older = agent.job(1).leave()
    younger = agent.job(2).detach()
    assert (judged(older), judged(younger)) == (LEFTOVER, "in doubt: job-shows-no-id")


def test_a_gitea_job_has_no_process_between_its_steps(host, judged):
    assert judged(host.service("act_runner").detach().retitle()) == "in doubt: no-sign-of-end"


class TestWhileWeEndLeftovers:
    @pytest.fixture
    def supervisor(self, host, runner):
        supervisor = runner.job().leave()
        host.caller = runner.job()
        host.condemn(supervisor)
        return supervisor

    def test_its_children_go_with_it(self, supervisor, judged):
        assert judged(supervisor.start("upload", inherit=False)) == judged(supervisor) == LEFTOVER

    def test_unless_they_are_kept_or_a_running_jobs(self, host, supervisor, judged):
        assert judged(supervisor.start(env={"RUNNER_TRACKING_ID": ""})) != LEFTOVER
        assert judged(supervisor.start(env=host.caller.handed)) == judged(supervisor) == "live: running-job"

    def test_an_orphan_with_its_id_is_its_successor(self, host, supervisor):
        successor, stranger = supervisor.detach(), host.runner("b").job().leave()
        assert host.targets() == {supervisor, successor}
        assert host.judgement(stranger).kind.value == "leftover"

    def test_an_orphan_with_no_id_is_not_taken_for_this_jobs(self, supervisor, judged):
        assert judged(supervisor.leave().retitle()) == "in doubt: began-during-cleanup"

    def test_a_new_process_with_its_pid_inherits_nothing(self, host, supervisor, judged):
        supervisor.exit()
        assert judged(host.service("ollama", pid=supervisor.pid)) == "foreign: no-proof"

    def test_someones_process_that_a_job_takes_up_meanwhile_is_spared(self, host, runner, judged):
        server = host.service("ollama")
        host.condemn(server)
        server.start(env=runner.job().start().handed)
        assert judged(server) == "live: running-job"
