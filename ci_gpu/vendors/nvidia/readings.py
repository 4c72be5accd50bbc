"""Takes the readings that NVIDIA's health checks judge."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Collection
from typing import Any

import pynvml

from ci_gpu.model.gpu import HARDWARE_SLOWDOWNS, Unread
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.nvidia.nvml import UNAVAILABLE, attempt, fault_of

RECOVERY_ACTION_FIELD = 230
MOST_NVLINKS = 36
PERSISTS = 1.0  # seconds for which a slowdown must last
# How a driver says that it is older than the question.
_TOO_OLD = (pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_slow_since: list[float] = []  # within one scan at the GPUs
begin_scan = _slow_since.clear


def read(handle: Any, address: str, skip: Collection[str]) -> dict[str, Any]:
    readings = {name: _take(reader, handle) for name, reader in READERS.items() if name not in skip}
    if "xid" not in skip:
        readings["xid"] = kernel_log.events(address)
    # The ECC and Xid checks need it, even when its own check is off.
    readings.setdefault("recovery-action", _take(_recovery_action, handle))
    return readings


def _take(reader: Callable[[Any], Any], handle: Any) -> Any:
    try:
        return reader(handle)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            return Unread("no permission")
        if error.value in (*UNAVAILABLE, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH):
            return Unread("not supported")
        return Unread(fault_of(error).cause, fault_of(error))


def _newer(name: str, *arguments: object) -> Any:
    """The answer of a call that this driver or pynvml may be too old for, or None."""
    function = getattr(pynvml, name, None)
    return function and attempt(function, *arguments, unless=(*UNAVAILABLE, *_TOO_OLD))


def _recovery_action(handle: Any) -> int:
    field = pynvml.nvmlDeviceGetFieldValues(handle, [RECOVERY_ACTION_FIELD])[0]
    if field.nvmlReturn:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED if field.nvmlReturn in _TOO_OLD else field.nvmlReturn)
    return int(field.value.uiVal)


def _ecc(handle: Any) -> tuple[int, bool]:
    sram = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    _newer("nvmlDeviceGetSramEccErrorStatus", handle, ctypes.byref(sram))
    if _newer("nvmlDeviceGetUnrepairableMemoryFlag_v1", handle) or sram.bThresholdExceeded:
        return 0, True
    kind = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    return pynvml.nvmlDeviceGetTotalEccErrors(handle, *kind), False


def _fabric(handle: Any) -> tuple[int, int]:
    facts = pynvml.c_nvmlGpuFabricInfoV_t()
    if _newer("nvmlDeviceGetGpuFabricInfoV", handle, ctypes.byref(facts)) is None:
        facts = pynvml.c_nvmlGpuFabricInfo_t()
        pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(facts))
    state = facts.state & 0xFF  # one byte in the driver, though pynvml reads four
    if state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return state, facts.status


def _clock_events(handle: Any) -> int:
    events = _newer("nvmlDeviceGetCurrentClocksEventReasons", handle)
    return int(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle) if events is None else events)


def _lasting_slowdown(handle: Any) -> int:
    """A change of power state sets these for a moment. All GPUs share one wait."""
    events = _clock_events(handle) & sum(HARDWARE_SLOWDOWNS)
    if events and not _slow_since:
        _slow_since.append(time.monotonic())
    while events:
        time.sleep(0.05)
        events &= _clock_events(handle)
        if time.monotonic() > _slow_since[0] + PERSISTS:
            break
    return events


def _temperature(handle: Any) -> int:
    degrees = _newer("nvmlDeviceGetTemperatureV", handle, pynvml.NVML_TEMPERATURE_GPU)
    return int(pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU) if degrees is None else degrees)


def _temperatures(handle: Any) -> list[tuple[str, int, int]]:
    limit = pynvml.nvmlDeviceGetTemperatureThreshold(handle, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    if not limit:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return [("core", _temperature(handle), limit)]


def _nvlinks(handle: Any) -> list[bool]:
    links: list[bool] = []
    while len(links) < MOST_NVLINKS and (up := _newer("nvmlDeviceGetNvLinkState", handle, len(links))) is not None:
        links.append(bool(up))
    return links


READERS: dict[str, Callable[[Any], Any]] = {
    "recovery-action": _recovery_action,
    "row-remapping": lambda handle: pynvml.nvmlDeviceGetRemappedRows(handle)[2:],
    "retired-pages": pynvml.nvmlDeviceGetRetiredPagesPendingStatus,
    "ecc": _ecc,
    "fabric": _fabric,
    "slowdown": _lasting_slowdown,
    "temperature": _temperatures,
    "pcie-link": lambda h: (pynvml.nvmlDeviceGetCurrPcieLinkWidth(h), pynvml.nvmlDeviceGetMaxPcieLinkWidth(h)),
    "nvlink": _nvlinks,
    "persistence": pynvml.nvmlDeviceGetPersistenceMode,
    "power": lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) // 1000,  # no check; for the burn's report
}
