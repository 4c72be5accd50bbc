"""Which of the host's claims still count."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ci_gpu.claims.tenant import has_stages, possible_jobs
from ci_gpu.model.claim import NO_RUN, Claim, Tenant
from ci_gpu.model.process import TICKS, Process
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.signs import SECOND_SCAN_AFTER


class Living:
    """`current` reads a process again, and gives None if it has ended."""

    def __init__(self, current: Callable[[Process], Process | None]) -> None:
        self._current = current
        self._missing_since: dict[str, int] = {}

    def is_in_doubt(self, claim: Claim) -> bool:
        """Whether its job was missing from the last scan, and may only be between two stages."""
        return claim.file in self._missing_since

    def after_scan(self, claims: Sequence[Claim], context: Context) -> list[Claim]:
        """A claim ends only once a scan has shown its job's end, and so whatever that job has left behind."""
        return [each for each in claims if self._outlives_scan(each, context)]

    def between_scans(self, claims: Sequence[Claim], context: Context) -> list[Claim]:
        """Gives those that another scan would surely find living too."""
        return [each for each in claims if self._has_processes(each) and self._has_the_same_jobs(each, context)]

    def has_ended(self, tenant: Tenant) -> bool:
        """Only a scan could say so of one that has no one process."""
        return bool(tenant.pid) and not self._read(tenant.key)

    def is_abandoned(self, claim: Claim) -> bool:
        """Whether the run that was making it has ended without confirming it, as when it is killed."""
        return claim.waiter != NO_RUN and not self._read(claim.waiter)

    def is_suspended(self, claim: Claim) -> bool:
        """Whether its waiter was stopped, as by Ctrl-Z. It could not take its turn, so nobody waits behind it."""
        waiter = None if claim.gpus else self._read(claim.waiter)
        return bool(waiter and waiter.state == "T")

    def _outlives_scan(self, claim: Claim, context: Context) -> bool:
        if not claim.gpus:
            return self._has_processes(claim)
        if claim.tenant.pid:
            scanned = context.table.by_pid.get(claim.tenant.pid)
            was_there = bool(scanned and scanned.key == claim.tenant.key and scanned.state not in "ZX")
            return was_there or not self.has_ended(claim.tenant)
        taken = context.table.taken
        if claim.arrived * TICKS >= taken or possible_jobs(claim, context):
            self._missing_since.pop(claim.file, None)
            return True
        return has_stages(claim) and taken - self._missing_since.setdefault(claim.file, taken) < SECOND_SCAN_AFTER

    def _has_processes(self, claim: Claim) -> bool:
        """Asks the kernel, since the last scan may be older than the claim."""
        return not (self.has_ended(claim.tenant) or self.is_abandoned(claim))

    def _has_the_same_jobs(self, claim: Claim, context: Context) -> bool:
        if claim.tenant.pid or not claim.gpus:
            return True
        return any(job.top and self._current(job.top) for job in possible_jobs(claim, context))

    def _read(self, key: tuple[int, int]) -> Process | None:
        return self._current(Process(key[0], 0, key[1], ""))
