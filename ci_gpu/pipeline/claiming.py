"""Makes this job's claim: it keeps the one that it has, takes free GPUs, or waits in the queue."""

from __future__ import annotations

import time

from ci_gpu.claims import choice, ledger, tenant
from ci_gpu.claims.tenant import RefusedError
from ci_gpu.gate import claimed
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.idleness import is_idle
from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.pipeline.expectations import must_fail
from ci_gpu.pipeline.session import Session
from ci_gpu.pipeline.verify import Wait
from ci_gpu.state.shared import FOLDER, NotSharedError
from ci_gpu.vendors import VENDORS

GLANCE_EVERY, SCAN_EVERY = 0.05, 10.0  # seconds, while only other claims are in the way
MASKS = {name for vendor in VENDORS for name in vendor.mask_variables}


def claim(session: Session, assessment: Assessment) -> Assessment:
    """Takes the place of `verify` for a job that claims."""
    return _Claimant(session).run(assessment)


class _Claimant:
    """One try for a claim, from its arrival to the end of its wait."""

    def __init__(self, session: Session) -> None:
        assert session.state.claims
        self._session, self._settings, self._claims = session, session.settings, session.state.claims
        self._count = session.settings.claim or 0
        self._place: Claim | None = None  # ours in the queue

    def run(self, found: Assessment) -> Assessment:
        try:
            self._claims.tenant = self._tenant(found)
            return self._wait_and_take(self._ask_again(found, self._claims.tenant), self._claims.tenant)
        except RefusedError as error:
            self._claims.refusal = error
        except NotSharedError as error:
            self._claims.cannot_record(error)
        finally:
            self._leave_queue()
        return self._session.state.last or found

    def _tenant(self, found: Assessment) -> Tenant:
        ours = tenant.ours(found.ownership.context)
        if found.selection.ambiguous:
            raise RefusedError("it is not known which GPUs the job's mask means", found.selection.notes[-1])
        if why := self._settings.why_mask_is_kept:
            raise RefusedError(why, "Put `claim:` in a step of the job, where the job's mask is known.")
        return ours

    def _ask_again(self, found: Assessment, ours: Tenant) -> Assessment:
        """Keeps a claim that the job has already if that is enough, and otherwise gives it up."""
        if not (own := self._claims.own(found.ownership.context)):
            return found
        selected = claimed.keys(found)
        is_our_mask = selected and selected <= set(own.gpus)
        if len(selected) < self._count and is_our_mask and ledger.is_trusted(own):
            unmasked = {name: value for name, value in self._session.environ.items() if name not in MASKS}
            self._session.select_anew({**unmasked, **{name: own.masks[name] for name in MASKS & own.masks.keys()}})
            found = self._session.scan()
        if len(claimed.keys(found).intersection(own.gpus)) >= self._count:
            return self._hold(own, found)
        if not own.tenant.is_same(ours):
            raise RefusedError(
                f"{own.tenant.label}, under which this runs, has claimed fewer GPUs", "Claim more there."
            )
        # If no wait could bring more, the job's later steps are better off with what it has.
        has_a_chance = len(claimed.sound_keys(found)) >= self._count and not must_fail(self._session, found)
        if has_a_chance and not self._claims.give_up(own):
            raise RefusedError("another user made this job's claim of fewer GPUs", "Ask for more as that user.")
        return self._claims.apply(found)

    def _wait_and_take(self, found: Assessment, ours: Tenant) -> Assessment:
        masks = {name: self._session.environ[name] for name in MASKS & self._session.environ.keys()}
        request = Claim(ours, self._count, self._claims.arrived, waiter=found.table.me.key, masks=masks)
        wait = Wait(self._session, found)
        while True:
            if self._claims.living.has_ended(ours):
                raise RefusedError(f"{ours.label} has ended", "Claim from the job or the shell that does the work.")
            if found.enough and not (self._claims.held or must_fail(self._session, found)):
                found = self._take(request, found)
            if self._settings.dry_run or not (awaited := wait.deadlines(found)):
                break
            if wait.may_help and not self._claims.held:
                self._queue(request, found)
            else:
                self._leave_queue()
            if self._is_blocked(found):
                self._rest(found, min(max(awaited.values()), time.monotonic() + SCAN_EVERY))
                found = wait.after_rest(found)
            else:
                found = wait.poll(awaited, self._describe(found) if self._place else "")
        return wait.end(found)

    def _take(self, request: Claim, found: Assessment) -> Assessment:
        """Claims GPUs, unless another job has been quicker since the scan."""
        claims, places = self._claims, choice.places(found.inventory.gpus)
        if self._settings.dry_run:
            return self._hold(request._replace(gpus=self._choose(found, places)), found)
        with ledger.locked(lambda: self._session.waiting("the lock on the claims")):
            found = claims.apply(found)
            if claims.too_new:
                cause = f"a later release of gpu-hygiene has made {FOLDER}/{claims.too_new[0]}, which this cannot read"
                raise RefusedError(cause, "Upgrade gpu-hygiene. If that claim's job has ended, delete the file.")
            if own := claims.own(found.ownership.context):  # two steps of one job asked at once
                if len(own.gpus) < self._count:
                    raise RefusedError("another step has just claimed fewer for this job", "Claim in one step.")
                return self._hold(own, found)
            if not found.enough:
                return found
            # A scan from before this moment may lack the job, and must not take it for ended. The file is a new one,
            # since whoever has just read our place in the queue will delete that once we have exited.
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            made = ledger.write(request._replace(gpus=self._choose(found, places), arrived=now))
            claims.seen, claims.is_new = (*claims.seen, made), True
            return self._hold(made, found)

    def _choose(self, found: Assessment, places: dict[str, choice.Place]) -> tuple[str, ...]:
        """A GPU may be fit although someone has a little on it. An idle one is better."""
        fit = [status.gpu for status in found.fit]
        idle = [gpu for gpu in fit if is_idle(gpu, found)]
        free = idle if len(idle) >= self._count else fit
        chosen = choice.choose({gpu.id: places[gpu.id] for gpu in free}, self._count)
        return tuple(claimed.key(gpu) for gpu in fit if gpu.id in chosen)

    def _hold(self, held: Claim, found: Assessment) -> Assessment:
        self._claims.held = held
        self._leave_queue()
        return claimed.only(found._replace(claims=self._claims.seen), held.gpus, self._count)

    def _queue(self, request: Claim, found: Assessment) -> None:
        wanted = claimed.sound_keys(found)
        if not (self._place and self._place.wanted == wanted):
            self._session.drop_early_attempts()  # what they prove will be stale
            self._place = ledger.write((self._place or request)._replace(wanted=wanted))

    def _leave_queue(self) -> None:
        if self._place:
            self._claims.give_up(self._place)
            self._place = None

    def _is_blocked(self, found: Assessment) -> bool:
        """Whether a claim or an earlier waiter must go before we can be served, whatever happens on the GPUs."""
        if not self._place or self._claims.living.has_ended(self._place.tenant):
            return False
        self._claims.glance(found.ownership.context)
        in_the_way = (*self._claims.others(found.ownership.context), *self._claims.ahead())
        return len(set(self._place.wanted).difference(*(each.gpus or each.wanted for each in in_the_way))) < self._count

    def _rest(self, found: Assessment, deadline: float) -> None:
        """Watches the claims alone. Nobody could reset a GPU while we had the driver open."""
        self._session.node.release()
        while (left := deadline - time.monotonic()) > 0 and self._is_blocked(found):
            self._session.waiting(self._describe(found))
            time.sleep(min(GLANCE_EVERY, left))

    def _describe(self, found: Assessment) -> str:
        wanted = set(claimed.sound_keys(found))
        place = 1 + sum(not wanted.isdisjoint(each.wanted) for each in self._claims.ahead())
        owners = claimed.owners(found, self._claims.others(found.ownership.context))
        who = "".join(f"; {owner} has GPU {','.join(gpus)}" for owner, gpus in owners.items())
        return f"{self._count} GPU{'s' * (self._count != 1)}, at place {place} in the queue{who}"
