"""Remembers the memory that had not come back when this user's last run ended, so that it is awaited only once."""

from __future__ import annotations

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.model.gpu import MIB
from ci_gpu.pipeline.session import Session
from ci_gpu.state.private import Note

FORMAT = 1
SLACK = 16 * MIB
QUIET_TIMEOUT = 15.0  # seconds in which no memory comes back and nothing is exiting


class Stranded:
    """The note has an entry for each such GPU: its bytes, and for how many seconds a wait has watched them stay."""

    def __init__(self, session: Session) -> None:
        self._note = Note("stranded", FORMAT, session.environ) if session.settings.keeps_state else None
        self._whole_wait = min(session.settings.release_timeout, QUIET_TIMEOUT)
        self._entries = self._note.read() if self._note else {}

    def was_there(self, status: GpuStatus) -> bool:
        entry = self._entries.get(_key(status))
        size = entry.get("bytes") if isinstance(entry, dict) else None
        return isinstance(size, int) and abs(status.loose - size) <= SLACK

    def was_waited_out(self, status: GpuStatus) -> bool:
        """Another run's shorter wait does not stand in for ours."""
        return self._watched(status) >= self._whole_wait

    def _watched(self, status: GpuStatus) -> float:
        seconds = self._entries[_key(status)].get("watched") if self.was_there(status) else None
        return seconds if isinstance(seconds, (int, float)) else -1

    def store(self, assessment: Assessment) -> None:
        entries = dict(self._entries)
        for status in assessment.statuses:
            if status.crowding and status.loose > status.limit:
                watched = max(self._whole_wait if status.is_waited_out else -1, self._watched(status))
                entries[_key(status)] = {"bytes": status.loose, "watched": watched}
            else:
                entries.pop(_key(status), None)
        if self._note and entries != self._entries:
            self._note.write(entries)


def _key(status: GpuStatus) -> str:
    return f"{status.gpu.address} {status.gpu.id}"
