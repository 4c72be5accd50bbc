"""Reads a card's files in sysfs for the health checks. Only the driver's worker process imports this."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Callable
from typing import TypeVar

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Unread
from ci_gpu.util.files import read_or_empty, read_text
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.checks import NO_PERMISSION, NOT_SUPPORTED

T = TypeVar("T")

_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODATA)
_REFUSED = (errno.EPERM, errno.EBUSY)  # by a card that sleeps or is in a reset; a file's mode gives EACCES
_ACTIVITY = "gpu_busy_percent"  # While this answers, the card is awake and in no reset.

RESET_TIMEOUT, RESET_PAUSE = 10.0, 0.1  # seconds
REMEDY = "Look in the kernel log for the cause, then reboot the host."
STUCK = Fault("it is stuck in a reset: it is awake, but the driver refuses to read it", REMEDY, Reason.HARDWARE)
CANNOT_WAKE = Fault("the driver failed to put it to sleep or to wake it", REMEDY, Reason.HARDWARE)
ASLEEP, IN_RESET = Unread("the card is asleep"), Unread("the card is in a reset", STUCK)


class Card:
    """It reads the files of one card. Paths are relative to the card's PCI folder."""

    # Linked cards are reset together, so one wait serves all cards, and all later GPU polls.
    _reset_deadline = 0.0

    def __init__(self, address: str, root: str = "") -> None:
        self._address, self._folder = address, f"{root}/sys/bus/pci/devices/{address}"

    def fault(self) -> Fault | None:
        """Says what keeps the card from doing any work, whichever checks are turned off."""
        if self._power_state() == "error":
            return CANNOT_WAKE
        return STUCK if self.take(lambda card: card.text(_ACTIVITY)) is IN_RESET else None

    def take(self, read: Callable[[Card], T]) -> T | Unread:
        """Gives a reading, or why there is none. A reset, or a change of power state, is given time to end."""
        reading = self._attempt(read)
        if reading is IN_RESET:
            Card._reset_deadline = Card._reset_deadline or time.monotonic() + RESET_TIMEOUT
            while (reading := self._attempt(read)) is IN_RESET and time.monotonic() < Card._reset_deadline:
                time.sleep(RESET_PAUSE)
            if reading is not IN_RESET:
                Card._reset_deadline = 0.0
        return reading

    def _attempt(self, read: Callable[[Card], T]) -> T | Unread:
        try:
            return read(self)
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            if number in _REFUSED and self._refuses_everything():
                return ASLEEP if self._power_state() == "suspended" else IN_RESET
            if number in (errno.EACCES, *_REFUSED):
                return NO_PERMISSION
            if number in _UNSUPPORTED:
                return NOT_SUPPORTED
            cause = f"sysfs answers with an error ({error})"
            return Unread(cause, Fault(cause, REMEDY, Reason.DRIVER))

    def _refuses_everything(self) -> bool:
        """A virtual function or a sandbox may lack this file, which proves nothing."""
        try:
            self.text(_ACTIVITY)
        except OSError as error:
            return error.errno in _REFUSED
        return False

    def _power_state(self) -> str:
        return self.text_or_empty("power/runtime_status")

    def text(self, path: str) -> str:
        """Gives a file's text. An error ends the reading."""
        return read_text(f"{self._folder}/{path}")

    def text_or_empty(self, path: str) -> str:
        return read_or_empty(f"{self._folder}/{path}")

    def texts(self, folder: str, pattern: str) -> dict[str, str]:
        """Gives the text of each supported file whose name fits the pattern, by the pattern's first group."""
        found = {}
        for name in sorted(os.listdir(f"{self._folder}/{folder}")):
            if match := re.fullmatch(pattern, name):
                try:
                    found[match[1]] = self.text(f"{folder}/{name}")
                except OSError as error:
                    if error.errno not in _UNSUPPORTED:
                        raise
        return found

    def sensor_folders(self) -> list[str]:
        return [f"hwmon/{chip}" for chip in os.listdir(f"{self._folder}/hwmon")]

    def log_mark(self) -> kernel_log.Mark | Unread:
        return kernel_log.mark()

    def kernel_events(self) -> tuple[str, ...] | Unread:
        return kernel_log.events(self._address)
