"""The lock file that PyTorch keeps while it builds an extension."""

import pytest

from tests.e2e.checks import FOREVER, alerts, assert_ended
from tests.sim import CI, until

CACHED = "/home/ci/.cache/torch_extensions/py311_cu128/fused_ops/lock"


def builder(node, runner, gpu, lock, env=None):
    node.files.write(lock, "", owner=CI)
    job = runner.job(env=env)
    process = job.start("python3 train.py").use(gpu).open(lock)
    job.exit()
    return process


@pytest.mark.parametrize(
    ("lock", "is_named"),
    [(CACHED, True), ("/srv/ext/fused_ops/lock", True), ("/srv/build/lock", True), ("/srv/db/lock", False)],
    ids=["default folder", "TORCH_EXTENSIONS_DIR", "build_directory", "another program's"],
)
def test_it_is_named_and_kept(node, gpu, runner, lock, is_named):
    node.files.write("/srv/build/build.ninja", "")
    leftover = builder(node, runner, gpu, lock, {"TORCH_EXTENSIONS_DIR": "/srv/ext/"})
    step = runner.job().tool("run")
    assert_ended(step, leftover)
    assert (f"rm {lock}" in alerts(step), node.files(lock).exists()) == (is_named, True)


@pytest.mark.parametrize("is_taken_again", [False, True])
def test_one_that_was_released_is_not_named(node, gpu, runner, is_taken_again):
    leftover = builder(node, runner, gpu, CACHED).catch_term()
    step = runner.job().begin(f"exec gpu-hygiene run --term-grace {FOREVER}")
    until(lambda: leftover.terms, "the SIGTERM")
    node.files(CACHED).unlink()
    if is_taken_again:
        node.files.write(CACHED, "", owner=CI)
    leftover.exit()
    assert_ended(step.wait(), leftover)
    assert alerts(step) == ""
