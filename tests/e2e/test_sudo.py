"""--sudo, with a real sudo."""

import signal
import sys

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, REPORTS, alerts, assert_ended, assert_fit, assert_spared, assert_unfit
from tests.sim import CI, ROOT, until

pytestmark = pytest.mark.usefixtures("sudoers")


def roots_leftover(node, runner, gpu):
    """As sudo leaves one: in the runner's service, with none of the job's variables."""
    job = runner.job()
    left = node.init.start("python3 train.py", uid=ROOT, cgroup=runner.cgroup).use(gpu)
    job.exit()
    return left


def workers(node):
    return [line for line in node.command_lines() if "ci_gpu.util.worker" in line]


def test_roots_leftover_needs_sudo(node, gpus, runner):
    left = roots_leftover(node, runner, gpus[0])
    persons = node.login().start("python3 thesis.py").use(gpus[1], 100)
    job = runner.job()
    step = job.tool(f"run {NO_WAIT}")
    assert_unfit(step)
    assert_spared(step, left)
    assert "--sudo" in alerts(step)
    step = job.tool(f"run --sudo {REPORTS}")
    assert_ended(step, left)
    assert persons.alive
    assert {file.name: file.stat().st_uid for file in step.out.iterdir()} == {"junit.xml": CI, "report.json": CI}
    until(lambda: not workers(node), "the worker process to end")


def test_what_a_step_started_through_sudo_is_spared_until_its_job_ends(node, gpu, runner):
    old = runner.job()
    old.step(f"sudo -n sh -c 'sleep 1001 <{gpu.file} &'")
    until(lambda: "sleep 1001 " in node.command_lines(), "the process")
    old.tool("run --sudo --scope all")
    assert "sleep 1001 " in node.command_lines()
    old.exit()
    assert_fit(runner.job().tool("run --sudo"), "cleaned")
    assert "sleep 1001 " not in node.command_lines()


def test_the_rule_that_the_remedy_names_is_enough(node, gpu, runner, sudoers):
    sudoers(f"ci ALL=(root) NOPASSWD: {sys.executable}")
    left = roots_leftover(node, runner, gpu)
    assert_ended(runner.job().tool("run --sudo"), left)


@pytest.mark.parametrize("rule", ["ci ALL=(ALL) ALL", "ci ALL=(ALL) NOPASSWD: /usr/bin/true", ""])
def test_without_the_right_it_says_what_is_missing_and_does_what_it_can(node, gpu, runner, sudoers, rule):
    sudoers(rule)
    roots, ours = roots_leftover(node, runner, gpu), runner.leftover(gpu)
    step = runner.job().tool(f"run --sudo {NO_WAIT}")
    assert_unfit(step)
    assert (roots.alive, ours.alive) == (True, False)
    assert [words for words in ("password is required", "NOPASSWD", sys.executable) if words not in alerts(step)] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_cancelling_leaves_no_worker_process(node, gpu, runner, number):
    left = roots_leftover(node, runner, gpu).catch_term()
    step = runner.job().begin(f"exec gpu-hygiene run --sudo --term-grace {FOREVER}")
    until(lambda: left.terms, "SIGTERM")
    assert workers(node)
    step.process.signal(number)
    assert step.wait().code == (-number if number == signal.SIGKILL else 130)
    assert "Traceback" not in step.log
    until(lambda: not workers(node), "the worker process to end")
