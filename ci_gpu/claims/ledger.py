"""The claims on this host, one file each. No claim is ever released: it counts only while its tenant lives."""

from __future__ import annotations

import math
import os
from contextlib import suppress

from ci_gpu.host.clock import boot_id
from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.state.shared import CLAIMS, Entry, NotSharedError, SharedFolder

FORMAT = 1
LOCK = "claims.lock"


def read(folder: SharedFolder) -> list[Claim]:
    """Gives them in order of arrival. Raises NotSharedError if one may count and cannot be understood."""
    entries = ((name, folder.read(name)) for name in folder.names(CLAIMS))
    claims = (parse(name, entry, boot_id()) for name, entry in entries if entry)
    return sorted(filter(None, claims), key=lambda claim: (claim.arrived, claim.file))


def parse(name: str, entry: Entry, boot: str) -> Claim | None:
    """Gives None for a file that is damaged, or from an earlier boot."""
    facts = entry.facts
    if facts.get("boot") != boot:
        return None
    with suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
        (label, pid, started, system, job_id), (waiter, waiter_started) = facts["tenant"], facts["waiter"]
        claim = Claim(
            Tenant(str(label)[:100], int(pid), int(started), str(system), str(job_id)),
            *(int(facts["size"]), float(facts["arrived"])),
            gpus=tuple(map(str, facts["gpus"])),
            wanted=tuple(map(str, facts["wanted"])),
            waiter=(int(waiter), int(waiter_started)),
            masks={variable: str(value) for variable, value in facts["masks"].items()},
            file=name,
            owner=entry.owner,
        )
        if math.isfinite(claim.arrived) and all(0 <= each < 1 << 31 for each in (claim.tenant.pid, claim.waiter[0])):
            return claim
    if isinstance(facts.get("format"), int) and facts["format"] > FORMAT:
        raise NotSharedError("a later release of gpu-hygiene has made a claim that this one cannot read")
    return None


def write(folder: SharedFolder, claim: Claim) -> Claim:
    """Gives the claim with its file, whose name nobody can have taken in advance."""
    claim = claim._replace(file=claim.file or f"{CLAIMS}{os.urandom(8).hex()}", owner=os.geteuid())
    facts = {name: value for name, value in claim._asdict().items() if name not in ("file", "owner")}
    folder.write(claim.file, {"format": FORMAT, "boot": boot_id(), **facts})
    return claim
