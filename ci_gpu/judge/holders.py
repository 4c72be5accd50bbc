"""The holders of the GPUs in scope, and which processes are to be ended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ci_gpu.judge.ownership import FOREIGN, LEFTOVER, Condemned, Ownership, Verdict, matcher
from ci_gpu.judge.scope import Scope
from ci_gpu.judge.usage import Use
from ci_gpu.model import Inventory, Process
from ci_gpu.settings import Settings
from ci_gpu.table import Table

NO_USE = Use({}, listed=False)


class Holder(NamedTuple):
    process: Process
    verdict: Verdict
    use: Use = NO_USE
    endable: bool = False  # by `--scope all`, if not by the scope in force

    @property
    def holds(self) -> bool:
        return bool(self.use.sizes or self.use.vague)


class Roll:
    """Judges one snapshot."""

    def __init__(
        self,
        inventory: Inventory,
        scope: Scope,
        table: Table,
        uses: Mapping[int, Use],
        settings: Settings,
        condemned: Condemned,
    ) -> None:
        self._table, self._uses, self._scope, self._condemned = table, uses, scope, condemned
        self._settings = settings
        self._ids = set(scope.ids)
        others = [gpu for gpu in inventory.gpus if gpu.present and not gpu.on_bus_only and gpu.id not in self._ids]
        self._all_in_scope = not others
        # With a dead driver we may not know which file is which GPU. A leftover is then ended wherever it is.
        self._blind = bool(inventory.fault) and not all(gpu.file and gpu.uuid for gpu in inventory.gpus)
        self.ownership = Ownership(table, settings, condemned)

    def holders(self) -> list[Holder]:
        """With the processes that hold no GPU but match --leftover."""
        matches, ours = matcher(self._settings.leftover), {each.pid for each in self._table.lineage(self._table.me)}
        return [
            self._judge(process)
            for process in self._table
            if self._in_scope(process)
            or (process.pid not in self._uses and process.pid not in ours and process.state != "Z" and matches(process))
        ]

    def targets(self, holders: list[Holder], since: int) -> list[Holder]:
        """Whole trees, supervisors first. `since` is when we first looked."""
        roots = [self._table.by_pid[holder.verdict.root] for holder in holders if self._ends_tree(holder)]
        if self._settings.scope == "all":
            roots += [holder.process for holder in holders if holder.endable]
        roots += [process for process in self._table if process.key in self._condemned]
        roots += self._successors(since)
        chosen: dict[int, Holder] = {}

        def spared(process: Process) -> bool:
            holder = self._judge(process)
            parent = chosen.get(process.ppid)
            with_parent = parent and parent.verdict.kind == holder.verdict.kind == FOREIGN
            if holder.verdict.kind == LEFTOVER or (with_parent and not holder.verdict.in_doubt):
                chosen[process.pid] = holder
            return process.pid not in chosen

        for holder in map(self._judge, roots):
            if holder.verdict.kind in (LEFTOVER, FOREIGN) and not holder.verdict.in_doubt:
                chosen[holder.process.pid] = holder
        self._table.tree([holder.process for holder in chosen.values()], stop=spared)
        alive = [holder for holder in chosen.values() if holder.process.state != "Z"]
        return sorted(alive, key=lambda holder: len(self._table.lineage(holder.process)))

    def _in_scope(self, process: Process) -> bool:
        use = self._uses.get(process.pid)
        if not use:
            return False
        return bool(self._ids & use.sizes.keys()) or self._blind or (use.vague and self._all_in_scope)

    def _judge(self, process: Process) -> Holder:
        use = self._uses.get(process.pid, NO_USE)
        verdict = self.ownership.verdict(process, use.computes)
        # Someone's work is ended only if it is certain to be on one of our GPUs.
        on_ours = (
            bool(self._ids & use.sizes.keys()) if use.listed else bool(use.sizes) and use.sizes.keys() <= self._ids
        )
        certain = (on_ours or (self._all_in_scope and use is not NO_USE)) and not self._scope.ambiguous
        return Holder(process, verdict, use, verdict.kind == FOREIGN and not verdict.in_doubt and use.seen and certain)

    def _ends_tree(self, holder: Holder) -> bool:
        if holder.verdict.kind != LEFTOVER or not holder.use.seen:
            return False
        if holder.holds or self._all_in_scope:
            return True
        # It only matches --leftover: its tree is not ours to end if it works on other GPUs.
        tree = self._table.tree([self._table.by_pid[holder.verdict.root]])
        return not any(member.pid in self._uses for member in tree)

    def _successors(self, since: int) -> list[Process]:
        """What a dying leftover started and left, before it has opened a GPU."""
        keys = self.ownership.ended_keys
        late = [process for process in self._table if keys and process.started >= since]
        verdicts = [(process, self.ownership.verdict(process)) for process in late]
        return [process for process, each in verdicts if each.root == process.pid and each.key in keys]
