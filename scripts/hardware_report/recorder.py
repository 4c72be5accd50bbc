"""Takes the tool's own inventory, and records each question that it puts to NVML, sysfs and /proc/driver.

No call or file is listed here, so one that the tool gains later is recorded too. Each answer is written at once as a
line of JSON, [section, key, value], so that a hang loses nothing. A later line replaces one with the same key.
Usage: recorder.py FILE
"""

from __future__ import annotations

import ctypes
import glob
import itertools
import json
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pynvml

from ci_gpu.host.visibility import visibility
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.report.formats.json_file import plain
from ci_gpu.util import files
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.nvidia.links import FABRIC_MANAGER
from ci_gpu.vendors.survey import survey

Note = Callable[[str, object, object], None]
FOLDERS = ("/sys/", "/proc/driver/", "/dev/")
# The tool does not read all of these, but they say how the kernel module is set up.
MODULE_FILES = ("/proc/driver/nvidia/version", "/proc/driver/nvidia/params", "/proc/driver/nvidia/gpus/*/power")


class NvmlRecorder:
    """Stands between pynvml and the library. An argument is a `value`, a `handle`, or a buffer's `in` and `out`."""

    def __init__(self, note: Note) -> None:
        self._note, self._numbers = note, itertools.count()
        self._handles: dict[int | None, int] = {}  # They are addresses, so they get numbers instead.
        self.find = pynvml._nvmlGetFunctionPointer
        pynvml._nvmlGetFunctionPointer = self._function

    def _function(self, name: str) -> Any:
        try:
            function = self.find(name)
        except pynvml.NVMLError as error:
            self._note("nvml", name, {"function": name, "missing": error.value})
            raise
        return function if name == "nvmlErrorString" else partial(self._call, name, function)

    def _call(self, name: str, function: Any, *arguments: Any) -> int:
        number, described = next(self._numbers), [self._before(each) for each in arguments]
        call = {"function": name, "arguments": described, "status": None}  # It stays None if the call hangs.
        self._note("nvml", number, call)
        started = time.monotonic()
        status: int = function(*arguments)
        seconds = round(time.monotonic() - started, 6)
        for argument, description in zip(arguments, described):
            if "in" in description:
                target = _target(argument)
                is_handle = isinstance(target, pynvml.c_nvmlDevice_t)
                description.update({"new_handle": self._handle(target)} if is_handle else {"out": _hex(target)})
        self._note("nvml", number, {**call, "status": status, "seconds": seconds})
        return status

    def _handle(self, handle: Any) -> int:
        address = ctypes.cast(handle, ctypes.c_void_p).value
        return self._handles.setdefault(address, len(self._handles) + 1) if address else 0

    def _before(self, argument: Any) -> dict[str, Any]:
        if isinstance(argument, pynvml.c_nvmlDevice_t):
            return {"handle": self._handle(argument)}
        if argument is None or isinstance(argument, int):
            return {"value": argument or 0}
        if isinstance(argument, ctypes._SimpleCData):
            return {"value": argument.value} if isinstance(argument.value, int) else {}
        if isinstance(argument, bytes):
            return {"text": argument.decode(errors="replace")}
        return {"size": ctypes.sizeof(_target(argument)), "in": _hex(_target(argument))}


def _target(argument: Any) -> Any:
    """Gives what an argument points to."""
    return argument.contents if isinstance(argument, ctypes._Pointer) else getattr(argument, "_obj", argument)


def _hex(buffer: Any) -> str:
    """Leaves out the zeros at the end, which are most of a buffer."""
    return bytes(buffer).rstrip(b"\0").hex()


def record_files(note: Note) -> None:
    """From now on, notes what is learned about each path in `FOLDERS`."""
    known: dict[str, dict[str, object]] = {}

    def watch(module: Any, name: str, fact: str, describe: Callable[[Any], object], notes_errors: bool) -> None:
        original = getattr(module, name)

        def learn(path: Any, **facts: object) -> None:
            if isinstance(path, str) and path.startswith(FOLDERS):
                known.setdefault(path, {}).update(facts)
                note("files", path, known[path])

        def watched(path: Any = ".", *arguments: Any, **keywords: Any) -> Any:
            try:
                answer = original(path, *arguments, **keywords)
            except OSError as error:
                if notes_errors:
                    learn(path, errno=error.errno)
                raise
            learn(path, **{fact: describe(answer)})
            return answer

        setattr(module, name, watched)

    watch(files, "read_bytes", "text", lambda data: data.decode(errors="replace"), True)
    watch(os, "listdir", "names", sorted, False)
    watch(os, "stat", "is_folder", lambda status: stat.S_ISDIR(status.st_mode), False)
    watch(os, "readlink", "link", str, False)
    watch(os, "access", "may_open", bool, False)


def _described(gpu: Gpu) -> dict[str, object]:
    return {**plain(gpu), "readings": {name: repr(reading) for name, reading in gpu.readings.items()}}


def _record_kernel_log(note: Note) -> None:
    """Keeps only the codes, since the rest of a line may name somebody's process."""
    if isinstance(kernel_log.recent(kernel_log.SWITCH), Unread):
        try:
            os.close(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            note("kernel_log", "errno", error.errno)
    else:
        places = dict.fromkeys(place for _, place, _ in kernel_log._log().events)
        note("kernel_log", "events", {place: kernel_log.recent(place) for place in places})


def _note_serial_numbers(note: Note) -> None:
    """The tool never asks for them, but a test's output may show them, so the scrubber must know them."""
    for path in glob.glob("/sys/bus/pci/drivers/amdgpu/*/serial_number"):
        note("private", "serial", files.read_or_empty(path))
    with suppress(pynvml.NVMLError):
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                note("private", "serial", pynvml.nvmlDeviceGetSerial(pynvml.nvmlDeviceGetHandleByIndex(index)))


def main(path: str) -> None:
    with open(path, "w", buffering=1) as out:

        def note(section: str, key: object, value: object) -> None:
            out.write(json.dumps([section, key, value]) + "\n")

        names = map(files.read_or_empty, glob.glob("/proc/[0-9]*/comm"))
        note("host", "has_fabric_manager", FABRIC_MANAGER in names)
        note("host", "visibility", plain(visibility()))
        _record_kernel_log(note)
        module_files = [each for pattern in MODULE_FILES for each in glob.glob(pattern) if os.path.isfile(each)]
        read_bytes, nvml = files.read_bytes, NvmlRecorder(note)
        record_files(note)
        *_, inventory = survey(())
        note("inventory", "gpus", [_described(gpu) for gpu in inventory.gpus])
        note("inventory", "fault", plain(inventory.fault))
        for each in module_files:
            files.read_or_empty(each)
        files.read_bytes, pynvml._nvmlGetFunctionPointer = read_bytes, nvml.find
        _note_serial_numbers(note)


if __name__ == "__main__":
    main(sys.argv[1])
