"""Which process uses which GPU: the driver's accounts, checked against what each process has open."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ci_gpu.model import AMD, CONTROL_FILES, KFD_FILE, MIB, UVM_FILE, WSL_FILE, Account, Gpu, Inventory, Process
from ci_gpu.table import Table

IDLE_BYTES = 320 * MIB  # the most that an empty GPU uses: 284 MiB on an MI300X


class Use(NamedTuple):
    sizes: Mapping[str, int | None]  # by GPU id; None where nobody says how much
    computes: bool = True  # has a context, a queue or memory
    seen: bool = True  # with the device open or mapped; without that it is never signalled
    listed: bool = True  # by the driver; if not, it may use only some of these GPUs
    vague: bool = False  # has the driver open, and we cannot tell for which GPU


class Usage(NamedTuple):
    uses: Mapping[int, Use]  # by PID
    unowned: Mapping[str, tuple[Account, ...]]  # by GPU id


def attribute(inventory: Inventory, table: Table) -> Usage:
    uses: dict[int, Use] = {}
    unowned: dict[str, list[Account]] = {gpu.id: [] for gpu in inventory.gpus}
    for gpu in inventory.gpus:
        for account in gpu.accounts:
            process = table.numbered(account.number)
            seen = _vouches(process, gpu, table) if process else None
            if process and seen is not None:
                _book(uses, process.pid, gpu.id, account.size, seen)
            else:
                unowned[gpu.id].append(account)
    others = [process for process in table if process.devices and process.pid not in uses]
    if not table.sight.whole:
        _pair_by_age(inventory, table, others, uses, unowned)
    relatives = _relatives(table, uses)
    suspect = {gpu.id for gpu in inventory.gpus if gpu.fault or unowned[gpu.id] or _unbooked(gpu) > IDLE_BYTES}
    watchers = frozenset() if table.sight.contained else inventory.watchers
    for process in others:
        if process.pid not in uses:
            uses[process.pid] = _unlisted(process, inventory, relatives.get(process.pid), suspect, watchers)
    return Usage(
        {pid: use for pid, use in uses.items() if use.sizes or use.vague},
        {each: tuple(accounts) for each, accounts in unowned.items()},
    )


def _vouches(process: Process, gpu: Gpu, table: Table) -> bool | None:
    """Whether the process is seen to be the one that the driver means. None if it is a mere namesake."""
    if process.dying and not process.devices:  # it has dropped its descriptors, and may be stuck over the last
        return False
    if gpu.vendor == AMD and table.sight.contained:  # always the host's PIDs
        return None
    if gpu.file in process.devices or (table.sight.whole and process.devices & set(CONTROL_FILES[gpu.vendor])):
        return True
    return False if (process.denied or process.blocked) and not table.sight.contained else None


def _book(uses: dict[int, Use], pid: int, gpu: str, size: int | None, seen: bool) -> None:
    use = uses.get(pid, Use({}, seen=seen))
    before = use.sizes.get(gpu, 0)
    uses[pid] = use._replace(sizes={**use.sizes, gpu: None if None in (before, size) else (before or 0) + (size or 0)})


def _unbooked(gpu: Gpu) -> int:
    return (gpu.used or 0) - sum(account.size or 0 for account in gpu.accounts)


def _maps_context(process: Process) -> bool:
    return any(file == UVM_FILE or "renderD" in file for file in process.mapped)


def _pair_by_age(
    inventory: Inventory, table: Table, others: list[Process], uses: dict[int, Use], unowned: dict[str, list[Account]]
) -> None:
    """In a container the driver may give host PIDs.

    If it lists just as many as we see contexts, they are ours, and PIDs rise with age on both sides.
    """
    gpus = [gpu for gpu in inventory.gpus if gpu.present]
    numbers = sorted({account.number for gpu in gpus for account in unowned[gpu.id]})
    contexts = {process.pid: process for process in others if _maps_context(process)}
    for pid, process in list(contexts.items()):
        if (parent := table.parent(process)) and parent.argv == process.argv and _maps_context(parent):
            del contexts[pid]  # a fork, which shares its parent's
    if len(numbers) != len(contexts):
        return
    owners = dict(zip(numbers, sorted(contexts.values(), key=lambda process: (process.started, process.pid))))
    pairs = [(gpu, account, owners[account.number]) for gpu in gpus for account in unowned[gpu.id]]
    if all(gpu.file in process.devices for gpu, _, process in pairs):
        for gpu, account, process in pairs:
            _book(uses, process.pid, gpu.id, account.size, True)
            unowned[gpu.id].remove(account)


def _relatives(table: Table, uses: Mapping[int, Use]) -> dict[int, set[str]]:
    """A launcher or a forked child has every GPU's file open for the sake of a listed process's GPUs."""
    found: dict[int, set[str]] = {}
    for pid, use in uses.items():
        process = table.by_pid[pid]
        for relative in table.lineage(process) + table.tree([process], stop=lambda child: child.pid in uses):
            found.setdefault(relative.pid, set()).update(use.sizes)
    return found


def _unlisted(
    process: Process, inventory: Inventory, relatives: set[str] | None, suspect: set[str], watchers: frozenset[int]
) -> Use:
    files = process.devices
    opened = [gpu for gpu in inventory.gpus if gpu.file in files]
    if not opened:
        vendors = {vendor for vendor, control in CONTROL_FILES.items() if files & set(control)}
        vendor_files = bool(vendors) and (not inventory.gpus or any(gpu.vendor in vendors for gpu in inventory.gpus))
        computes = UVM_FILE in process.mapped or (bool(inventory.fault) and bool(files & {UVM_FILE, KFD_FILE}))
        return Use({}, computes, listed=False, vague=vendor_files)
    ids = [gpu.id for gpu in opened]
    hinted = _maps_context(process) or bool(files & {UVM_FILE, WSL_FILE} or (inventory.fault and KFD_FILE in files))
    if shared := [each for each in ids if each in (relatives or ())]:
        return Use(dict.fromkeys(shared, 0), hinted)
    if hinted and process.pid not in watchers and (likely := [each for each in ids if each in suspect]):
        return Use(dict.fromkeys(likely), listed=False)
    return Use(dict.fromkeys(ids, 0), UVM_FILE in process.mapped, listed=False)
