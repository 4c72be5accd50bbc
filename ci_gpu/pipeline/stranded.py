"""Remembers the memory that had not come back when this user's last run ended, so that it is awaited only once."""

from __future__ import annotations

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.model.gpu import MIB
from ci_gpu.pipeline.session import Session
from ci_gpu.state.private import Note

FORMAT = 1
SLACK = 16 * MIB


class Stranded:
    """The note has an entry for each such GPU: its bytes, and whether a whole wait had run out."""

    def __init__(self, session: Session) -> None:
        self._note = Note("stranded", FORMAT, session.environ) if session.settings.keeps_state else None
        self._entries = self._note.read() if self._note else {}

    def was_there(self, status: GpuStatus) -> bool:
        entry = self._entries.get(_key(status))
        size = entry.get("bytes") if isinstance(entry, dict) else None
        return isinstance(size, int) and abs(status.loose - size) <= SLACK

    def was_waited_out(self, status: GpuStatus) -> bool:
        return self.was_there(status) and self._entries[_key(status)].get("waited_out") is True

    def store(self, assessment: Assessment) -> None:
        entries = dict(self._entries)
        for status in assessment.statuses:
            if status.crowding and status.loose > status.limit:
                waited_out = status.is_waited_out or self.was_waited_out(status)
                entries[_key(status)] = {"bytes": status.loose, "waited_out": waited_out}
            else:
                entries.pop(_key(status), None)
        if self._note and entries != self._entries:
            self._note.write(entries)


def _key(status: GpuStatus) -> str:
    return f"{status.gpu.address} {status.gpu.id}"
