"""Compares the machine with what --expect asks of it. What cannot be read does not pass."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence

from ci_gpu.config.expectations import DISK_FREE, DRIVER, GPUS, MODEL, Expectation, disk_bytes
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.disk import Disk
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.util.tuples import NamedTuple

UNASKED_DISK = Unread("the disk was not asked")
_COMPARE = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Comparison(NamedTuple):
    """An expectation, and what was seen: the drivers' versions or the models, a count of GPUs, or the disk."""

    expectation: Expectation
    is_met: bool
    seen: tuple[str, ...] | int | Disk | Unread


def compare(expectation: Expectation, assessment: Assessment, disk: Disk | Unread) -> Comparison:
    subject, sign, value = expectation
    if subject == DISK_FREE:
        is_met = isinstance(disk, Disk) and _COMPARE[sign](disk.free, disk_bytes(value, disk.total))
        return Comparison(expectation, is_met, disk)
    listed = [status.gpu for status in assessment.selected if not status.gpu.on_bus_only]
    if not listed and assessment.inventory.fault:
        return Comparison(expectation, False, Unread("the driver does not list its GPUs"))
    if subject == GPUS:
        return Comparison(expectation, _COMPARE[sign](len(listed), int(value)), len(listed))
    # The job does not get the GPUs that --min-gpus or --claim drops, and a lost one may not even have a name.
    given = [status.gpu for status in assessment.fit] if assessment.enough else []
    considered = [status.gpu for status in assessment.statuses if not status.gpu.on_bus_only]
    return _of_each_gpu(expectation, given or considered or listed)  # --claim 0 passes with none


def suitable(expectations: Sequence[Expectation], assessment: Assessment) -> set[str]:
    """Gives the ids of the selected GPUs that have the expected driver and model."""
    of_a_gpu = [each for each in expectations if each.subject in (DRIVER, MODEL)]
    gpus = (status.gpu for status in assessment.selected)
    return {gpu.id for gpu in gpus if all(_of_each_gpu(each, [gpu]).is_met for each in of_a_gpu)}


def can_be_met(expectations: Sequence[Expectation], assessment: Assessment) -> bool:
    """Says whether a wait could meet them. It may bring room on the disk, but no other GPU or driver."""
    counts = (each for each in expectations if each.subject == GPUS)
    has_the_count = all(compare(each, assessment, UNASKED_DISK).is_met for each in counts)
    return has_the_count and len(suitable(expectations, assessment)) >= min(assessment.needed, len(assessment.selected))


def _of_each_gpu(expectation: Expectation, gpus: Sequence[Gpu]) -> Comparison:
    subject, sign, value = expectation
    seen = tuple(dict.fromkeys(gpu.driver if subject == DRIVER else gpu.model for gpu in gpus))
    if not seen:
        return Comparison(expectation, False, Unread("there is no GPU"))
    if subject == DRIVER:
        if not all(re.match("[0-9]", each) for each in seen):  # the amdgpu that comes with Linux has none
            return Comparison(expectation, False, Unread("the driver gives no version"))
        wanted = version(value)
        # Only as many numbers count as were given, so 570.86 is neither above nor below 570.
        is_met = all(_COMPARE[sign]((*version(each), *[0] * len(wanted))[: len(wanted)], wanted) for each in seen)
        return Comparison(expectation, is_met, seen)
    if not all(seen):
        return Comparison(expectation, False, Unread("the driver gives no model"))
    matches = [any(_is_model(model, name) for name in value.split("|")) for model in seen]
    return Comparison(expectation, all(matches) if sign == "=" else not any(matches), seen)


def version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,9}", text)))


def _is_model(model: str, name: str) -> bool:
    """Whole words must match, so an A100 is no A10. They may be run together, as in RTX4090."""
    words = _words(model)
    runs = {"".join(words[first:end]) for end in range(len(words) + 1) for first in range(end)}
    return runs.issuperset(_words(name))


def _words(text: str) -> list[str]:
    return re.findall("[a-z0-9]+", text.lower())
