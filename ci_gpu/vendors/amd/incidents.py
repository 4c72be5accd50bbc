"""Puts amdgpu's lines in the kernel's log into plain words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from ci_gpu.model.findings import Blame
from ci_gpu.model.gpu import Gpu
from ci_gpu.model.incident import Incident, LogLine, process_name
from ci_gpu.vendors.kernel_log import slot

RESET = r"GPU reset\(\d+\) succeeded"
# The driver also logs counts of 0, and totals that include what came before the job.
UNCORRECTABLE = r"(?<!\b0 )(?<!\b0 new )(?<!\bno )uncorrectable hardware error(?!s detected in total)"
RESET_FOLLOWS_IN = 120  # seconds after the fault that leads to it
MEANINGS = {
    r"page fault|GPU fault detected": (
        Blame.APPLICATION,
        "a page fault: a kernel used an address that it had no right to",
    ),
    r"ring \S+ timeout": (Blame.APPLICATION, "a ring timeout: a kernel did not end"),
    r"GPU reset\(\d+\) failed": (Blame.HARDWARE, "a reset failed"),
    r"device lost from bus": (Blame.HARDWARE, "it was lost from the bus"),
    UNCORRECTABLE: (Blame.HARDWARE, "an uncorrectable hardware error"),
    RESET: (Blame.HARDWARE, "the driver reset it"),
}
_PROCESS = r"(?i)process:? (?:information: process )?(\S.{0,63}?) pid:? (\d{1,9})"
_NO_ADDRESS = "[drm:amdgpu_job_timedout"  # how a timeout's lines begin before Linux 6.11


def logged(gpu: Gpu, lines: Sequence[LogLine]) -> list[Incident]:
    found: list[Incident] = []
    faulted = -math.inf
    for when, text in _of_card(gpu, lines):
        if pattern := next((each for each in MEANINGS if re.search(each, text)), None):
            blame, words = MEANINGS[pattern]
            faulted = when if blame is Blame.APPLICATION else faulted
            # A reset is how the driver ends a kernel that hangs.
            is_explained = pattern == RESET and when - faulted < RESET_FOLLOWS_IN
            found.append(Incident(Blame.NONE if is_explained else blame, words, gpu.id))
        # Newer drivers name the process on a line of its own.
        if found and found[-1].blame is Blame.APPLICATION and not found[-1].pid and (who := re.search(_PROCESS, text)):
            found[-1] = found[-1]._replace(pid=int(who[2]), process=process_name(who[1]))
    return found


def _of_card(gpu: Gpu, lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """A timeout that names no card belongs to the one whose reset begins next."""
    ours = slot(gpu.address)
    unplaced: list[LogLine] = []
    for when, line in (each for each in lines if each.text.startswith(("amdgpu ", _NO_ADDRESS))):
        if line.startswith(_NO_ADDRESS):
            unplaced += [] if "soft recovered" in line else [LogLine(when, line)]
        elif match := re.match(r"amdgpu ([0-9a-f]+:[0-9a-f]+:[0-9a-f]+)\.\d: (.*)", line):
            placed: list[LogLine] = []
            if "GPU reset begin" in line:
                placed, unplaced = unplaced, []
            if slot(match[1]) == ours:
                yield from (*placed, LogLine(when, match[2]))
