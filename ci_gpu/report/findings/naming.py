"""How a report names a process or a container, and its job."""

from __future__ import annotations

from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.process import TICKS, Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.model.report import ProcessRow
from ci_gpu.ownership.ci import is_from_ci
from ci_gpu.ownership.evidence import Judgement, Kind
from ci_gpu.ownership.logs_needed import may_be_from
from ci_gpu.report import redact, text
from ci_gpu.report.findings import evidence


class Names:
    """It names holders with as much detail as the report may show."""

    def __init__(self, full: bool, table: ProcessTable, now: int) -> None:
        self._full, self._table, self._now = full, table, now

    def long(self, holder: Holder | ContainerHolder) -> str:
        """Names it, and says whose it is."""
        judgement, job = holder.judgement, self.job(holder.judgement)[0]
        if judgement.own and judgement.kind in (Kind.LEFTOVER, Kind.LIVE):
            whose = "left by this job" if judgement.kind is Kind.LEFTOVER else "of this job"
        elif judgement.kind is Kind.LEFTOVER:
            started = holder.process.started if isinstance(holder, Holder) else holder.container.started
            whose = f"left by {job or 'an ended job'}, started {text.age(self._age(started))} ago"
        elif judgement.kind is Kind.LIVE and job:
            whose = f"of {job}, which is still running"
        elif isinstance(holder, Holder):
            whose = f"of user {holder.process.user or '?'}" + (f", from {job}" if job else "")
        else:
            return self.short(holder)
        return f"{self.short(holder)}, {whose}"

    def job(self, judgement: Judgement) -> tuple[str, str]:
        """Gives its job's name and URL. The names of another repository and its workflows may be secrets."""
        if not (link := judgement.link):
            return "", ""
        title = f" ({redact.mask(link.title)})" if link.title else ""
        if link.same_project:
            return link.label + title, link.url
        return (f"{link.label}{title} of {link.project}", link.url) if self._full and link.project else (link.label, "")

    def row(self, holder: Holder, fate: str) -> ProcessRow:
        process, sizes = holder.process, holder.use.sizes
        return self._row(holder.judgement, process, process.pid, fate)._replace(
            age_seconds=self._age(process.started),
            gpus=tuple(sizes),
            memory_mib=None if None in sizes.values() else text.mib(sum(size or 0 for size in sizes.values())),
            container=self._place(holder),
            command=redact.command(process.argv, process.name, self._full),
        )

    def container_row(self, holder: ContainerHolder, fate: str) -> ProcessRow:
        """A container has the PID, parent, user and state of its shim, if it has one."""
        container, shown = holder.container, self._may_name(holder.container, holder.judgement)
        shim = next(filter(None, map(self._table.by_pid.get, container.shims)), Process(0, 0, 0, "", state=""))
        return self._row(holder.judgement, shim, 0, fate)._replace(
            age_seconds=self._age(container.started),
            gpus=holder.gpus,
            container=self._described(container, holder.judgement),
            command=f"container {container.name} ({_image(container)})" if shown else f"container {container.id[:12]}",
        )

    def _row(self, judgement: Judgement, process: Process, subject_pid: int, fate: str) -> ProcessRow:
        job, url = self.job(judgement)
        return ProcessRow(
            *(process.pid, process.ppid, process.user, process.state, 0, (), 0, "", ""),
            kind=(Kind.FOREIGN if judgement.kind is Kind.IN_DOUBT else judgement.kind).value,
            evidence=evidence.words(judgement, subject_pid),
            job=job,
            job_url=url,
            fate=fate,
            rule=judgement.evidence.rule,
        )

    def short(self, holder: Holder | ContainerHolder) -> str:
        """Names it, without saying whose it is."""
        if isinstance(holder, ContainerHolder):
            container, brief_id = holder.container, holder.container.id[:12]
            named = f"{container.name} ({_image(container)}, {brief_id})"
            return f"container {named if self._may_name(container, holder.judgement) else brief_id}"
        process, place = holder.process, self._place(holder)
        command = text.shorten(redact.command(process.argv, process.name, self._full), 200)
        return f"{command} (pid {process.pid}{place and f', in {place}'})"

    def _place(self, holder: Holder) -> str:
        """Names its pod or container."""
        process = holder.process
        if container := self._table.container_of(process):
            return self._described(container, holder.judgement)
        if process.pod:
            return f"pod {process.pod_name or process.pod}"
        return process.container_id and f"container {process.container_id[:12]}"

    def _described(self, container: Container, judgement: Judgement) -> str:
        named = container.engine and self._may_name(container, judgement)
        return f"container {container.id[:12]}" + (f" {container.name} of {_image(container)}" if named else "")

    def _may_name(self, container: Container, judgement: Judgement) -> bool:
        """A container's name and image would give away another repository's. A job that has no link may be one's."""
        if self._full:
            return True
        if judgement.link or judgement.own:
            return not judgement.link or judgement.link.same_project
        runners = (process for process in self._table if process.registration)
        is_marked = is_from_ci(container.env) or any(may_be_from(runner, container) for runner in runners)
        return not is_marked and judgement.kind not in (Kind.LIVE, Kind.LEFTOVER, Kind.IN_DOUBT)

    def _age(self, started: int) -> int:
        return max(self._now - started, 0) // TICKS


def _image(container: Container) -> str:
    return redact.mask(container.image.partition("@")[0])
