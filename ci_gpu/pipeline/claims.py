"""Applies the host's claims to each scan, and makes this job's own."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from ci_gpu.claims import ledger, tenant
from ci_gpu.claims.tenant import RefusedError
from ci_gpu.gate import claimed
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.idleness import is_idle
from ci_gpu.host import signals
from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.model.findings import SICK
from ci_gpu.model.process import Process
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.signs import SECOND_SCAN_AFTER
from ci_gpu.state.shared import TMPFILES, NotSharedError, SharedFolder
from ci_gpu.vendors import VENDORS

if TYPE_CHECKING:
    from ci_gpu.pipeline.session import Session

LOCK_TIMEOUT = 10.0  # seconds; a run holds it for about a millisecond
POLL = 0.02  # seconds between two looks at the claims, while we wait
MASKS = {name for vendor in VENDORS for name in vendor.mask_variables}


class Claims:
    """What one run knows of the host's claims."""

    def __init__(self, session: Session) -> None:
        self._session, self._settings = session, session.settings
        self.count = session.settings.claim if session.state.command.starts_a_job else None
        self.refusal: RefusedError | None = None
        self.held: Claim | None = None
        self.is_new = False  # whether this run made the claim that is held
        self._tenant: Tenant | None = None
        self._queued: Claim | None = None
        self._arrived = _now()
        self._missing_since: dict[str, int] = {}
        self._seen: tuple[Claim, ...] = ()

    @property
    def awaits_second_scan(self) -> bool:
        return any(claim.file in self._missing_since for claim in self._seen)

    def apply(self, found: Assessment) -> Assessment:
        """Makes others' GPUs busy, and once we hold a claim, sets aside all that are not ours."""
        context = found.ownership.context
        try:
            with closing(SharedFolder(create=False)) as folder:
                self._seen = self._living(folder, context) if context.table.visibility.complete else ()
        except NotSharedError:  # whoever claims will meet that again
            self._seen = ()
        own = self._own(self._seen, context)
        others = [claim for claim in self._seen if claim.gpus and claim is not own]
        found = claimed.with_claims(found, self._seen, others, self._ahead(self._seen))
        if self.count == 0:
            return claimed.without_busy(found)
        return claimed.only(found, self.held.gpus, self.count) if self.held and self.count else found

    def begin(self, found: Assessment) -> Assessment:
        """Finds our tenant, and any claim that it has already."""
        try:
            self._tenant = tenant.ours(found.ownership.context)
            if found.selection.ambiguous:
                raise RefusedError("it is not known which GPUs the job's mask means", found.selection.notes[-1])
            if why := self._settings.why_mask_is_kept:
                raise RefusedError(why, "Put `claim:` in a step of the job, where the job's mask is known.")
        except RefusedError as error:
            self.refusal = error
            return found
        own = self._own(self._seen, found.ownership.context)
        if not (own and self.count):
            return found
        keys = {claimed.key(status.gpu) for status in found.statuses}
        if self.count <= len(keys.intersection(own.gpus)):
            self.held = own
            return claimed.only(found, own.gpus, self.count)
        if not own.tenant.is_same(self._tenant):
            cause = f"{own.tenant.label}, under which this runs, has claimed fewer GPUs"
            self.refusal = RefusedError(cause, "Claim more there.")
            return found
        self._delete(own)
        if keys <= set(own.gpus) and own.owner in (0, os.geteuid()):  # the mask is the one that we exported
            unmasked = {name: value for name, value in self._session.environ.items() if name not in MASKS}
            self._session.select_anew({**unmasked, **{name: own.masks[name] for name in MASKS & own.masks.keys()}})
        return self._session.scan()

    def take(self, found: Assessment, may_queue: bool) -> Assessment:
        """Claims GPUs if enough are fit and free. Otherwise it takes, or keeps, a place in the queue."""
        if self.held or self.refusal or not (self._tenant and self.count):
            return found
        masks = {name: self._session.environ[name] for name in MASKS & self._session.environ.keys()}
        claim = self._queued or Claim(self._tenant, self.count, self._arrived, masks=masks)
        try:
            if found.enough:
                return self._take(found, claim)
            wanted = tuple(claimed.key(each.gpu) for each in found.statuses if each.reason not in SICK)
            if may_queue and wanted != claim.wanted:
                self._session.drop_early_attempts()  # what they prove will be stale
                with self._locked() as folder:
                    self._queued = ledger.write(folder, claim._replace(wanted=wanted, waiter=found.table.me.key))
        except NotSharedError as error:
            self.refusal = RefusedError(f"it cannot be recorded: {error}", TMPFILES)
        return found

    def _take(self, found: Assessment, claim: Claim) -> Assessment:
        from ci_gpu.claims import choice

        places = choice.places(found.inventory.gpus)
        with self._locked() as folder:
            self._seen = self._living(folder, context := found.ownership.context)
            if own := self._own(self._seen, context):  # two steps of one job asked at once
                if len(own.gpus) < claim.size:
                    self.refusal = RefusedError(
                        "another step has just claimed fewer for this job", "Claim in one step."
                    )
                    return found
                self.leave_queue()
                self.held = own
                return claimed.only(found, own.gpus, claim.size)
            others = [each for each in self._seen if each.gpus]
            found = claimed.with_claims(found, self._seen, others, self._ahead(self._seen))
            if not found.enough:
                return found
            fit = [status.gpu for status in found.fit]
            idle = [gpu for gpu in fit if is_idle(gpu, found)]
            chosen = choice.choose(
                {gpu.id: places[gpu.id] for gpu in (idle if len(idle) >= claim.size else fit)}, claim.size
            )
            claim = claim._replace(
                gpus=tuple(claimed.key(gpu) for gpu in fit if gpu.id in chosen), wanted=(), waiter=(0, 0)
            )
            # A scan from before this moment may lack the job, and must not take it for ended. The file is a new one,
            # since whoever has just read our place in the queue will delete that once we have exited.
            claim = claim._replace(arrived=_now(), file="")
            self.held = claim if self._settings.dry_run else ledger.write(folder, claim)
            self.is_new, queued = True, self._queued
            self.leave_queue()
        every = (*(each for each in self._seen if not (queued and each.file == queued.file)), self.held)
        return claimed.only(found._replace(claims=every), claim.gpus, claim.size)

    def leave_queue(self) -> None:
        if self._queued:
            self._delete(self._queued)
            self._queued = None

    def give_up(self) -> None:
        """Undoes this run's claim. One that an earlier step made may be in use, and stays."""
        self.leave_queue()
        if self.held and self.is_new:
            self._delete(self.held)
            self.held = None

    def sleep(self, seconds: float) -> None:
        """Sleeps, but only until a claim goes or a waiter is served."""
        deadline = time.monotonic() + seconds
        with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
            before = {each.file: each.gpus for each in self._seen}
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(min(POLL, left))
                claims = (each for each in ledger.read(folder) if each.file in before and self._has_process(each))
                if {each.file: each.gpus for each in claims} != before:
                    return
        time.sleep(max(deadline - time.monotonic(), 0))

    def describe_wait(self, found: Assessment) -> str:
        wanted = set(self._queued.wanted if self._queued else ())
        place = 1 + sum(not wanted.isdisjoint(each.wanted) for each in self._ahead(self._seen))
        owners = (f"; {who} has GPU {','.join(gpus)}" for who, gpus in claimed.owners(found).items())
        return f"{self.count} GPU{'s' * (self.count != 1)}, at place {place} in the queue{''.join(owners)}"

    def _ahead(self, claims: Sequence[Claim]) -> list[Claim]:
        """Gives those that came before us and still wait. Only a job that claims has to let them go first."""
        if self.held or not self.count:
            return []
        waiting = (
            each for each in claims if not each.gpus and not (self._tenant and each.tenant.is_same(self._tenant))
        )
        return [each for each in waiting if each.arrived < self._arrived]

    def _own(self, claims: Sequence[Claim], context: Context) -> Claim | None:
        held = tuple(claim for claim in reversed(claims) if claim.gpus)
        return tenant.claim_of(context.table.me, held, context)

    def _living(self, folder: SharedFolder, context: Context) -> tuple[Claim, ...]:
        claims = ledger.read(folder)
        living = tuple(claim for claim in claims if self._has_process(claim) and self._has_job(claim, context))
        if self._settings.keeps_state and self._session.state.command.ends_leftovers and not self._settings.dry_run:
            for claim in claims:
                if claim not in living:
                    folder.delete(claim.file)
        return living

    def _has_process(self, claim: Claim) -> bool:
        """Asks the kernel and not the last scan, which may be older than the claim."""
        keys = [(claim.tenant.pid, claim.tenant.started)] * bool(claim.tenant.pid) + [claim.waiter] * (not claim.gpus)
        return all(self._is_alive(*key) for key in keys)

    def _is_alive(self, pid: int, started: int) -> bool:
        return bool(self._session.node.call(signals.current, Process(pid, 0, started, "")))

    def _has_job(self, claim: Claim, context: Context) -> bool:
        if claim.tenant.pid or not claim.gpus or tenant.may_be_running(claim, context):
            self._missing_since.pop(claim.file, None)
            return True
        since = self._missing_since.setdefault(claim.file, context.table.taken)
        return tenant.has_stages(claim) and context.table.taken - since < SECOND_SCAN_AFTER

    def _delete(self, claim: Claim) -> None:
        with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
            if claim.file and not self._settings.dry_run:
                folder.delete(claim.file)

    @contextmanager
    def _locked(self) -> Iterator[SharedFolder]:
        def waiting() -> None:
            self._session.waiting("the lock on the claims")

        with closing(SharedFolder(create=True)) as folder, folder.lock(ledger.LOCK, LOCK_TIMEOUT, waiting) as is_ours:
            if not is_ours:
                raise NotSharedError(f"another process has held {ledger.LOCK} for {LOCK_TIMEOUT:g} s")
            yield folder


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
