"""The claims on this host, one file each. No claim needs to be released: it counts only while its tenant lives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from ci_gpu.host.clock import boot_id
from ci_gpu.model.claim import NO_RUN, Claim, Tenant
from ci_gpu.state.shared import CLAIMS, Entry, NotSharedError, SharedFolder
from ci_gpu.util.tuples import NamedTuple

FORMAT = 1
LOCK, LOCK_TIMEOUT = "claims.lock", 10.0  # seconds; a run holds it for about a millisecond
LONGEST_LABEL = 100


class Stored(NamedTuple):
    """The claims of this boot in order of arrival, and the files that only a later release can read."""

    claims: list[Claim]
    too_new: list[str]


def read() -> Stored:
    """A folder that cannot be opened has none. Whoever claims will learn why when it writes."""
    stored, boot = Stored([], []), boot_id()
    with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
        for name in folder.names(CLAIMS):
            if not (entry := folder.read(name)) or entry.facts.get("boot") != boot:
                continue
            if claim := parse(name, entry):
                stored.claims.append(claim)
            elif isinstance(version := entry.facts.get("format"), int) and version > FORMAT:
                stored.too_new.append(name)
    stored.claims.sort(key=lambda claim: claim.arrived)
    return stored


def parse(name: str, entry: Entry) -> Claim | None:
    """Gives None for a file that is damaged. Any user may have written it."""
    facts = entry.facts
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        (label, pid, started, system, job_id), (waiter, waiter_started) = facts["tenant"], facts["waiter"]
        tenant = Tenant(
            _text(label)[:LONGEST_LABEL], _whole(pid, 31), _whole(started, 63), _text(system), _text(job_id)
        )
        claim = Claim(
            tenant,
            size=_whole(facts["size"], 16),
            arrived=facts["arrived"],
            gpus=_texts(facts["gpus"]),
            wanted=_texts(facts["wanted"]),
            waiter=(_whole(waiter, 31), _whole(waiter_started, 63)),
            masks={variable: _text(value) for variable, value in facts["masks"].items()},
            file=name,
            owner=entry.owner,
        )
        if 0 <= claim.arrived < 1 << 32 and (tenant.pid or tenant.job_id) and (claim.gpus or claim.waiter != NO_RUN):
            return claim
    return None


def _whole(value: object, bits: int) -> int:
    if isinstance(value, int) and 0 <= value < 1 << bits:
        return value
    raise ValueError


def _text(value: object) -> str:
    if isinstance(value, str) and "\0" not in value:
        return value
    raise ValueError


def _texts(values: object) -> tuple[str, ...]:
    if isinstance(values, list):
        return tuple(map(_text, values))
    raise ValueError


def is_trusted(claim: Claim) -> bool:
    """Whether we or root wrote it. Another user's file must not widen our mask."""
    return claim.owner in (0, os.geteuid())


def write(claim: Claim) -> Claim:
    """Gives the claim with its file, whose name nobody can have taken in advance. Raises NotSharedError."""
    claim = claim._replace(file=claim.file or f"{CLAIMS}{os.urandom(8).hex()}", owner=os.geteuid())
    facts = {name: value for name, value in claim._asdict().items() if name not in ("file", "owner")}
    with closing(SharedFolder(create=True)) as folder:
        folder.write(claim.file, {"format": FORMAT, "boot": boot_id(), **facts})
    return claim


def delete(claim: Claim) -> bool:
    """Says whether its file is gone."""
    with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
        folder.delete(claim.file)
        return not folder.read(claim.file)
    return True


@contextmanager
def locked(waiting: Callable[[], None]) -> Iterator[None]:
    """Keeps every other run from taking GPUs. Raises NotSharedError."""
    with closing(SharedFolder(create=True)) as folder, folder.lock(LOCK, LOCK_TIMEOUT, waiting) as is_ours:
        if not is_ours:
            remedy = "Find that process with `lslocks`, and resume or end it."
            raise NotSharedError(f"another process has held {LOCK} for {LOCK_TIMEOUT:g} s", remedy)
        yield
