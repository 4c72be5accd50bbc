"""Applies the host's claims to each scan. `claiming` makes this job's own."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ci_gpu.claims import ledger, tenant
from ci_gpu.claims.living import Living
from ci_gpu.gate import claimed
from ci_gpu.gate.assessment import Assessment
from ci_gpu.host import signals
from ci_gpu.model.claim import NO_RUN, Claim, Tenant
from ci_gpu.ownership.context import Context
from ci_gpu.pipeline.expectations import suitable_gpus
from ci_gpu.state.shared import NotSharedError

if TYPE_CHECKING:
    from ci_gpu.pipeline.session import Session


class Claims:
    """What one run knows of the host's claims, and of its job's."""

    def __init__(self, session: Session) -> None:
        self._session, self._settings = session, session.settings
        self.living = Living(partial(session.node.call, signals.current))
        self.arrived = time.clock_gettime(time.CLOCK_BOOTTIME)
        self.seen: tuple[Claim, ...] = ()  # in order of arrival
        self.too_new: list[str] = []  # the files that only a later release can read
        self.tenant: Tenant | None = None  # known only to a run that claims
        self.refusal: tenant.RefusedError | None = None
        self.held: Claim | None = None
        self.is_new = False  # whether this run made the claim that is held
        self._given_up: set[str] = set()

    @property
    def awaits_second_scan(self) -> bool:
        return any(map(self.living.is_in_doubt, self.seen))

    def apply(self, found: Assessment) -> Assessment:
        """Reads the claims, and makes others' GPUs busy. Once we hold a claim, it sets aside all that are not ours."""
        context, count = found.ownership.context, self._settings.claim
        if context.table.visibility.complete:
            self._read(context)
        found = claimed.sparing(claimed.with_claims(found, self.seen, self.others(context), self.ahead()))
        if count == 0:
            return claimed.without_busy(found)
        if self.held and count:
            return claimed.only(found, self.held.gpus, count)
        return self._as_expected(found, count) if count and self._settings.expect else found

    def _as_expected(self, found: Assessment, count: int) -> Assessment:
        """On a host with several models, a job claims among those that it expects. A claim that it has comes first."""
        own, suitable = self.own(found.ownership.context), suitable_gpus(self._session, found)
        has_enough = own and len(own.gpus) >= count
        return found if has_enough or len(suitable) < count else claimed.among(found, suitable)

    def glance(self, context: Context) -> None:
        """Reads the claims without a new scan. It leaves out any that may have ended."""
        self._see(self.living.between_scans(ledger.read().claims, context))

    def own(self, context: Context) -> Claim | None:
        """Gives the claim under which we run."""
        return tenant.claim_of(context.table.me, tuple(claim for claim in reversed(self.seen) if claim.gpus), context)

    def others(self, context: Context) -> list[Claim]:
        own = self.own(context)
        return [claim for claim in self.seen if claim.gpus and claim is not own]

    def ahead(self) -> list[Claim]:
        """Gives those that came before us and still wait. Only a job that claims has to let them go first."""
        if self.held or not self._settings.claim:
            return []
        earlier = (each for each in self.seen if not each.gpus and each.arrived < self.arrived)
        return [each for each in earlier if not (self.tenant and each.tenant.is_same(self.tenant))]

    def give_up(self, claim: Claim) -> bool:
        """Gives False if its file is another user's, and stays. A dry run only forgets it."""
        if not (self._settings.dry_run or ledger.delete(claim)):
            return False
        self._given_up.add(claim.file)
        self.seen = tuple(each for each in self.seen if each.file != claim.file)
        if last := self._session.state.last:
            self._session.state.last = last._replace(claims=self.seen)
        return True

    def confirm(self) -> None:
        """Lets the claim that this run has made outlive the run."""
        if self.held and self.is_new:
            try:
                ledger.write(self.held._replace(waiter=NO_RUN))
            except NotSharedError as error:
                self.undo()
                self.cannot_record(error)

    def cannot_record(self, error: NotSharedError) -> None:
        self.refusal = tenant.RefusedError(f"it cannot be recorded: {error}", error.remedy)

    def undo(self) -> None:
        """Gives up the claim that this run has made. One that an earlier step made may be in use, and stays."""
        if self.held and self.is_new:
            self.give_up(self.held)
            self.held, self.is_new = None, False

    def _read(self, context: Context) -> None:
        stored, self.too_new = ledger.read()
        if abandoned := [claim for claim in stored if claim.gpus and self.living.is_abandoned(claim)]:
            stored, self.too_new = ledger.read()  # a run may have confirmed its claim and ended since the first reading
        living = self.living.after_scan([claim for claim in stored if claim not in abandoned], context)
        if self._settings.keeps_state and self._session.state.command.ends_leftovers and not self._settings.dry_run:
            for claim in stored:
                if claim not in living:
                    ledger.delete(claim)
        self._see(living)

    def _see(self, claims: Sequence[Claim]) -> None:
        self.seen = tuple(c for c in claims if c.file not in self._given_up and not self.living.is_suspended(c))
