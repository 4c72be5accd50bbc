"""Whose container it is. One that a job started needs only its mark, and is one tree."""

import pytest

from ci_gpu.model.process import TICKS
from tests.ownership.host import CONTAINED, SSH

MOUNTED, NO_PROOF = "leftover: work-folder-mount", "foreign: no-proof"


def mounts(runner, folder="/trainer/trainer"):
    return {"mounts": {"/src": runner.work + folder}}


@pytest.fixture
def left(host, runner):
    job = runner.job()
    container = host.container(**mounts(runner))
    job.exit()
    return container


def test_each_mark(host, runner, judged):
    job = runner.job()
    marked = {
        "ci-label": host.container(labels={runner.label: ""}),
        "ci-network": host.container(networks=("github_network_0a",)),
        "container-job-id": host.container(env=job.handed),
        "work-folder-mount": host.container(**mounts(runner, "/_temp")),
    }
    unmarked = [host.container(), host.container(**mounts(runner, "bench")), host.container(networks=("bridge",))]
    assert {host.judgement(each).kind.value for each in marked.values()} == {"live"}
    job.exit()
    assert {rule: judged(each.first) for rule, each in marked.items()} == {r: f"leftover: {r}" for r in marked}
    assert list(map(judged, unmarked)) == [NO_PROOF] * 3


@pytest.mark.parametrize("outside_a_job", ["created", "started", "both"])
def test_a_mount_counts_only_if_a_job_made_and_started_the_container(host, runner, left, judged, outside_a_job):
    moments = {"created": runner.jobs[0].facts.started - 5, "started": host.tick()}
    left.change(**{n: t for n, t in moments.items() if outside_a_job in (n, "both")})
    assert judged(left) == NO_PROOF


def test_without_logs_a_mount_proves_nothing(runner, left, judged):
    runner.logs = False
    assert judged(left) == NO_PROOF


def test_another_hosts_rank_in_a_container_has_the_same_folder_and_even_an_id(host, runner, judged):
    job = runner.job()
    rank = host.container(env={**job.handed, "RUNNER_NAME": "head", "GITHUB_RUN_ID": "88"}, **mounts(runner))
    job.exit()
    assert judged(rank) == "in doubt: job-elsewhere"


def test_a_bare_id_is_enough_beside_a_neighbours_long_job_until_a_job_starts_it_again(host, runner, judged):
    host.runner("b").job().start("make docs")
    job = runner.job()
    container = host.container(env={"RUNNER_TRACKING_ID": job.handed["RUNNER_TRACKING_ID"]})
    job.exit()
    assert judged(container) == "leftover: container-job-id"
    runner.job().start("pytest")
    assert judged(container.change(started=host.tick())) == "in doubt: restarted-during-job"


def test_on_a_fleets_host_a_bare_id_may_be_another_callers(host, runner, judged):
    job = runner.job()
    container = host.container(env={"RUNNER_TRACKING_ID": job.handed["RUNNER_TRACKING_ID"]})
    job.exit()
    assert judged(container) == "leftover: container-job-id"
    host.caller_started = float("inf")
    assert judged(container) == "in doubt: job-elsewhere"


def test_a_mark_on_a_container_made_while_the_runner_was_idle_was_copied(host, runner, judged):
    job = runner.job().exit()
    host.tick()
    assert judged(host.container(labels={runner.label: ""})) == NO_PROOF
    assert (
        judged(host.container(env={"RUNNER_TRACKING_ID": job.handed["RUNNER_TRACKING_ID"]}))
        == "in doubt: job-elsewhere"
    )


def test_what_a_running_job_of_gitlabs_docker_executor_starts_beside_itself(host, judged):
    host.gitlab()
    host.container(env={"CI_JOB_ID": "7"}, labels={"com.gitlab.gitlab-runner.type": "build"})
    assert judged(host.container(env={"CI_JOB_ID": "7"})) == "live: running-job"


def test_without_logs_only_a_jobs_client_explains_a_visitor_and_nothing_a_late_start(host, judged):
    agent = host.buildkite()
    entered, restarted = (host.container(labels={"com.buildkite.job-id": "1"}) for _ in range(2))
    visitor = entered.enter("pytest")
    assert judged(entered) == "foreign: attached-client"
    agent.job(1).leave(f"docker exec {entered.facts.name} pytest")
    assert judged(entered) == "leftover: ci-label"
    visitor.change(terminal=34816)
    assert judged(entered) == "foreign: attached-client"
    assert judged(restarted.change(started=host.tick(6 * TICKS))) == "foreign: started-by-hand"


def test_what_it_started_during_its_own_job_is_not_for_a_neighbours(host, runner, judged):
    job = runner.job()
    container = host.container("sh ci.sh", **mounts(runner))
    host.runner("b").job()
    container.first.start("pytest")
    job.exit()
    assert judged(container) == MOUNTED


def test_buildkites_label(host, judged):
    agent = host.buildkite()
    agent.job(1).start("docker run")
    running, ended = (host.container(labels={"com.buildkite.job-id": n}, restart="always") for n in "12")
    assert (judged(running), judged(ended)) == ("live: running-job", "leftover: ci-label")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, "leftover: container-job-id"),
        ({"labels": {"com.gitlab.gitlab-runner.job.id": "1"}}, "live: running-job"),
        ({"engine": ()}, "in doubt: no-sign-of-end"),
    ],
)
def test_a_job_of_gitlabs_docker_executor_descends_from_no_agent(host, judged, facts, expected):
    host.gitlab()
    assert judged(host.container(env={"CI_JOB_ID": "1"}, **facts)) == expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"restart": "always"}, "foreign: restart-policy"),
        ({"restart": "unless-stopped"}, "foreign: restart-policy"),
        ({"restart": "on-failure"}, MOUNTED),
        ({"env": {"RUNNER_TRACKING_ID": ""}}, "foreign: kept"),
        ({"env": {"RUNNER_NAME": "a", "RUNNER_TEMP": "/tmp"}}, MOUNTED),
        ({"labels": {"GPU-Hygiene.keep": ""}}, "protected: keep-label"),
        ({"name": "cache"}, "protected: protect-option"),
        ({"image": "cache:2"}, "protected: protect-option"),
        ({"engine_is_silent": True}, "in doubt: engine-silent"),
    ],
    ids=str,
)
def test_what_its_engine_says_of_it(left, judged, facts, expected):
    left.change(**facts)
    assert judged(left, protect=("^cache",)) == judged(left.first, protect=("^cache",)) == expected


def test_a_terminal_or_an_ssh_connection_inside_is_the_jobs_own(left, judged):
    left.first.change(terminal=34816, env={"SSH_CONNECTION": "a 1 b 2"}, overwritten=True)
    assert judged(left) == MOUNTED


def test_a_protected_process_keeps_its_container(left, judged):
    left.first.start("cache-server")
    assert judged(left, protect=("^cache",)) == "in doubt: holds-protected"


def test_the_container_that_we_or_an_agent_live_in(host, left, judged):
    host.runner("b", parent=left.first)
    ours, unseen = host.container(), host.container(is_ours=True)
    host.caller = ours.enter()
    assert list(map(judged, (left, ours, unseen))) == ["protected: home-container"] * 3


class TestExec:
    def test_by_its_own_job_is_no_use_even_beside_a_long_job(self, host, runner, judged):
        host.runner("b").job()
        job = runner.job()
        container = host.container("sleep infinity", **mounts(runner))
        container.enter("pytest")
        job.exit()
        assert judged(container) == MOUNTED

    def test_by_a_person(self, left, judged):
        left.enter("bash")
        assert judged(left) == "foreign: attached-client"

    def test_during_a_job_that_is_older_than_the_container(self, host, runner, judged):
        host.runner("b").job()
        job = runner.job()
        container = host.container(**mounts(runner))
        job.exit()
        container.enter("pytest")
        assert judged(container) == "in doubt: entered-during-job"

    def test_during_its_runners_next_job_even_of_a_worker(self, runner, left, judged):
        job = runner.job()
        visitor = left.enter().retitle()
        job.ended = visitor.facts.started  # the log is being written
        assert judged(left) == "in doubt: entered-during-job"

    def test_that_left_a_server_with_the_containers_own_old_id(self, host, runner, judged):
        job = runner.job()
        container = host.container("sleep infinity", env=job.handed)
        job.exit()
        runner.job().start("pytest")
        container.first.start("sleep 1")
        assert judged(container) == "leftover: container-job-id"
        container.enter().leave("vllm serve", heir=container.first)
        assert judged(container) == "in doubt: serves-newer-job"

    def test_of_its_health_check_is_no_use(self, runner, left, judged):
        runner.job()
        left.change(health_check="curl 'localhost'").enter("sh -c curl localhost").start("curl localhost")
        assert judged(left) == MOUNTED

    @pytest.mark.parametrize("check", ["", "curl example localhost"])
    def test_of_anything_else_is_no_health_check(self, left, judged, check):
        left.change(health_check=check).enter("curl").change(argv=("curl", "example") if check else (), name="")
        assert judged(left) == "foreign: attached-client"

    def test_on_a_terminal_is_no_health_check(self, left, judged):
        left.change(health_check="bash").enter("bash", terminal=34816)
        assert judged(left) == "foreign: attached-client"

    def test_is_not_what_the_shim_adopts_under_pid_host(self, left, judged):
        left.first.start("sh").leave("nvcc", heir=left.shim)
        assert judged(left) == MOUNTED


def test_a_server_in_it_may_have_started_something_for_a_newer_job(runner, left, judged):
    runner.job()
    left.first.start("gpu_test")
    assert judged(left) == "in doubt: serves-newer-job"


def test_an_automatic_restart_is_no_use_but_a_server_left_there_since_is(runner, left, judged):
    runner.job()
    left.first.exit()
    left.first = left.enter("sh loop.sh", is_init=True)
    left.first.start("python3 crash.py")
    assert judged(left) == MOUNTED
    left.enter().leave("vllm serve", heir=left.first)
    assert judged(left) == "in doubt: serves-newer-job"


def test_an_ended_jobs_container_that_is_started_again(host, runner, judged):
    job = runner.job()
    container = host.container(labels={runner.label: ""})
    container.change(started=host.tick(6 * TICKS))
    job.exit()
    assert judged(container) == "leftover: ci-label"
    assert judged(container.change(started=host.tick())) == "foreign: started-by-hand"
    host.runner("b").job()
    assert judged(container.change(started=host.tick())) == "in doubt: restarted-during-job"


@pytest.mark.parametrize("words", ["attach {name}", "logs -f {id}", "run --name={name} trainer:1", "run -it trainer:1"])
@pytest.mark.parametrize(
    ("whose", "expected"),
    [("a person", "foreign: attached-client"), ("a job", "live: attached-job"), ("its job", MOUNTED)],
)
def test_a_client_that_is_attached(host, runner, judged, words, whose, expected):
    neighbour, job = host.runner("b").job(), runner.job()
    client = {"a person": host.login(), "a job": neighbour, "its job": job}[whose].start("docker")
    container = host.container(**mounts(runner))
    client.change(argv=("docker", *words.format(name=container.facts.name, id=container.facts.id[:12]).split()))
    job.exit()
    assert judged(container) == expected


@pytest.mark.parametrize("words", ["ps {name}", "attach other", "run --name other trainer:1", "run other:1", "logs 00"])
def test_a_client_that_is_not(host, runner, judged, words):
    client, job = host.login().start("docker"), runner.job()
    container = host.container(**mounts(runner))
    client.change(argv=("docker", *words.format(name=container.facts.name).split()))
    job.exit()
    assert judged(container) == MOUNTED


@pytest.mark.parametrize("how", [{"env": {"RUNNER_TRACKING_ID": ""}}, {"terminal": 34816}, {"env": SSH}], ids=str)
def test_a_client_that_a_job_left_but_someone_wants(runner, left, judged, how):
    runner.job().leave("tmux").start(f"docker attach {left.facts.name}", **how)
    assert judged(left) == "foreign: attached-client"


def test_a_client_that_a_service_runs(host, left, judged):
    host.service(f"docker wait {left.facts.name}")
    assert judged(left) == "foreign: attached-client"


def test_a_nameless_run_is_attached_only_to_the_first_container_made_after_it(host, runner, left, judged):
    host.login().start("docker run -it trainer:1")
    host.container()
    job = runner.job()
    later = host.container(**mounts(runner))
    job.exit()
    assert judged(left) == judged(later) == MOUNTED


class TestWithNoProof:
    def test_it_may_be_that_of_any_job_that_was_running_when_it_began(self, host, runner, judged):
        older = host.container()
        runner.job()
        assert (judged(older), judged(host.container())) == (NO_PROOF, "in doubt: container-during-job")

    def test_a_running_job_may_have_entered_it(self, host, runner, judged):
        entered, attached = host.container(), host.container()
        job = runner.job()
        entered.enter("pytest")
        job.start(f"docker logs -f {attached.facts.name}")
        assert (judged(entered), judged(attached)) == ("in doubt: entered-during-job", "live: attached-job")

    def test_an_ended_jobs_id_on_a_visitor_ends_nothing(self, host, runner, judged):
        visitor = host.container().enter(env=runner.job().exit().handed)
        assert judged(visitor) == "in doubt: job-elsewhere"

    def test_a_step_of_an_unknown_ci_system_or_of_jenkins_may_be_using_it(self, host, judged):
        older, attached, jenkins = host.container(), host.container(), host.container()
        host.service("unknown-agent").start("sh", {"CI": "1"}).start(f"docker attach {attached.facts.name}")
        host.service("java -jar agent.jar").detach(f"docker attach {jenkins.facts.name}", {"JENKINS_URL": "x"})
        assert set(map(judged, (attached, jenkins, host.container()))) == {"in doubt: container-of-unknown-job"}
        assert judged(older) == NO_PROOF

    def test_its_engine_may_be_silent(self, host, judged):
        assert judged(host.container(engine_is_silent=True).first) == "in doubt: engine-silent"


class TestFromARunnersOwnContainer:
    """The engine tells of other containers, whose processes we cannot see."""

    @pytest.fixture
    def unseen(self, host):
        host.visibility = CONTAINED

        def make(**facts):
            container = host.container(**facts)
            container.first.exit(), container.shim.exit()
            return container.change(shims=())

        return make

    def test_only_what_names_this_runner_is_its_leftover(self, host, runner, unseen, judged):
        job = runner.job()
        ours = [unseen(labels={runner.label: ""}), unseen(env=job.handed), unseen(**mounts(runner))]
        anyones = [
            unseen(networks=("github_network_0a",)),
            unseen(env={"RUNNER_TRACKING_ID": job.handed["RUNNER_TRACKING_ID"]}),
        ]
        stranger = unseen()
        job.exit()
        assert {host.judgement(each).kind.value for each in ours} == {"leftover"}
        assert set(map(judged, anyones)) == {"in doubt: agent-hidden"}
        assert judged(stranger) == "in doubt: hidden-container"

    @pytest.mark.parametrize("sign", [{"exec_sessions": 1}, {"interactive": True}], ids=str)
    def test_someone_may_be_in_it(self, runner, unseen, judged, sign):
        runner.logs = False
        assert judged(unseen(labels={runner.label: ""}, **sign)) == "in doubt: hidden-visitor"

    @pytest.mark.parametrize(("source", "expected"), [("/home/a", MOUNTED), ("/srv/a", "in doubt: hidden-container")])
    def test_its_work_folder_is_the_hosts_only_under_the_same_name(self, runner, unseen, judged, source, expected):
        unseen(is_ours=True, mounts={"/home/a": source})
        job = runner.job()
        container = unseen(**mounts(runner))
        job.exit()
        assert judged(container) == expected
