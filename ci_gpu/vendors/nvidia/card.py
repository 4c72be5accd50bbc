"""Puts the health checks' questions to NVML. Only the driver's worker process imports this."""

from __future__ import annotations

import ctypes
import os
import struct
import time
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from ci_gpu.model.gpu import Unread
from ci_gpu.util.files import list_or_empty
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.checks import NO_PERMISSION, NOT_SUPPORTED
from ci_gpu.vendors.nvidia.nvml import UNAVAILABLE, attempt, fault_of

T = TypeVar("T")

PERSISTS = 1.0  # seconds for which a flag must stay set to count
# How a driver says that it is older than the question.
_TOO_OLD = (pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_flagged_since: list[float] = []  # within one GPU poll
begin_poll = _flagged_since.clear


class Card:
    """It asks NVML about one card, so that the checks need not import pynvml. Functions go by pynvml's names."""

    nvml: Any = pynvml  # for its constants and structures
    has_file = staticmethod(os.path.exists)
    by_reference = staticmethod(ctypes.byref)

    def __init__(self, handle: Any, address: str) -> None:
        self._handle, self._address = handle, address
        self._taken: dict[object, Any] = {}

    def take(self, read: Callable[[Card], T]) -> T | Unread:
        """Gives a reading, or why there is none. Checks that share a reading get the same one."""
        if read not in self._taken:
            try:
                self._taken[read] = read(self)
            except pynvml.NVMLError as error:
                self._taken[read] = _unread(error)
        reading: T | Unread = self._taken[read]
        return reading

    def ask(self, function: str, *arguments: object) -> Any:
        """Calls the function with the card's handle. An error ends the reading."""
        return getattr(pynvml, function)(self._handle, *arguments)

    def ask_if_known(self, function: str, *arguments: object) -> Any:
        """Calls a function that this driver or pynvml may be too old for, and gives None if it is."""
        found = getattr(pynvml, function, None)
        return found and attempt(found, self._handle, *arguments, unless=(*UNAVAILABLE, *_TOO_OLD))

    def structure(self, function: str, layout: str, version: int = 0) -> tuple[int, ...] | None:
        """Is like `ask_if_known`, for a function that fills a structure. `layout` is in the notation of `struct`."""
        buffer = ctypes.create_string_buffer(size := struct.calcsize(layout))
        struct.pack_into("I", buffer, 0, version and size | version << 24)
        return None if self.ask_if_known(function, buffer) is None else struct.unpack(layout, buffer)

    def field(self, field_id: int) -> int:
        """Gives one of NVML's unsigned field values."""
        field = self.ask("nvmlDeviceGetFieldValues", [field_id])[0]
        if status := field.nvmlReturn:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED if status in _TOO_OLD else status)
        return int(field.value.uiVal)

    def lasting(self, read_flags: Callable[[], int]) -> int:
        """Gives the flags that stay set for a while. All the GPUs of a poll share one wait."""
        flags = read_flags()
        if flags and not _flagged_since:
            _flagged_since.append(time.monotonic())
        while flags:
            time.sleep(0.05)
            flags &= read_flags()
            if time.monotonic() > _flagged_since[0] + PERSISTS:
                break
        return flags

    def log_mark(self) -> kernel_log.Mark | Unread:
        return kernel_log.mark()

    def kernel_events(self) -> tuple[str, ...] | Unread:
        """Leaves out what a reset has since cured."""
        if not (events := kernel_log.events(self._address)) or isinstance(events, Unread):
            return events
        from ci_gpu.state import resets

        return kernel_log.events(self._address, after=resets.last(self._address).logged)

    def has_mps(self) -> bool:
        return bool(list_or_empty(os.environ.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps"))

    def has_switches(self) -> bool:
        return bool(list_or_empty("/proc/driver/nvidia-nvswitch/devices"))

    def switch_events(self) -> tuple[str, ...] | Unread:
        return kernel_log.recent(kernel_log.SWITCH)


def _unread(error: Any) -> Unread:
    if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
        return NO_PERMISSION
    if error.value in (*UNAVAILABLE, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH):
        return NOT_SUPPORTED
    return Unread(fault_of(error).cause, fault_of(error))
