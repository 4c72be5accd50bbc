"""A snapshot of the host's processes and containers, and the walks over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from ci_gpu.model.process import Container, Process, Visibility
from ci_gpu.util.tuples import NamedTuple


class Extras(NamedTuple):
    """What a scan learns beside the processes themselves."""

    threads: Mapping[int, int] = {}  # the PID of each thread id that a driver gave
    listeners: Mapping[int, frozenset[int]] = {}  # by port, of those asked about
    containers: tuple[Container, ...] = ()
    boot_time: float = 0  # on the wall clock
    caller_started: float | None = None  # on a fleet's host: when the calling job began, or never


class ProcessTable:
    """It is never changed: `replace` makes another."""

    def __init__(
        self, processes: Iterable[Process], me: int, taken: int, visibility: Visibility, extras: Extras | None = None
    ) -> None:
        self.by_pid = {process.pid: process for process in processes}
        self.me = self.by_pid[me]
        self.taken = taken  # when the scan began
        self.visibility = visibility
        self.extras = extras or Extras()
        self._children: dict[int, list[Process]] = {}
        for process in self:
            if parent := self.parent(process):
                self._children.setdefault(parent.pid, []).append(process)
        self.containers = {container.id: container for container in self.extras.containers}
        self._by_shim = {shim: container for container in self.extras.containers for shim in container.shims}
        self._by_container: dict[str, list[Process]] = {}
        for process in self if self.containers else ():
            self._by_container.setdefault(process.container_id, []).append(process)

    def __iter__(self) -> Iterator[Process]:
        return iter(self.by_pid.values())

    def replace(self, processes: Iterable[Process] = (), extras: Extras | None = None) -> ProcessTable:
        """Gives a table in which these processes, and these extras, take the place of the earlier ones."""
        return ProcessTable([*self, *processes], self.me.pid, self.taken, self.visibility, extras or self.extras)

    def children(self, process: Process) -> list[Process]:
        """Gives its children, oldest first."""
        return _oldest_first(self._children.get(process.pid, ()))

    def container_of(self, process: Process) -> Container | None:
        """Gives the innermost container that it runs in. A container's shim runs outside it."""
        if not self.containers:
            return None
        shims = (self._by_shim[each.pid] for each in self.lineage(process)[1:] if each.pid in self._by_shim)
        return self.containers.get(process.container_id) or next(shims, None)

    def inside(self, container: Container) -> list[Process]:
        """Gives the container's processes that are visible, oldest first."""
        tops = [child for shim in container.shims for child in self._children.get(shim, ())]
        return _oldest_first(self.tree([*tops, *self._by_container.get(container.id, ())]))

    def by_driver_pid(self, number: int) -> Process | None:
        return self.by_pid.get(self.extras.threads.get(number, number))

    def parent(self, process: Process) -> Process | None:
        parent = self.by_pid.get(process.ppid)
        # A "parent" that is younger than its child took over the PID during the scan.
        return parent if parent and parent.started <= process.started and parent is not process else None

    def lineage(self, process: Process) -> list[Process]:
        """Gives the process, then its ancestors, nearest first."""
        found = {process.pid: process}
        while (parent := self.parent(process)) and parent.pid not in found:
            found[parent.pid] = process = parent
        return list(found.values())

    def tree(self, roots: Iterable[Process], stop: Callable[[Process], object] = lambda _: False) -> list[Process]:
        """Gives the roots and their descendants, each level before the next, less the branches where `stop` holds."""
        found = list({root.pid: root for root in roots}.values())
        seen = {process.pid for process in found}
        for process in found:
            for child in self._children.get(process.pid, ()):
                if child.pid not in seen and not stop(child):
                    seen.add(child.pid)
                    found.append(child)
        return found


def _oldest_first(processes: Iterable[Process]) -> list[Process]:
    return sorted(processes, key=lambda process: (process.started, process.pid))
