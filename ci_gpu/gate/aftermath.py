"""Judges what happened during a job: was it the hardware, or the application?"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.health import FAIL
from ci_gpu.model.findings import Blame, Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.model.incident import Aftermath, Incident, LogLine
from ci_gpu.model.process import Process
from ci_gpu.ownership.evidence import Kind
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


def judge(incidents: Sequence[Incident], has_whole_log: bool, gaps: Sequence[str], assessment: Assessment) -> Aftermath:
    """A fault of the hardware makes applications fault too, so it outweighs them."""
    ours = [each for each in incidents if not _is_a_neighbours(each, assessment)]
    blames = {each.blame for each in ours} | {Blame.NONE if has_whole_log else Blame.UNKNOWN}
    ordered = sorted(ours, key=lambda each: WORST_FIRST.index(each.blame))
    return Aftermath(min(blames, key=WORST_FIRST.index), tuple(ordered), tuple(gaps))


def _is_a_neighbours(incident: Incident, assessment: Assessment) -> bool:
    """Jobs may share a GPU. The kernel gives host PIDs, which mean nothing in a container."""
    process = assessment.table.by_pid.get(incident.pid)
    if not process or incident.blame is not Blame.APPLICATION or assessment.table.visibility.contained:
        return False
    judgement = assessment.ownership.of_process(process)
    return (
        not judgement.own
        and judgement.kind is not Kind.PROTECTED
        and (judgement.kind is Kind.LIVE or process.uid not in (-1, 0, assessment.table.me.uid))
    )


def changes(gpu: Gpu, counters: Mapping[str, int], was_sound: bool, assessment: Assessment) -> Iterator[Incident]:
    """Compares a GPU with what it was at the job's start."""
    for name, count in vendor_of(gpu).counters(gpu).items():
        growth = count - counters.get(name, count)
        if name in COUNTS and growth > 0:
            yield Incident(COUNTS[name][0], f"{COUNTS[name][1]}: {growth}", gpu.id)
        elif name in TIMES and growth >= 1e9:
            yield Incident(Blame.NONE, f"{TIMES[name]} held its clocks down for {growth / 1e9:.0f} s", gpu.id)
    health = (result for status in assessment.statuses if status.gpu.id == gpu.id for result in status.health)
    causes = [result.cause for result in health if result.state == FAIL and result.reason == Reason.HARDWARE]
    if was_sound and (cause := gpu.fault.cause if gpu.fault else next(iter(causes), "")):
        yield Incident(Blame.HARDWARE, f"it was sound at the job's start, and now {cause}", gpu.id)


def killed_for_memory(lines: Sequence[LogLine], assessment: Assessment) -> list[Incident]:
    """Gives what the kernel's OOM killer ended, unless that was plainly someone else's."""
    cgroups, found = {}, []
    for _, line in lines:
        if place := re.match(r"oom-kill:.*task_memcg=(.*),task=.*,pid=(\d{1,9})", line):
            cgroups[int(place[2])] = place[1]
        elif kill := re.search(r"(?i)out of memory.*: Killed process (\d{1,9}) \((.{0,16})\)(?:.* UID:(\d+))?", line):
            pid, uid = int(kill[1]), int(kill[3]) if kill[3] else None
            if blame := _blame_for_kill(cgroups.get(pid, ""), uid, assessment):
                found.append(Incident(blame, "the kernel ran out of memory, and killed a process", "", pid, kill[2]))
    return found


def _blame_for_kill(cgroup: str, uid: int | None, assessment: Assessment) -> Blame | None:
    me, victim = assessment.table.me, Process(0, 0, 0, "", cgroup=cgroup)
    if any(f"{cgroup}/".startswith(f"{ours}/") for ours in me.cgroup.splitlines()):
        return Blame.APPLICATION
    if assessment.table.visibility.contained:  # where our own cgroup's name is hidden
        return Blame.UNKNOWN
    if cgroup and not (victim.container_id or victim.pod):
        return None if me.cgroup else Blame.UNKNOWN
    if not cgroup and uid not in (None, 0, me.uid):
        return None
    return Blame.UNKNOWN if assessment.ownership.context.jobs.running else Blame.APPLICATION
