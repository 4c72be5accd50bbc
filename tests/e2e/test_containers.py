"""Whose container it is, and how it is stopped, against a real Docker Engine."""

import json

import pytest

from tests.e2e.checks import NO_WAIT, REPORTS, alerts, assert_fit, assert_unfit
from tests.sim import CHECKOUT, CI, ROOT, until
from tests.sim.engines import IDLE, IMAGE, SOCKET
from tests.sim.node import SYSTEM_FOLDERS, python_folders

WORK = "-v $GITHUB_WORKSPACE:/src"
COMPOSE = "--label com.docker.compose.project=site --label com.docker.compose.service=web"


@pytest.fixture(params=[CI, ROOT], ids=["user", "root"])
def runner(node, request):
    return node.runner(uid=request.param)


def kinds(step):
    """Of the JSON report's containers, by name."""
    processes = json.loads((step.out / "report.json").read_text())["processes"]
    return {row["command"].split()[1]: row["kind"] for row in processes if row["command"].startswith("container ")}


def test_an_ended_jobs_containers_stay_stopped_and_no_other_is_touched(node, gpus, runner, docker):
    old = runner.job()
    left = docker.run(
        old, "left", f"--label {runner.label} --restart always -e KEY=hunter2-of-old", gpu=gpus[0], mib=30_000
    )
    docker.run(old, "compiling", f"{WORK} --restart on-failure", gpu=gpus[0])
    docker.run(old, "no-gpu", WORK)
    old.exit()
    spared = [
        docker.run(node.runner("runner-b").job(), "neighbours", WORK, gpu=gpus[0], mib=100),
        docker.run(node.login(ROOT), "persons", "-e KEY=hunter2-of-alice", gpu=gpus[0], mib=100),
        docker.run(job := runner.job(), "own", WORK, gpu=gpus[0], mib=100),
    ]
    before = [box.facts["State"] for box in spared]
    step = job.tool(f"run {REPORTS} --full-details")
    assert_fit(step, "cleaned")
    assert step.outputs["freed-mib"] == "30000"
    assert docker.running() == {"no-gpu", "neighbours", "persons", "own"}
    assert [box.facts["State"] for box in spared] == before
    assert f"container left ({IMAGE}, {left.id[:12]})" in step.log
    assert "hunter2" not in step.written
    assert kinds(step) == {
        "left": "leftover",
        "compiling": "leftover",
        "neighbours": "live",
        "own": "live",
        "persons": "foreign",
    }
    docker("rm --force no-gpu neighbours persons own")
    docker.restart()
    assert (docker.running(), left.facts["State"]["Status"]) == (set(), "exited")


def test_a_restart_during_this_job_is_no_new_beginning(node, gpu, runner, docker):
    old = runner.job()
    crash = "trap exit TERM; until [ -e /src/crash ]; do sleep 0.05; done; busybox rm /src/crash; exit 1"
    box = docker.run(old, "looping", f"{WORK} --restart on-failure", gpu=gpu, script=crash)
    old.exit()
    job = runner.job()
    job.step("touch crash")
    until(lambda: (facts := box.facts)["RestartCount"] and facts["State"]["Status"] == "running", "a restart")
    assert_fit(job.tool("run"), "cleaned")
    assert docker.running() == set()


def test_starting_an_old_container_by_hand_is_a_new_beginning(node, gpu, runner, docker):
    old = runner.job()
    docker.run(old, "reused", WORK, gpu=gpu)
    docker.run(old, "tied-by-variables", "-e RUNNER_TRACKING_ID", gpu=gpu)
    old.exit()
    job = runner.job()
    docker("restart reused", job)
    assert_fit(job.tool("run --scope all"), "cleaned")
    assert docker.running() == {"reused"}


def test_job_and_service_containers(node, gpu, runner, docker):
    neighbour = node.runner("runner-b")
    with docker.network("github_network_0123abcd") as network:
        old = runner.job()
        docker.run(old, "job", f"--label {runner.label} {network} -v {runner.work}:/__w", gpu=gpu, mib=30_000)
        docker.run(old, "service", f"--label {runner.label} {network}", gpu=gpu)
        docker.run(old, "registered-anew", f"--label 000000 {network}", gpu=gpu)
        old.exit()
        busy = neighbour.job()
        docker.run(busy, "neighbours", f"--label {neighbour.label} {network}", gpu=gpu)
        docker.run(busy, "in-doubt", f"--label 000000 {network}", gpu=gpu)
        job = runner.job()
        docker.run(job, "own", f"--label {runner.label} {network}", gpu=gpu)
        assert_fit(job.tool("run --scope all"), "cleaned")
        assert docker.running() == {"neighbours", "in-doubt", "own"}


def test_a_container_that_a_running_job_has_entered_is_spared(node, gpu, runner, docker):
    old = runner.job()
    for name in ("attached", "detached", "entered-long-ago"):
        docker.run(old, name, WORK, gpu=gpu)
    docker("exec -d entered-long-ago sleep 1001", old)
    docker.run(old, "checked", f"{WORK} --health-cmd 'sleep 1002' --health-interval 1s --health-timeout 1h", gpu=gpu)
    old.exit()
    busy = node.runner("runner-b").job()
    busy.begin("exec docker exec attached sleep 1003")
    docker("exec -d detached sleep 1004", busy)
    until(lambda: {"sleep 1002 ", "sleep 1003 "} <= set(node.command_lines()), "the visitors")
    assert_fit(runner.job().tool("run --scope all"), "cleaned")
    assert docker.running() == {"attached", "detached"}


def test_containers_that_are_wanted(node, gpu, runner, docker):
    old = runner.job()
    docker.run(old, "labelled", f"{WORK} --label gpu-hygiene.keep", gpu=gpu, mib=30_000)
    docker.run(old, "model-cache", WORK, gpu=gpu, mib=30_000)
    docker.run(old, "deployed", f"{WORK} --restart unless-stopped", gpu=gpu)
    docker.run(old, "composed", f"{WORK} {COMPOSE}", gpu=gpu)
    old.exit()
    job = runner.job()
    assert_fit(job.tool("run --protect ^trainer:"))
    assert len(docker.running()) == 4
    assert_fit(job.tool("run --protect '^model-cache$'"), "cleaned")
    assert docker.running() == {"labelled", "model-cache", "deployed"}
    assert_fit(job.tool("run --protect model-cache --scope all"), "cleaned")
    assert docker.running() == {"labelled", "model-cache"}


def test_the_containers_that_we_and_a_runner_live_in(node, gpu, runner, docker):
    node.files.write("/sim/agent/Runner.Listener", "#!/bin/sh\nsleep 9999 & wait\n", 0o755)
    seen = {*map(str, python_folders()), *SYSTEM_FOLDERS, str(CHECKOUT), "/sim"}
    host = " ".join(f"-v {path}:{path}" for path in seen if node.files(path).exists())
    old = runner.job()
    docker.run(old, "runners", f"{WORK} -v /sim/agent:/agent", gpu=gpu, script=f"/agent/Runner.Listener & {IDLE}")
    docker.run(old, "ours", f"{WORK} {host} -v {SOCKET}:/var{SOCKET} --pid host --cap-add SYS_PTRACE", gpu=gpu)
    docker.run(old, "left", WORK, gpu=gpu)
    old.exit()
    step = node.init.step("docker exec ours /sim/bin/gpu-hygiene clean --scope all")
    assert (step.code, docker.running()) == (0, {"runners", "ours"})


def test_only_containers_on_our_gpus_are_stopped(node, gpus, runner, docker):
    old = runner.job()
    for gpu in gpus:
        docker.run(old, f"idle{gpu.index}", WORK, gpu=gpu)
        docker.run(node.init, f"persons{gpu.index}", gpu=gpu, mib=30_000)
    old.exit()
    assert_fit(runner.job().tool("run --devices 1 --scope all"), "cleaned")
    assert docker.running() == {"idle0", "persons0"}


def test_a_persons_container_is_named_and_stopped_only_under_scope_all(node, gpu, runner, docker):
    box = docker.run(node.login(ROOT), "notebook", "--restart always", gpu=gpu, mib=30_000)
    job = runner.job()
    step = job.tool(f"run {NO_WAIT}")
    assert_unfit(step, "busy")
    assert [word for word in ("notebook", IMAGE, box.id[:12], "scope") if word not in alerts(step)] == []
    assert docker.running() == {"notebook"}
    assert_fit(job.tool("run --scope all --remove-containers"), "cleaned")
    facts = box.facts
    assert (facts["State"]["Status"], facts["HostConfig"]["RestartPolicy"]["Name"]) == ("exited", "always")


def test_dry_run_then_removal_which_leaves_volumes(node, gpu, runner, docker):
    old = runner.job()
    box = docker.run(old, "left", f"{WORK} --restart on-failure -v weights:/named -v /nameless", gpu=gpu, mib=30_000)
    docker.run(old, "removes-itself", f"{WORK} --rm", gpu=gpu, script="exec sleep 9999")
    old.exit()
    job, before, volumes = runner.job(), box.facts, docker("volume ls -q").split()
    assert "Would end container left" in job.tool(f"run --dry-run --remove-containers {NO_WAIT}").log
    assert job.tool("status").code == 0
    assert [box.facts[part] for part in ("State", "HostConfig")] == [before["State"], before["HostConfig"]]
    step = job.tool("run --remove-containers")
    assert_fit(step, "cleaned")
    assert alerts(step) == ""
    until(lambda: not docker("ps -aq"), "both to be removed")
    assert (len(volumes), set(docker("volume ls -q").split())) == (2, set(volumes))


def test_after_job_stops_this_jobs_containers(node, gpu, runner, docker):
    job = runner.job()
    docker.run(job, "leaked", WORK, gpu=gpu, mib=30_000)
    docker.run(node.runner("runner-b").job(), "neighbours", WORK, gpu=gpu)
    step = job.tool("clean --after-job")
    assert (step.code, docker.running()) == (0, {"neighbours"})
    assert "This job leaked container leaked" in alerts(step)


def test_a_container_that_holds_a_port_is_stopped_without_a_gpu(node, gpu, runner, sudoers, docker):
    old = runner.job()
    docker.run(old, "server", f"{WORK} --network host", script=f"httpd -p 127.0.0.1:8000; touch /src/up; {IDLE}")
    until(node.files(f"{old.children_cwd}/up").exists, "the server")
    old.exit()
    assert_fit(runner.job().tool("run --port 8000 --sudo"), "cleaned")
    assert docker.running() == set()


def test_a_container_between_two_automatic_restarts_is_stopped(gpu, runner, docker):
    old = runner.job()
    looping = docker.run(old, "looping", f"{WORK} --restart on-failure", gpu=gpu, script="exit 1")
    old.exit()
    until(lambda: (facts := looping.facts)["RestartCount"] > 4 and facts["State"]["Restarting"], "a long pause")
    assert_fit(runner.job().tool("run"), "cleaned")
    assert docker.running() == set()


def test_removal_frees_the_name_of_an_ended_jobs_stopped_gpu_container_and_no_other(node, gpu, runner, docker):
    old = runner.job()
    for name, options, its_gpu in (("ci", "", gpu), ("no-gpu", "", None), ("deployed", "--restart always", gpu)):
        docker.run(old, name, f"{WORK} {options}", gpu=its_gpu)
    old.exit()
    docker.run(node.login(ROOT), "debug", f"-v {runner.work}:/src", gpu=gpu)
    job = runner.job()
    docker.run(job, "own", WORK, gpu=gpu)
    docker("stop ci no-gpu deployed debug own")
    assert_fit(job.tool("run --scope all"))
    assert "Would remove container ci" in job.tool("run --remove-containers --dry-run").log
    assert "Removed container ci" in job.tool("run --remove-containers --scope all").log
    assert set(docker("ps -a --format {{.Names}}").split()) == {"no-gpu", "deployed", "debug", "own"}


def test_the_report_says_what_went_with_a_container_that_removes_itself(gpu, runner, docker):
    old = runner.job()
    docker.run(old, "left", f"{WORK} --rm -v /cache -v weights:/named", gpu=gpu)
    old.exit()
    assert "so its engine removed it, with 1 anonymous volume." in runner.job().tool("run").log
    until(lambda: docker("volume ls -q") == "weights", "the volume to go")


def test_buildkites_label(node, gpu, docker):
    agent = node.service("buildkite-agent start", uid=CI)
    for name in ("ended", "running"):
        docker.run(node.init, name, f"--label com.buildkite.job-id={name}", gpu=gpu)
    agent.start("buildkite-agent bootstrap", env={"BUILDKITE_JOB_ID": "running"})
    assert (node.login(CI).tool("run --scope all").code, docker.running()) == (0, {"running"})


def test_a_runner_in_a_container_stops_its_own_leftovers_through_the_socket(node, gpu, docker):
    runner = node.runner(parent=node.container("tini", uid=CI).init)
    old = runner.job()
    docker.run(old, "left", WORK, gpu=gpu, mib=30_000)
    docker.run(old, "entered", WORK, gpu=gpu)
    old.exit()
    docker("exec -d entered sleep 1001")
    docker.run(node.runner("runner-b").job(), "neighbours", WORK, gpu=gpu)
    docker.run(node.login(ROOT), "persons", f"-v {runner.work}:/src", gpu=gpu)
    assert_fit(runner.job().tool("run --scope all"), "cleaned")
    assert docker.running() == {"entered", "neighbours", "persons"}


def test_the_remedy_for_a_container_in_doubt_stops_it(node, gpu, runner, docker):
    job = runner.job()
    docker.run(node.init, "unknown", "--restart always", gpu=gpu, mib=30_000)
    job.step(alerts(job.tool(f"run {NO_WAIT}")).split("`")[1])
    assert docker.running() == set()


def test_an_id_that_its_image_brought_marks_nothing(node, gpu, docker):
    node.service("gitlab-runner run", uid=CI)
    baked = "-c 'ENV CI_JOB_ID=7' -c 'LABEL com.buildkite.job-id=7'"
    docker(f"import {baked} - {IMAGE}", before="tar -cC /sim/image . |")
    docker.run(node.login(ROOT), "persons", gpu=gpu)
    docker.run(node.init, "left", "-e CI_JOB_ID=8", gpu=gpu)
    assert (node.login(CI).tool("run").code, docker.running()) == (0, {"persons"})


def test_another_repositorys_container_shows_by_its_id_alone(gpu, runner, docker):
    old = runner.job(repository="octo/secret")
    left = docker.run(old, "secret-ci", WORK, gpu=gpu, mib=30_000)
    old.exit()
    step = runner.job().tool(f"run {REPORTS}")
    assert f"Stopped container {left.id[:12]}, left by run" in step.log
    assert [word for word in ("secret", IMAGE) if word in step.written] == []
