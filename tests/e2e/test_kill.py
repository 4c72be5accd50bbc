"""Signals, grace, and the processes that survive them."""

import os
import signal
import sys

import pytest

from tests.e2e.checks import FOREVER, NO_WAIT, alerts, assert_ended, assert_spared, assert_unfit
from tests.sim import HOSTNAME, ROOT, until

PATIENT = f"--term-grace {FOREVER} --kill-wait {FOREVER}"
HASTY = "--term-grace 0.2 --kill-wait 0.2"


def test_no_wait_outlasts_the_process(gpu, runner):
    left = runner.leftover(gpu)
    assert_ended(runner.job().tool(f"run {PATIENT}"), left)


def test_ignoring_sigterm_earns_no_grace(gpu, runner):
    left = runner.leftover(gpu).ignore_term()
    assert_ended(runner.job().tool(f"run {PATIENT}"), left)


def test_a_stopped_process_is_not_waited_for(gpu, runner):
    left = runner.leftover(gpu)
    left.signal(signal.SIGSTOP)
    assert_ended(runner.job().tool(f"run {PATIENT}"), left)


def test_all_trees_get_their_grace_at_once(gpu, runner):
    left = [runner.leftover(gpu, 1_000).catch_term() for _ in range(3)]
    step = runner.job().begin(f"exec gpu-hygiene run {PATIENT}")
    until(lambda: all(each.terms for each in left), "SIGTERM to reach every tree")
    for each in left:
        each.exit()
    assert_ended(step.wait(), *left)


def test_sigkill_follows_the_grace(gpu, runner):
    left = runner.leftover(gpu).catch_term()
    assert_ended(runner.job().tool("run --term-grace 0.2"), left)


def test_a_holder_born_during_the_grace_is_ended_too(gpu, runner):
    left = runner.leftover(gpu).catch_term()
    step = runner.job().begin(f"exec gpu-hygiene run {PATIENT}")
    until(lambda: left.terms, "SIGTERM")
    heir = left.start("python3 again.py", session=True).use(gpu)
    left.exit()
    assert_ended(step.wait(), heir)


@pytest.mark.parametrize("stuck", ["wedge", "wedge_on_exit"])
def test_state_d_is_named_with_its_remedy(gpus, runner, stuck):
    left = getattr(runner.leftover(gpus[0]), stuck)()
    step = runner.job().tool(f"run {HASTY} --release-timeout 0.5")
    assert_unfit(step, "stranded")
    assert (step.outputs["killed"], step.outputs["clean-gpus"]) == ("0", "1")
    for words in ("state D", str(left.pid), "reboot", HOSTNAME):
        assert words.lower() in alerts(step).lower()


@pytest.mark.parametrize("stuck", ["wedge", "wedge_on_exit"])
def test_a_process_stuck_before_we_came_costs_no_grace(gpu, runner, stuck):
    left = getattr(runner.leftover(gpu), stuck)()
    left.signal(signal.SIGKILL)
    until(lambda: left.state == "D", "state D")
    step = runner.job().tool(f"run --term-grace {FOREVER} --kill-wait 0.2 --release-timeout 0.5")
    assert_unfit(step, "stranded")
    assert "state D" in alerts(step)


def test_clean_only_warns_of_a_survivor_and_ends_the_rest(gpu, runner):
    runner.leftover(gpu).wedge()
    other = runner.leftover(gpu)
    step = runner.job().tool(f"clean {HASTY} --release-timeout 0.5")
    assert (step.code, step.annotations("error"), other.alive) == (0, [], False)
    assert "state D" in alerts(step)


def test_a_listed_zombie_is_named_with_its_parent(node, gpu, runner):
    parent = node.service("careless-daemon").never_reap()
    zombie = parent.start("python3 train.py")
    zombie.exit()
    gpu.leak(pid=zombie.pid)
    step = runner.job().tool(f"run {NO_WAIT}")
    assert_unfit(step)
    assert "zombie" in alerts(step)
    assert str(parent.pid) in alerts(step)


def test_an_unreaped_leftover_counts_as_ended(node, gpu, runner):
    node.init.never_reap()
    left = runner.leftover(gpu)
    assert_ended(runner.job().tool(f"run {PATIENT}"), left)


def test_a_leftover_that_we_may_not_signal(node, gpus, runner):
    job = runner.job()
    as_root = node.init.start("python3 train.py", uid=ROOT, env=job.env, cgroup=runner.cgroup).use(gpus[0])
    job.exit()
    step = runner.job().tool(f"run {PATIENT} --release-timeout {FOREVER}")
    assert_spared(step, as_root)
    assert_unfit(step)
    assert "permission" in alerts(step).lower()
    assert str(as_root.pid) in alerts(step)


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_holder_in_another_pid_namespace(node, runner, vendor):
    [gpu] = node.nvidia(1, host_pids=True) if vendor == "nvidia" else node.amd(1)
    outsider = runner.leftover(gpu)
    step = runner.container_step(runner.job()).tool(f"run --scope all {NO_WAIT}")
    assert_spared(step, outsider)
    assert_unfit(step, "busy")
    assert "namespace" in alerts(step)


def test_a_bystander_with_a_path_too_long_to_spell_is_in_nobodys_way(node, gpu, runner):
    left, bystander = runner.leftover(gpu), node.login(runner.uid).start("find", cwd="/tmp")
    dig = "import os, time; [(os.mkdir('d' * 200), os.chdir('d' * 200)) for _ in range(25)]; held = os.open('.', 0)"
    digger = bystander.begin(f"""exec {sys.executable} -c "{dig}; print('there', flush=True); time.sleep(99)" """)
    until(lambda: "there" in digger.log, "the deep folder")
    assert_ended(runner.job().tool("run"), left)


def test_a_user_directory_that_hangs_costs_only_the_names(node, gpu, runner):
    left, job = runner.leftover(gpu), runner.job()
    os.mkfifo(node.files("/sim/silent"), 0o644)
    node.init.bind("/sim/silent", "/etc/passwd")
    assert_ended(job.tool("run", env={"HOME": "/tmp"}), left)
