"""Judges what happened during a job: was it the hardware, or the application?"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.health import FAIL
from ci_gpu.model.findings import Blame, Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.model.incident import Aftermath, Incident, LogLine, process_name
from ci_gpu.model.process import Process
from ci_gpu.ownership.evidence import Kind
from ci_gpu.ownership.known_programs import GPU_DAEMONS
from ci_gpu.vendors import vendor_of

COUNTS = {
    "uncorrected": (Blame.HARDWARE, "new uncorrected memory or RAS errors"),
    "deferred": (Blame.HARDWARE, "new deferred RAS errors"),
    "rows-uncorrected": (Blame.HARDWARE, "rows remapped after uncorrected errors"),
    "corrected": (Blame.NONE, "new corrected errors, which harm no result"),
    "rows-corrected": (Blame.NONE, "rows remapped after corrected errors"),
}
TIMES = {"power-cap": "its power limit", "thermal": "heat", "power-brake": "the power brake"}  # in nanoseconds
WORST_FIRST = (Blame.HARDWARE, Blame.APPLICATION, Blame.UNKNOWN, Blame.NONE)
# Before Linux 5.0, the cause is on a line of its own.
KILLED = r"(?:(?:Memory cgroup o|O)ut of memory[^:]*: )?Killed process ([0-9]{1,9}) \((.{0,64}?)\)(?=[ ,]|$)(.*)"


def judge(incidents: Sequence[Incident], is_whole: bool, gaps: Sequence[str], assessment: Assessment) -> Aftermath:
    """A fault of the hardware makes applications fault too, so it outweighs them."""
    ours = [each for each in incidents if not _is_a_neighbours(each, assessment)]
    blames = {each.blame for each in ours} | {Blame.NONE if is_whole else Blame.UNKNOWN}
    ordered = sorted(ours, key=lambda each: WORST_FIRST.index(each.blame))
    return Aftermath(min(blames, key=WORST_FIRST.index), tuple(ordered), tuple(gaps))


def _is_a_neighbours(incident: Incident, assessment: Assessment) -> bool:
    """Jobs may share a GPU. The kernel gives host PIDs, which mean nothing in a container."""
    process = assessment.table.by_pid.get(incident.pid)
    if not process or incident.blame is not Blame.APPLICATION or assessment.table.visibility.contained:
        return False
    if process.name.startswith(GPU_DAEMONS):  # an MPS server faults in its clients' place
        return False
    if process.pid in assessment.usage.uses and _predates_the_job(process, assessment):
        return True
    judgement = assessment.ownership.of_process(process)
    return (
        not judgement.own
        and judgement.kind is not Kind.PROTECTED
        and (judgement.kind is Kind.LIVE or process.uid not in (-1, 0, assessment.table.me.uid))
    )


def _predates_the_job(process: Process, assessment: Assessment) -> bool:
    return any(job.start_is_known and process.started < job.started for job in assessment.ownership.context.jobs.own)


def counted(gpu: Gpu, counters: Mapping[str, int]) -> Iterator[Incident]:
    """Compares a GPU's counters with those at the job's start."""
    for name, count in vendor_of(gpu).counters(gpu).items():
        before = counters.get(name, count)
        growth = count - before if count >= before else count  # a reset sets it to 0
        if name in COUNTS and growth > 0:
            yield Incident(COUNTS[name][0], f"{COUNTS[name][1]}: {growth}", gpu.id)
        elif name in TIMES and growth >= 1e9:
            yield Incident(Blame.NONE, f"{TIMES[name]} held its clocks down for {growth / 1e9:.0f} s", gpu.id)


def new_fault(gpu: Gpu, skipped: Collection[str], assessment: Assessment) -> Iterator[Incident]:
    """Gives the present fault of a GPU that passed all but the `skipped` checks at the job's start."""
    health = (result for status in assessment.statuses if status.gpu.id == gpu.id for result in status.health)
    failures = (result for result in health if result.state == FAIL and result.check not in skipped)
    causes = (result.cause for result in failures if result.reason == Reason.HARDWARE)
    if cause := gpu.fault.cause if gpu.fault else next(causes, ""):
        yield Incident(Blame.HARDWARE, f"it was sound at the job's start, and now {cause}", gpu.id)


def vanished(gpus: Sequence[str], is_masked: bool, assessment: Assessment) -> Iterator[Incident]:
    """A card that leaves the bus gives its number to the next, so under a mask it may have been a neighbour's."""
    cards = {str(gpu.number) for gpu in assessment.inventory.gpus}
    if any(gpu.partition(":")[0] not in cards for gpu in gpus):
        yield Incident(Blame.UNKNOWN if is_masked else Blame.HARDWARE, "a GPU has vanished since the job's start")


def killed_for_memory(lines: Sequence[LogLine], assessment: Assessment) -> list[Incident]:
    """Gives what the kernel's OOM killer ended, unless that was plainly someone else's."""
    cgroups, found = {}, []
    for _, line in lines:
        if line.startswith("oom-kill:") and (place := re.search(r"task_memcg=(.*?),task=.*,pid=([0-9]{1,9})", line)):
            cgroups[int(place[2])] = place[1]
        elif "Killed process" in line and (kill := re.match(KILLED, line)):
            pid, user = int(kill[1]), re.search(r" UID[: ]([0-9]{1,10})", kill[3])
            if blame := _blame_for_kill(cgroups.get(pid, ""), int(user[1]) if user else None, assessment):
                words = "the kernel ran out of memory, and killed a process"
                found.append(Incident(blame, words, "", pid, process_name(kill[2])))
    return found


def _blame_for_kill(cgroup: str, uid: int | None, assessment: Assessment) -> Blame | None:
    me, victim = assessment.table.me, Process(0, 0, 0, "", cgroup=cgroup)
    others = [job for job in assessment.ownership.context.jobs.running if not job.own]
    # Under cgroups v1, some controllers put a whole slice in one group.
    ours = max(me.cgroup.splitlines(), key=len, default="")
    if ours and f"{cgroup}/".startswith(f"{ours}/"):
        is_shared = any(job.top and job.top.cgroup == me.cgroup for job in others)  # runners started from one shell
        return Blame.UNKNOWN if is_shared else Blame.APPLICATION
    if assessment.table.visibility.contained:  # where our own cgroup's name is hidden
        return Blame.UNKNOWN
    container = assessment.table.containers.get(victim.container_id)
    shims = [assessment.table.by_pid[pid] for pid in (container.shims if container else ())]
    if victim.pod or any(_predates_the_job(shim, assessment) for shim in shims):  # a service's, or the job entered it
        return Blame.UNKNOWN
    if cgroup and not victim.container_id:
        return None if ours and cgroup not in me.cgroup.splitlines() else Blame.UNKNOWN
    if not cgroup and uid not in (None, 0, me.uid):
        return None
    return Blame.UNKNOWN if others else Blame.APPLICATION
