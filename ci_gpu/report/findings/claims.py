"""Words the host's claims, and what became of this job's."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.claims.tenant import claim_of
from ci_gpu.gate import claimed
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import Holder
from ci_gpu.model.claim import Claim
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.process import TICKS
from ci_gpu.model.report import ClaimRow
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.report import text
from ci_gpu.report.findings.naming import Names


def rows(assessment: Assessment) -> tuple[ClaimRow, ...]:
    """Gives the claims, and then the queue in its order."""
    waiting = [claim for claim in assessment.claims if not claim.gpus]
    return tuple(
        ClaimRow(
            *(claim.tenant.label, claim.size, _ids(claim, assessment)),
            place=0 if claim.gpus else waiting.index(claim) + 1,
            age_seconds=int(max(assessment.table.taken / TICKS - claim.arrived, 0)),
        )
        for claim in sorted(assessment.claims, key=lambda claim: not claim.gpus)
    )


def findings(state: RunState, assessment: Assessment, names: Names, level: Level) -> Iterator[Finding]:
    claims = state.claims
    if claims and claims.refusal:
        yield Finding(
            Code.CLAIM_REFUSED, "claim", level, f"No claim is made, since {claims.refusal}.", claims.refusal.remedy
        )
    elif claims and claims.held and assessment.enough:
        gpus = ",".join(status.gpu.id for status in assessment.fit)
        noun, verb = ("GPUs", "are") if "," in gpus else ("GPU", "is")
        verb = verb if claims.held.file else "would be"  # a dry run records nothing
        message = f"{noun} {gpus} {verb} claimed for {claims.held.tenant.label}, until that ends."
        yield Finding(Code.CLAIMED, "claim", Level.OK, message)
    yield from _strays(assessment, names)


def _strays(assessment: Assessment, names: Names) -> Iterator[Finding]:
    held, context = tuple(claim for claim in assessment.claims if claim.gpus), assessment.ownership.context
    for pid, use in assessment.usage.uses.items() if held else ():
        process = assessment.table.by_pid[pid]
        claim = claim_of(process, held, context) if use.listed and not use.only_draws else None
        if claim and (outside := [gpu for gpu in use.sizes if gpu not in _ids(claim, assessment)]):
            who = names.short(Holder(process, assessment.ownership.of_process(process), use))
            message = f"{who}, of {claim.tenant.label}, uses GPU {text.some(outside, 8)}, which is outside its claim."
            remedy = "It is left alone. Have that job keep to the exported mask, and pass it to any container."
            yield Finding(Code.OUTSIDE_CLAIM, f"pid {pid} outside its claim", Level.WARNING, message, remedy)


def _ids(claim: Claim, assessment: Assessment) -> tuple[str, ...]:
    return tuple(gpu.id for gpu in assessment.inventory.gpus if claimed.key(gpu) in claim.gpus)
