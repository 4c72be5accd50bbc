"""Takes the readings that AMD's health checks judge, from a card's PCI folder."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Collection
from typing import Any

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Unread
from ci_gpu.util.files import read_or_empty, read_text
from ci_gpu.vendors import kernel_log

_UNSUPPORTED = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODATA)


def read(folder: str, address: str, skip: Collection[str]) -> dict[str, Any]:
    readings = {name: _take(reader, folder) for name, reader in READERS.items() if name not in skip}
    return readings if "kernel-log" in skip else {**readings, "kernel-log": kernel_log.events(address)}


def _take(reader: Callable[[str], Any], folder: str) -> Any:
    try:
        found = reader(folder)
    except PermissionError:
        return Unread("no permission")
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) not in _UNSUPPORTED:
            cause = f"sysfs answers with an error ({error})"
            return Unread(
                cause, Fault(cause, "Look in the kernel log for the cause, then reboot the host.", Reason.DRIVER)
            )
        found = None
    return Unread("not supported") if found is None else found


def _each(folder: str, pattern: str) -> dict[str, str]:
    """The files whose names fit, less those that this card does not support."""
    found = {}
    for name in sorted(os.listdir(folder)):
        if match := re.fullmatch(pattern, name):
            try:
                found[match[1]] = read_text(f"{folder}/{name}")
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
    return found


def _ras(folder: str) -> dict[str, dict[str, int]] | None:
    """By block. A block that keeps no counts answers with a line of prose."""
    texts = _each(f"{folder}/ras", r"(.+)_err_count")
    blocks = {block: {kind: int(n) for kind, n in re.findall(r"(?m)^(\w+): (\d+)$", t)} for block, t in texts.items()}
    return {block: counts for block, counts in blocks.items() if "ue" in counts} or None


def _temperatures(folder: str) -> list[tuple[str, int, int]] | None:
    found = []
    for chip in os.listdir(f"{folder}/hwmon"):
        sensors = f"{folder}/hwmon/{chip}"
        for sensor, value in _each(sensors, r"(temp\d+)_input").items():
            if (limit := int(read_or_empty(f"{sensors}/{sensor}_crit") or 0) // 1000) > 0:
                found.append((read_or_empty(f"{sensors}/{sensor}_label") or sensor, int(value) // 1000, limit))
    return found or None


def _watts(folder: str) -> int | None:
    chips = (_each(f"{folder}/hwmon/{chip}", r"power1_(average|input)") for chip in os.listdir(f"{folder}/hwmon"))
    return max((int(value) // 10**6 for chip in chips for value in chip.values()), default=None)


READERS: dict[str, Callable[[str], Any]] = {
    "ras": _ras,
    "bad-pages": lambda folder: "".join(re.findall(r"(?m): *([RPF])$", read_text(f"{folder}/ras/gpu_vram_bad_pages"))),
    "temperature": _temperatures,
    "power": _watts,  # no check; for the burn's report
}
