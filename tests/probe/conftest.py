import pytest

from tests.sim.cuda import Cuda, Hip, toolkits, why_no_cuda

pytest.register_assert_rewrite("tests.e2e.checks", "tests.probe.checks")


@pytest.fixture
def kits():
    """The folder with NVIDIA's and AMD's own files."""
    return toolkits() or pytest.skip(why_no_cuda())


@pytest.fixture
def install(node, kits):
    """Gives the node so many NVIDIA GPUs, and the stand-in libcuda."""

    def make(count, **how):
        node.nvidia(count)
        return Cuda(node, **how)

    return make


@pytest.fixture
def cuda(install):
    return install(2)


@pytest.fixture
def hip(node, kits):
    node.amd(2)
    return Hip(node)


@pytest.fixture(params=["cuda", "hip"])
def runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def runner(node):
    return node.runner()


@pytest.fixture
def job(runner):
    return runner.job()
