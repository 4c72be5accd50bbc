"""The tool on a bad day."""

import errno
import json
import os
import signal

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, REPORTS, alerts, assert_ended, assert_fit, assert_unfit, junit
from tests.sim import ALICE, CI, until
from tests.sim.fuse import blocking, why_no_fuse
from tests.sim.nvidia import HANG

PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434  # the same on every architecture


def running(node, words):
    return [line for line in node.command_lines() if words in line]


@pytest.mark.parametrize("stage", ["forensics", "kill", "verify", "preflight"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_cancelling_names_the_stage_and_leaves_nothing_behind(node, gpu, runner, stage, number):
    left = runner.leftover(gpu)
    if stage == "forensics":
        node.driver.fail(HANG)
    elif stage == "kill":
        left.catch_term()
    else:
        gpu.leak()
    waits = f"--driver-timeout {FOREVER} --term-grace {FOREVER} --release-timeout {FOREVER * (stage == 'verify')}"
    env = {"GPU_HYGIENE_ON_UNHEALTHY": "echo >$OUT/curing; sleep 3600"}
    step = runner.job().begin(f"exec gpu-hygiene run {waits} {REPORTS}", env=env)
    signs = {"kill": lambda: left.terms, "preflight": (step.out / "curing").exists}
    until(signs.get(stage, lambda: "Waiting for" in step.log), stage)
    step.process.signal(number)
    assert (step.wait().code, step.outputs["status"]) == (130, "failed")
    assert f"cancelled during {stage}" in alerts(step)
    until(lambda: not running(node, "ci_gpu") and not running(node, "sleep 3600"), "its children to go")
    assert left.alive == (stage in ("forensics", "kill"))


@pytest.mark.parametrize("neighbour", [False, True])
@pytest.mark.parametrize("scope", ["stale", "all"])
def test_two_runs_at_once_end_the_leftovers_and_not_each_other(node, gpu, runner, neighbour, scope):
    left = [runner.leftover(gpu, 900) for _ in range(5)]
    last = runner.leftover(gpu).catch_term()
    job = runner.job()
    steps, before = [], set(os.listdir(node.files("/tmp")))  # the checkout or Python may be in there
    for each in (job, node.runner("runner-b").job() if neighbour else job):
        steps.append(each.begin(f"exec gpu-hygiene run --scope {scope} --term-grace {FOREVER} --metrics /tmp/m.prom"))
        until(lambda: last.terms == len(steps), "this run's SIGTERM")
    last.exit()
    assert_ended(steps[0].wait(), *left)
    assert_ended(steps[1].wait(), last)
    assert set(os.listdir(node.files("/tmp"))) == {*before, "m.prom"}


def test_a_full_disk_costs_warnings_and_keeps_the_old_metrics(node, gpu, runner):
    node.limit_space("/tmp", "4k")
    left, job = runner.leftover(gpu), runner.job()
    assert job.step("echo old >/tmp/m.prom").code == 0
    files = "--junit /tmp/junit.xml --json /tmp/report.json --metrics /tmp/m.prom"
    step = job.tool(f"run {files}", env={"GITHUB_STEP_SUMMARY": "/tmp/summary"})
    assert_ended(step, left)
    assert alerts(step).count("No space left") == 4
    assert (step.outputs["junit-path"], step.outputs["json-path"]) == ("", "")
    assert job.step("cat /tmp/m.prom*").log == "old\n"


@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", ">&8 2>&8"], ids=["closed", "no reader"])
def test_without_any_stream_the_verdict_and_the_reports_stand(gpu, runner, streams):
    left, job = runner.leftover(gpu), runner.job()
    script = f"mkfifo $OUT/p; exec 7<>$OUT/p 8>$OUT/p 7<&-; rm $OUT/p; exec gpu-hygiene run {REPORTS} %s {streams}"
    assert_ended(job.step(script % ""), left)
    gpu.leak()
    step = job.step(script % NO_WAIT)
    assert (step.code, step.outputs["reason"]) == (1, "stranded")
    assert json.loads((step.out / "report.json").read_text())["exit_status"] == 1


@pytest.mark.parametrize("level", [1, 2])
def test_under_hidepid_our_own_leftovers_go_and_hidden_memory_is_not_stranded(node, gpu, runner, level):
    left = runner.leftover(gpu, command="VLLM::EngineCore").wipe_environment()
    hidden = node.login(ALICE).start("python3 thesis.py").use(gpu)
    node.mount_proc(node.init, options=f"hidepid={level}")
    assert_unfit(runner.job().tool(f"run --scope all {NO_WAIT}"), "busy")
    assert (left.alive, hidden.alive) == (False, True)


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EPERM])
@pytest.mark.parametrize("calls", [(PIDFD_OPEN, PIDFD_SEND_SIGNAL), (PIDFD_SEND_SIGNAL,)], ids=["both", "sending"])
def test_seccomp_refuses_pidfds(gpu, runner, calls, error):
    left = [runner.leftover(gpu, 900), runner.leftover(gpu, 900).catch_term()]
    job = runner.job()
    for call in calls:
        job.call("refuse", call, error)
    assert_ended(job.tool("run --term-grace 0.1"), *left)


@pytest.mark.parametrize("utf8", [None, 0], ids=["as Python likes", "strict ASCII"])
def test_the_c_locale_with_names_beyond_ascii(node, gpu, utf8):
    runner = node.runner("läufer-训", parent=node.login(CI))
    left = runner.leftover(gpu, command="ray::entraîner\udcff").wipe_environment()
    kept = runner.leftover(gpu, command="python3 caché.py")
    env = {"LC_ALL": "C", "PYTHONUTF8": utf8}
    step = runner.job().tool("run --protect caché --junit $OUT/junit.xml --json $OUT/résumé.json", env=env)
    assert_ended(step, left)
    assert kept.alive
    assert json.loads((step.out / "résumé.json").read_bytes())["killed"] == 1
    assert step.outputs["json-path"].endswith("/résumé.json" if utf8 is None else "/r??sum??.json")
    assert junit(step).find("testsuite") is not None


@pytest.mark.parametrize("holds", [False, True])
def test_a_process_whose_proc_files_block_is_spared_and_holds_nothing_up(node, gpu, runner, holds):
    if reason := why_no_fuse():
        pytest.skip(reason)
    left, wedged = runner.leftover(gpu), node.login(CI).start("python3 thesis.py")
    with blocking(wedged.use(gpu) if holds else wedged, "cmdline"):
        step = runner.job().tool(f"run --scope all {NO_WAIT * holds}")
        assert (left.alive, wedged.alive) == (False, True)
    if holds:
        assert_unfit(step, "busy")
        assert "cannot be read" in alerts(step)
    else:
        assert_fit(step, "cleaned")
