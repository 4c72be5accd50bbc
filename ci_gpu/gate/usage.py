"""Which process uses which GPU: the driver's process list, checked against what each process has open."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ci_gpu.gate.graphics import drawn
from ci_gpu.model.gpu import IDLE_BYTES, DriverProcess, Gpu, Inventory
from ci_gpu.model.process import Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import VENDORS, vendor_of
from ci_gpu.vendors.checks import ComputeMode


class Use(NamedTuple):
    """A use says which GPUs one process holds, and how sure we are of that."""

    sizes: Mapping[str, int | None]  # by GPU id; None where nobody says how much
    computes: bool = True  # has a context, a queue or memory
    seen: bool = True  # with the device open or mapped; without that it is never signalled
    listed: bool = True  # by the driver; if not, it may use only some of these GPUs
    vague: bool = False  # has the driver open, and we cannot tell for which GPU
    guessed: bool = False  # it may be a mere monitor
    only_draws: bool = False  # it has a graphics context, and no compute context


class Usage(NamedTuple):
    """The usage has each process's use, and the driver processes that match no process that we see."""

    uses: Mapping[int, Use]  # by PID
    unowned: Mapping[str, tuple[DriverProcess, ...]]  # by GPU id
    gone: frozenset[int] = frozenset()  # PIDs that this run has ended, which the driver may list a moment longer


def attribute(inventory: Inventory, table: ProcessTable, ended: Collection[tuple[int, int]]) -> Usage:
    """Matches the driver processes to the process table, and adds the holders that the driver does not list.

    The driver may still list what we have `ended`, under a PID that a monitor has got since.
    """
    reused = {pid for pid, started in ended if pid in table.by_pid and table.by_pid[pid].started != started}
    uses: dict[int, Use] = {}
    unowned: dict[str, list[DriverProcess]] = {gpu.id: [] for gpu in inventory.gpus}
    only_user = _only_user(inventory, table)
    for gpu in inventory.gpus:
        for driver_process in gpu.driver_processes:
            process = only_user or table.by_driver_pid(driver_process.pid)
            is_heir = process and process.pid in reused and not process.mapped
            seen = _vouches(process, gpu, table) if process and not is_heir else None
            if process and seen is not None:
                _add_use(uses, process.pid, gpu.id, driver_process, seen)
            else:
                unowned[gpu.id].append(driver_process)
    uses.update({pid: use for pid, use in _heirs(table, unowned, ended).items() if pid not in uses})
    others = [process for process in table if process.devices and process.pid not in uses]
    relatives = _relatives(table, uses)
    graphics = drawn(inventory, table)
    # Where memory lacks an owner, and whether the driver still lists one, which a forked child may have outlived.
    suspect = {
        gpu.id: bool(unowned[gpu.id])
        for gpu in inventory.gpus
        if gpu.fault
        or unowned[gpu.id]
        or _unlisted_bytes(gpu) - sum(each[gpu.id] for each in graphics.values()) > IDLE_BYTES
    }
    watchers = frozenset() if table.visibility.contained else inventory.watchers
    for process in others:
        known = {} if process.pid in watchers else suspect
        uses[process.pid] = _unlisted_use(process, inventory, relatives.get(process.pid, set()), known)
    uses.update({each.pid: Use(dict(graphics[each.pid]), only_draws=True) for each in others if each.pid in graphics})
    return Usage(
        {pid: use for pid, use in uses.items() if use.sizes or use.vague},
        {each: tuple(driver_processes) for each, driver_processes in unowned.items()},
        frozenset(pid for pid, _ in ended if pid not in table.by_pid),
    )


def _only_user(inventory: Inventory, table: ProcessTable) -> Process | None:
    """In a container the driver may list host PIDs. If it lists one, and one process here has a context, it is that."""
    if not table.visibility.contained or len(inventory.driver_pids) != 1:
        return None
    if (named := table.by_driver_pid(*inventory.driver_pids)) and (named.devices or named.denied or named.dying):
        return None  # the PID may well be this namespace's
    users = [process for process in table if any(vendor.has_context(process) for vendor in VENDORS)]
    used = [gpu for gpu in inventory.gpus if gpu.driver_processes]
    # Under MPS the listed process may be the server, with other containers' memory.
    may_use_mps = any(mode.may_use_mps for gpu in used if (mode := gpu.reading(ComputeMode)))
    is_it = len(users) == 1 and not may_use_mps and all(gpu.file in users[0].mapped for gpu in used)
    return users[0] if is_it else None


def _vouches(process: Process, gpu: Gpu, table: ProcessTable) -> bool | None:
    """Says whether the process is seen to be the one that the driver means, or None if only its PID is the same."""
    vendor = vendor_of(gpu)
    if process.dying and not process.devices:  # it has dropped its descriptors, and may be stuck over the last
        return False
    if vendor.always_gives_host_pids and table.visibility.contained:
        return None
    if gpu.file in process.devices or (table.visibility.complete and process.devices & set(vendor.control_files)):
        return True
    return False if (process.denied or process.blocked) and not table.visibility.contained else None


def _heirs(
    table: ProcessTable, unowned: Mapping[str, list[DriverProcess]], ended: Collection[tuple[int, int]]
) -> dict[int, Use]:
    """A forked child keeps its dead parent's memory. Of another user's, we see only its process group."""
    gone: dict[int, list[str]] = {}
    for gpu, driver_processes in () if table.visibility.contained else unowned.items():
        for driver_pid in (
            {each.pid for each in driver_processes} - table.by_pid.keys() - {0, *(pid for pid, _ in ended)}
        ):
            gone.setdefault(driver_pid, []).append(gpu)
    return {
        each.pid: Use(dict.fromkeys(gone[each.group]), seen=False, listed=False, guessed=True)
        for each in table
        if each.denied and each.group in gone
    }


def _add_use(uses: dict[int, Use], pid: int, gpu: str, listed: DriverProcess, seen: bool) -> None:
    use = uses.get(pid, Use({}, seen=seen, only_draws=True))
    before = use.sizes.get(gpu, 0)
    size = None if before is None or listed.size is None else before + listed.size
    uses[pid] = use._replace(sizes={**use.sizes, gpu: size}, only_draws=use.only_draws and listed.only_draws)


def _unlisted_bytes(gpu: Gpu) -> int:
    """Gives the used memory that the driver's process list does not explain."""
    return (gpu.used or 0) - sum(driver_process.size or 0 for driver_process in gpu.driver_processes)


def _relatives(table: ProcessTable, uses: Mapping[int, Use]) -> dict[int, set[str]]:
    """A launcher or a forked child has every GPU's file open for the sake of a listed process's GPUs."""
    found: dict[int, set[str]] = {}
    for pid, use in uses.items():
        process = table.by_pid[pid]
        for relative in table.lineage(process) + table.tree([process], stop=lambda child: child.pid in uses):
            found.setdefault(relative.pid, set()).update(use.sizes)
    return found


def _unlisted_use(process: Process, inventory: Inventory, relatives: set[str], suspect: Mapping[str, bool]) -> Use:
    """Infers the use of a process that the driver does not list, from the files that it has open or mapped."""
    files = process.devices
    ids = [gpu.id for gpu in inventory.gpus if gpu.file in files]
    has_context = any(vendor.has_context(process) for vendor in VENDORS)
    if not ids:
        vendors = {vendor.name for vendor in VENDORS if files.intersection(vendor.control_files)}
        ours = bool(vendors) and (not inventory.gpus or any(gpu.vendor in vendors for gpu in inventory.gpus))
        return Use({}, has_context, listed=False, vague=ours)
    maps = any(vendor.maps_memory(process) for vendor in VENDORS)
    opens = any(files.intersection(vendor.compute_files) for vendor in VENDORS)  # as a forked child does
    opaque = any(files.intersection(vendor.opaque_files) for vendor in VENDORS)
    if shared := [each for each in ids if each in relatives]:
        return Use(dict.fromkeys(shared, 0), maps or opens, listed=False)
    if likely := [each for each in ids if each in suspect and (maps or opaque or (opens and suspect[each]))]:
        return Use(dict.fromkeys(likely), listed=False, guessed=not maps)
    return Use(dict.fromkeys(ids, 0), has_context, listed=False)
