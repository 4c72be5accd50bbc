"""Jobs that wait for GPUs."""

import signal
from pathlib import Path

import pytest

from tests.claims.support import AT_ONCE, CUDA, claim, denied, files, granted, queue_up, shown
from tests.e2e.test_remedies import FAILED, sicken
from tests.sim import ALICE, until


@pytest.fixture
def holder(gpus, new_job):
    """A job that has GPU 0."""
    job = new_job({CUDA: "0"})
    claim(job, 1)
    return job


def test_small_jobs_do_not_pass_a_big_one_and_are_served_in_order(node, holder, new_job):
    jobs = new_job(uid=ALICE), new_job(), new_job(uid=ALICE), new_job()
    big, first, second, third = (queue_up(job, count) for job, count in zip(jobs, (2, 1, 2, 1)))
    assert shown(node) == ["0", 1, 2, 3, 4]
    assert "has waited longer" in denied(new_job(), 1, AT_ONCE)
    for ending, step, then in zip(
        (holder, *jobs), (big, first, second, third), (["0,1", 1, 2, 3], ["0", 1, 2], ["0,1", 1], ["0"])
    ):
        ending.exit()
        granted(step)
        assert shown(node) == then


def test_a_waiter_does_not_block_a_job_that_wants_other_gpus(holder, new_job):
    queue_up(new_job({CUDA: "0"}), 1)
    assert claim(new_job(), 1, AT_ONCE) == "1"


def test_a_waiter_logs_its_place_and_who_has_the_gpus(node, gpus, holder, new_job):
    person = node.login().start("python3 notebook.py").use(gpus[1])
    queue_up(new_job(), 1)
    step = queue_up(new_job(), 2)
    until(lambda: "Waiting" in step.log, "a line in the log")
    run = f"run {holder.env['GITHUB_RUN_ID']} on runner gpu-1"
    assert f"Waiting for 2 GPUs, at place 2 in the queue; {run} has GPU 0; pid {person.pid} has GPU 1" in step.log


def test_a_waiter_takes_a_gpu_that_a_person_has_finished_with(node, gpus, holder, new_job):
    person = node.login().start("python3 notebook.py").use(gpus[1])
    step = queue_up(new_job(), 1)
    person.exit()
    assert granted(step) == "1"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_that_is_cancelled_killed_or_suspended_holds_nobody_up(holder, new_job, number):
    big, small = queue_up(new_job(uid=ALICE), 2), queue_up(new_job(), 1)
    big.process.signal(number)
    assert (granted(small), big.exported) == ("1", {})


def test_a_waiter_whose_job_is_killed_holds_nobody_up_and_takes_nothing(node, holder, new_job):
    job = new_job()
    big, small = queue_up(job, 2), queue_up(new_job(), 1)
    job.signal(signal.SIGKILL)
    assert granted(small) == "1"
    assert shown(node) == ["0", "1"]
    until(lambda: "has ended" in big.log, "the orphan to give up")


def test_a_wait_that_runs_out_fails_and_leaves_the_queue(node, holder, new_job):
    assert "wait longer with --wait-busy" in denied(new_job(), 2, "--wait-busy 0.3")
    assert len(files(node)) == 1


def test_a_waiter_ends_what_the_last_job_left_and_waits_for_its_memory(gpus, holder, new_job):
    leftover = holder.start("python3 train.py").use(gpus[0], linger=0.3)
    step = queue_up(new_job(), 2)
    assert leftover.alive
    holder.signal(signal.SIGKILL)
    assert (granted(step), leftover.alive, gpus[0].used) == ("0,1", False, 0)


def test_a_waiter_gets_no_gpu_that_broke_while_it_waited(gpus, holder, new_job):
    step = queue_up(new_job(), 2)
    sicken(gpus[0], how=FAILED)
    holder.exit()
    assert (step.wait().code, step.outputs["reason"], step.exported) == (1, "hardware", {})


def test_a_waiter_lets_go_of_the_driver_so_that_a_neighbour_can_reset_a_gpu(holder, new_job):
    step = queue_up(new_job(), 2)
    pid = step.process.machine_pid
    # Only its worker processes ever load the driver's libraries.
    until(lambda: not Path(f"/proc/{pid}/task/{pid}/children").read_text(), "its worker processes to go")
    holder.exit()
    assert granted(step) == "0,1"
