"""Puts the GPUs of a file from scripts/hardware-report on a node: the driver's answers, its files and its log.

    report = replay(node, "hardware-report.json")
    step = node.runner().job().tool("preflight --probe off", env=report["masks"])

Processes are not in the file, so a GPU that was in use has its memory and its driver PIDs, but no holder.
CUDA and HIP are not replayed. A file comes from a stranger, so it reaches C only as numbers and checked names.
"""

from __future__ import annotations

import errno
import json
import os
import re
import subprocess
import time
from pathlib import Path

from scripts.hardware_report import FORMAT_VERSION
from scripts.hardware_report.recorder import FOLDERS

from . import fuse
from .build import LIBRARY
from .nvidia import NOT_SUPPORTED

MOST_ARGUMENTS, LARGEST_BUFFER = 8, 1 << 20
PRELUDE = """
int memcmp(const void *, const void *, unsigned long), pause(void);
void *memcpy(void *, const void *, unsigned long);
const char *nvmlErrorString(int status) { return "Simulated error"; }
"""


def replay(node, path) -> dict:
    """Returns the file's content."""
    report = json.loads(Path(path).read_bytes())
    if (version := report.get("format_version")) != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and only {FORMAT_VERSION} can be replayed")
    raw = report["raw"]
    if "host" not in raw:
        raise ValueError(f"{path} has no raw answers: {report['parts']['raw-answers']['reason']}")
    _lay_out(node, raw.get("files", {}))
    _fill_kernel_log(node, raw.get("kernel_log", {}))
    if calls := [call for call in raw["nvml"] if "missing" not in call]:
        _build_library(node, calls)
    # The node sees all its processes, so a fabric manager that may have been out of sight must be running on it.
    if raw["host"]["has_fabric_manager"] or not raw["host"]["visibility"]["complete"]:
        node.service("nv-fabricmanager")
    if raw["host"]["visibility"]["contained"]:
        node.files.write("/run/systemd/container", "replay\n")
    return report


def _checked(node, path: str) -> str:
    """The node's /dev has links that lead out of it."""
    inside = node.files(path).resolve().is_relative_to(node.files.root.resolve())
    if not (path.startswith(FOLDERS) and os.path.normpath(path) == path and inside):
        raise ValueError(f"{path!r} is no path of a driver")
    return path


def _lay_out(node, recorded: dict) -> None:
    """Files go where the tool looked for them, so most of sysfs's links become folders."""
    files = node.files
    for path, facts in recorded.items():
        _checked(node, path)
        if "text" in facts:
            files.write(path, facts["text"])
        elif "link" in facts:
            files.link(path, f"/sys/bus/pci/drivers/{os.path.basename(facts['link'])}")
        elif "names" in facts or facts.get("is_folder"):
            files.folder(path)
        elif facts.get("errno", errno.ENOENT) != errno.ENOENT:
            files.write(path, "")
            fuse.failing(node, path, int(facts["errno"]))
        elif "is_folder" in facts and path.startswith("/dev/"):
            files.device(path)
            files(path).chmod(0o666 if facts.get("may_open", True) else 0o600)
        elif "is_folder" in facts:
            files.write(path, "")
    for path, facts in recorded.items():
        for entry in (_checked(node, f"{path}/{name}") for name in facts.get("names", ())):
            if entry not in recorded:
                files.folder(entry)


def _fill_kernel_log(node, log: dict) -> None:
    if "errno" in log:
        fuse.failing(node, "/dev/kmsg", int(log["errno"]))
        return
    lines = [_log_line(place, event) for place, events in log.get("events", {}).items() for event in events]
    now = int(time.monotonic() * 1e6)
    node.files.write("/dev/kmsg", "".join(f"3,{number},{now},-;{line}\n" for number, line in enumerate(lines)))


def _log_line(place: str, event: str) -> str:
    if place == "switch":
        return f"nvidia-nvswitch0: SXid (PCI:0000:00:00.0): {event}"
    return f"NVRM: Xid (PCI:{place}): {event}" if event.isdigit() else f"amdgpu {place}.0: amdgpu: {event}"


def _build_library(node, calls: list) -> None:
    """Compiles an NVML with just the recorded functions, since nvml.c knows only some. The last answer counts."""
    bodies: dict[str, list[str]] = {}
    for call in reversed(calls):
        if not re.fullmatch(r"nvml\w+", call["function"], re.ASCII):
            raise ValueError(f"{call['function']!r} is no function of NVML")
        bodies.setdefault(call["function"], []).append(_case(call))
    parameters = ", ".join(f"void *a{place}" for place in range(MOST_ARGUMENTS))
    source = PRELUDE + "".join(
        f"int {name}({parameters}) {{\n{''.join(cases)}return {NOT_SUPPORTED};\n}}\n" for name, cases in bodies.items()
    )
    built = node.files.root.parent / "replayed.so"
    command = ["cc", "-w", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", "-o", built, "-xc", "-"]
    subprocess.run(command, input=source.encode(), check=True)
    node.files.write(LIBRARY, built.read_bytes(), 0o755)


def _case(call: dict) -> str:
    """C that gives this call's answer, if the arguments are this call's."""
    conditions, effects = ["1"], []
    for place, argument in enumerate(call["arguments"]):
        name = f"a{place}"
        if "size" in argument:
            size = min(int(argument["size"]), LARGEST_BUFFER)
            conditions.append(f"{name} && !memcmp({name}, {_buffer(argument['in'], size)}, {size})")
            if "new_handle" in argument:
                effects.append(f"*(long *){name} = {int(argument['new_handle'])};")
            elif "out" in argument:
                effects.append(f"memcpy({name}, {_buffer(argument['out'], size)}, {size});")
        elif (number := argument.get("handle", argument.get("value"))) is not None:
            conditions.append(f"(unsigned)(long){name} == {int(number) & 0xFFFFFFFF}u")
    effects.append("for (;;) pause();" if call["status"] is None else f"return {int(call['status'])};")
    return f"if ({' && '.join(conditions)}) {{ {' '.join(effects)} }}\n"


def _buffer(digits: str, size: int) -> str:
    return f"(unsigned char[{size}]){{{','.join(map(str, bytes.fromhex(digits))) or 0}}}"
