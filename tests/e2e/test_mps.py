import pytest

from tests.e2e.checks import alerts, assert_ended


@pytest.fixture
def mps(node, gpu, runner):
    """A daemon with two clients, of which one is a leftover. Its command notes what it is told, and who lives."""
    server = node.service("nvidia-cuda-mps-control -d").start("nvidia-cuda-mps-server").use(gpu, 30)
    leftover = runner.leftover(gpu, kind="MPSCompute")
    other = node.login().start("python3 small.py").use(gpu, 10, kind="MPSCompute")
    script = f"""#!/bin/sh
        read order server client
        case $order in
            get_server_list) echo {server.pid} ;;
            get_client_list) echo {other.pid}; echo {leftover.pid} ;;
            terminate_client) kill -0 $client && echo "$server $client" >>/tmp/terminated; echo 0 ;;
        esac"""
    node.files.write("/sim/bin/nvidia-cuda-mps-control", script, 0o755)
    return server, leftover, other


def test_a_client_is_ended_through_the_daemon_before_any_signal(node, runner, mps):
    server, leftover, other = mps
    assert_ended(runner.job().tool("run"), leftover)
    assert node.files("/tmp/terminated").read_text() == f"{server.pid} {leftover.pid}\n"
    assert server.alive
    assert other.alive


@pytest.mark.parametrize("script", ["exit 1", "sleep 3600"])
def test_a_daemon_that_fails_or_hangs_costs_a_warning(node, runner, mps, script):
    node.files.write("/sim/bin/nvidia-cuda-mps-control", f"#!/bin/sh\n{script}\n", 0o755)
    step = runner.job().tool("run")
    assert_ended(step, mps[1])
    assert "MPS" in alerts(step)
