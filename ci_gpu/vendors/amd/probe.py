"""Reads a card's files in sysfs for the health checks. Only the driver's worker process imports this."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable
from typing import TypeVar

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Unread
from ci_gpu.util.files import read_or_empty, read_text
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.checks import NO_PERMISSION, NOT_SUPPORTED

T = TypeVar("T")

_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODATA)


class Probe:
    """A probe reads the files of one card. Paths are relative to the card's PCI folder."""

    def __init__(self, address: str, root: str = "") -> None:
        self._address, self._folder = address, f"{root}/sys/bus/pci/devices/{address}"

    def take(self, read: Callable[[Probe], T]) -> T | Unread:
        """Gives a reading, or why there is none."""
        try:
            return read(self)
        except PermissionError:
            return NO_PERMISSION
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in _UNSUPPORTED:
                return NOT_SUPPORTED
            cause = f"sysfs answers with an error ({error})"
            remedy = "Look in the kernel log for the cause, then reboot the host."
            return Unread(cause, Fault(cause, remedy, Reason.DRIVER))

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

    def kernel_events(self) -> tuple[str, ...] | Unread:
        return kernel_log.events(self._address)
