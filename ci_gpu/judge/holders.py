"""The holders of the GPUs in scope, and which processes are to be ended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ci_gpu.ci import SHIMS
from ci_gpu.judge.ownership import FOREIGN, LEFTOVER, LIVE, Condemned, Ownership, Verdict
from ci_gpu.judge.scope import Scope
from ci_gpu.judge.usage import Use
from ci_gpu.model import TICKS, Inventory, Process
from ci_gpu.patterns import matcher
from ci_gpu.process_table import ProcessTable
from ci_gpu.settings import Settings

NO_USE = Use({}, listed=False)


class Holder(NamedTuple):
    process: Process
    verdict: Verdict
    use: Use = NO_USE
    endable: bool = False  # by `--scope all`, if not by the scope in force
    ports: tuple[int, ...] = ()  # that it listens on, of those asked about
    out_of_reach: bool = False  # in a pod, which is Kubernetes's to end

    @property
    def holds(self) -> bool:
        return bool(self.use.sizes or self.use.vague)


class Roll:
    """Judges one snapshot."""

    def __init__(
        self,
        inventory: Inventory,
        scope: Scope,
        table: ProcessTable,
        uses: Mapping[int, Use],
        settings: Settings,
        condemned: Condemned,
        since: int,
    ) -> None:
        """`since` is when we first looked."""
        self._table, self._uses, self._scope, self._condemned = table, uses, scope, condemned
        self._settings, self._since = settings, since
        self._ids = set(scope.ids)
        others = [gpu for gpu in inventory.gpus if gpu.present and gpu.id not in self._ids]
        self._all_in_scope = not others
        # With a dead driver we may not know which file is which GPU. A leftover is then ended wherever it is.
        self._blind = bool(inventory.fault) and not all(gpu.file and gpu.uuid for gpu in inventory.gpus)
        # Without a GPU that it should have, a driver numbers the later ones differently.
        shifted = any(gpu.on_bus_only and gpu.present for gpu in inventory.gpus)
        self._unsure = scope.ambiguous or (scope.masked and (self._blind or shifted))
        self._ours = {each.pid for each in table.lineage(table.me)}
        self.ownership = Ownership(table, settings, condemned, since)

    def holders(self) -> list[Holder]:
        """With those that listen on a --port, and those that hold no GPU but match --leftover."""
        matches = matcher(self._settings.leftover)
        return [
            self._judge(process)
            for process in self._table
            if self._in_scope(process) or self._ports(process) or (matches(process) and self._is_bystander(process))
        ]

    def targets(self, holders: list[Holder]) -> list[Holder]:
        """Whole trees, supervisors first."""
        roots = [self._table.by_pid[holder.verdict.root] for holder in holders if self._ends_tree(holder)]
        if self._settings.scope == "all":
            roots += [holder.process for holder in holders if holder.endable]
        roots += [process for process in self._table if process.key in self._condemned]
        chosen = {each.process.pid: each for each in map(self._judge, roots + self._successors()) if _may_go(each)}

        def spared(process: Process) -> bool:
            holder, parent = self._judge(process), chosen[process.ppid]
            if _may_go(holder) and holder.verdict.kind in (LEFTOVER, parent.verdict.kind):
                chosen[process.pid] = holder
            return process.pid not in chosen

        self._table.tree([holder.process for holder in chosen.values()], stop=spared)
        found = [each for each in chosen.values() if each.process.state != "Z" and not self._takes_others(each.process)]
        return sorted(found, key=lambda holder: len(self._table.lineage(holder.process)))

    def _in_scope(self, process: Process) -> bool:
        use = self._uses.get(process.pid)
        if not use:
            return False
        return bool(self._ids & use.sizes.keys()) or self._blind or (use.vague and self._all_in_scope)

    def _ports(self, process: Process) -> tuple[int, ...]:
        published = process.box.ports if process.box else ()
        listeners = self._table.listeners
        return tuple(
            port for port in self._settings.port if port in published or process.pid in listeners.get(port, ())
        )

    def _is_bystander(self, process: Process) -> bool:
        """Holds no GPU, and is no part of our own command, as the `tee vllm.log` that we write to is."""
        in_our_pipe = process.ppid in self._ours - {1} and process.started >= self._table.me.started - TICKS // 10
        return process.state != "Z" and not (process.pid in self._uses or process.pid in self._ours or in_our_pipe)

    def _judge(self, process: Process) -> Holder:
        use = self._uses.get(process.pid, NO_USE)
        verdict = self.ownership.verdict(process, use.computes)
        holder = Holder(process, verdict, use, False, self._ports(process), process.pod not in ("", self._table.me.pod))
        endable = verdict.kind == FOREIGN and _may_go(holder) and use.seen and not use.guessed and self._on_ours(holder)
        return holder._replace(endable=endable and not self._serves_a_job(process) and not self._takes_others(process))

    def _on_ours(self, holder: Holder) -> bool:
        """Someone's work is ended only if it is certain to be on our GPUs."""
        use = holder.use
        if self._unsure or not holder.holds:
            return False
        if use.listed:
            return bool(self._ids & use.sizes.keys())
        gpus = use.working_on or use.sizes.keys()
        return self._all_in_scope or (bool(gpus) and self._ids.issuperset(gpus))

    def _serves_a_job(self, process: Process) -> bool:
        return any(self.ownership.verdict(each).kind == LIVE for each in self._table.tree([process]))

    def _takes_others(self, process: Process) -> bool:
        """Whether ending it would end a whole container, with something wanted in it."""
        if process.name in SHIMS and not process.box:
            return True
        if not (process.box or process.is_init):
            return False
        parent = self._table.parent(process)
        members = self._table.tree([parent if parent and parent.name in SHIMS else process])
        return any(self.ownership.verdict(each).is_wanted for each in members if each.name not in SHIMS)

    def _ends_tree(self, holder: Holder) -> bool:
        if holder.verdict.kind != LEFTOVER:
            return False
        # A process that is stuck in its exit shows no device, but its supervisor is a leftover all the same.
        if not holder.use.seen and not (holder.process.dying and not self._table.visibility.contained):
            return bool(holder.ports)
        if holder.holds or holder.ports or self._all_in_scope:
            return True
        # It only matches --leftover: its tree is not ours to end if it works on other GPUs.
        tree = self._table.tree([self._table.by_pid[holder.verdict.root]])
        return not any(member.pid in self._uses for member in tree)

    def _successors(self) -> list[Process]:
        """What a dying leftover started and left, before it has opened a GPU."""
        keys = self.ownership.ended_keys
        late = [process for process in self._table if keys and process.started >= self._since]
        verdicts = [(process, self.ownership.verdict(process)) for process in late]
        return [process for process, each in verdicts if each.root == process.pid and each.key in keys]


def _may_go(holder: Holder) -> bool:
    return holder.verdict.kind in (LEFTOVER, FOREIGN) and not holder.verdict.in_doubt and not holder.out_of_reach
