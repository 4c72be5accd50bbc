import pytest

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
