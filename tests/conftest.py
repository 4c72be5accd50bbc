"""The simulated node as fixtures. See `tests.sim` for how to use one."""

import contextlib

import pytest

pytest.register_assert_rewrite("tests.sim")

from tests.sim import Node, why_unavailable  # noqa: E402

NODES = pytest.StashKey[list]()


@pytest.fixture
def new_node(request):
    """Makes nodes, for a test that needs more of the machine's paths on one: `new_node(share=[path])`."""
    if reason := why_unavailable():
        pytest.skip(reason)
    nodes = request.node.stash[NODES] = []
    with contextlib.ExitStack() as stack:

        def make(**how):
            nodes.append(stack.enter_context(Node(**how)))
            return nodes[-1]

        yield make


@pytest.fixture
def node(new_node):
    return new_node()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Show each step's log under a failure."""
    report = (yield).get_result()
    if report.failed and call.when == "call":
        for node in item.stash.get(NODES, []):
            report.sections += [(repr(step), step.log) for step in node.steps]
