import functools

import pytest

from tests.e2e.hooks import Hooks
from tests.sim.engines import Docker, Podman
from tests.sim.sudo import set_sudoers, why_no_sudo
from tests.sim.web import Web

pytest.register_assert_rewrite("tests.e2e.checks")


@pytest.fixture(params=["nvidia", "amd"])
def gpus(node, request):
    """Two GPUs, once for each vendor."""
    return getattr(node, request.param)(2)


@pytest.fixture
def gpu(node):
    """One NVIDIA GPU, for behaviour that has nothing to do with the vendor."""
    return node.nvidia(1)[0]


@pytest.fixture
def runner(node):
    return node.runner()


@pytest.fixture
def web(node):
    web = Web(node)
    yield web
    web.close()


def _started(engine, node):
    if reason := engine.why_unavailable():
        pytest.skip(reason)
    node.runners_keep_logs = True  # they say which job a container began in
    return engine(node)


@pytest.fixture
def docker(node):
    return _started(Docker, node)


@pytest.fixture
def podman(node):
    return _started(Podman, node)


@pytest.fixture
def sudoers(node):
    """Sets the node's rule. At first the runner's user may do anything."""
    if reason := why_no_sudo():
        pytest.skip(reason)
    set_sudoers(node, "ci ALL=(ALL) NOPASSWD: ALL")
    return functools.partial(set_sudoers, node)


@pytest.fixture
def hooks(node, runner):
    return Hooks(node, runner)
