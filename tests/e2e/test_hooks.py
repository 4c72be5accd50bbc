import os
import time

import pytest

from tests.sim import CI, ROOT
from tests.sim.nvidia import HANG

STARTED, COMPLETED = (f"ACTIONS_RUNNER_HOOK_JOB_{when}" for when in ("STARTED", "COMPLETED"))


class Hooks:
    def __init__(self, node, runner):
        self.node, self.runner, self.env = node, runner, node.files(f"{runner.folder}/.env")
        self.operator = node.login(CI)

    def write(self, content):
        self.node.files.write(f"{self.runner.folder}/.env", content, 0o640, owner=CI)

    def tool(self, words):
        return self.operator.tool(f"hook {words} --runner-dir {self.runner.folder}")

    def path(self, variable):
        lines = self.env.read_bytes().decode("utf-8-sig", "replace").splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)[variable]

    def call(self, job, variable):
        return job.step(f"exec bash -e {self.path(variable)}", env={"GITHUB_OUTPUT": None, "PYTHONPATH": "/nowhere"})


@pytest.fixture
def hooks(node, runner):
    return Hooks(node, runner)


def test_the_hooks_clean_before_and_after_with_the_options_given(gpu, runner, hooks):
    step = hooks.tool("install --release-timeout 1 --protect 'it'\\''s $(mine)|cache'")
    assert (step.code, "Restart" in step.log) == (0, True)
    stale, cache = runner.leftover(gpu), runner.leftover(gpu, command="cache")
    job = runner.job()
    assert (hooks.call(job, STARTED).code, stale.alive, cache.alive) == (0, False, True)
    leak = job.start("vllm serve").use(gpu)
    gpu.leak()
    step = hooks.call(job, COMPLETED)
    assert (step.code, leak.alive, cache.alive) == (0, False, True)
    assert "leaked" in "".join(step.annotations("warning"))
    assert hooks.call(runner.job(), STARTED).code == 1


def test_an_earlier_hook_is_still_called_and_can_still_fail_the_job(node, gpu, runner, hooks):
    node.files.write("/home/ci/site.sh", "echo site-hook; exit 3")
    hooks.write(f"{STARTED}=/home/ci/site.sh\r\n{COMPLETED}=/home/ci/site.sh\r\n")
    for _ in range(2):
        hooks.tool("install")
    stale, job = runner.leftover(gpu), runner.job()
    started, completed = hooks.call(job, STARTED), hooks.call(job, COMPLETED)
    assert (started.code, completed.code, stale.alive) == (3, 0, False)
    assert [step.log.count("site-hook") for step in (started, completed)] == [1, 1]


@pytest.mark.parametrize(
    "before",
    [
        None,
        b"",
        b"A=1",
        b"\xef\xbb\xbfA=\xff\r\n\r\n",
        f"\ufeff{STARTED}=/a.sh".encode(),
        f"{COMPLETED}=\nB=2\n".encode(),
    ],
)
def test_uninstalling_restores_env_byte_for_byte(node, runner, hooks, before):
    if before is not None:
        hooks.write(before)
    files = sorted(os.listdir(hooks.env.parent))
    assert hooks.tool("install").code == 0
    once = hooks.env.read_bytes(), node.files(hooks.path(STARTED)).read_bytes()
    hooks.tool("install")
    assert (hooks.env.read_bytes(), node.files(hooks.path(STARTED)).read_bytes()) == once
    assert (hooks.tool("uninstall").code, hooks.tool("uninstall").code) == (0, 0)
    assert sorted(os.listdir(hooks.env.parent)) == files
    assert before is None or (hooks.env.read_bytes(), hooks.env.stat().st_mode & 0o777) == (before, 0o640)


def test_uninstalling_keeps_what_others_changed_since(hooks):
    hooks.write("A=1")
    hooks.tool("install")
    hooks.write(hooks.env.read_text().replace(hooks.path(COMPLETED), "/theirs.sh").replace("A=1", "A=2") + "B=3\n")
    hooks.tool("uninstall")
    assert hooks.env.read_text() == f"A=2\n{COMPLETED}=/theirs.sh\nB=3\n"


def test_a_runner_that_has_not_restarted_keeps_working_after_an_uninstall(node, gpu, runner, hooks):
    hooks.tool("install")
    path = hooks.path(STARTED)
    runner.listener.exit()
    time.sleep(0.05)
    runner.listener = runner.script.start(f"{runner.folder}/bin/Runner.Listener run")
    assert "Restart" in hooks.tool("uninstall").log
    gpu.leak()
    assert runner.job().step(f"bash -e {path}").code == 0


def test_root_installs_for_several_runners_as_their_user(node, runner):
    other = node.runner("runner-b")
    step = node.login(ROOT).tool(f"hook install --runner-dir {runner.folder} --runner-dir {other.folder}/")
    assert step.code == 0
    for each in (runner, other):
        assert {path.stat().st_uid for path in node.files(each.folder).glob("[.g][ep]*")} == {CI}


def test_bad_usage_touches_nothing(gpu, hooks):
    for words in ("install --runner-dir /tmp", "install --term-grace soon", "install --devices 7"):
        assert (hooks.tool(words).code, hooks.env.exists()) == (2, False)
    hooks.write("A=1".encode("utf-16"))
    assert (hooks.tool("install").code, hooks.env.read_bytes()) == (1, "A=1".encode("utf-16"))


def test_the_gpus_that_the_hooks_would_select_are_checked(gpu, hooks):
    assert "--exclude names 7, but there is no such GPU" in hooks.tool("install --exclude 7").log
    assert hooks.tool("install --devices 0").code == 0


def test_the_deadline_ends_a_hook(node, gpu, runner, hooks):
    hooks.tool("install")
    node.driver.fail(HANG)
    for variable, fails in ((STARTED, True), (COMPLETED, False)):
        script = node.files(hooks.path(variable))
        script.write_text(script.read_text().replace("-k 10 278 ", "-k 10 0.5 "))
        assert bool(hooks.call(runner.job(), variable).code) == fails


def test_hooks_in_format_1_can_be_uninstalled(node, runner, hooks):
    record = '{"format": 1, "previous": "/site.sh", "newline": "", "created": false, "since": 4e9, "until": 0}'
    path = f"{runner.folder}/gpu-hygiene/job-started.sh"
    node.files.write(path, f"#!/bin/bash\n# gpu-hygiene: {record}\n", owner=CI)
    hooks.write(f"{STARTED}={path}\n")
    assert (hooks.tool("uninstall").code, hooks.env.read_text()) == (0, f"{STARTED}=/site.sh\n")
