import itertools

import pytest

pytest.register_assert_rewrite("tests.e2e.checks", "tests.claims.support")


@pytest.fixture
def gpus(node):
    return node.nvidia(2)


@pytest.fixture
def new_job(node):
    """Starts a GitHub job on a runner of its own."""
    numbers = itertools.count(1)
    return lambda env=None, **how: node.runner(f"gpu-{next(numbers)}", **how).job(env=env)
