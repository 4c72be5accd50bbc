"""Has the engines stop the containers among the targets, while other targets are being signalled."""

from __future__ import annotations

from collections.abc import Callable

from ci_gpu.judge.holders import Holder
from ci_gpu.judge.ownership import LEFTOVER
from ci_gpu.model import Problem
from ci_gpu.outcome import BY_ENGINE, Ending
from ci_gpu.process_table import ProcessTable
from ci_gpu.stages.session import Session


class Stopping:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stops: list[tuple[Holder, list[Holder], Callable[[], str | None]]] = []
        self._taken: set[int] = set()

    def take(self, targets: list[Holder], table: ProcessTable) -> list[Holder]:
        """Begins to stop the containers, and gives back the targets that are in none of them."""
        settings, by_pid = self._session.settings, {holder.process.pid: holder for holder in targets}
        for holder in targets:
            if (box := holder.process.box) and holder.process.pid not in self._taken:
                from ci_gpu.host import engines

                _, first, *_ = tree = table.tree([holder.process])
                grace = 0 if first.ignores_term and box.stops_by_term else settings.term_grace
                left = holder.verdict.kind == LEFTOVER  # someone's own container keeps its policy and its files
                stop = engines.begin_stop(box, grace, settings.kill_wait, left, left and settings.remove_containers)
                self._stops.append((holder, [by_pid[each.pid] for each in tree if each.pid in by_pid], stop))
                self._taken.update(each.pid for each in tree)
        shims = {holder.process.pid for holder, _, _ in self._stops}
        return [holder for holder in targets if shims.isdisjoint(each.pid for each in table.lineage(holder.process))]

    def finish(self) -> None:
        """If an engine fails, the container's processes are left for the next round of signals."""
        endings = self._session.outcome.endings
        for holder, members, stop in self._stops:
            assert holder.process.box
            name = holder.process.box.name
            while (complaint := stop()) is None:
                self._session.waiting(f"container {name} to stop")
            if complaint:
                message = f"The engine could not do all that we asked with container {name}: {complaint}."
                remedy = "Check the engine, then stop and remove the container by hand."
                self._session.node.problems.append(Problem(f"container {name}", message, remedy))
            if complaint and not complaint.startswith("`rm`"):
                endings[holder.process.key] = Ending(holder)
            else:
                endings.update({each.process.key: Ending(each, BY_ENGINE, gone=True) for each in members})
