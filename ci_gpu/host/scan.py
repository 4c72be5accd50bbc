"""Takes snapshots of the process table, reading no more of each process than a verdict needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from ci_gpu.config.patterns import matcher
from ci_gpu.host import proc
from ci_gpu.host.clock import boot_time, now
from ci_gpu.host.visibility import visibility
from ci_gpu.model.process import TICKS, Process
from ci_gpu.model.process_table import Extras, ProcessTable
from ci_gpu.ownership.ci import SYSTEMS, is_ci_program, is_needed_variable, may_hold_jobs
from ci_gpu.ownership.known_programs import ENGINE_CLIENTS, MONITORS, SHIMS, is_framework_process
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import list_or_empty, read_or_empty

TIMEOUT = 2.0  # seconds, for the /proc files of a wedged process
NAME_TIMEOUT = 0.5  # for a user directory such as LDAP
SAMPLES = 8  # so many of each kin have their cgroup read

Kin = tuple[int, int, str]
# A server's workers have the same parent, session and name, so the cgroups of a few stand for all.
_kin: Callable[[Process], Kin] = attrgetter("ppid", "session", "name")


class Scanner:
    """A scanner makes process tables in two steps, and remembers what it has read for the next scan.

    `scan` reads a little of every process while the driver is being asked, and `table` then reads more of some. Both
    give the scanner back, because under --sudo they work on a copy in a worker process.
    """

    def __init__(self, me: int, is_thorough: bool = True) -> None:
        """Unless it `is_thorough`, it reads open files only where a CI agent's jobs may run."""
        self._me, self.is_thorough = me, is_thorough
        self._cgroups: dict[Kin, set[str | None]] = {}  # in a scan that is not thorough
        self._found: dict[int, Process] = {}
        self._new: set[int] = set()  # since the last table
        self._users: dict[int, str] = {}
        self._fresh: set[int] = set()
        self._blocked: set[tuple[int, int]] = set()
        self._taken = self._scanned = self._read_all = 0

    @staticmethod
    def joined(shares: Sequence[Scanner]) -> Scanner:
        """Merges scanners that have each scanned a share of the processes."""
        merged = shares[0]
        merged._found = dict(sorted(item for share in shares for item in share._found.items()))
        for share in shares[1:]:
            merged._fresh |= share._fresh
            for kin, cgroups in share._cgroups.items():
                merged._cgroups.setdefault(kin, set()).update(cgroups)
            merged._blocked |= share._blocked
        merged._scanned = min(share._scanned for share in shares)
        return merged

    def scan(self, workers: Collection[int] = ()) -> Scanner:
        """Scans every process but `workers`, which are our own worker processes and have the GPUs open."""
        taken = now()
        return self.scan_these([pid for pid in proc.pids() if pid not in workers], taken)

    def scan_these(self, pids: Sequence[int], taken: int) -> Scanner:
        """Scans the given processes. `taken` is a time from before their PIDs were listed."""
        earlier, self._taken = self._found, taken
        # Any bystander may have opened a GPU since, and in a container the driver's PIDs would not show which.
        recent = earlier if taken - self._read_all <= TICKS else {}
        answers = gather(proc.basics, pids, TIMEOUT)
        self._found, unread = {}, []
        for pid in pids:
            # A process whose very `stat` blocks could be a Runner.Worker, so it stays, as the oldest of all.
            process = answers.get(pid, False)
            if process is False:
                self._found[pid] = Process(pid, 0, 0, read_or_empty(f"/proc/{pid}/comm"), "D", blocked=True)
            elif isinstance(process, Process):
                old = recent.get(pid)
                if old and (old.key, old.name) == (process.key, process.name) and not (old.devices or old.blocked):
                    process = process._replace(argv=old.argv, denied=old.denied, owner=old.owner)
                else:
                    unread.append(pid)
                self._found[pid] = process
        pid = os.getpid()
        # A worker process that scans for us, and its sudo, are part of us.
        while pid != self._me and pid in self._found:
            pid = self._found.pop(pid).ppid
        self._fresh = set(unread if self.is_thorough else ())
        self._new.update(pid for pid in unread if earlier and pid not in earlier)
        if self.is_thorough:
            self._read(proc.with_devices, unread)
        else:
            self._sample_cgroups(self._cgroups if recent else {})
        self._scanned = now()
        self._read_all = self._read_all if recent else self._scanned
        return self

    def _sample_cgroups(self, known: dict[Kin, set[str | None]]) -> None:
        """Reads the cgroups of the youngest few of each kin that is not `known`."""
        kins: dict[Kin, list[int]] = {}
        for pid, process in self._found.items():
            kins.setdefault(_kin(process), []).append(pid)
        samples = {kin: pids[-SAMPLES:] for kin, pids in kins.items() if kin not in known}
        self._cgroups = known | gather(lambda kin: set(map(proc.cgroup_of, samples[kin])), samples, TIMEOUT)

    def forget_blocked(self) -> None:
        """Lets the next scan try again the processes whose files could not be read."""
        self._blocked.clear()

    def has_found(self, name: str) -> bool:
        """Says whether the last scan found a process of this name."""
        return any(process.name == name for process in self._found.values())

    def _is_stale(self, driver_pids: Collection[int]) -> bool:
        """Says whether the driver took so long that the scan is old, or lists a process that has begun since."""
        born = (pid not in self._found and proc.owner_of_thread(pid) == pid for pid in driver_pids)
        return now() - self._scanned > TICKS or any(born)

    def table(
        self,
        driver_pids: Collection[int],
        wanted: Collection[int],
        patterns: Sequence[str],
        workers: Collection[int] = (),
    ) -> tuple[Scanner, ProcessTable]:
        """Makes the process table, with the origins of every process that needs a verdict, and of its family.

        A process needs one if the driver lists it, it is `wanted`, it matches `patterns`, or it may hold a GPU.
        """
        if self._is_stale(driver_pids):
            self.scan(workers)
        if not self.is_thorough:
            self._read_where_jobs_run()
        owners = {pid: pid if pid in self._found else proc.owner_of_thread(pid) for pid in driver_pids}
        threads = {pid: owner for pid, owner in owners.items() if owner in self._found}
        listed = {owner for owner in threads.values() if owner}
        self._read(proc.with_thread_devices, self._pick(listed, lambda process: not process.devices))
        # A rescan passes over bystanders' descriptors, so all that may have changed are read again.
        suspects, self._new = {*listed, *wanted, *self._new, self._me}, set()
        suspects.update(p.pid for p in self._found.values() if p.denied and p.group in owners)
        matches = matcher(patterns)
        suspects.update(each.pid for each in self._found.values() if _may_need_a_verdict(each) or matches(each))
        known: set[int] = set()
        while True:
            family = self._family(suspects) - known
            self._read(proc.with_devices, family - self._fresh)
            self._read(_with_origins, family)
            self._name_users(family)
            known |= family
            table = self._snapshot({pid: owner for pid, owner in threads.items() if owner})
            if not self._mend(table, known):
                return self, table

    def _read_where_jobs_run(self) -> None:
        """Jenkins's agent is known only by its command line, so any Java program may be one."""
        agents = (each for each in self._found.values() if each.name == "java" or is_ci_program(each))
        places = {cgroup for each in agents for cgroup in self._cgroups.get(_kin(each), ())}
        places.add(proc.cgroup_of(self._me) or None)  # our step may have moved out of its agent's cgroup
        places.update(each for each in set().union(*self._cgroups.values()) if each is None or may_hold_jobs(each))
        elsewhere = {kin for kin, cgroups in self._cgroups.items() if places.isdisjoint(cgroups)}
        self._fresh = {pid for pid, each in self._found.items() if _kin(each) not in elsewhere}
        # The report is also to show that a person's programs and the usual monitors were spared.
        self._fresh.update(pid for pid, each in self._found.items() if each.terminal or each.name.startswith(MONITORS))
        self._read(proc.with_devices, self._fresh)

    def _mend(self, table: ProcessTable, pids: Iterable[int]) -> bool:
        """Reads missing parents again, and says whether that changed anything.

        A parent that came or went during the scan would otherwise cut its children off from their job.
        """
        cut = self._pick(pids, lambda process: process.ppid > 1 and not table.parent(process))
        self._read(proc.with_parent, cut)
        missed = {self._found[pid].ppid for pid in cut if pid in self._found} - self._found.keys()
        parents = {pid: parent for pid, parent in gather(proc.basics, missed, TIMEOUT).items() if parent}
        self._found.update(parents)
        return bool(parents) or any(self._found.get(pid) != table.by_pid[pid] for pid in cut)

    def _name_users(self, pids: Iterable[int]) -> None:
        """Adds the users' names, under a short timeout of their own, because no verdict may wait for a name."""
        processes = [self._found[pid] for pid in self._pick(pids, lambda process: process.uid >= 0)]
        unnamed = {process.uid: str(process.uid) for process in processes if process.uid not in self._users}
        self._users.update(unnamed | gather(proc.user_name, unnamed, NAME_TIMEOUT))
        self._found.update({process.pid: process._replace(user=self._users[process.uid]) for process in processes})

    def _pick(self, pids: Iterable[int], test: Callable[[Process], bool]) -> list[int]:
        return [pid for pid in pids if pid in self._found and test(self._found[pid])]

    def _family(self, suspects: set[int]) -> set[int]:
        """Gives every process that shares an ancestor other than PID 1 with a suspect."""
        table, tops = self._snapshot({}), []
        for pid in suspects & self._found.keys():
            tops.append([each for each in table.lineage(self._found[pid]) if each.pid != 1 or pid == 1][-1])
        return {process.pid for process in table.tree(top for top in tops if top.pid != 1)} | {1, self._me}

    def _read(self, reader: Callable[[Process], Process | None], pids: Iterable[int]) -> None:
        """Updates each process with `reader`. A process whose files block is marked, and is not read again."""
        found = self._found
        present = [pid for pid in pids if pid in found]
        willing = {pid: found[pid] for pid in present if found[pid].key not in self._blocked}
        answers = gather(lambda pid: reader(willing[pid]), willing, TIMEOUT, proc.is_wedged)
        for pid in present:
            if pid not in answers:
                self._blocked.add(found[pid].key)
                found[pid] = found[pid]._replace(blocked=True)
            elif process := answers[pid]:
                found[pid] = process
            else:
                del found[pid]

    def _snapshot(self, threads: dict[int, int]) -> ProcessTable:
        return ProcessTable(
            self._found.values(), self._me, self._taken, visibility(), Extras(threads, boot_time=boot_time())
        )


def _may_need_a_verdict(process: Process) -> bool:
    """Says whether a process may be a holder, or may tell us something about one."""
    if process.devices or process.stuck or process.name in SHIMS or process.name in ENGINE_CLIENTS:
        return True
    return is_ci_program(process) or is_framework_process(process)


def _with_origins(process: Process) -> Process | None:
    """Adds a process's origins, with a runner's registration or a pod's name where it has one."""
    known = proc.with_origins(process, is_needed_variable)
    files = (system.registration_file for system in SYSTEMS if known and system.runs(known))
    if known and is_ci_program(known) and (file_name := next(files, "")):
        from ci_gpu.host.runner_folder import registration

        return known._replace(registration=registration(known, file_name))
    if known and known.pod:
        return known._replace(pod_name=_pod_name(known))
    return known


def _pod_name(process: Process) -> str:
    """Finds the name of a process's pod. The kubelet keeps each pod's logs in a folder named NAMESPACE_NAME_UID."""
    logs = (name.split("_") for name in list_or_empty("/var/log/pods"))
    named = next(("/".join(parts[:-1]) for parts in logs if parts[-1] == process.pod), "")
    return named or process.env.get("HOSTNAME") or process.pod
