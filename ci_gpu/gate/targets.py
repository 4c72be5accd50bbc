"""Finds the holders of the selected GPUs, and which of them are to be ended."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from ci_gpu.config.settings import Settings
from ci_gpu.gate.holders import NO_USE, ContainerHolder, Holder
from ci_gpu.gate.selection import GpuSelection, by_name, gated
from ci_gpu.gate.usage import Use
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process import TICKS, Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.evidence import Clue, Earlier, Evidence, Judgement, Kind, TreeKey
from ci_gpu.ownership.judge import Ownership
from ci_gpu.ownership.known_programs import is_framework_process

NO_CONTEXT = "no-context"  # the rule that makes a monitor of a process that is not wanted


class TargetSelector:
    """Judges one scan."""

    def __init__(
        self,
        inventory: Inventory,
        selection: GpuSelection,
        table: ProcessTable,
        uses: Mapping[int, Use],
        settings: Settings,
        earlier: Earlier,
    ) -> None:
        self._inventory, self._table, self._uses = inventory, table, uses
        self._settings, self._earlier = settings, earlier
        self._selected = set(selection.ids)
        self._gated = {gpu.id for gpu in gated(inventory, selection, settings.devices)}
        self._all_selected = all(gpu.id in self._selected for gpu in inventory.gpus if gpu.present)
        # With a dead driver we may not know which file is which GPU. A leftover is then ended wherever it is.
        self._blind = bool(inventory.fault) and not all(gpu.file and gpu.uuid for gpu in inventory.gpus)
        # Only the driver knows a MIG instance by its name, so at the process limit such a mask selects nothing.
        self._blind |= inventory.is_unasked and bool(selection.notes) and not selection.ids
        # Without a GPU that it should have, a driver numbers the later ones differently.
        shifted = any(gpu.on_bus_only and gpu.present for gpu in inventory.gpus)
        self._unsure = selection.ambiguous or (selection.masked and (self._blind or shifted))
        self.ownership = Ownership(table, settings, earlier)
        self._context = self.ownership.context

    def holders(self) -> list[Holder]:
        """Includes those that listen on a --port, and workers, launchers and --leftover matches that hold no GPU."""
        return [
            self._judge(process)
            for process in self._table
            if self._on_selected_gpus(process) or self._ports(process) or self._is_named(process)
        ]

    def container_holders(self) -> list[ContainerHolder]:
        """Includes those that publish a --port or match --leftover. A stopped one counts only if it is a leftover."""
        found = []
        for container in self._table.containers.values():
            gpus, ports = self._gpus_of(container)[0], self._published_ports(container)
            has_ours = self._selected.intersection(gpus) or (self._blind and container.gpus)
            if container.engine and (has_ours or ports or self._context.matches_leftover(container)):
                found.append(self._judge_container(container))
        return [each for each in found if not each.container.stopped or each.judgement.kind is Kind.LEFTOVER]

    def container_targets(self, holders: list[Holder], containers: list[ContainerHolder]) -> list[ContainerHolder]:
        """Gives those that their engine is to stop or remove."""
        chosen = {each.container.id: each for each in containers if self._ends_container(each)}
        for name in {holder.judgement.tree for holder in holders if self._ends_tree(holder)} - chosen.keys():
            if isinstance(name, str) and (container := self._table.containers.get(name)) and container.engine:
                chosen[name] = self._judge_container(container)
        return list(chosen.values())

    def targets(self, holders: list[Holder], containers: list[ContainerHolder]) -> list[Holder]:
        """Gives whole trees, supervisors first. They include the processes in the `containers` that are targets."""
        trees = {holder.judgement.tree for holder in holders if self._ends_tree(holder)}
        trees.update(each.container.id for each in containers)
        roots = [top for tree in sorted(trees, key=str) for top in self._tops(tree)]
        if self._settings.scope == "all":
            roots += [holder.process for holder in holders if holder.endable]
        roots += [process for process in self._table if process.key in self._earlier.condemned]
        chosen = {each.process.pid: each for each in map(self._judge, roots + self._successors()) if _may_go(each)}

        def spared(process: Process) -> bool:
            holder, parent = self._judge(process), chosen[process.ppid]
            if _may_go(holder) and holder.judgement.kind in (Kind.LEFTOVER, parent.judgement.kind):
                chosen[process.pid] = holder
            return process.pid not in chosen

        self._table.tree([holder.process for holder in chosen.values()], stop=spared)
        found = [each for each in chosen.values() if each.process.state != "Z" and not self._takes_others(each.process)]
        return sorted(found, key=lambda holder: len(self._table.lineage(holder.process)))

    def _tops(self, tree: TreeKey) -> list[Process]:
        """Gives where to begin ending a tree. Its top may have gone since it was condemned."""
        if isinstance(tree, str):
            return self._table.inside(self._table.containers[tree]) if tree in self._table.containers else []
        top = self._table.by_pid.get(tree)
        return [top] if top and self.ownership.of_process(top).kind is Kind.LEFTOVER else []

    def _on_selected_gpus(self, process: Process) -> bool:
        use = self._uses.get(process.pid)
        if not use:
            return False
        return bool(self._selected & use.sizes.keys()) or self._blind or (use.vague and self._all_selected)

    def _ports(self, process: Process) -> tuple[int, ...]:
        listeners = self._table.extras.listeners
        return tuple(port for port in self._settings.port if process.pid in listeners.get(port, ()))

    def _published_ports(self, container: Container) -> tuple[int, ...]:
        return tuple(port for port in self._settings.port if port in container.ports)

    def _is_named(self, process: Process) -> bool:
        """Whether it is judged though it holds no GPU. Our own command is not, nor the `tee` that we write to."""
        if process.uid < 0 or process.state == "Z" or process.pid in self._uses:
            return False
        ours = self._context.our_lineage
        in_our_pipe = process.ppid in ours - {1} and process.started >= self._table.me.started - TICKS // 10
        is_named = is_framework_process(process) or self._context.matches_leftover(process)
        return is_named and process.pid not in ours and not in_our_pipe

    def _judge(self, process: Process) -> Holder:
        use, judgement = self._uses.get(process.pid, NO_USE), self.ownership.of_process(process)
        if judgement.kind in (Kind.FOREIGN, Kind.IN_DOUBT) and not use.computes:
            judgement = judgement._replace(kind=Kind.MONITOR, evidence=Evidence(NO_CONTEXT, Clue(process.pid)))
        holder = Holder(
            process, judgement, use, False, self._ports(process), process.pod not in ("", self._table.me.pod)
        )
        may_go = judgement.kind is Kind.FOREIGN and _may_go(holder) and use.seen and not use.guessed and holder.holds
        on_ours = may_go and self._is_surely_on_ours(use.sizes, use.listed)
        return holder._replace(endable=on_ours and not self._takes_others(process))

    def _judge_container(self, container: Container) -> ContainerHolder:
        judgement, (gpus, working_on) = self.ownership.of_container(container), self._gpus_of(container)
        members = self._table.inside(container)
        if judgement.kind is Kind.FOREIGN and not working_on and any(each.pid in self._uses for each in members):
            judgement = judgement._replace(kind=Kind.MONITOR, evidence=Evidence(NO_CONTEXT))
        on_ours = judgement.kind is Kind.FOREIGN and bool(gpus) and self._is_surely_on_ours(working_on or gpus, False)
        endable = on_ours and not self._any_is_wanted(members)
        return ContainerHolder(container, judgement, gpus, working_on, endable, self._published_ports(container))

    def _gpus_of(self, container: Container) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Gives all its GPUs, and those that it is seen to work on."""
        uses = [self._uses[each.pid] for each in self._table.inside(container) if each.pid in self._uses]
        working_on = {gpu: 0 for use in uses if use.computes and not use.guessed for gpu in use.sizes}
        # The engine counts the host's GPUs. Inside a container we count only our own, so an index may mean any.
        names = ["all" if name.isdecimal() and self._table.visibility.contained else name for name in container.gpus]
        given = {gpu.id: 0 for name in names for gpu in by_name(self._inventory.gpus, name)}
        return tuple({**given, **working_on}), tuple(working_on)

    def _is_surely_on_ours(self, gpus: Iterable[str], listed: bool) -> bool:
        """Someone's work is ended only if it is certain to be on our GPUs. An unlisted holder may use any it has."""
        gpus = set(gpus)
        if self._unsure or (gpus and not gpus & self._gated):  # work on a display chip is not in the job's way
            return False
        return bool(self._selected & gpus) if listed else self._all_selected or (bool(gpus) and gpus <= self._selected)

    def _takes_others(self, process: Process) -> bool:
        """Whether it is the first process of a container or a sandbox in which something is wanted."""
        if not process.is_init:
            return False
        container = self._table.container_of(process)
        return self._any_is_wanted(self._table.inside(container) if container else self._table.tree([process]))

    def _any_is_wanted(self, processes: Iterable[Process]) -> bool:
        return any(self.ownership.of_process(each).is_wanted for each in processes)

    def _ends_container(self, holder: ContainerHolder) -> bool:
        if holder.judgement.kind is not Kind.LEFTOVER:
            return holder.endable and self._settings.scope == "all"
        if holder.container.stopped:
            return self._settings.remove_containers and not holder.container.removes_itself
        # One that only matches --leftover is not ours to end if it has other GPUs.
        return bool(self._selected.intersection(holder.gpus) or holder.ports or self._blind or not holder.gpus)

    def _ends_tree(self, holder: Holder) -> bool:
        if holder.judgement.kind is not Kind.LEFTOVER:
            return False
        # A process that is stuck in its exit shows no device, but its supervisor is a leftover all the same.
        if not holder.use.seen and not (holder.process.dying and not self._table.visibility.contained):
            return bool(holder.ports)
        if holder.holds or holder.ports or self._all_selected:
            return True
        # It holds no GPU itself, and its tree is not ours to end if that works on other GPUs.
        return holder.judgement.tree not in self._trees_on_gpus

    @cached_property
    def _trees_on_gpus(self) -> set[TreeKey]:
        return {self.ownership.of_process(self._table.by_pid[pid]).tree for pid in self._uses}

    def _successors(self) -> list[Process]:
        """Gives what a dying leftover has started and left, before that has opened a GPU."""
        ids = self._context.condemned_ids
        late = [process for process in self._table if ids and process.started >= self._earlier.first_scan]
        return [process for process in late if _succeeds(process, self.ownership.of_process(process), ids)]


def _succeeds(process: Process, judgement: Judgement, condemned_ids: set[str]) -> bool:
    return judgement.kind is Kind.LEFTOVER and judgement.tree == process.pid and bool(judgement.job_ids & condemned_ids)


def _may_go(holder: Holder) -> bool:
    return holder.judgement.kind in (Kind.LEFTOVER, Kind.FOREIGN) and not holder.out_of_reach
