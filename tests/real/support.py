"""Jobs that several tests need."""

import struct

from tests.sim.stand_in import StandIn
from tests.sim.workflow import shell

WORKER_TITLE = "VLLM::EngineCore"


def begin_job_with_worker(runner, gpu, *later_steps, **how):
    """Returns a retitled worker on `gpu`, which has outlived its step, and the process that the job now waits for."""
    worker, pause = StandIn(runner.node, WORKER_TITLE), StandIn(runner.node)
    runner.begin(shell(f"{worker} &"), shell(f"exec {pause}"), *later_steps, **how)
    return worker.process.use(gpu).wipe_environment(), pause.process


def leave_worker(runner, gpu, **how):
    """Run a job to its end, and return the retitled worker that it leaves on `gpu`."""
    worker, pause = begin_job_with_worker(runner, gpu, **how)
    pause.exit()
    runner.wait()
    return worker


def assert_passed(job, status, step=0):
    assert (job.conclusion, job.step(step)["outputs"]["status"]) == ("succeeded", status)


def assert_linked(log, job):
    assert [fact for fact in (job.url, job.workflow, job.name) if fact not in log] == []


def break_hardware(gpu):
    """Have the driver report that it failed to remap a row of the GPU's memory."""
    gpu.answer("DeviceGetRemappedRows", struct.pack("4I", 0, 0, 0, 1))
