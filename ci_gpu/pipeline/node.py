"""The machine that the stages work on."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ci_gpu.config.settings import Settings
from ci_gpu.host import proc
from ci_gpu.host.docker_socket import docker_socket
from ci_gpu.host.parallel_scan import ParallelScan
from ci_gpu.host.scan import Scanner
from ci_gpu.host.visibility import visibility
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.known_programs import SHIMS
from ci_gpu.ownership.logs_needed import moments_by_runner
from ci_gpu.pipeline.prefetch import Prefetch, new_driver_query
from ci_gpu.probe.attempt import Attempt, Order, Outcome, not_probed

if TYPE_CHECKING:
    from ci_gpu.host.engines import Engines
    from ci_gpu.host.sudo import Root

T = TypeVar("T")
Waiting = Callable[[str], None]  # told, at least once a second, what we are waiting for


class Probing(Protocol):
    """An attempt of the probe that is under way."""

    order: Order

    def outcome(self, waiting: Waiting) -> Outcome: ...

    def close(self) -> None: ...


class Node(Protocol):
    """A machine as the stages see it: this one, or the demo's."""

    is_real: bool  # whether its files are this machine's
    problems: list[Finding]

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        """Reads the GPUs and the processes. `wanted` are PIDs to be judged even if they hold no GPU."""

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function of `ci_gpu.host` with all the rights that we have."""

    def sample(self, waiting: Waiting | None) -> Inventory | None:
        """Reads the GPUs alone. Without `waiting` it does not wait, and gives None until the driver has answered."""

    def become_thorough(self) -> bool:
        """Has later scans read every process's open files. Says whether earlier ones did not."""

    def probe(self, order: Order) -> Probing:
        """Starts an attempt of the probe."""

    def release(self) -> None:
        """Lets go of the driver. A later scan starts anew."""


class _Postponed:
    """An attempt that met the process limit. It starts when its outcome is needed, by when a leftover may be gone."""

    def __init__(self, order: Order, start: Callable[[Order], Attempt | None]) -> None:
        self.order, self._start = order, start

    def outcome(self, waiting: Waiting) -> Outcome:
        attempt = self._start(self.order)
        return attempt.outcome(waiting) if attempt else Outcome(not_probed("this user is at its process limit"))

    def close(self) -> None:
        """It has no process of its own."""


class ThisHost:
    """The machine that we run on. What only some hosts and options need is imported when it is first needed."""

    is_real = True

    def __init__(self, settings: Settings, prefetch: Prefetch) -> None:
        self.problems: list[Finding] = []
        self._settings, self._driver_query, self._begun = settings, prefetch.driver_query, prefetch.scan
        self._scanner = Scanner(os.getpid(), prefetch.is_thorough)
        self._attempts: list[Attempt] = []
        self._root: Root | None = None
        self._engines: Engines | None = None
        self._wants_root = settings.sudo and os.geteuid() != 0
        self._was_at_limit = False

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        if self._was_at_limit and not self._driver_query.answer(waiting).is_unasked:
            self._forget_limit()
        self._driver_query.ask()
        if self._wants_root:
            self._become_root()
        scanned, self._begun = self._begun and self._begun.scanner(), None
        self._scanner = scanned or self.call(Scanner.scan, self._scanner, self._workers)
        self._list_containers()  # while the driver is being asked
        inventory = self._driver_query.answer(waiting)
        self._was_at_limit |= inventory.is_unasked
        numbers = inventory.driver_pids
        listeners = self._listeners()
        wanted = [*wanted, *(pid for pids in listeners.values() for pid in pids)]
        if self._settings.sweep_shm or self._settings.scope == "all":  # any process may show that a job is running
            wanted = self.call(proc.pids)
        self._scanner, table = self.call(
            Scanner.table, self._scanner, numbers, wanted, self._settings.leftover, self._workers
        )
        table = table.replace(extras=table.extras._replace(listeners=listeners)) if listeners else table
        return inventory, self._with_logs(self._with_containers(table, numbers))

    def become_thorough(self) -> bool:
        if self._scanner.is_thorough:
            return False
        self._scanner = Scanner(os.getpid())
        self._begun = None if self._root or self._wants_root else ParallelScan(self._workers, is_thorough=True)
        return True

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        answer: T = self._root.call(function, *arguments) if self._root else function(*arguments)
        return answer

    def sample(self, waiting: Waiting | None) -> Inventory | None:
        return self._driver_query.answer(waiting) if waiting else self._driver_query.poll(0)

    def probe(self, order: Order) -> Probing:
        self._driver_query.start()  # it has the first claim to the last process that this user may start
        return self._attempt(order) or _Postponed(order, self._attempt)

    def _attempt(self, order: Order) -> Attempt | None:
        try:
            self._attempts.append(Attempt(order))  # never through sudo: it loads the job's libraries
        except BlockingIOError:
            return None
        return self._attempts[-1]

    def release(self) -> None:
        self.close()
        self._driver_query = new_driver_query(self._settings)

    def stop(self) -> None:
        """Lets the driver's worker process exit while the report is made. `close` must still follow."""
        self._driver_query.stop()

    def close(self) -> None:
        self._driver_query.close()
        for attempt in self._attempts:
            attempt.close()

    @property
    def _workers(self) -> list[int]:
        return [self._driver_query.pid, *(attempt.pid for attempt in self._attempts)]

    def _forget_limit(self) -> None:
        """Processes can be started again, so what failed for want of one gets another try."""
        self._was_at_limit, self._engines = False, None
        self._wants_root = self._settings.sudo and os.geteuid() != 0 and not self._root
        self._scanner.forget_blocked()
        self.problems[:] = [each for each in self.problems if each.code not in (Code.ENGINE_SILENT, Code.SUDO_REFUSED)]

    def _become_root(self) -> None:
        from ci_gpu.host.sudo import RefusedError, Root

        self._wants_root = False
        try:
            self._root = Root()
        except BlockingIOError:  # the process limit; the next scan tries again
            self._wants_root = True
        except RefusedError as error:
            message = f"--sudo cannot be used, so other users' processes are out of reach: {error}."
            remedy = f"Let this user run {sys.executable} as root without a password (NOPASSWD in sudoers)."
            self.problems.append(Finding(Code.SUDO_REFUSED, "sudo", Level.WARNING, message, remedy))

    def _listeners(self) -> dict[int, frozenset[int]]:
        if not self._settings.port:
            return {}
        from ci_gpu.host import ports

        return self.call(ports.listeners, self._settings.port)

    def _list_containers(self) -> None:
        # Where the host's processes are visible, a socket without its daemon is one that would start the daemon.
        may_ask = os.access(docker_socket(), os.F_OK if self._root else os.W_OK)
        docker_is_up = may_ask and (self._scanner.has_found("dockerd") or not visibility().complete)
        if docker_is_up or self._settings.remove_containers:
            self._get_engines().list_containers(docker_is_up)

    def _with_containers(self, table: ProcessTable, driver_pids: Collection[int]) -> ProcessTable:
        if not (self._engines or any(process.name in SHIMS or process.container_id for process in table)):
            return table
        return self._get_engines().describe(table, driver_pids)

    def _get_engines(self) -> Engines:
        from ci_gpu.host.engines import Engines

        self._engines = self._engines or Engines(bool(self._root), self._settings.remove_containers, self.problems)
        return self._engines

    def _with_logs(self, table: ProcessTable) -> ProcessTable:
        if not (moments := moments_by_runner(table)):
            return table
        from ci_gpu.host.runner_logs import with_logged_jobs

        runners = [(table.by_pid[pid], its_moments) for pid, its_moments in moments.items()]
        return table.replace(self.call(with_logged_jobs, runners))
