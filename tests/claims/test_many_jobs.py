"""Two hundred jobs of mixed sizes and two users on eight GPUs. Some are killed while they claim, wait or run."""

import random
import signal
import time

from tests.claims.support import waiters
from tests.sim import ALICE, CI, until

JOBS, GPUS, RUNNERS, SEED = 200, 8, 4, 16
SIZES = (1, 1, 1, 2, 2, 3, 4, 8)
KILLED_WHILE = (None,) * 12 + ("claiming", "waiting", "running")


class Job:
    def __init__(self, runner, chance):
        self.runner, self.worker = runner, runner.job()
        self.size, self.killed_while, self.lasts = chance.choice(SIZES), chance.choice(KILLED_WHILE), chance.random()
        self.size = GPUS if self.killed_while == "waiting" else self.size  # so that it will have to wait
        self.step = self.worker.begin(f"exec gpu-hygiene run --claim {self.size} --probe off")
        self.began, self.queued, self.gpus, self.ends = time.monotonic(), None, set(), None

    def kill(self):
        for process in (self.step.process, self.worker):
            if process.alive:
                process.signal(signal.SIGKILL)
            assert process.ends_within(20)


class Host:
    def __init__(self, node):
        self.node, self.chance = node, random.Random(SEED)
        self.idle = [node.runner(f"gpu-{n}", uid=(CI, ALICE)[n % 2]) for n in range(RUNNERS)]
        self.jobs, self.active, self.killed = [], [], set()

    def advance(self):
        """Says whether all jobs have ended."""
        while self.idle and len(self.jobs) < JOBS:
            self.jobs.append(Job(self.idle.pop(), self.chance))
            self.active.append(self.jobs[-1])
        queue = waiters(self.node)
        for job in list(self.active):
            now = time.monotonic()
            job.queued = job.queued or (now if job.step.process.pid in queue else None)
            if not job.gpus and not job.step.process.alive:
                self.check_grant(job)
                job.ends = now + job.lasts / 10
            phase = "running" if job.gpus else "waiting" if job.queued else "claiming"
            if phase == job.killed_while and now > job.began + job.lasts / 5 * (phase == "claiming"):
                job.kill()
                self.killed.add(phase)
            elif job.gpus and now > job.ends:
                job.worker.exit()
            else:
                continue
            self.active.remove(job)
            self.idle.append(job.runner)
        time.sleep(0.01)
        return not self.active and len(self.jobs) == JOBS

    def check_grant(self, job):
        assert job.step.wait().code == 0
        gpus = set(job.step.outputs["clean-gpus"].split(","))
        assert len(gpus) == job.size
        assert [other.gpus for other in self.active if other.gpus & gpus] == []
        # Whoever was in the queue before this job began has been served, although its step may not have exited yet.
        queue = waiters(self.node)
        assert [o for o in self.active if o.queued and o.queued < job.began and o.step.process.pid in queue] == []
        job.gpus = gpus


def test_no_gpu_is_ever_shared_and_nobody_starves(node):
    node.nvidia(GPUS)
    host = Host(node)
    until(host.advance, "all jobs to be served", limit=600)
    assert all(job.gpus for job in host.jobs if job.killed_while in (None, "running"))
    assert host.killed == {"claiming", "waiting", "running"}
    assert sum(bool(job.queued) for job in host.jobs) > JOBS // 20
