"""What to do about a process that was spared. Each remedy is given only where it would work."""

from __future__ import annotations

import os

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import Holder
from ci_gpu.ownership.evidence import Kind
from ci_gpu.ownership.jobs import THIS_JOB

BESIDE_IT = "To run beside it, name it in --protect."


def for_spared(holder: Holder, assessment: Assessment, scope: str) -> str:
    judgement, by_hand = holder.judgement, _by_hand(holder, assessment)
    if judgement.evidence.clue.job == THIS_JOB:  # no wait could outlast that
        return f"If it is this job's, run the check before it starts. If nobody wants it, run {by_hand}. {BESIDE_IT}"
    if judgement.kind is Kind.LIVE:
        return "To wait for it, set --wait-busy."
    if holder.out_of_reach:
        return "gpu-hygiene ends nothing in pods. Delete the pod, if it should go."
    if judgement.kind is Kind.IN_DOUBT:
        return f"No option ends it. Wait for it with --wait-busy or, if nobody wants it, run {by_hand}."
    in_endable_container = any(each.endable and each.container.id == judgement.tree for each in assessment.containers)
    if not (holder.use.seen or in_endable_container):
        return f"Ask its owner. This user has no permission to signal it: set --scope all and --sudo. {BESIDE_IT}"
    if judgement.evidence.rule == "overwritten-environment":
        whom = "it" if judgement.evidence.clue.pid == holder.process.pid else f"pid {judgement.evidence.clue.pid}"
        return f"To have such a leftover ended, name {whom} in --leftover. {BESIDE_IT}"
    if not (holder.endable or in_endable_container):
        return f"Other work, or another GPU's, may depend on it. If it should go, run {by_hand}."
    if scope == "all":
        return f"With this scope, `gpu-hygiene run` and `clean` end it, without --dry-run. {BESIDE_IT}"
    return f"To end it, set --scope all. {BESIDE_IT}"


def _by_hand(holder: Holder, assessment: Assessment) -> str:
    """Gives the command that ends it. A signal would only restart a container that has a restart policy."""
    process, tree = holder.process, holder.judgement.tree
    container = assessment.table.containers.get(tree) if isinstance(tree, str) else None
    if container and container.engine:
        words = [os.path.basename(word) for word in container.engine if not word.startswith(("-", "unix:"))]
        return f"`{' '.join(words)} stop {container.id[:12]}`"
    return f"`{'' if assessment.table.me.uid in (0, process.uid) else 'sudo '}kill {process.pid}`"
