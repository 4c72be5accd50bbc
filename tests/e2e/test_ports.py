import sys

import pytest

from tests.e2e.checks import alerts, assert_fit, assert_unfit
from tests.sim import until


def listen(parent, port, host=""):
    """A real server, on the node's private loopback."""
    code = "import socket, sys, time; s = socket.create_server((sys.argv[1], int(sys.argv[2])), "
    code += "family=10 if ':' in sys.argv[1] else 2); print('up', flush=True); time.sleep(600)"
    step = parent.begin(f"exec {sys.executable} -c \"{code}\" '{host}' {port}")
    until(lambda: "up" in step.log, "the server")
    return step.process


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_leftover_that_has_the_port_is_ended_though_it_has_no_gpu(gpu, runner, host):
    old = runner.job()
    server, other = listen(old, 8000, host), listen(old, 8001, host)
    old.exit()
    job = runner.job()
    step = job.tool("preflight --port 8000")
    assert_unfit(step, "busy")
    assert str(server.pid) in alerts(step)
    assert_fit(job.tool("run --port 29500 --port '8000, 9000'"), "cleaned")
    assert (server.alive, other.alive) == (False, True)


@pytest.mark.parametrize("visible", [True, False])
def test_anyone_elses_listener_fails_the_gate_and_stays(node, gpu, runner, visible):
    server = listen(node.login(runner.uid) if visible else node.login(), 8000)
    job = runner.job()
    step = job.tool("run --scope all --port 8000")
    assert_unfit(step, "busy")
    assert (str(server.pid) if visible else "--sudo") in alerts(step)
    assert (job.tool("clean --port 8000").code, server.alive) == (0, True)


@pytest.mark.parametrize("port", ["0", "65536", "http", ","])
def test_a_bad_port_is_wrong_usage(gpu, runner, port):
    assert runner.job().tool(f"run --port {port}").code == 2


def test_a_neighbours_port_is_no_failure_of_a_cleaning_after_a_job(node, gpu, runner):
    listen(node.runner("runner-b").job(), 8000)
    job = runner.job()
    step = job.tool("clean --after-job --port 8000")
    assert ("FAILED" in step.log, step.annotations("warning")) == (False, [])
    assert_unfit(job.tool("run --after-job --port 8000"), "busy")
