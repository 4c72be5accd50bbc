"""Hardware health: each check is a function from a reading to a verdict.

A false alarm takes a good machine out, so history and applications' errors never fail a GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import HARDWARE_SLOWDOWNS, Gpu, Unread

PASS, WARN, FAIL, SKIP = "pass", "warn", "fail", "skip"

RESET = "Reset the GPU, or reboot the host."
REPLACE = "Have the card replaced."
COOL = "Check the host's cooling and power supply."
RECOVERY_ACTIONS = {
    1: ("a GPU reset", RESET),
    2: ("a reboot", "Reboot the host."),
    3: ("its peer-to-peer traffic to stop", "End all work on this host's GPUs. If that does not clear it, reboot."),
    4: ("draining and a reset", RESET),
}
# From NVIDIA's Xid catalogue. DCGM and gpud take the same ones to need a reset.
FATAL_XIDS = {
    48: "double-bit ECC error",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained memory error",
    119: "GSP timed out",
    120: "GSP error",
    140: "unrecovered ECC error",
}
APPLICATION_XIDS = (13, 31, 43, 45)
FABRIC_STATES, FABRIC_COMPLETED = {1: "has not started", 2: "is still in progress"}, 3


class CheckResult(NamedTuple):
    state: str
    cause: str
    remedy: str = ""
    check: str = ""
    reason: Reason = Reason.HARDWARE


def recovery_action(action: int) -> CheckResult:
    if not action:
        return CheckResult(PASS, "the driver asks for no recovery")
    what, remedy = RECOVERY_ACTIONS.get(action, (f"recovery action {action}", RESET))
    return CheckResult(FAIL, f"the driver asks for {what}", remedy)


def row_remapping(reading: tuple[int, int]) -> CheckResult:
    pending, failed = reading
    if failed:
        return CheckResult(FAIL, "a bad memory row could not be remapped", REPLACE)
    if pending:
        return CheckResult(FAIL, "a bad memory row is pending its remapping", RESET)
    return CheckResult(PASS, "no remapping is pending or has failed")


def retired_pages(pending: int) -> CheckResult:
    if pending:
        return CheckResult(FAIL, "a bad memory page is pending its retirement", RESET)
    return CheckResult(PASS, "no retirement is pending")


def ecc(reading: tuple[int, bool], recovered: bool) -> CheckResult:
    uncorrected, unrepairable = reading
    if unrepairable:
        return CheckResult(FAIL, "it has ECC errors that cannot be repaired", REPLACE)
    if not uncorrected:
        return CheckResult(PASS, "no uncorrected errors since the driver was loaded")
    cause = f"uncorrected ECC errors since the driver was loaded: {uncorrected}"
    if recovered:
        return CheckResult(WARN, f"{cause}, but it has recovered", "If the count grows, have the card checked.")
    return CheckResult(FAIL, cause, RESET)


def fabric(reading: tuple[int, int]) -> CheckResult:
    state, status = reading
    remedy = "Restart nvidia-fabricmanager, and check that its version is the driver's."
    if state != FABRIC_COMPLETED:
        return CheckResult(FAIL, f"its NVLink fabric set-up {FABRIC_STATES.get(state, f'is in state {state}')}", remedy)
    if status:
        return CheckResult(FAIL, f"its NVLink fabric set-up ended with error {status}", remedy)
    return CheckResult(PASS, "the fabric is set up")


def slowdown(events: int) -> CheckResult:
    if causes := [cause for bit, cause in HARDWARE_SLOWDOWNS.items() if events & bit]:
        return CheckResult(FAIL, f"the hardware is holding its clocks down ({', '.join(causes)})", COOL)
    return CheckResult(PASS, "no hardware slowdown")


def temperature(sensors: Sequence[tuple[str, int, int]]) -> CheckResult:
    for name, degrees, limit in sensors:
        if degrees >= limit:
            return CheckResult(FAIL, f"its {name} temperature is {degrees} C, and the card's limit is {limit} C", COOL)
    return CheckResult(PASS, "below the card's own limit")


def xid(events: Sequence[str], recovered: bool) -> CheckResult:
    numbers = sorted(set(map(int, events)).difference(APPLICATION_XIDS))
    if not numbers:
        return CheckResult(PASS, "no Xid but applications' in the last 2 hours")
    listed = ", ".join(f"Xid {n} ({FATAL_XIDS[n]})" if n in FATAL_XIDS else f"Xid {n}" for n in numbers)
    cause = f"the kernel logged {listed} in the last 2 hours"
    if FATAL_XIDS.keys() & numbers and not recovered:
        return CheckResult(FAIL, cause, "Reboot the host, or reload the driver.")
    return CheckResult(WARN, cause, "If it recurs, look it up in NVIDIA's Xid catalogue.")


def pcie_link(reading: tuple[int, int]) -> CheckResult:
    """The width alone: the generation drops whenever the GPU is idle."""
    width, most = reading
    if 0 < width < most:
        return CheckResult(WARN, f"its PCIe link has narrowed to x{width} of x{most}", "Reseat the card or its riser.")
    return CheckResult(PASS, "the link has its full width")


def nvlink(links: Sequence[bool]) -> CheckResult:
    if not any(links):
        return CheckResult(SKIP, "no link is connected")  # as on a card without a bridge, or alone in a virtual machine
    if not all(links):
        return CheckResult(WARN, f"{links.count(False)} of its {len(links)} NVLinks are down", RESET)
    return CheckResult(PASS, "all links are up")


def persistence(enabled: int) -> CheckResult:
    if not enabled:
        return CheckResult(WARN, "persistence mode is off, which slows every start", "Run nvidia-persistenced.")
    return CheckResult(PASS, "persistence mode is on")


def ras(blocks: Mapping[str, Mapping[str, int]]) -> CheckResult:
    for kind, state, words in (("ue", FAIL, "uncorrectable"), ("de", WARN, "deferred")):
        if found := [f"{counts[kind]} in {block}" for block, counts in blocks.items() if counts.get(kind)]:
            return CheckResult(state, f"it has {words} RAS errors ({', '.join(found)})", "Reboot the host.")
    return CheckResult(PASS, "no uncorrectable errors")


def bad_pages(flags: str) -> CheckResult:
    if "F" in flags:
        return CheckResult(FAIL, "a bad memory page could not be retired", f"Reboot the host. If it stays: {REPLACE}")
    return retired_pages("P" in flags)


def kernel_log(events: Sequence[str]) -> CheckResult:
    if events and "succeeded" not in events[-1]:
        return CheckResult(FAIL, f'the kernel logged "{events[-1]}"', "Reboot the host.")
    return CheckResult(PASS, "nothing fatal in the last 2 hours")


CHECKS: Mapping[str, Callable[..., CheckResult]] = {
    check.__name__.replace("_", "-"): check
    for check in (
        *(recovery_action, row_remapping, retired_pages, ecc, fabric, slowdown, temperature, xid),
        *(pcie_link, nvlink, persistence, ras, bad_pages, kernel_log),
    )
}


def examine(gpu: Gpu, skip: Collection[str]) -> tuple[CheckResult, ...]:
    recovered = gpu.readings.get("recovery-action") == 0
    names = [name for name in CHECKS if name in gpu.readings or name in skip]
    return tuple(_run(name, gpu.readings.get(name), recovered, skip)._replace(check=name) for name in names)


def _run(name: str, reading: Any, recovered: bool, skip: Collection[str]) -> CheckResult:
    if name in skip:
        return CheckResult(SKIP, "turned off by --skip-check")
    if not isinstance(reading, Unread):
        return CHECKS[name](reading, recovered) if name in ("ecc", "xid") else CHECKS[name](reading)
    if reading.fault:
        return CheckResult(
            FAIL, f"it cannot be checked: {reading.why}", reading.fault.remedy, reason=reading.fault.reason
        )
    return CheckResult(SKIP, reading.why)
