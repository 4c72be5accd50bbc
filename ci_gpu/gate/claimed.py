"""What claims do to an assessment."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.claim import Claim
from ci_gpu.model.findings import SICK, Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.ownership.evidence import Kind
from ci_gpu.vendors import vendor_of


def key(gpu: Gpu) -> str:
    """Indices differ from one device cgroup to another, and the partitions of an AMD card share a UUID."""
    return (gpu.uuid if vendor_of(gpu).masks_by_uuid else "") or gpu.file or gpu.address


def keys(found: Assessment) -> set[str]:
    return {key(status.gpu) for status in found.statuses}


def sound_keys(found: Assessment) -> tuple[str, ...]:
    """Gives those of the selected GPUs that a wait may bring."""
    return tuple(key(status.gpu) for status in found.statuses if status.reason not in SICK)


def with_claims(
    found: Assessment, every: tuple[Claim, ...], others: Sequence[Claim], ahead: Sequence[Claim]
) -> Assessment:
    """Makes busy the GPUs that `others` hold, and those that the claims `ahead` of ours wait for."""
    waited_for = {each: claim for claim in reversed(ahead) for each in claim.wanted}
    held = {each: claim for claim in others for each in claim.gpus}

    def judged(status: GpuStatus) -> GpuStatus:
        claim = held.get(key(status.gpu)) or (waited_for.get(key(status.gpu)) if status.fit else None)
        if not claim or status.reason in SICK:
            return status
        return status._replace(reason=Reason.BUSY, claim=claim, draining=False)

    theirs = {gpu.id: held[key(gpu)].tenant.label for gpu in found.inventory.gpus if key(gpu) in held}
    return found._replace(statuses=tuple(map(judged, found.statuses)), claims=every, claimed_by=theirs)


def sparing(found: Assessment) -> Assessment:
    """Work on another's claimed GPU is wanted, so even --scope all ends only the leftovers there."""

    def is_claimed(holder: Holder | ContainerHolder, gpus: Iterable[str]) -> bool:
        return holder.judgement.kind is not Kind.LEFTOVER and not found.claimed_by.keys().isdisjoint(gpus)

    containers = [each for each in found.container_targets if is_claimed(each, each.gpus)]
    roots = [each.process for each in found.targets if is_claimed(each, each.use.sizes)]
    roots += [process for each in containers for process in found.table.inside(each.container)]
    spared = {process.pid for process in found.table.tree(roots)}
    spared |= {
        above.pid for root in roots for above in found.table.lineage(root)
    }  # its launcher's end would be its own
    return found._replace(
        targets=tuple(each for each in found.targets if each.process.pid not in spared),
        container_targets=tuple(each for each in found.container_targets if each not in containers),
    )


def only(found: Assessment, keys: Collection[str], count: int) -> Assessment:
    """Sets aside the sound GPUs that are not ours."""
    ours = [status.gpu.id for status in found.statuses if key(status.gpu) in keys][:count]
    return among(found, ours)._replace(needed=count)


def among(found: Assessment, ids: Collection[str]) -> Assessment:
    """Keeps these GPUs, and the faulty ones, of which someone must hear."""
    faulty = {status.gpu.id for status in found.statuses if status.reason in (*SICK, Reason.STRANDED)}
    return _keeping(found, faulty.union(ids))


def without_busy(found: Assessment) -> Assessment:
    """For --claim 0. A busy GPU counts as sound towards --min-gpus."""
    kept = {status.gpu.id for status in found.statuses if status.reason != Reason.BUSY}
    return _keeping(found, kept)._replace(needed=max(found.needed - len(found.statuses) + len(kept), 0))


def _keeping(found: Assessment, kept: Collection[str]) -> Assessment:
    return found._replace(
        statuses=tuple(status for status in found.statuses if status.gpu.id in kept),
        set_aside=(*found.set_aside, *(status for status in found.statuses if status.gpu.id not in kept)),
    )


def owners(found: Assessment, others: Sequence[Claim]) -> dict[str, list[str]]:
    """Gives the selected GPUs that are taken, by who has them."""
    labels = {each: claim.tenant.label for claim in others for each in claim.gpus}
    by_owner: dict[str, list[str]] = {}
    for status in found.statuses:
        holder = f"pid {status.holders[0].process.pid}" if status.crowding and status.holders else ""
        if owner := labels.get(key(status.gpu), holder):
            by_owner.setdefault(owner, []).append(status.gpu.id)
    return by_owner
