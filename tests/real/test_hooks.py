"""The hooks that `gpu-hygiene hook install` writes, called by GitHub's real runner."""

import pytest

from tests.real.support import begin_job_with_worker, break_hardware
from tests.sim import CI
from tests.sim.workflow import shell


@pytest.fixture
def gpu(node):
    return node.nvidia(1)[0]


@pytest.fixture
def runner(node, gpu, new_runner):
    runner = new_runner("runner-a")
    assert node.login(CI).tool(f"hook install --runner-dir {runner.folder}").code == 0
    return runner.start()


def test_the_started_hook_cleans_before_the_first_step_and_fails_an_unfit_node(gpu, runner):
    worker, _ = begin_job_with_worker(runner, gpu)
    runner.kill_worker()  # so that the completed hook does not run
    assert worker.alive

    assert runner.run(shell(f"test ! -e /proc/{worker.pid}/exe")).conclusion == "succeeded"

    break_hardware(gpu)
    job = runner.run(shell('touch "$OUT/ran"'))
    assert (job.conclusion, (job.out / "ran").exists()) == ("failed", False)
    assert "remap" in job.log


def test_the_completed_hook_ends_this_jobs_leak_and_spares_a_neighbours_worker(gpu, runner, neighbour):
    leak, pause = begin_job_with_worker(runner, gpu)
    theirs, _ = begin_job_with_worker(neighbour, gpu)

    pause.exit()
    job = runner.wait()

    assert (job.conclusion, leak.alive, theirs.alive) == ("succeeded", False, True)
    assert "leaked" in job.log
