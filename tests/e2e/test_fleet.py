import json
import signal
import sys
import uuid

import pytest

from ci_gpu.fleet.ssh import BATCH
from tests.e2e.checks import REPORTS, alerts, assert_fit, assert_unfit, junit
from tests.sim import CI, HOSTNAME, until
from tests.sim.fleet import fleet, why_no_fleet
from tests.sim.nvidia import HANG

pytestmark = pytest.mark.skipif(bool(why_no_fleet()), reason=str(why_no_fleet()))

NO_HOSTS = ("--hosts ''", "--hosts-file ''", "--min-hosts 60")
RELAYING = {"CLUSTERSHELL_GW_PYTHON_EXECUTABLE": sys.executable}


def routes(node, text):
    node.files.write("/home/ci/.config/clustershell/topology.conf", f"[routes]\n{text}\n")


def configure_ssh(node, text):
    config = node.files("/home/ci/.ssh/config")
    config.write_text(text + config.read_text())


def with_gpu(number):
    return f"SetEnv CUDA_VISIBLE_DEVICES={number}"


def failed_hosts(step):
    return [suite.get("name") for suite in junit(step) if suite.find(".//failure") is not None]


def remote_processes(job):
    return job.step("grep -lsa -e 'exec(sy[s]' /proc/[0-9]*/cmdline || :").log.split()


def test_each_host_is_judged_alone(node, runner):
    gpus = node.nvidia(2)
    fleet(node, {"gpu01": with_gpu(0), "gpu02": with_gpu(1), "gpu03": with_gpu(0), "gpu04": with_gpu(0)})
    job = runner.job()
    assert_fit(job.tool("preflight 'gpu[01-03]' ci@gpu04"))
    gpus[1].leak(3000)
    gpus[0].leak(100, pid=4_000_000)
    step = job.tool(f"preflight 'gpu[01-04]' refused silent --connect-timeout 2 {REPORTS}")
    assert_unfit(step, "stranded")
    assert (failed_hosts(step), step.outputs["clean-hosts"]) == (["gpu02", "refused", "silent"], "gpu01,gpu03,gpu04")
    assert "Connection refused" in alerts(step)
    assert "gpu[01,03-04]: On GPU 0, 100 MiB" in alerts(step)
    table = step.log[step.log.index("  hosts ") :]
    assert table.index("gpu02") < table.index("gpu[01,03-04]")
    assert [host["host"] for host in json.loads((step.out / "report.json").read_text())["hosts"]][:2] == [
        "gpu01",
        "gpu02",
    ]
    assert_fit(job.tool("preflight gpu01 gpu02", env={"MAX_USED_MIB": "4000"}))
    assert_fit(job.tool("run --hosts gpu01,gpu02 --min-hosts 1 --release-timeout 0"), "degraded")


def test_status_and_clean_follow_the_same_rules(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    stale, idle = runner.leftover(gpu), node.service("raylet --token hunter2", uid=CI)
    live = node.runner("runner-b").job().start("pytest").use(gpu, 100)
    job = runner.job()
    step = job.tool(f"status gpu01 {REPORTS}")
    assert (step.code, stale.alive, "hunter2" in step.written) == (0, True, False)
    assert all(str(each.pid) in step.log for each in (stale, idle, live))
    assert_fit(job.tool("clean gpu01 --scope all --port 8000"), "cleaned")
    assert (stale.alive, idle.alive, live.alive) == (False, True, True)
    assert job.tool("clean refused").code == 0


def test_sudo_works_from_the_travelling_code(node, gpu, runner, sudoers):
    fleet(node, {"gpu01": ""})
    old = runner.job()
    stale = node.init.start("python3 train.py", env=old.env, cgroup=runner.cgroup).use(gpu)
    old.exit()
    assert_fit(runner.job().tool("clean gpu01 --sudo"), "cleaned")
    assert not stale.alive


@pytest.mark.parametrize(
    ("login", "words"),
    [
        ('PATH=/nowhere; eval "$SSH_ORIGINAL_COMMAND"', "no Python"),
        ("printf '\\n@gpu-hygiene too-old 3.6.8\\n'", "3.6.8"),
        ("exec sleep 3600", "no answer"),
        ("exec cat /dev/zero", "more than 2 MiB"),
        ("echo '##[error]forged' >&2; exit 3", "exit status 3"),
        ("""echo '@gpu-hygiene {"status": "clean"}'""", "cannot be understood"),
    ],
)
def test_a_host_that_cannot_run_the_check_fails_with_the_cause(node, gpu, runner, login, words):
    node.files.write("/sim/bin/login", login, 0o755)
    node.files.write("/sim/banner", "::error::welcome\n")
    chatty = "Banner /sim/banner\nForceCommand printf 'motd \\377'; eval \"$SSH_ORIGINAL_COMMAND\""
    fleet(node, {"bad": "ForceCommand sh /sim/bin/login", "chatty": chatty})
    step = runner.job().tool(f"preflight bad chatty --connect-timeout 3 {REPORTS}")
    assert_unfit(step)
    assert (failed_hosts(step), words in alerts(step), len(step.annotations("error"))) == (["bad"], True, 1)


def test_a_python_that_is_too_old_says_so(node, gpu, runner):
    pretend = "import sys; sys.version_info, sys.version = (3, 6), '3.6.8 x'; exec(sys.argv[-1])"
    node.files.write("/sim/bin/old", f'#!/bin/sh\nexec {sys.executable} -c "{pretend}" "$@"\n', 0o755)
    fleet(node, {"gpu01": ""})
    assert "3.6.8, is too old" in alerts(runner.job().tool("preflight gpu01 --remote-python /sim/bin/old"))


def test_a_hung_driver_fails_its_host(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    node.driver.fail(HANG)
    assert_unfit(runner.job().tool("preflight gpu01 --driver-timeout 0.5"), "driver")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_interrupting_leaves_nothing_on_either_side(node, gpu, runner, number):
    fleet(node, {"gpu01": "", "gpu02": ""})
    node.driver.fail(HANG)
    job = runner.job()
    step = job.begin(f"exec gpu-hygiene preflight gpu01 gpu02 --driver-timeout 3600 {REPORTS}")
    until(lambda: len(remote_processes(job)) >= 6, "ssh, Python and the probe for both hosts")
    step.process.signal(number)
    assert step.wait().code == (130 if number == signal.SIGINT else -number)
    until(lambda: not remote_processes(job), "them all to go")


def test_through_a_gateway(node, gpus, runner):
    fleet(
        node,
        {
            "gateway": 'ForceCommand touch /tmp/relayed; eval "$SSH_ORIGINAL_COMMAND"',
            "gpu01": with_gpu(0),
            "gpu02": with_gpu(1),
        },
    )
    routes(node, f"{HOSTNAME}: gateway\ngateway: gpu[01-02]")
    gpus[1].leak()
    step = runner.job().tool(f"preflight 'gpu[01-02]' {REPORTS}", env=RELAYING)
    assert (failed_hosts(step), node.files("/tmp/relayed").exists()) == (["gpu02"], True)


@pytest.mark.parametrize("words", ["''", "-- -oProxyCommand=x", "a --min-hosts 2", "--hosts-file /dev/null", *NO_HOSTS])
def test_wrong_usage_does_not_fall_back_to_this_host(gpu, runner, words):
    stale = runner.leftover(gpu)
    assert (runner.job().tool(f"clean {words}").code, stale.alive) == (2, True)


def test_a_gateway_may_be_checked_too(node, gpu, runner):
    fleet(node, {"gateway": "", "gpu01": 'ForceCommand sleep 1; eval "$SSH_ORIGINAL_COMMAND"'})
    routes(node, f"{HOSTNAME}: gateway\ngateway: gpu01")
    assert runner.job().tool("preflight gateway gpu01", env=RELAYING).outputs["clean-hosts"] == "gateway,gpu01"


@pytest.mark.parametrize(
    ("gateway", "words"), [("refused", "Connection refused"), ("bare", "No module"), ("hung", "no answer within")]
)
def test_a_failed_gateway_fails_only_its_own_hosts(node, gpu, runner, gateway, words):
    broken = {"bare": "ForceCommand echo No module named ClusterShell >&2; exit 1", "hung": "ForceCommand sleep 99"}
    fleet(node, {"gpu01": "", "other": "", **broken})
    routes(node, f"{HOSTNAME}: {gateway}\n{gateway}: gpu01")
    step = runner.job().tool(f"preflight gpu01 other --connect-timeout 3 {REPORTS}", env=RELAYING)
    assert (step.code, failed_hosts(step), step.outputs["clean-hosts"]) == (1, ["gpu01"], "other")
    assert f"Its gateway, {gateway}, failed" in alerts(step)
    assert words in alerts(step)


def test_a_second_gateway_takes_over(node, gpu, runner):
    hosts = f"gpu[0-{BATCH}]"  # more than one batch
    fleet(node, {"gateway": "", **{f"gpu{number}": "" for number in range(BATCH + 1)}})
    routes(node, f"{HOSTNAME}: gateway,refused\ngateway,refused: {hosts}")
    assert_fit(runner.job().tool(f"preflight '{hosts}' --connect-timeout 50", env=RELAYING))


def test_another_machines_routes_are_not_ours(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    routes(node, "admin: refused\nrefused: gpu01")
    assert_fit(runner.job().tool("preflight gpu01"))


def test_hosts_that_a_crowded_jump_host_drops_get_another_try(node, gpu, runner):
    fleet(node, {"jump": "", **{f"gpu{number}": "" for number in range(9)}})
    configure_ssh(
        node, "Host gpu*\n ProxyCommand sh -c 'mkdir /tmp/dropped-%n 2>/dev/null || exec ssh -W %h:%p jump'\n"
    )
    assert_fit(runner.job().tool("preflight 'gpu[0-8]' --connect-timeout 50"))
    assert node.files("/tmp/dropped-gpu8").exists()


def test_interrupting_a_login_ends_its_proxy(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    configure_ssh(node, "Host gpu01\n ProxyCommand sleep 4321\n")
    step = runner.job().begin("exec gpu-hygiene preflight gpu01 --connect-timeout 3600")
    until(lambda: "sleep 4321" in map(str.strip, node.command_lines()), "the proxy")
    step.process.signal(signal.SIGINT)
    assert step.wait().code == 130
    until(lambda: "sleep 4321" not in map(str.strip, node.command_lines()), "the proxy to go")


def test_a_host_that_hangs_after_its_login_is_not_given_the_time_for_that(node, gpu, runner):
    fleet(node, {"gpu01": "ForceCommand echo @gpu-hygiene; exec sleep 3600"})
    assert "It hung" in alerts(runner.job().tool("preflight gpu01 --driver-timeout 0.1 --connect-timeout 3600"))


def test_a_hosts_own_protection_holds(node, gpu, runner):
    fleet(node, {"gpu01": "SetEnv GPU_HYGIENE_PROTECT=serve.py"})
    left = [runner.leftover(gpu, 100, f"python3 {name}.py") for name in ("serve", "cache", "train")]
    runner.job().tool("clean gpu01 --protect cache.py")
    assert [each.alive for each in left] == [True, True, False]


@pytest.mark.parametrize("shape", ["detached from a terminal", "in a container", "with no variables"])
def test_the_calling_jobs_ranks_are_spared_where_its_runner_is_not(node, gpu, sudoers, shape):
    fleet(node, {"gpu01": ""})
    job = {"RUNNER_NAME": "head", "GITHUB_RUN_ID": "55", "RUNNER_TRACKING_ID": f"github_{uuid.UUID(int=1)}"}
    older = node.login().start("python3 forgotten.py").use(gpu, 100)
    node.tick()
    step = node.init.start("Runner.Worker", uid=CI, env=job) if shape == "with no variables" else node.login(CI)
    node.tick()
    if shape == "in a container":
        rank = node.container().enter("python3 rank.py", env={**job, "RUNNER_TRACKING_ID": None})
    elif shape == "with no variables":
        rank = node.service("sshd").start("python3 rank.py")
    else:
        rank = node.init.start("python3 rank.py", env={**job, "SSH_CONNECTION": "a 1 b 2", "SSH_TTY": "/dev/pts/0"})
    rank.use(gpu, 100)
    step.tool("clean gpu01 --sudo --scope all", env=job)
    assert (rank.alive, older.alive) == (True, shape != "with no variables")


def test_this_jobs_own_memory_does_not_count(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    job = runner.job()
    job.start("python3 server.py").use(gpu)
    assert_fit(job.tool("preflight gpu01"))


def test_a_host_that_passes_on_fewer_gpus_says_which(node, runner):
    gpus = node.nvidia(2)
    fleet(node, {"gpu01": ""})
    gpus[0].leak()
    step = runner.job().tool("preflight gpu01 --min-gpus 1")
    assert (step.outputs["status"], step.exported) == ("degraded", {})
    assert f"gpu01: Its fit GPUs are CUDA_VISIBLE_DEVICES={gpus[1].uuid}" in alerts(step)


def test_what_is_meant_for_the_runners_own_node_is_left_out(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    node.files.link("/home/ci/python", sys.executable)
    env = {"GPU_HYGIENE_QUARANTINE_LABEL": "gpu"}
    step = runner.job().tool("preflight gpu01 --metrics $OUT/metrics --remote-python '~/python'", env=env)
    assert_fit(step)
    assert ("::--metrics is for this host only" in alerts(step), (step.out / "metrics").exists()) == (True, False)


@pytest.mark.parametrize("in_a_job", [False, True])
@pytest.mark.parametrize("theirs", [{"RUNNER_NAME": "other-head", "GITHUB_RUN_ID": "9"}, {"BUILDKITE_JOB_ID": "9"}])
def test_another_heads_ranks_are_not_taken_for_a_gone_runners(node, gpu, sudoers, theirs, in_a_job):
    fleet(node, {"gpu01": ""})
    agent = node.service("buildkite-agent start")
    login = {"SSH_CONNECTION": "a 1 b 2", "SSH_TTY": "/dev/pts/0"}
    detached = node.init.start("python3 rank.py", env={**theirs, **login}).use(gpu, 100)
    contained = node.container().enter("python3 rank.py", env=theirs).use(gpu, 100)
    job = agent.start("bash", env={"BUILDKITE_JOB_ID": "8"})
    local = job.start("python3 left.py").use(gpu, 100)
    job.exit()
    node.tick()
    node.login(CI).tool("clean gpu01 --sudo", env={"RUNNER_NAME": "head", "GITHUB_RUN_ID": "55"} if in_a_job else {})
    assert (detached.alive, contained.alive, local.alive) == (True, True, False)


def test_a_host_under_two_names_counts_once(node, gpus, runner):
    address = fleet(node, {"gpu01": ""})["gpu01"]
    job = runner.job()
    step = job.tool(f"preflight gpu01 {address}")
    assert_fit(step)
    assert (step.outputs["clean-hosts"], f"{address}: It has the same GPUs as gpu01" in alerts(step)) == ("gpu01", True)
    step = job.tool(f"preflight gpu01 {address} --min-hosts 2")
    assert_unfit(step)
    assert "needs 2 hosts, but has only 1" in step.log


def test_the_odd_driver_is_a_warning_until_it_is_expected(node, gpu, runner):
    addresses = fleet(node, {"gpu01": "", "gpu02": "", "gpu03": ""})
    node.driver.answer(f"SystemGetDriverVersion@{addresses['gpu02']}", "535.261.03")
    job = runner.job()
    step = job.tool("preflight 'gpu[01-03]'")
    assert_fit(step)
    assert "gpu02: It differs from the rest: it has driver 535.261.03, and 2 other hosts have" in alerts(step)
    step = job.tool(f"preflight 'gpu[01-03]' --expect 'driver>=570, disk-free>1KiB' --unfit-exit 75 {REPORTS}")
    assert (step.code, failed_hosts(step)) == (75, ["gpu02"])
    assert "but the driver is 535.261.03" in step.annotations("error")[0]


@pytest.mark.parametrize("words", ["preflight ci:hunter2@gpu01", "run --hosts gpu01 ci:hunter2@gpu02"])
def test_a_password_among_the_hosts_is_not_echoed(runner, words):
    step = runner.job().tool(words)
    assert (step.code, "hunter2" in step.written) == (2, False)


def test_a_hosts_containers_are_named_only_to_their_own_repository(node, gpu, runner, docker):
    fleet(node, {"gpu01": ""})
    for name, repository in (("secret-ci", "octo/secret"), ("our-ci", "octo/trainer")):
        old = runner.job(repository=repository)
        docker.run(old, name, "-v $GITHUB_WORKSPACE:/src", gpu=gpu, mib=3000)
        old.exit()
    step = runner.job().tool(f"status gpu01 --debug {REPORTS}")
    assert ("our-ci" in step.log, "secret" in step.written) == (True, False)
