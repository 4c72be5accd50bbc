"""Judges the measured copies. A copy is compared only with like ones: between the same models, by the same route."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import HOST, Copy
from ci_gpu.vendors.checks import FAIL, PASS, WARN, CheckResult

SLOW = 0.8  # of the peers' rate


def judge(gpu: str, copies: Sequence[Copy], models: Mapping[str, str]) -> CheckResult:
    """`models` has each GPU's model by its id."""
    wrong = [copy for copy in copies if not copy.is_right]
    if any({copy.source, copy.target} == {gpu, HOST} for copy in wrong):
        return CheckResult(
            FAIL, "a copy to the host and back changed the data", "Reseat the card, or have it replaced."
        )
    if gpu in _culprits([copy for copy in wrong if HOST not in (copy.source, copy.target)]):
        remedy = "Turn off the IOMMU and PCIe ACS between the GPUs. If they are off, reboot the host."
        return CheckResult(FAIL, "a copy between it and another GPU changed the data", remedy)
    kinds = {
        "to the host": [copy for copy in copies if (copy.source, copy.target) == (gpu, HOST)],
        "from the host": [copy for copy in copies if (copy.source, copy.target) == (HOST, gpu)],
        "to other GPUs": [copy for copy in copies if copy.source == gpu and copy.target != HOST],
        "from other GPUs": [copy for copy in copies if copy.target == gpu and copy.source != HOST],
    }
    for words, own in kinds.items():
        compared = [(copy.gb_per_s, usual) for copy in own if (usual := _usual(copy, gpu, copies, models))]
        # All must be slow, or the fault may be at the other end.
        if compared and all(rate < SLOW * usual for rate, usual in compared) and (len(compared) > 1 or not own[1:]):
            rate, usual = max(compared)
            cause = f"it copies {words} at {rate:g} GB/s, and its peers at {usual:g}"
            return CheckResult(WARN, cause, "If no other job was using its links, reset the GPU or reseat the card.")
    return CheckResult(PASS, "its copies are right, and no slower than its peers'")


def _culprits(wrong: Sequence[Copy]) -> set[str]:
    """Blames the GPUs that all wrong copies have in common, and if there is none, every end of one."""
    ends = [{copy.source, copy.target} for copy in wrong]
    return (set.intersection(*ends) or set.union(*ends)) if ends else set()


def _usual(copy: Copy, gpu: str, copies: Sequence[Copy], models: Mapping[str, str]) -> float | None:
    """Gives the median rate of like copies in which this GPU has no part, or the lower of the middle two."""

    def kind(each: Copy) -> tuple[str | None, ...]:
        return models.get(each.source), models.get(each.target), each.route

    rates = sorted(
        each.gb_per_s for each in copies if gpu not in (each.source, each.target) and kind(each) == kind(copy)
    )
    return rates[(len(rates) - 1) // 2] if rates else None
