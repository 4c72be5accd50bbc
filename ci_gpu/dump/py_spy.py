"""Asks py-spy for a process's Python stacks. Only frames are taken from its answer, and nothing from its errors."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from typing import Any

from ci_gpu.dump.records import Detail, Frame, Missing, PythonThread
from ci_gpu.util import programs

ATTEMPTS = 3  # A process that is running can change its stack under py-spy.
DEEPEST = 200  # frames
HIDDEN = "hidden"
PUBLIC_PACKAGES = (
    *("torch", "triton", "jax", "tensorflow", "cupy", "numpy", "mpi4py", "deepspeed", "accelerate", "transformers"),
    *("vllm", "sglang", "ray", "zmq", "_pytest", "pluggy", "xdist", "execnet"),
)
_PUBLIC_FILE = (
    rf".*/(?:site|dist)-packages/((?:{'|'.join(PUBLIC_PACKAGES)})/.+)"
    r"|(?!.*-packages/).*/lib(?:64)?/python3\.\d+t?/(.+)"  # the standard library
    r"|(<frozen [\w.]+>)"
)


def find() -> str | None:
    """Prefers the one that was installed with us. Root does not look on PATH, where a job may have put anything."""
    trusted = shutil.which("py-spy", path=f"{os.path.dirname(sys.executable)}:{programs.SYSTEM_PATH}")
    return trusted if trusted or os.geteuid() == 0 else programs.find("py-spy")


def stacks(program: str, pid: int, detail: Detail) -> tuple[PythonThread, ...] | Missing:
    """Gives the threads, the main one first. There is no timeout: the caller kills its whole process group."""
    # Without --nonblocking py-spy would stop the process, and wait for ever for one in state D.
    argv = [program, "dump", "--nonblocking", "--json", "--pid", str(pid)]
    for _ in range(ATTEMPTS):
        try:
            done = subprocess.run(argv, capture_output=True, env={"PATH": programs.SYSTEM_PATH})
            if re.search(rb"(?i)permission denied|not permitted", done.stderr):
                return Missing.DENIED
            # It lists the newest thread first, and has names only if the program has imported `threading`.
            listed = sorted(json.loads(done.stdout), key=lambda each: each["thread_name"] == "MainThread")
            if found := tuple(_thread(each, detail) for each in reversed(listed)):
                return found
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            continue
    return Missing.FAILED


def _thread(thread: Any, detail: Detail) -> PythonThread:
    frames = tuple(_frame(each, detail) for each in thread["frames"][:DEEPEST])
    return PythonThread(int(thread["os_thread_id"] or 0) or None, bool(thread["owns_gil"]), frames)


def _frame(frame: Any, detail: Detail) -> Frame:
    """A path names the checkout that it is in, and a repository's packages and functions are often named after it."""
    function, path, line = str(frame["name"]), str(frame["filename"]), int(frame["line"])
    if detail is Detail.FULL:
        return Frame(function, path, line)
    if public := re.fullmatch(_PUBLIC_FILE, os.path.normpath(path)):
        return Frame(function, next(filter(None, public.groups())), line)
    if detail is Detail.PUBLIC:
        return Frame(HIDDEN, HIDDEN, line)
    short = str(frame["short_filename"] or path)  # from the top of its package
    return Frame(function, os.path.basename(short) if os.path.isabs(short) else short, line)
