"""Engines that are absent, refuse or hang, and containers that no engine is asked about."""

import os
import signal
import sys
import uuid

import pytest

from ci_gpu.host.container_facts import container
from ci_gpu.util.programs import find
from tests.e2e.checks import FOREVER, NO_WAIT, alerts, assert_ended, assert_fit, assert_spared, assert_unfit
from tests.sim import ROOT, until
from tests.sim.engines import IMAGE, SOCKET
from tests.sim.process import MS_RDONLY


@pytest.fixture
def left(gpu, runner, docker):
    old = runner.job()
    box = docker.run(old, "left", "-v $GITHUB_WORKSPACE:/src --restart on-failure", gpu=gpu, mib=30_000)
    old.exit()
    return box


def replace_client(node, script):
    node.files.write("/sim/bin/docker", f"#!/bin/sh\n{script}\n", 0o755)
    if path := find("docker"):
        node.init.bind("/sim/bin/docker", path)


def test_a_refusing_engine_is_a_finding_and_sudo_gets_past_it(node, runner, docker, left, sudoers):
    os.chown(node.files(SOCKET), ROOT, ROOT)
    job = runner.job()
    step = job.tool(f"run {NO_WAIT}")
    assert_unfit(step)
    assert [words for words in ("permission denied", "group", "--sudo") if words not in alerts(step)] == []
    assert docker.running() == {"left"}
    sudoers(f"ci ALL=(root) NOPASSWD: {sys.executable}")
    step = job.tool("run --sudo")
    assert_fit(step, "cleaned")
    assert (alerts(step), docker.running()) == ("", set())


def test_a_hung_engine_is_a_finding_and_other_leftovers_are_ended(node, gpu, runner, docker, left, sudoers):
    plain = runner.leftover(gpu)
    docker.daemon.process.signal(signal.SIGSTOP)
    step = runner.job().tool(f"run --sudo {NO_WAIT}")
    assert_unfit(step)
    assert "no answer" in alerts(step)
    assert not plain.alive
    until(lambda: not any("inspect" in line for line in node.command_lines()), "the client to end")


def test_a_client_that_hangs_under_sudo_is_not_left_behind(node, runner, docker, left, sudoers):
    os.chown(node.files(SOCKET), ROOT, ROOT)
    docker.daemon.process.signal(signal.SIGSTOP)
    assert "no answer" in alerts(runner.job().tool(f"run --sudo {NO_WAIT}"))
    until(lambda: not any("inspect" in line for line in node.command_lines()), "the client to end")


def test_cancelling_during_a_stop_leaves_nothing_of_roots(node, gpu, runner, docker, sudoers):
    old = runner.job()
    slow = "trap 'touch /src/asked' TERM; while :; do sleep 9999 & wait; done"
    docker.run(old, "slow", "-v $GITHUB_WORKSPACE:/src", gpu=gpu, mib=30_000, script=slow)
    old.exit()
    os.chown(node.files(SOCKET), ROOT, ROOT)
    step = runner.job().begin(f"exec gpu-hygiene run --sudo --term-grace {FOREVER}")
    until(node.files(f"{old.children_cwd}/asked").exists, "SIGTERM")
    step.process.signal(signal.SIGINT)
    assert step.wait().code == 130
    until(lambda: not any("sudo" in line or "docker stop" in line for line in node.command_lines()), "helpers to end")


def test_what_an_engine_fails_to_stop_gets_signals(node, gpu, docker):
    runner = node.runner(uid=ROOT)
    old = runner.job()
    box = docker.run(old, "left", "-v $GITHUB_WORKSPACE:/src --restart on-failure", gpu=gpu, mib=30_000)
    old.exit()
    node.files.write("/sim/real/docker", "")
    node.init.bind(find("docker"), "/sim/real/docker")
    replace_client(node, 'if [ "$1" = stop ]; then echo out of order >&2; exit 1; fi; exec /sim/real/docker "$@"')
    step = runner.job().tool("run")
    assert_fit(step, "cleaned")
    assert "out of order" in alerts(step)
    until(lambda: box.facts["State"]["Status"] == "exited", "the engine to notice")


def test_a_remote_engine_is_not_asked(runner, docker, left):
    assert_fit(runner.job().tool("run", env={"DOCKER_HOST": "tcp://127.0.0.1:1"}), "cleaned")
    assert docker.running() == set()


def test_an_absent_engine_is_a_finding(node, gpu):
    box = node.container(gpus=[gpu], client="moby")
    box.init.use(gpu)
    step = node.runner("as-root", uid=0).job().tool(f"run {NO_WAIT} --scope all")
    assert_unfit(step, "busy")
    assert_spared(step, box.init)  # it may have the keep label
    assert "docker cannot say" in alerts(step)


def test_without_containers_or_a_socket_no_engine_is_asked(node, gpu, runner):
    replace_client(node, "touch /tmp/asked")
    node.service("dockerd")
    plain, job = runner.leftover(gpu), runner.job()
    assert_ended(job.tool("run --scope all"), plain)
    assert not node.files("/tmp/asked").exists()
    node.container(client="moby-165536.165536")  # as under userns-remap
    job.tool("run")
    assert node.files("/tmp/asked").exists()


def test_an_engine_that_refuses_is_no_warning_while_no_container_holds_a_gpu(node, gpu, runner, docker):
    docker.run(node.init, "web")
    os.chown(node.files(SOCKET), ROOT, ROOT)
    step = runner.job().tool("run")
    assert_fit(step)
    assert alerts(step) == ""


def test_a_socket_is_not_made_to_start_its_daemon(node, gpu, runner):
    replace_client(node, "touch /tmp/asked")
    node.files.write(f"/var{SOCKET}", "", 0o666)
    assert_fit(runner.job().tool("run"))
    assert not node.files("/tmp/asked").exists()


def test_containers_with_no_visible_process_are_asked_of_the_local_socket_whatever_the_context(runner, docker, left):
    docker("stop left")
    job = runner.job()
    docker("context create elsewhere --docker host=unix:///run/elsewhere.sock", job)
    job.tool("run --remove-containers", env={"DOCKER_CONTEXT": "elsewhere"})
    assert docker("ps -aq") == ""


def test_docker_with_remapped_users(node, gpu, runner, docker):
    for name in ("subuid", "subgid"):
        node.files.write(f"/sim/{name}", "alice:165536:65536\n")
        node.init.bind(f"/sim/{name}", f"/etc/{name}")
    # A user namespace may mount these only if a whole one is already to be seen, and the node covers parts of its own.
    for kind, flags in (("proc", 0), ("sysfs", MS_RDONLY)):
        node.files.folder(f"/sim/whole/{kind}")
        node.init.mount(kind, f"/sim/whole/{kind}", kind, flags)
    # Newer engines choose this namespace themselves.
    settings = '{"userns-remap": "alice", "containerd-namespace": "moby-165536.165536"}'
    node.files.write("/sim/etc/docker/daemon.json", settings)
    docker.restart()
    docker(f"import - {IMAGE}", before="tar -cC /sim/image . |")
    old = runner.job()
    docker.run(old, "left", "-v $GITHUB_WORKSPACE:/src --restart on-failure", gpu=gpu, mib=30_000)
    docker.run(old, "kept", "-e RUNNER_TRACKING_ID --label gpu-hygiene.keep", gpu=gpu, mib=100)
    old.exit()
    assert any("-namespace moby-165536." in line for line in node.command_lines())
    assert_fit(runner.job().tool("run"), "cleaned")
    assert docker.running() == {"kept"}


def test_a_pod_is_only_reported(node, gpu):
    replace_client(node, "touch /tmp/asked")
    pod, name = str(uuid.uuid4()), "ab" * 32
    node.files.folder(f"/var/log/pods/research_trainer-0_{pod}")
    shim = node.service(f"containerd-shim-runc-v2 -namespace k8s.io -id {name}")
    holder = shim.start("python3 train.py", cgroup=f"kubepods/burstable/pod{pod}/{name}").use(gpu)
    step = node.runner(uid=ROOT).job().tool(f"run --scope all {NO_WAIT}")
    assert_unfit(step, "busy")
    assert_spared(step, holder)
    assert "pod research/trainer-0" in alerts(step)
    assert not node.files("/tmp/asked").exists()


@pytest.mark.parametrize(
    ("host", "gpus"),
    [
        ({"DeviceRequests": [{"Driver": "", "Count": -1, "DeviceIDs": None}]}, ("all",)),
        ({"DeviceRequests": [{"Driver": "", "Count": 2, "DeviceIDs": None}]}, ("0", "1")),
        ({"DeviceRequests": [{"Driver": "", "Count": 0, "DeviceIDs": ["3", "GPU-ab"]}]}, ("3", "GPU-ab")),
        ({"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=1", "a.com/nic=0"]}]}, ("1",)),
        ({"Devices": [{"PathOnHost": "/dev/dri/", "PathInContainer": "/dev/dri"}]}, ("all",)),
        ({"Runtime": "nvidia"}, ("2", "3")),
        ({"Runtime": "runc"}, ()),
    ],
)
def test_gpus_and_ports_that_the_private_engine_cannot_give(host, gpus):
    ports = {"80/tcp": [{"HostPort": "8000"}], "53/udp": [{"HostPort": "5353"}], "22/tcp": None}
    config = {"Env": ["NVIDIA_VISIBLE_DEVICES=2,3"]}
    facts = {
        "Id": "ab",
        "Name": "/x",
        "Created": "2026-01-02T03:04:05.678901234Z",
        "Config": config,
        "HostConfig": host,
        "NetworkSettings": {"Ports": ports},
    }
    found = container(facts, ("docker",))
    assert (found.gpus, found.ports) == (gpus, {8000})
