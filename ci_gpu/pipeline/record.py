"""Adds a run to the history: what had leaked, which GPUs were faulty or reset, and the job that they failed."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from ci_gpu.gate import lasting
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.model.findings import Reason, Status
from ci_gpu.model.gpu import MIB, Gpu
from ci_gpu.model.process import JobLink
from ci_gpu.model.report import Report
from ci_gpu.ownership.ci import job_link
from ci_gpu.ownership.evidence import Kind
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.state import history, records
from ci_gpu.state.history import Tally
from ci_gpu.vendors.checks import FAIL, SKIP

REPEAT_AFTER = 3600  # seconds between two records of one fault, which show that it lasted
UNCHECKED_FOR = 86400  # seconds after which a fault is over, if no run repeats the check that found it
BURN, DURING_A_JOB = "burn", "during a job"  # in place of a check's name
HOST = ("", "", "")  # in place of a GPU's names

Names = tuple[str, str, str]  # a GPU's id, PCI address and UUID
Event = tuple[str, tuple[object, ...]]  # a record's kind and fields


def record(state: RunState, report: Report, environ: Mapping[str, str]) -> None:
    history.add(environ, _Entry(state, report, job_link(environ)).lines)


def slot(gpu_id: str, address: str) -> str:
    """Names a GPU by what stays the same when it is lost, and in a container, which counts its GPUs from 0."""
    return f"{address}/{gpu_id.partition(':')[2]}" if address else gpu_id


class _Entry:
    """One run's part of the history."""

    def __init__(self, state: RunState, report: Report, job: JobLink | None) -> None:
        self._state, self._report, self._job = state, report, job
        self._final = state.final if state.finished else None  # an unfinished run has judged no GPU
        self._now = time.time()

    def lines(self, tally: Tally) -> dict[str, str]:
        report, now = self._report, int(self._now)
        tally.add("runs", 1)
        tally.add("failed_runs", report.status is Status.FAILED)
        tally.add("killed", report.killed)
        tally.add("freed_mib", report.freed_mib)
        events = [*self._leaks(tally), *self._faults(tally), *self._resets(tally), *self._failures()]
        return {
            history.EVENTS: "".join(records.line(kind, now, *fields) for kind, fields in events),
            history.RUNS: records.line(records.RUN, now, report.command, report.status),
        }

    def _leaks(self, tally: Tally) -> Iterator[Event]:
        """A leak counts when it is ended, since every run would count a survivor again."""
        state = self._state
        stopped = {name: each.holder for name, each in state.container_endings.items() if each.stopped}
        inside = (each for each in (state.first.holders if state.first else ()) if each.judgement.tree in stopped)
        ended = (each.holder for each in state.endings.values() if each.gone and not each.refused)
        processes = {each.process.key: each for each in (*inside, *ended)}
        by_job: dict[tuple[str, ...], list[int]] = {}
        parts = [(each.judgement, 1, 0, sum(filter(None, each.use.sizes.values()))) for each in processes.values()]
        for judgement, *figures in (*parts, *((each.judgement, 0, 1, 0) for each in stopped.values())):
            if judgement.kind is Kind.LEFTOVER:  # --scope all also ends people's work
                sums = by_job.setdefault(_job_fields(judgement.link), [0, 0, 0])
                sums[:] = map(sum, zip(sums, figures))
        for job, (process_count, container_count, size) in by_job.items():
            tally.add("leaks", 1)
            yield records.LEAK, (process_count, container_count, round(size / MIB), *job)

    def _faults(self, tally: Tally) -> Iterator[Event]:
        """A fault stays open, and is the same one, until a run finds its GPU sound."""
        if not (final := self._final):
            return
        found = dict.fromkeys(self._faulty_during_the_job(), (Reason.HARDWARE, DURING_A_JOB))
        if before := self._state.before_remedy:  # which may have cured it
            found.update(self._lasting(before))
        found.update(self._lasting(final))
        for names, (reason, check) in found.items():
            key = slot(*names[:2])
            tally.add("faults", key not in tally.open_faults)
            recorded, began, _ = tally.open_faults.get(key, (0, int(1000 * self._now), ""))
            if abs(self._now - recorded) >= REPEAT_AFTER:
                recorded = int(self._now)
                yield records.FAULT, (*names, began, reason, check)
            tally.open_faults[key] = (recorded, began, check)
        self._close_faults(tally, final)

    def _close_faults(self, tally: Tally, final: Assessment) -> None:
        """A `clean` runs no probe and no burn, and so cannot tell that what they found is over."""
        faulty = self._faulty_during_the_job()
        for status in final.statuses:
            key = slot(status.gpu.id, status.gpu.address)
            is_sound = status.reason in (Reason.NONE, Reason.BUSY) and _names(status.gpu) not in faulty
            if key in tally.open_faults and is_sound:
                recorded, _, check = tally.open_faults[key]
                passed = {"", DURING_A_JOB, *(each.check for each in status.health if each.state not in (FAIL, SKIP))}
                passed |= {BURN} if self._state.burned and status.fit else set()
                was_reset = status.gpu.id in self._state.was_reset
                if check in passed or was_reset or self._now - recorded > UNCHECKED_FOR:
                    del tally.open_faults[key]
        if final.statuses:
            tally.open_faults.pop(slot(*HOST[:2]), None)

    def _resets(self, tally: Tally) -> Iterator[Event]:
        for names in self._were_reset():
            tally.add("resets", 1)
            yield records.RESET, names

    def _failures(self) -> Iterator[Event]:
        """A job that passed the gate on its other GPUs, or by --warn-only, was not failed."""
        if not (self._job and self._final):
            return
        at_the_gate = self._lasting(self._final) if self._report.exit_status and self._report.lasting_faults else {}
        for names in dict.fromkeys((*at_the_gate, *self._faulty_during_the_job())):
            yield records.FAILURE, (*names, *_job_fields(self._job))

    def _lasting(self, assessment: Assessment) -> dict[Names, tuple[Reason, str]]:
        """Gives each lasting fault's reason, and the check that found it."""
        if not assessment.statuses:
            reason = self._report.lasting_faults.get("")
            return {HOST: (reason, "")} if reason else {}
        faulty = lasting.by_gpu(assessment)
        return {_names(each.gpu): (each.reason, _check(each)) for each in assessment.statuses if each.gpu.id in faulty}

    def _were_reset(self) -> list[Names]:
        gpus = self._state.first.inventory.gpus if self._state.first else ()
        return [_names(gpu) for gpu in gpus if gpu.id in self._state.was_reset]

    def _faulty_during_the_job(self) -> list[Names]:
        gpus = self._final.inventory.gpus if self._final else ()
        return [_names(gpu) for gpu in gpus if gpu.id in self._report.faulty_gpus]


def _check(status: GpuStatus) -> str:
    """Its words are left out, since they may quote an option's value."""
    return next((each.check for each in status.health if each.state == FAIL), BURN if status.unproven else "")


def _names(gpu: Gpu) -> Names:
    return gpu.id, gpu.address, gpu.uuid


def _job_fields(link: JobLink | None) -> tuple[str, ...]:
    link = link or JobLink("")
    return link.server, link.project, link.title, link.label, link.url
