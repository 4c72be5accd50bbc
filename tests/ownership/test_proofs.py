"""A process is a leftover only with a place and a mark."""

import pytest

from tests.ownership.host import ALICE, CI, CONTAINED, HIDDEN, SSH, WORKER

NO_PROOF = "foreign: no-proof"
OTHER_ID = "github_99999999-0000-0000-0000-000000000000"
SU_SESSION = "/user.slice/user-1500.slice/session-c7.scope"


def test_a_jobs_id_counts_only_where_its_agents_jobs_run(host, runner, judged):
    job = runner.job()
    here, elsewhere = job.start(), job.detach(cgroup="/system.slice/api.service")
    job.exit()
    assert (judged(here), judged(elsewhere)) == ("leftover: job-id", NO_PROOF)


def test_a_runners_unit_counts_after_the_runner_has_gone(host, runner, judged):
    job = runner.job()
    plain, worker, bare = job.start(), job.start().retitle(), job.start(inherit=False)
    job.exit()
    runner.listener.exit()
    assert list(map(judged, (plain, worker, bare))) == ["leftover: job-id", "leftover: orphaned-worker", NO_PROOF]


def test_the_variables_that_name_a_job_prove_nothing(host, judged):
    job = host.runner(parent=host.service("supervisor", uid=CI)).job()
    typed = job.leave(env={"RUNNER_TRACKING_ID": None, "RUNNER_TEMP": None})
    assert judged(typed) == NO_PROOF


def test_a_process_that_could_not_be_read_is_in_no_place(host, judged):
    runner = host.runner(parent=host.init)
    runner.listener.change(cgroup="")
    assert judged(runner.job().leave(uid=-1)) == NO_PROOF


def test_an_orphan_in_the_unit_must_be_younger_than_a_job_there(host, runner, judged):
    unit = runner.listener.facts.cgroup
    started_with_it = host.init.start("model-cache", cgroup=unit)
    scrubbed = runner.job().leave(inherit=False)
    assert (judged(started_with_it), judged(scrubbed)) == (NO_PROOF, "leftover: orphan-in-unit")


def test_without_logs_it_must_be_younger_than_the_runner(host, judged):
    older = host.init.start("model-cache", cgroup="/system.slice/actions.runner.octo.a.service")
    scrubbed = host.runner(logs=False).job().leave(inherit=False)
    assert (judged(older), judged(scrubbed)) == (NO_PROOF, "leftover: orphan-in-unit")


def test_a_restarted_runners_logs_tell_its_old_jobs_from_its_sidecar(host, runner, judged):
    scrubbed = runner.job().leave(inherit=False)
    runner.listener.exit()
    sidecar = host.init.start("model-cache", cgroup=runner.listener.facts.cgroup)
    host.runner().jobs = runner.jobs
    assert (judged(scrubbed), judged(sidecar)) == ("leftover: orphan-in-unit", NO_PROOF)


def test_what_the_runners_own_script_starts_is_no_orphan(host, judged):
    script = host.service("bash runsvc.sh", uid=CI, cgroup="/system.slice/actions.runner.octo.a.service")
    host.runner(parent=script).job().exit()
    assert judged(script.start("model-cache")) == judged(script.start().retitle()) == NO_PROOF


def test_outside_a_runners_own_unit_an_orphan_needs_a_workers_title_and_the_jobs_user(host, judged):
    job = host.runner(parent=host.service("supervisor", uid=CI)).job()
    worker, anothers, bare = job.start().retitle(), job.start(uid=ALICE).retitle(), job.start(inherit=False)
    job.exit()
    assert list(map(judged, (worker, anothers, bare))) == ["leftover: orphaned-worker", NO_PROOF, NO_PROOF]


def test_a_jobs_sudo_does_not_make_root_the_user_that_jobs_run_as(host, judged):
    runner = host.runner(parent=host.service("supervisor", uid=CI))
    roots = runner.job().leave(uid=0).retitle()
    runner.job().start("sudo", uid=0)
    assert judged(roots) == NO_PROOF


def test_in_a_runners_own_unit_a_worker_may_be_any_users(runner, judged):
    assert judged(runner.job().leave(uid=0).retitle()) == "leftover: orphaned-worker"


@pytest.mark.parametrize("first", ["tini", "sleep infinity"])
def test_a_containers_first_process_adopts_orphans(host, judged, first):
    container = host.container(first)
    job = host.runner(parent=container.enter()).job()
    assert judged(job.leave(heir=container.first).retitle()) == "leftover: orphaned-worker"


@pytest.mark.parametrize("first", ["vllm serve", "python3 serve.py"])
def test_a_worker_of_a_containers_first_process_has_its_launcher(host, judged, first):
    container = host.container(first)
    host.runner(parent=container.enter()).job().exit()
    assert judged(container.first.start().retitle()) == NO_PROOF


def test_the_first_process_of_a_sandbox_is_no_reaper(host, judged):
    job = host.runner(parent=host.service("supervisor", uid=CI)).job()
    sandbox = job.leave("bwrap", inherit=False).start("tini", is_init=True)
    assert judged(sandbox.start().retitle()) == NO_PROOF


def test_a_parent_younger_than_its_child_is_a_namesake(host, runner, judged):
    child = host.init.start(cgroup="/system.slice/api.service")
    child.change(ppid=runner.job().leave().pid)
    assert judged(child) == NO_PROOF


@pytest.mark.parametrize(
    ("cgroup", "uid", "expected"),
    [
        (SU_SESSION, CI, "leftover: orphaned-worker"),
        (SU_SESSION, ALICE, NO_PROOF),
        (SU_SESSION.replace("c7", "7"), CI, NO_PROOF),
    ],
)
def test_a_session_that_the_agents_su_opened(host, judged, cgroup, uid, expected):
    agent = host.gitlab(uid=0)
    worker = agent.job(1, uid=uid, cgroup=cgroup).leave().retitle()
    host.caller = agent.job(2, "su").start("bash", uid=CI)
    assert judged(worker) == expected


def test_an_idle_agents_command_line_says_whom_it_runs_jobs_as(host, judged):
    agent = host.gitlab(uid=0)
    agent.process.change(argv=("gitlab-runner", "run", "--user", "ci"))
    assert judged(agent.job(1, uid=CI, user="ci", cgroup=SU_SESSION).leave().retitle()) == "leftover: orphaned-worker"


@pytest.mark.parametrize("agent", ["younger", "in a login", "in a container"])
def test_a_session_that_the_agent_cannot_have_opened(host, judged, agent):
    worker = host.init.start(uid=CI, cgroup=SU_SESSION).retitle()
    if agent == "younger":
        host.runner()
    else:
        cgroup = "/user.slice/session-3.scope" if agent == "in a login" else f"/system.slice/x.service/{'ab' * 32}"
        host.runner().listener.change(cgroup=cgroup, started=0)
    assert judged(worker) == NO_PROOF


def test_runners_that_share_a_place_are_told_apart_by_name_or_folder(host, judged):
    supervisor = host.service("supervisor", uid=CI)
    mine = host.runner(parent=supervisor)
    host.runner("b", parent=supervisor).job()
    job = mine.job()
    named, in_folder, neither = job.start(), job.start(folder=mine.work).retitle(), job.start().retitle()
    named.change(env={**named.facts.env, "RUNNER_TEMP": ""})
    job.exit()
    assert list(map(judged, (named, in_folder))) == ["leftover: job-id", "leftover: orphaned-worker"]
    assert judged(neither) == "live: began-during-job"


def test_a_runner_whose_name_we_cannot_read_may_be_any(host, judged):
    runner = host.runner(parent=host.service("supervisor", uid=CI))
    theirs = runner.job().detach()
    runner.name = ""
    assert judged(theirs) == "live: began-during-job"


def test_a_name_does_not_move_a_process_out_of_its_runners_unit(runner, judged):
    assert judged(runner.job().detach(env={"RUNNER_NAME": "other"})) == "live: began-during-job"


def test_where_two_systems_share_a_place_the_busy_one_decides(host, judged):
    agent = host.buildkite()
    agent.process.change(cgroup="/system.slice/agents.service")
    host.runner(parent=host.service("agents", uid=CI))
    assert judged(agent.job(1).detach().retitle()) == "live: began-during-job"


def test_an_id_that_an_agent_hands_down_marks_nothing(host, judged):
    starter = host.runner(parent=host.service("supervisor", uid=CI)).job()
    sidecar = starter.start("model-cache")
    starter.leave("buildkite-agent start")
    assert judged(sidecar) == NO_PROOF


def test_a_runner_inside_another_systems_job_still_has_leftovers(host, judged):
    outer = host.gitlab().job(1)
    runner = host.runner(parent=outer)
    left, sibling = runner.job().leave(), outer.detach()
    host.caller = runner.job()
    assert (judged(left), judged(sibling), host.judgement(sibling).own) == (
        "leftover: job-id",
        "live: running-job",
        False,
    )


class TestAfterJob:
    def test_what_descends_from_this_job_or_has_its_id_is_its_leak(self, host, runner, judged):
        job = host.caller = runner.job()
        leaks = [job.start(inherit=False), job.detach(), job.detach().retitle()]
        rules = ["finished-job", "finished-job", "orphaned-worker"]
        assert [judged(each, after_job=True) for each in leaks] == [f"leftover: {rule}" for rule in rules]
        assert [host.judgement(each, after_job=True).own for each in leaks] == [True] * 3
        assert [host.judgement(each).kind.value for each in leaks] == ["live"] * 3

    def test_an_app_that_it_deployed_elsewhere_is_not(self, host, runner, judged):
        job = host.caller = runner.job()
        assert judged(job.detach(cgroup="/system.slice/api.service"), after_job=True) == NO_PROOF

    def test_nor_is_a_neighbours_work_or_an_older_leftover(self, host, runner, judged):
        older = runner.job().leave().retitle()
        host.caller, theirs = runner.job(), host.runner("b").job().start()
        assert (judged(theirs, after_job=True), host.judgement(older, after_job=True).own) == (
            "live: running-job",
            False,
        )

    @pytest.mark.parametrize(
        ("temp", "expected"), [("/__w/_temp", "leftover: finished-job"), ("/tmp", "in doubt: job-elsewhere")]
    )
    def test_all_in_a_job_container_is_its_own_but_not_all_in_a_reused_one(self, host, judged, temp, expected):
        host.visibility = CONTAINED
        names = {"CI": "true", "RUNNER_NAME": "a", "GITHUB_RUN_ID": "7", "RUNNER_TEMP": temp}
        host.caller = host.init.start("sh", names, ppid=0)
        server = host.caller.detach()
        assert (judged(server), host.judgement(server).own) == ("live: running-job", True)
        assert judged(server, after_job=True) == expected

    def test_a_job_containers_variables_on_the_host_claim_nothing(self, host, judged):
        host.caller = host.init.start("sh", {"RUNNER_NAME": "a", "GITHUB_RUN_ID": "7", "RUNNER_TEMP": "/__w/_temp"})
        assert judged(host.init.start(), after_job=True) == NO_PROOF

    def test_a_job_container_that_sees_the_host_claims_only_its_own(self, host, runner, judged):
        names = {**runner.job().handed, "RUNNER_TRACKING_ID": None, "RUNNER_TEMP": "/__w/_temp"}
        host.caller = host.container("tail").enter(env=names)
        ours, service = host.caller.start(inherit=False), host.service("ollama")
        assert [judged(each, after_job=True) for each in (ours, service)] == ["leftover: finished-job", NO_PROOF]

    def test_the_steps_other_children_are_trees_of_their_own(self, host, runner):
        step = host.caller = runner.job().start("sh")
        leak = step.start().use()
        step.start(env={"RUNNER_TRACKING_ID": ""}).use(), step.start("tee")
        assert host.targets(after_job=True) == {leak}

    @pytest.mark.parametrize(
        ("variables", "is_ours"),
        [
            ({}, True),
            ({"RUNNER_NAME": "b"}, False),
            ({"GITHUB_RUN_ID": None, "RUNNER_TRACKING_ID": OTHER_ID}, False),
            ({"RUNNER_TRACKING_ID": OTHER_ID}, False),
            ({"GITEA_ACTIONS": "true"}, False),
        ],
        ids=str,
    )
    def test_a_step_outside_its_workers_tree_knows_its_job_by_its_runners_name(self, host, runner, variables, is_ours):
        job = runner.job()
        work = job.start()
        host.caller = host.service("sh", env={**job.handed, "RUNNER_TRACKING_ID": None, **variables})
        assert host.judgement(work, after_job=True).kind.value == ("leftover" if is_ours else "live")

    @pytest.mark.parametrize("doubt", ["an unreadable name", "a namesake", "a younger job", "only an id"])
    def test_but_not_where_that_could_be_a_neighbours(self, host, runner, judged, doubt):
        job = runner.job()
        work, variables = job.start(inherit=False), {**job.handed, "RUNNER_TRACKING_ID": None}
        if doubt == "an unreadable name":
            runner.name = ""
        elif doubt == "a namesake":
            host.runner().job()
        elif doubt == "a younger job":
            job.change(started=host.now + 1000), work.change(started=host.now + 1001)
        else:
            variables = {"RUNNER_TRACKING_ID": OTHER_ID}
        host.caller = host.service("sh", env=variables)
        assert judged(work, after_job=True) == "live: running-job"

    def test_a_step_that_has_lost_its_worker_does_not_take_a_later_job_for_its_own(self, host, runner, judged):
        host.caller = runner.job().leave("sh")
        later = runner.job().start()
        assert judged(later, after_job=True) == "live: running-job"


def test_hidepid_hides_an_orphans_parent(host, runner, judged):
    left, child = runner.job().leave(), runner.job().leave(ppid=99_999)
    host.caller, host.visibility = runner.job(), HIDDEN
    host.actors.remove(host.init)
    assert (judged(left), judged(child)) == ("leftover: job-id", "in doubt: living-parent")


@pytest.mark.parametrize("title", [WORKER, "ray::IDLE", "sglang::scheduler_TP0", "[pytest-xdist running] t.py::a"])
def test_each_frameworks_worker_title(runner, judged, title):
    assert judged(runner.job().leave().retitle(title)) == "leftover: orphaned-worker"


def test_a_rank_with_another_hosts_id_has_no_place_here(host, runner, judged):
    far = runner.job().exit().handed
    assert judged(host.service("sshd").detach(env={**far, **SSH, "RUNNER_NAME": "head"})) == "in doubt: job-elsewhere"
