"""Claims GPUs as a job would, and looks at the host's claims."""

import contextlib
import json

from tests.sim import until

SHARED = "/run/lock/gpu-hygiene"
CUDA = "CUDA_VISIBLE_DEVICES"
AT_ONCE = "--wait-busy 0"


def report(step):
    return json.loads((step.out / "report.json").read_text())


def begin_claim(job, count, options="", through="", **how):
    return job.begin(f"exec {through} gpu-hygiene run --claim {count} --json $OUT/report.json {options}", **how)


def granted(step):
    """Waits for the step, and gives its GPUs' ids. Its job's later steps get the mask, as on a real runner."""
    assert step.wait().code == 0
    step.process.parent.env.update(step.exported)
    return ",".join(report(step)["clean_gpus"])


def claim(job, count, options="", **how):
    return granted(begin_claim(job, count, options, **how))


def denied(job, count, options="", **how):
    """Gives the log of a claim that must fail."""
    step = begin_claim(job, count, options, **how).wait()
    assert (step.code, step.exported, "Traceback" in step.log) == (1, {}, False)
    return step.log


def files(node):
    return sorted(node.files(SHARED).glob("claim-*"))


def queue_up(job, count, options="", **how):
    """Gives a step that has taken its place in the queue."""
    step = begin_claim(job, count, options, **how)
    until(lambda: step.process.pid in waiters(job.node) or not step.process.alive, "a place in the queue")
    assert step.process.alive
    return step


def waiters(node):
    """Gives the PIDs of the runs that are in the queue."""
    pids = set()
    for file in files(node):
        with contextlib.suppress(FileNotFoundError):
            facts = json.loads(file.read_text())
            pids |= set() if facts["gpus"] else {facts["waiter"][0]}
    return pids


def shown(node):
    """Gives what `status` shows: each claim's GPUs, and then each waiter's place."""
    step = node.init.tool("status --json $OUT/report.json")
    return [",".join(row["gpus"]) or row["place"] for row in report(step)["claims"]]
