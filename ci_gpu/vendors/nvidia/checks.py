"""NVIDIA's health checks. Each has a reader and a rule, here or in `links` or `set_up`, and one line in `CHECKS`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import LINKS_READING, peers
from ci_gpu.vendors.checks import (
    COOL,
    FAIL,
    NOT_SUPPORTED,
    PASS,
    REPLACE,
    RESET,
    WARN,
    Check,
    CheckResult,
    Power,
    Sensor,
    Temperatures,
    needs_reset,
    retired_pages,
    temperature,
)
from ci_gpu.vendors.nvidia import links, set_up

if TYPE_CHECKING:
    from ci_gpu.vendors.nvidia.card import Card

RECOVERY_ACTION_FIELD, POWER_BRAKE_FIELD = 230, 271
RECOVERY_ACTIONS = {
    1: ("a GPU reset", RESET),
    2: ("a reboot", "Reboot the host."),
    3: ("its peer-to-peer traffic to stop", "End all work on this host's GPUs. If that does not clear it, reboot."),
    4: ("draining and a reset", RESET),
    **dict.fromkeys((6, 7), ("a reboot", "Reboot the host.")),
}
RESET_ACTIONS = (1, 4)
RECOVER_IMEX_DOMAIN = 5  # It concerns NVLink between hosts, and the GPU itself is sound.
HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}  # NVML's clock events
# These are the ones after which NVIDIA's Xid catalogue asks for a reset.
FATAL_XIDS = {
    46: "the GPU stopped processing",
    48: "double-bit ECC error",
    62: "micro-controller halt",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained memory error",
    109: "context switch timed out",
    110: "security fault",
    119: "GSP timed out",
    120: "GSP error",
    136: "link training failed",
    140: "unrecovered ECC error",
    143: "GPU initialisation error",
    155: "NVLink software error",
    156: "resource retirement",
    158: "GPU fatal timeout",
}
OFF_THE_BUS = 79  # No reset reaches such a GPU.
APPLICATION_XIDS = (13, 31, 43, 45)


def read_recovery_action(card: Card) -> int:
    return card.field(RECOVERY_ACTION_FIELD)


def recovery_action(action: int) -> CheckResult:
    if not action:
        return CheckResult(PASS, "the driver asks for no recovery")
    if action == RECOVER_IMEX_DOMAIN:
        return CheckResult(PASS, "the GPU needs no recovery, but the IMEX domain that links it to other hosts does")
    what, remedy = RECOVERY_ACTIONS.get(action, (f"recovery action {action}", RESET))
    return CheckResult(FAIL, f"the driver asks for {what}", remedy, reset_may_cure=action in RESET_ACTIONS)


def _has_recovered(card: Card) -> bool:
    """An error is history once the driver says that it needs no recovery. An older driver cannot say so."""
    return card.take(read_recovery_action) in (0, RECOVER_IMEX_DOMAIN)


class RowRemapping(NamedTuple):
    """It says whether a bad row of memory awaits a reset, or could not be replaced."""

    pending: bool
    failed: bool


def read_row_remapping(card: Card) -> RowRemapping:
    *_counts, pending, failed = card.ask("nvmlDeviceGetRemappedRows")
    return RowRemapping(bool(pending), bool(failed))


def row_remapping(rows: RowRemapping) -> CheckResult:
    if rows.failed:
        return CheckResult(FAIL, "a bad memory row could not be remapped", REPLACE)
    if rows.pending:
        return needs_reset("a bad memory row is pending its remapping")
    return CheckResult(PASS, "no remapping is pending or has failed")


class EccErrors(NamedTuple):
    """The memory errors that ECC could not correct."""

    uncorrected: int = 0  # since the driver was loaded
    unrepairable: bool = False
    recovered: bool = False


def read_ecc(card: Card) -> EccErrors:
    sram = card.nvml.c_nvmlEccSramErrorStatus_v1_t()
    card.ask_if_known("nvmlDeviceGetSramEccErrorStatus", card.by_reference(sram))
    if card.ask_if_known("nvmlDeviceGetUnrepairableMemoryFlag_v1") or sram.bThresholdExceeded:
        return EccErrors(unrepairable=True)
    kind = (card.nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, card.nvml.NVML_VOLATILE_ECC)
    return EccErrors(card.ask("nvmlDeviceGetTotalEccErrors", *kind), recovered=_has_recovered(card))


def ecc(errors: EccErrors) -> CheckResult:
    if errors.unrepairable:
        return CheckResult(FAIL, "it has ECC errors that cannot be repaired", REPLACE)
    if not errors.uncorrected:
        return CheckResult(PASS, "no uncorrected errors since the driver was loaded")
    cause = f"uncorrected ECC errors since the driver was loaded: {errors.uncorrected}"
    if errors.recovered:
        return CheckResult(WARN, f"{cause}, but it has recovered", "If the count grows, have the card checked.")
    return needs_reset(cause)


def new_ecc_errors(before: Gpu, after: Gpu) -> Fault | None:
    earlier, later = (gpu.reading(EccErrors) or EccErrors() for gpu in (before, after))
    new = later.uncorrected - earlier.uncorrected
    return Fault(f"new uncorrected ECC errors under load: {new}", REPLACE, Reason.HARDWARE) if new else None


def read_slowdowns(card: Card) -> tuple[str, ...]:
    """Names the hardware slowdowns that last, since a change of power state sets them for a moment."""
    lasting = card.lasting(lambda: set_up.read_clock_events(card) & sum(HARDWARE_SLOWDOWNS))
    return tuple(cause for flag, cause in HARDWARE_SLOWDOWNS.items() if lasting & flag)


def slowdown(causes: tuple[str, ...]) -> CheckResult:
    if causes:
        return CheckResult(FAIL, f"the hardware is holding its clocks down ({', '.join(causes)})", COOL)
    return CheckResult(PASS, "no hardware slowdown")


def read_temperatures(card: Card) -> Temperatures | Unread:
    limit = card.ask("nvmlDeviceGetTemperatureThreshold", card.nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    if not limit:
        return NOT_SUPPORTED
    core = card.nvml.NVML_TEMPERATURE_GPU
    degrees = card.ask_if_known("nvmlDeviceGetTemperatureV", core)
    degrees = card.ask("nvmlDeviceGetTemperature", core) if degrees is None else degrees
    return Temperatures((Sensor("core", int(degrees), limit),))


class Xids(NamedTuple):
    """The driver's error codes for this GPU, from the kernel log."""

    codes: tuple[int, ...] = ()  # oldest first
    recovered: bool = False


def read_xids(card: Card) -> Xids | Unread:
    events = card.kernel_events()
    return events if isinstance(events, Unread) else Xids(tuple(map(int, events)), _has_recovered(card))


def xid(xids: Xids) -> CheckResult:
    codes = sorted(set(xids.codes).difference(APPLICATION_XIDS))
    if not codes:
        return CheckResult(PASS, "no Xid but applications' in the last 2 hours")
    listed = ", ".join(f"Xid {code} ({FATAL_XIDS[code]})" if code in FATAL_XIDS else f"Xid {code}" for code in codes)
    cause = f"the kernel logged {listed} in the last 2 hours"
    if FATAL_XIDS.keys() & codes and not xids.recovered:
        return CheckResult(
            FAIL, cause, "Reboot the host, or reload the driver.", reset_may_cure=OFF_THE_BUS not in codes
        )
    return CheckResult(WARN, cause, "If it recurs, look it up in NVIDIA's Xid catalogue.")


def switch_errors(errors: tuple[str, ...]) -> CheckResult:
    """A switch serves every GPU, and only the driver can say which of them an error has harmed."""
    if not errors:
        return CheckResult(PASS, "no SXid in the last 2 hours")
    cause = f"an NVSwitch logged SXid {'; '.join(dict.fromkeys(errors))} in the last 2 hours"
    if any(error.endswith(", Fatal") for error in errors):
        return CheckResult(WARN, cause, "If jobs on several GPUs fail, reboot the host.")
    return CheckResult(PASS, cause)


def new_xids(before: Gpu, after: Gpu) -> Fault | None:
    earlier, later = (Counter((gpu.reading(Xids) or Xids()).codes) for gpu in (before, after))
    # Under MIG, an application's Xid may be from a neighbour's instance.
    codes = [code for code in later - earlier if code not in APPLICATION_XIDS or before.instance is None]
    reason = Reason.HARDWARE if set(codes).difference(APPLICATION_XIDS) else Reason.NONE
    return Fault(f"the kernel logged Xid {', '.join(map(str, codes))} under load", RESET, reason) if codes else None


class Counters(NamedTuple):
    """What `Vendor.counters` gives."""

    by_name: dict[str, int]


def read_counters(card: Card) -> Counters:
    """A driver may know any of them and not the others."""
    nvml, found = card.nvml, {}
    for name, kind in (("corrected", 0), ("uncorrected", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)):
        found[name] = card.ask_if_known("nvmlDeviceGetTotalEccErrors", kind, nvml.NVML_VOLATILE_ECC)
    found.update(zip(("rows-corrected", "rows-uncorrected"), card.ask_if_known("nvmlDeviceGetRemappedRows") or ()))
    for name, policy in (("power-cap", nvml.NVML_PERF_POLICY_POWER), ("thermal", nvml.NVML_PERF_POLICY_THERMAL)):
        violation = card.ask_if_known("nvmlDeviceGetViolationStatus", policy)
        found[name] = violation and violation.violationTime
    brake = card.ask_if_known("nvmlDeviceGetFieldValues", [POWER_BRAKE_FIELD])
    found["power-brake"] = brake[0].value.ullVal if brake and not brake[0].nvmlReturn else None
    return Counters({name: count for name, count in found.items() if count is not None})


CHECKS: list[Check[Card]] = [
    Check("recovery-action", read_recovery_action, recovery_action),
    Check("row-remapping", read_row_remapping, row_remapping),
    Check("retired-pages", lambda card: bool(card.ask("nvmlDeviceGetRetiredPagesPendingStatus")), retired_pages),
    Check("ecc", read_ecc, ecc, after_burn=new_ecc_errors),
    Check("fabric", links.read_fabric, links.fabric, on_host=links.fabric_manager),
    Check("slowdown", read_slowdowns, slowdown),
    Check("temperature", read_temperatures, temperature),
    Check("xid", read_xids, xid, after_burn=new_xids),
    Check("sxid", lambda card: card.switch_events(), switch_errors),
    Check("pcie-link", links.read_pcie_link, links.pcie_link, on_host=links.narrower_than_peers),
    Check("nvlink", links.read_nvlinks, links.nvlink, on_host=links.fewer_links_than_peers),
    Check("compute-mode", set_up.read_compute_mode, set_up.compute_mode),
    Check("uvm", set_up.read_uvm, set_up.uvm, on_host=set_up.uvm_in_a_container),
    Check("power-limit", set_up.read_power_limit, peers.power_limit, on_host=peers.other_limit_than_peers),
    Check("clocks", set_up.read_clocks, peers.clocks, on_host=peers.locked_unlike_peers),
    Check("persistence", set_up.read_persistence, set_up.persistence),
    Check("power", lambda card: Power(card.ask("nvmlDeviceGetPowerUsage") // 1000), judge=None),  # for the burn
    Check("generation", set_up.read_generation, judge=None),  # for a reset
    Check("counters", read_counters, judge=None),  # for --after-job
    Check("log-mark", lambda card: card.log_mark(), judge=None),  # likewise
    Check(LINKS_READING, links.read_links, judge=None),
]
