"""Puts the Xids in the kernel's log into plain words."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gpu.model.findings import Blame
from ci_gpu.model.gpu import Gpu
from ci_gpu.model.incident import Incident, LogLine, process_name
from ci_gpu.vendors.kernel_log import RELOADED, SXID, XID, slot
from ci_gpu.vendors.nvidia.checks import FATAL_XIDS

RECOVERY = 154
NVLINK_XIDS = range(144, 151)  # On Blackwell. The line says whether the error is fatal.
MEANINGS = {
    Blame.APPLICATION: {
        13: "a kernel did something illegal, such as an access out of range",
        31: "a kernel used an address that it had no right to",
        43: "the GPU stopped a program that had faulted",
        45: "the driver cleaned up after a program that was ended or had faulted",
        137: "a kernel made an illegal access to another GPU's memory",
    },
    Blame.HARDWARE: {
        **FATAL_XIDS,
        94: "a memory error ended the program that met it",
        RECOVERY: "the driver asked for a recovery",
        171: "an uncorrectable error in its memory",
        172: "an uncorrectable error in its cache",
    },
    Blame.NONE: {63: "a memory row was marked for remapping", 92: "many memory errors were corrected"},
}


def logged(gpu: Gpu, lines: Sequence[LogLine]) -> Iterator[Incident]:
    for line in (each.text for each in lines if each.text.startswith(("NVRM", "nvidia"))):
        if (match := re.match(XID, line)) and slot(match[1]) == slot(gpu.address) and _is_of_instance(gpu, match[0]):
            code = int(match[2])
            blame, meaning = _meaning(code, line)
            process = re.search(r", pid=(\d{1,9})(?:, name=([^,]{1,64}))?", line)
            pid, name = (int(process[1]), process[2] or "") if process else (0, "")
            yield Incident(blame, f"Xid {code}: {meaning}", gpu.id, pid, process_name(name))
        elif (match := re.match(SXID, line)) and match[1].endswith(", Fatal"):
            yield Incident(Blame.UNKNOWN, f"an NVSwitch logged SXid {match[1]}, which may have reached this job")
        elif line.startswith(RELOADED):
            yield Incident(Blame.NONE, "the driver was loaded")


def _meaning(code: int, line: str) -> tuple[Blame, str]:
    if cause := re.search(r"caused by previous Xid (\d{1,9})$", line):
        earlier = int(cause[1])
        blame = Blame.HARDWARE if earlier in NVLINK_XIDS else _meaning(earlier, "")[0]
        return blame, f"the driver ended a program because of Xid {earlier}"
    if code in NVLINK_XIDS and (kind := re.search(r" (Fatal|Nonfatal) +XC", line)):
        is_fatal = kind[1] == "Fatal"
        return (Blame.HARDWARE, "a fatal NVLink error") if is_fatal else (Blame.NONE, "an NVLink error, not fatal")
    if code == RECOVERY and " to 0x0 " in line:
        return Blame.NONE, "the driver no longer asks for a recovery"
    known = ((blame, meanings[code]) for blame, meanings in MEANINGS.items() if code in meanings)
    return next(known, (Blame.UNKNOWN, "NVIDIA's Xid catalogue says what that means"))


def _is_of_instance(gpu: Gpu, head: str) -> bool:
    """Under MIG, a line may name one GPU instance."""
    named = re.search(r" GPU-I:(\d{1,9})", head)
    return not (named and gpu.mig_ids) or int(named[1]) == gpu.mig_ids[0]
