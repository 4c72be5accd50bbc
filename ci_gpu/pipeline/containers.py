"""Has the engines stop or remove the containers among the targets, while other targets are being signalled."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.ownership.evidence import Kind
from ci_gpu.pipeline.run_state import BY_ENGINE, ContainerEnding, Ending
from ci_gpu.pipeline.session import Session

if TYPE_CHECKING:
    from ci_gpu.host.engines import Disposal


def new_container_targets(session: Session, assessment: Assessment) -> list[ContainerHolder]:
    return [each for each in assessment.container_targets if each.container.id not in session.state.container_endings]


class Stopping:
    """The containers that their engines are stopping or removing in one round."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._under_way: list[tuple[ContainerHolder, list[Holder], Callable[[], Disposal | None]]] = []

    def take(self, targets: list[Holder], assessment: Assessment) -> list[Holder]:
        """Begins with the new containers, and gives back the targets that are in none that is being stopped."""
        for holder in new_container_targets(self._session, assessment):
            self._begin(holder, targets, assessment)
        containers = (holder.container for holder, _, _ in self._under_way)
        inside = {each.pid for container in containers for each in assessment.table.inside(container)}
        return [holder for holder in targets if holder.process.pid not in inside]

    def _begin(self, holder: ContainerHolder, targets: list[Holder], assessment: Assessment) -> None:
        from ci_gpu.host import engines

        settings, container = self._session.settings, holder.container
        members = assessment.table.inside(container)
        grace = 0 if members and members[0].ignores_term and container.stops_by_term else settings.term_grace
        is_leftover = holder.judgement.kind is Kind.LEFTOVER  # anyone else's container keeps its policy and its files
        remove = is_leftover and settings.remove_containers
        self._session.state.container_endings[container.id] = ContainerEnding(holder)
        disposal = engines.begin_disposal(container, grace, settings.kill_wait, is_leftover, remove)
        pids = {each.pid for each in members}
        self._under_way.append((holder, [each for each in targets if each.process.pid in pids], disposal))

    def finish(self) -> None:
        """If an engine fails, the container's processes are left for the next round of signals."""
        state = self._session.state
        for holder, members, wait_a_second in self._under_way:
            name = holder.container.id[:12]
            while (disposal := wait_a_second()) is None:
                self._session.waiting(f"container {name} to stop")
            state.container_endings[holder.container.id] = ContainerEnding(holder, disposal.stopped, disposal.removed)
            if disposal.complaint:
                message = f"The engine could not do all that we asked with container {name}: {disposal.complaint}."
                remedy = "Check the engine, then stop and remove the container by hand."
                self._session.node.problems.append(
                    Finding(Code.ENGINE_FAILED, f"container {name}", Level.WARNING, message, remedy)
                )
            if disposal.stopped:
                state.endings.update({each.process.key: Ending(each, BY_ENGINE, gone=True) for each in members})
