"""How a report names a process and its job."""

from __future__ import annotations

from ci_gpu.judge.holders import Holder
from ci_gpu.judge.ownership import LEFTOVER, LIVE
from ci_gpu.model import TICKS
from ci_gpu.process_table import ProcessTable
from ci_gpu.report import redact, text
from ci_gpu.report.value import ProcessRow


class Names:
    def __init__(self, full: bool, table: ProcessTable, now: int) -> None:
        self._full, self._table, self._now = full, table, now

    def command(self, holder: Holder) -> str:
        if box := holder.process.box:
            return f"container {box.name} ({redact.mask(box.image.partition('@')[0])})"
        return redact.command(holder.process.argv, holder.process.name, self._full)

    def short(self, holder: Holder) -> str:
        if box := holder.process.box:
            return f"{self.command(holder)[:-1]}, {box.id[:12]})"
        place = self.place(holder)
        return f"{text.shorten(self.command(holder), 200)} (pid {holder.process.pid}{place and f', in {place}'})"

    def place(self, holder: Holder) -> str:
        """Its pod or container."""
        process = holder.process
        shim = self._table.container_of(process)
        if shim and shim.box:
            return f"container {shim.box.id[:12]} {shim.box.name} of {shim.box.image.partition('@')[0]}"
        if process.pod:
            return f"pod {process.pod_name or process.pod}"
        return process.container and f"container {process.container[:12]}"

    def long(self, holder: Holder) -> str:
        """With whose it is."""
        verdict, job = holder.verdict, self.job(holder)[0]
        if verdict.own:
            whose = "left by this job" if verdict.kind == LEFTOVER else "of this job"
        elif verdict.kind == LEFTOVER:
            whose = f"left by {job or 'an ended job'}, started {text.age(self.age(holder))} ago"
        elif verdict.kind == LIVE:
            whose = f"of {job or 'a job'}, which is still running"
        elif holder.process.box:
            return self.short(holder)
        else:
            whose = f"of user {holder.process.user or '?'}"
        return f"{self.short(holder)}, {whose}"

    def job(self, holder: Holder) -> tuple[str, str]:
        """Its label and link. Another repository's name may be a secret."""
        job = holder.verdict.job
        if not job:
            return "", ""
        if job.same_project:
            return job.label, job.url
        return (f"{job.label} of {job.project}", job.url) if self._full and job.project else (job.label, "")

    def age(self, holder: Holder) -> int:
        return max(self._now - holder.process.started, 0) // TICKS

    def row(self, holder: Holder, fate: str) -> ProcessRow:
        process, sizes = holder.process, holder.use.sizes
        job, url = self.job(holder)
        return ProcessRow(
            pid=process.pid,
            parent=process.ppid,
            user=process.user,
            state=process.state,
            age_seconds=self.age(holder),
            gpus=tuple(sizes),
            memory_mib=None if None in sizes.values() else text.mib(sum(size or 0 for size in sizes.values())),
            container=self.place(holder),
            command=self.command(holder),
            kind=holder.verdict.kind,
            evidence=holder.verdict.evidence,
            job=job,
            job_url=url,
            fate=fate,
        )
