"""NVIDIA's health checks. Each has its reading, its reader and its rule side by side, and one line in `CHECKS`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.vendors.checks import (
    COOL,
    FAIL,
    NOT_SUPPORTED,
    PASS,
    REPLACE,
    RESET,
    SKIP,
    WARN,
    Check,
    CheckResult,
    Power,
    Sensor,
    Temperatures,
    retired_pages,
    temperature,
)

if TYPE_CHECKING:
    from ci_gpu.vendors.nvidia.probe import Probe

RECOVERY_ACTION_FIELD = 230
RECOVERY_ACTIONS = {
    1: ("a GPU reset", RESET),
    2: ("a reboot", "Reboot the host."),
    3: ("its peer-to-peer traffic to stop", "End all work on this host's GPUs. If that does not clear it, reboot."),
    4: ("draining and a reset", RESET),
}
FABRIC_STATES, FABRIC_COMPLETED = {1: "has not started", 2: "is still in progress"}, 3
HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}  # NVML's clock events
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
MOST_NVLINKS = 36


def read_recovery_action(probe: Probe) -> int:
    return probe.field(RECOVERY_ACTION_FIELD)


def recovery_action(action: int) -> CheckResult:
    if not action:
        return CheckResult(PASS, "the driver asks for no recovery")
    what, remedy = RECOVERY_ACTIONS.get(action, (f"recovery action {action}", RESET))
    return CheckResult(FAIL, f"the driver asks for {what}", remedy)


def _has_recovered(probe: Probe) -> bool:
    """An error is history once the driver says that it needs no recovery. An older driver cannot say so."""
    return probe.take(read_recovery_action) == 0


class RowRemapping(NamedTuple):
    """It says whether a bad row of memory awaits a reset, or could not be replaced."""

    pending: bool
    failed: bool


def read_row_remapping(probe: Probe) -> RowRemapping:
    *_counts, pending, failed = probe.ask("nvmlDeviceGetRemappedRows")
    return RowRemapping(bool(pending), bool(failed))


def row_remapping(rows: RowRemapping) -> CheckResult:
    if rows.failed:
        return CheckResult(FAIL, "a bad memory row could not be remapped", REPLACE)
    if rows.pending:
        return CheckResult(FAIL, "a bad memory row is pending its remapping", RESET)
    return CheckResult(PASS, "no remapping is pending or has failed")


class EccErrors(NamedTuple):
    """The memory errors that ECC could not correct."""

    uncorrected: int = 0  # since the driver was loaded
    unrepairable: bool = False
    recovered: bool = False


def read_ecc(probe: Probe) -> EccErrors:
    sram = probe.nvml.c_nvmlEccSramErrorStatus_v1_t()
    probe.ask_if_known("nvmlDeviceGetSramEccErrorStatus", probe.by_reference(sram))
    if probe.ask_if_known("nvmlDeviceGetUnrepairableMemoryFlag_v1") or sram.bThresholdExceeded:
        return EccErrors(unrepairable=True)
    kind = (probe.nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, probe.nvml.NVML_VOLATILE_ECC)
    return EccErrors(probe.ask("nvmlDeviceGetTotalEccErrors", *kind), recovered=_has_recovered(probe))


def ecc(errors: EccErrors) -> CheckResult:
    if errors.unrepairable:
        return CheckResult(FAIL, "it has ECC errors that cannot be repaired", REPLACE)
    if not errors.uncorrected:
        return CheckResult(PASS, "no uncorrected errors since the driver was loaded")
    cause = f"uncorrected ECC errors since the driver was loaded: {errors.uncorrected}"
    if errors.recovered:
        return CheckResult(WARN, f"{cause}, but it has recovered", "If the count grows, have the card checked.")
    return CheckResult(FAIL, cause, RESET)


def new_ecc_errors(before: Gpu, after: Gpu) -> Fault | None:
    earlier, later = (gpu.reading(EccErrors) or EccErrors() for gpu in (before, after))
    new = later.uncorrected - earlier.uncorrected
    return Fault(f"new uncorrected ECC errors under load: {new}", REPLACE, Reason.HARDWARE) if new else None


class Fabric(NamedTuple):
    """The fabric manager's set-up of a GPU has a state, and ends with an NVML error code or 0."""

    state: int
    error: int


def read_fabric(probe: Probe) -> Fabric | Unread:
    facts = probe.nvml.c_nvmlGpuFabricInfoV_t()
    if probe.ask_if_known("nvmlDeviceGetGpuFabricInfoV", probe.by_reference(facts)) is None:
        facts = probe.nvml.c_nvmlGpuFabricInfo_t()
        probe.ask("nvmlDeviceGetGpuFabricInfo", probe.by_reference(facts))
    state = facts.state & 0xFF  # one byte in the driver, though pynvml reads four
    return NOT_SUPPORTED if state == probe.nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED else Fabric(state, facts.status)


def fabric(set_up: Fabric) -> CheckResult:
    remedy = "Restart nvidia-fabricmanager, and check that its version is the driver's."
    if set_up.state != FABRIC_COMPLETED:
        state = FABRIC_STATES.get(set_up.state, f"is in state {set_up.state}")
        return CheckResult(FAIL, f"its NVLink fabric set-up {state}", remedy)
    if set_up.error:
        return CheckResult(FAIL, f"its NVLink fabric set-up ended with error {set_up.error}", remedy)
    return CheckResult(PASS, "the fabric is set up")


def read_slowdowns(probe: Probe) -> tuple[str, ...]:
    """Names the hardware slowdowns that last, since a change of power state sets them for a moment."""

    def flags() -> int:
        events = probe.ask_if_known("nvmlDeviceGetCurrentClocksEventReasons")
        events = probe.ask("nvmlDeviceGetCurrentClocksThrottleReasons") if events is None else events
        return int(events) & sum(HARDWARE_SLOWDOWNS)

    lasting = probe.lasting(flags)
    return tuple(cause for flag, cause in HARDWARE_SLOWDOWNS.items() if lasting & flag)


def slowdown(causes: tuple[str, ...]) -> CheckResult:
    if causes:
        return CheckResult(FAIL, f"the hardware is holding its clocks down ({', '.join(causes)})", COOL)
    return CheckResult(PASS, "no hardware slowdown")


def read_temperatures(probe: Probe) -> Temperatures | Unread:
    limit = probe.ask("nvmlDeviceGetTemperatureThreshold", probe.nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    if not limit:
        return NOT_SUPPORTED
    core = probe.nvml.NVML_TEMPERATURE_GPU
    degrees = probe.ask_if_known("nvmlDeviceGetTemperatureV", core)
    degrees = probe.ask("nvmlDeviceGetTemperature", core) if degrees is None else degrees
    return Temperatures((Sensor("core", int(degrees), limit),))


class Xids(NamedTuple):
    """The driver's error codes for this GPU, from the kernel log."""

    codes: tuple[int, ...] = ()  # oldest first
    recovered: bool = False


def read_xids(probe: Probe) -> Xids | Unread:
    events = probe.kernel_events()
    return events if isinstance(events, Unread) else Xids(tuple(map(int, events)), _has_recovered(probe))


def xid(xids: Xids) -> CheckResult:
    codes = sorted(set(xids.codes).difference(APPLICATION_XIDS))
    if not codes:
        return CheckResult(PASS, "no Xid but applications' in the last 2 hours")
    listed = ", ".join(f"Xid {code} ({FATAL_XIDS[code]})" if code in FATAL_XIDS else f"Xid {code}" for code in codes)
    cause = f"the kernel logged {listed} in the last 2 hours"
    if FATAL_XIDS.keys() & codes and not xids.recovered:
        return CheckResult(FAIL, cause, "Reboot the host, or reload the driver.")
    return CheckResult(WARN, cause, "If it recurs, look it up in NVIDIA's Xid catalogue.")


def new_xids(before: Gpu, after: Gpu) -> Fault | None:
    earlier, later = (Counter((gpu.reading(Xids) or Xids()).codes) for gpu in (before, after))
    # Under MIG, an application's Xid may be from a neighbour's instance.
    codes = [code for code in later - earlier if code not in APPLICATION_XIDS or before.instance is None]
    reason = Reason.HARDWARE if set(codes).difference(APPLICATION_XIDS) else Reason.NONE
    return Fault(f"the kernel logged Xid {', '.join(map(str, codes))} under load", RESET, reason) if codes else None


class PcieLink(NamedTuple):
    """How many lanes the link uses, and how many it could."""

    width: int
    full_width: int


def read_pcie_link(probe: Probe) -> PcieLink:
    return PcieLink(probe.ask("nvmlDeviceGetCurrPcieLinkWidth"), probe.ask("nvmlDeviceGetMaxPcieLinkWidth"))


def pcie_link(link: PcieLink) -> CheckResult:
    """Only the width counts, since the generation drops whenever the GPU is idle."""
    if 0 < link.width < link.full_width:
        cause = f"its PCIe link has narrowed to x{link.width} of x{link.full_width}"
        return CheckResult(WARN, cause, "Reseat the card or its riser.")
    return CheckResult(PASS, "the link has its full width")


def read_nvlinks(probe: Probe) -> list[bool]:
    """Says of each link whether it is up."""
    links: list[bool] = []
    while len(links) < MOST_NVLINKS and (up := probe.ask_if_known("nvmlDeviceGetNvLinkState", len(links))) is not None:
        links.append(bool(up))
    return links


def nvlink(links: list[bool]) -> CheckResult:
    if not any(links):
        return CheckResult(SKIP, "no link is connected")  # as on a card without a bridge, or alone in a virtual machine
    if not all(links):
        return CheckResult(WARN, f"{links.count(False)} of its {len(links)} NVLinks are down", RESET)
    return CheckResult(PASS, "all links are up")


def persistence(enabled: bool) -> CheckResult:
    if not enabled:
        return CheckResult(WARN, "persistence mode is off, which slows every start", "Run nvidia-persistenced.")
    return CheckResult(PASS, "persistence mode is on")


CHECKS: list[Check[Probe]] = [
    Check("recovery-action", read_recovery_action, recovery_action),
    Check("row-remapping", read_row_remapping, row_remapping),
    Check("retired-pages", lambda probe: bool(probe.ask("nvmlDeviceGetRetiredPagesPendingStatus")), retired_pages),
    Check("ecc", read_ecc, ecc, after_burn=new_ecc_errors),
    Check("fabric", read_fabric, fabric),
    Check("slowdown", read_slowdowns, slowdown),
    Check("temperature", read_temperatures, temperature),
    Check("xid", read_xids, xid, after_burn=new_xids),
    Check("pcie-link", read_pcie_link, pcie_link),
    Check("nvlink", read_nvlinks, nvlink),
    Check("persistence", lambda probe: bool(probe.ask("nvmlDeviceGetPersistenceMode")), persistence),
    Check("power", lambda probe: Power(probe.ask("nvmlDeviceGetPowerUsage") // 1000), judge=None),  # for the burn
]
