"""Puts amdgpu's lines in the kernel's log into plain words."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gpu.model.findings import Blame
from ci_gpu.model.gpu import Gpu
from ci_gpu.model.incident import Incident, LogLine
from ci_gpu.vendors.kernel_log import slot

RESET = r"GPU reset\(\d+\) succeeded"
MEANINGS = {
    r"page fault|GPU fault detected": (
        Blame.APPLICATION,
        "a page fault: a kernel used an address that it had no right to",
    ),
    r"ring \S+ timeout": (Blame.APPLICATION, "a ring timeout: a kernel did not end"),
    r"GPU reset\(\d+\) failed": (Blame.HARDWARE, "a reset failed"),
    r"device lost from bus": (Blame.HARDWARE, "it was lost from the bus"),
    r"(?<!\b0 )(?<!\b0 new )uncorrectable hardware error": (Blame.HARDWARE, "an uncorrectable hardware error"),
    RESET: (Blame.HARDWARE, "the driver reset it"),
}
_PROCESS = r"(?i)process:? (?:information: process )?(\S{1,16}) pid:? (\d{1,9})"


def logged(gpu: Gpu, lines: Sequence[LogLine]) -> list[Incident]:
    found: list[Incident] = []
    for text in _of_card(gpu, lines):
        pattern = next((each for each in MEANINGS if re.search(each, text)), None)
        if pattern:
            blame, words = MEANINGS[pattern]
            # A reset is how the driver ends a kernel that hangs.
            is_explained = pattern == RESET and any(each.blame is Blame.APPLICATION for each in found)
            found.append(Incident(Blame.NONE if is_explained else blame, words, gpu.id))
        # Newer drivers name the process on a line of its own.
        if found and not found[-1].pid and (process := re.search(_PROCESS, text)):
            found[-1] = found[-1]._replace(pid=int(process[2]), process=process[1])
    return found


def _of_card(gpu: Gpu, lines: Sequence[LogLine]) -> Iterator[str]:
    for _, line in lines:
        if (match := re.match(r"amdgpu ([0-9a-f]+:[0-9a-f]+:[0-9a-f]+)\.\d: (.*)", line)) and slot(match[1]) == slot(
            gpu.address
        ):
            yield match[2]
