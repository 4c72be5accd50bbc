"""A snapshot of the process table, and the walks over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from ci_gpu.model import Process, Visibility


class ProcessTable:
    def __init__(
        self,
        processes: Iterable[Process],
        me: int,
        taken: int,
        visibility: Visibility,
        threads: Mapping[int, int] | None = None,
    ) -> None:
        self.by_pid = {process.pid: process for process in processes}
        self.me = self.by_pid[me]
        self.taken = taken  # when the scan began
        self.visibility = visibility
        self.threads = threads or {}  # thread id: PID, for the numbers that a driver gave
        self.listeners: Mapping[int, frozenset[int]] = {}  # by port, of those asked about
        self.visited_since: float | None = None  # over ssh: when the calling job began, or never
        self._children: dict[int, list[Process]] = {}
        for process in self:
            if parent := self.parent(process):
                self._children.setdefault(parent.pid, []).append(process)

    def __iter__(self) -> Iterator[Process]:
        return iter(self.by_pid.values())

    def changed(self, processes: Iterable[Process]) -> ProcessTable:
        table = ProcessTable([*self, *processes], self.me.pid, self.taken, self.visibility, self.threads)
        table.listeners, table.visited_since = self.listeners, self.visited_since
        return table

    def children(self, process: Process) -> list[Process]:
        """Oldest first."""
        return sorted(self._children.get(process.pid, ()), key=lambda child: (child.started, child.pid))

    def container_of(self, process: Process) -> Process | None:
        """The shim that stands for its container, if the engine has described that."""
        return next((each for each in self.lineage(process) if each.box), None)

    def numbered(self, number: int) -> Process | None:
        return self.by_pid.get(self.threads.get(number, number))

    def parent(self, process: Process) -> Process | None:
        parent = self.by_pid.get(process.ppid)
        # A "parent" that is younger than its child took over the PID during the scan.
        return parent if parent and parent.started <= process.started and parent is not process else None

    def lineage(self, process: Process) -> list[Process]:
        """The process, then its ancestors, nearest first."""
        found = {process.pid: process}
        while (parent := self.parent(process)) and parent.pid not in found:
            found[parent.pid] = process = parent
        return list(found.values())

    def tree(self, roots: Iterable[Process], stop: Callable[[Process], object] = lambda _: False) -> list[Process]:
        """The roots and their descendants, each level before the next, less the branches where `stop` holds."""
        found = list({root.pid: root for root in roots}.values())
        seen = {process.pid for process in found}
        for process in found:
            for child in self._children.get(process.pid, ()):
                if child.pid not in seen and not stop(child):
                    seen.add(child.pid)
                    found.append(child)
        return found
