import os
import re
import shlex
import sys
import sysconfig

import pytest

from tests.e2e.hooks import COMPLETED, STARTED, Hooks
from tests.sim import CHECKOUT, CI, ROOT
from tests.sim.nvidia import HANG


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
    hooks.restart()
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
        script.write_text(re.sub(r"(-k 10|-ge) 368\b", r"\1 1", script.read_text()))
        step = hooks.call(runner.job(), variable)
        assert (bool(step.code), "hook did not finish" in step.log) == (fails, True)


def test_hooks_in_format_1_can_be_uninstalled(node, runner, hooks):
    record = '{"format": 1, "previous": "/site.sh", "newline": "", "created": false, "since": 4e9, "until": 0}'
    path = f"{runner.folder}/gpu-hygiene/job-started.sh"
    node.files.write(path, f"#!/bin/bash\n# gpu-hygiene: {record}\n", owner=CI)
    hooks.write(f"{STARTED}={path}\n")
    assert (hooks.tool("uninstall").code, hooks.env.read_text()) == (0, f"{STARTED}=/site.sh\n")


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped at the install"])
def test_a_hook_in_the_runners_own_environment_is_still_called(node, gpu, runner, hooks, is_running):
    node.files.write("/home/ci/admit.sh", "echo site-hook; exit 3")
    env = dict.fromkeys((STARTED, COMPLETED), "/home/ci/admit.sh")
    if is_running:
        hooks.restart(env)
    assert ("It calls /home/ci/admit.sh first" in hooks.tool("install").log) == is_running
    hooks.restart(env)
    assert "It calls /home/ci/admit.sh first" in hooks.tool("status").log
    job, path = runner.job(), hooks.path(STARTED)
    steps = hooks.call(job, STARTED), hooks.call(job, COMPLETED)
    assert [(step.code, step.log.count("site-hook")) for step in steps] == [(3, 1), (0, 1)]

    hooks.tool("uninstall")  # the runner calls our script until it restarts
    assert job.step(f"bash -e {path}").code == 3


def test_a_hook_that_env_had_already_overridden_stays_off(node, gpu, runner, hooks):
    node.files.write("/home/ci/admit.sh", "exit 3")
    hooks.restart({STARTED: "/home/ci/admit.sh"})
    hooks.write(f"{STARTED}=\n")
    hooks.tool("install")
    assert hooks.call(runner.job(), STARTED).code == 0


def test_a_hook_of_the_environment_that_cannot_be_called_is_not_skipped(gpu, runner, hooks):
    hooks.tool("install")
    hooks.restart({STARTED: "/home/ci/admit.js"})
    step = hooks.call(runner.job(), STARTED)
    assert (step.code, "no .sh script" in step.annotations("error")[0]) == (1, True)
    assert hooks.tool("install").code == 1


def test_a_runners_environment_that_cannot_be_read(node, gpu):
    hooks = Hooks(node, node.runner(uid=ROOT))

    def install_and_call():
        node.login(ROOT).tool(f"hook install --runner-dir {hooks.runner.folder}")
        return hooks.runner.job().step(f"bash -e {hooks.path(STARTED)}", uid=CI)

    step = install_and_call()
    assert (step.code, "environment cannot be read" in "".join(step.annotations("warning"))) == (0, True)
    node.files.write("/home/ci/admit.sh", "exit 3")
    hooks.restart({STARTED: "/home/ci/admit.sh"})
    assert install_and_call().code == 3


@pytest.mark.parametrize("tool", ["/gone/python3", "false"], ids=["no Python", "no package"])
def test_a_missing_tool_is_explained_and_fails_no_job_under_warn_only(gpu, runner, hooks, tool):
    job = runner.job()
    for options, level in (("", "error"), ("--warn-only", "warning")):
        hooks.tool(f"install {options}")
        hooks.replace_tool(tool)
        started, completed = hooks.call(job, STARTED), hooks.call(job, COMPLETED)
        assert (bool(started.code), completed.code) == (level == "error", 0)
        for (said,) in (started.annotations(level), completed.annotations("warning")):
            assert "run 'gpu-hygiene hook install' again" in said


@pytest.mark.parametrize("code", [1, 75, 124, 127])
def test_the_started_hook_passes_on_the_gates_exit_status(node, runner, hooks, code):
    node.files.write("/home/ci/gate", f'#!/bin/sh\n[ "$1" = --version ] || exit {code}', 0o755)
    hooks.tool("install")
    hooks.replace_tool("/home/ci/gate")
    step = hooks.call(runner.job(), STARTED)
    assert (step.code, step.log) == (code, "")


def test_the_hooks_outlive_a_rebuild_of_their_venv(node, gpu, runner, hooks):
    version = "python{}.{}".format(*sys.version_info)

    def build(package_folder):
        script = f"""
            rm -rf /home/ci/venv; {shlex.quote(sys.executable)} -m venv --without-pip /home/ci/venv
            mkdir {package_folder}; cp -r {shlex.quote(f"{CHECKOUT}/ci_gpu")} {package_folder}
            printf '%s\\n' {package_folder} {shlex.quote(sysconfig.get_path("purelib"))} \\
              >/home/ci/venv/lib/{version}/site-packages/tool.pth
        """
        assert hooks.operator.step(script).code == 0

    build("/home/ci/venv/old")
    install = f"/home/ci/venv/bin/{version} -Im ci_gpu hook install --runner-dir {runner.folder}"
    assert hooks.operator.step(install).code == 0
    build("/home/ci/venv/new")  # another Python keeps its packages in another folder, and has another name
    assert hooks.operator.step(f"cd /home/ci/venv/bin; ln -sf $(readlink -f python) python3; rm {version}").code == 0
    left = runner.leftover(gpu)
    assert (hooks.call(runner.job(), STARTED).code, left.alive) == (0, False)


def test_the_completed_hook_neither_waits_for_a_neighbour_nor_fails(node, gpu, runner, hooks):
    hooks.tool("install --wait-busy 1h")
    job = runner.job()
    theirs = node.runner("runner-b").job().start("python3 train.py").use(gpu)
    step = hooks.call(job, COMPLETED)
    assert (step.code, theirs.alive, "FAILED" in step.log) == (0, True, False)
    assert step.annotations("warning") == []
    assert re.fullmatch(r"✅ GPU hygiene: clean\. No fault .* Other work is using 1 GPU\. .*\n", step.summary)


def test_memory_that_nobody_owns_is_a_failure_after_a_job(node, gpu, runner):
    gpu.leak()
    node.login()  # its descriptors are closed to us, so the GPU is only `busy`
    assert runner.job().tool("clean --after-job --release-timeout 0").outputs["status"] == "failed"


def test_a_leak_that_is_still_there_after_the_job_is_a_failure(gpu, runner, hooks):
    hooks.tool("install --dry-run")
    job = runner.job()
    leak = job.start("vllm serve").use(gpu)
    assert ("FAILED" in hooks.call(job, COMPLETED).log, leak.alive) == (True, True)


def test_only_a_clean_job_gets_a_summary_of_one_line(gpu, runner, hooks):
    hooks.tool("install")
    runner.leftover(gpu)
    job = runner.job()
    assert "| Process |" in hooks.call(job, STARTED).summary
    assert [len(hooks.call(job, each).summary.splitlines()) for each in (STARTED, COMPLETED)] == [1, 1]


def test_status_shows_the_hooks_their_options_and_whether_they_are_loaded(node, runner, hooks):
    hooks.write(f"{COMPLETED}=/site.sh\n")
    log = hooks.tool("status").log
    assert ("job-started: not installed" in log, "job-completed: /site.sh, which is not ours" in log) == (True, True)
    assert "--dry-run went into the hooks" in hooks.tool("install --dry-run --wait-busy 61").log
    log = hooks.tool("status").log
    assert ("job-started: gpu-hygiene run --dry-run --wait-busy=61" in log, "has not loaded" in log) == (True, True)
    hooks.restart()
    assert "has loaded" in hooks.tool("status").log
    assert "Restart" not in hooks.tool("install").log
    node.files(hooks.path(STARTED)).unlink()
    assert "missing or damaged" in hooks.tool("status").log
    runner.stop()
    assert "not seen running" in hooks.tool("status").log


@pytest.mark.parametrize("pattern", ["r*", "'r*'"])
def test_a_pattern_names_several_runners_and_skips_other_files(node, runner, hooks, pattern):
    other = node.runner("runner-b")
    node.files.write("/home/ci/r.tar.gz", "")
    for command, installed in (("install", True), ("status", True), ("uninstall", False)):
        step = hooks.operator.step(f"cd /home/ci; gpu-hygiene hook {command} --runner-dir {pattern}")
        assert (step.code, "Skipped /home/ci/r.tar.gz" in step.log, other.folder in step.log) == (0, True, True)
        assert [node.files(f"{each.folder}/.env").exists() for each in (runner, other)] == [installed] * 2


def test_a_stray_word_or_a_pattern_without_a_runner_is_bad_usage(runner, hooks):
    for words in (f"--runner-dir {runner.folder} --protect a b", "--runner-dir '/home/ci/x*'", runner.folder):
        assert (hooks.operator.tool(f"hook install {words}").code, hooks.env.exists()) == (2, False)


def test_status_finds_the_running_runners_by_itself(node, gpu):
    runners = [node.runner(name) for name in "ab"]
    step = runners[0].listener.step("cd /; gpu-hygiene hook status")
    assert (step.code, [runner.folder in step.log for runner in runners]) == (0, [True, True])
