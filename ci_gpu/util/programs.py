"""Runs another program, which can neither hang us nor keep the step's pipes open."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from ci_gpu.util import cancelling
from ci_gpu.util.tuples import NamedTuple

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"


class Result(NamedTuple):
    """This says how a program ended, and what it printed."""

    code: int | None  # None if it did not finish in time
    out: str = ""
    complaint: str = ""  # why it failed, in one line


def find(name: str) -> str | None:
    """Finds a program. The system's copy comes first, because a job may have put anything on its PATH."""
    return shutil.which(name, path=f"{SYSTEM_PATH}:{os.environ.get('PATH') or SYSTEM_PATH}")


def run(argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None, feed: str = "") -> Result:
    """Runs a program with `feed` as its input. At the timeout, or a cancellation, its process group is killed."""
    # Files, not pipes: a daemon that it starts would hold a pipe open.
    with ExitStack() as files:
        process = None
        try:
            out, err = files.enter_context(_nameless_file()), files.enter_context(_nameless_file())
            with cancelling.held():  # or it could be running before we have its PID
                process = subprocess.Popen(
                    argv, stdin=subprocess.PIPE, stdout=out, stderr=err, env=env, start_new_session=True
                )
            process.communicate(feed.encode(), timeout)
        except OSError as error:
            return Result(127, complaint=f"cannot run {os.path.basename(argv[0])}: {error.strerror}")
        except subprocess.TimeoutExpired:
            return Result(None, complaint=f"no answer in {timeout:.0f} s")
        finally:
            if process and process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        said, complained = (_text(file) for file in (out, err))
    last = complained.strip().splitlines()[-1:] or [f"exit status {process.returncode}"]
    return Result(process.returncode, said, last[0][:300] if process.returncode else "")


def _nameless_file() -> IO[bytes]:
    """Makes a file in memory, since a host may have no writable temporary folder, or a full one."""
    with suppress(AttributeError, OSError):  # some builds of Python lack it, and some sandboxes refuse it
        return open(os.memfd_create("gpu-hygiene"), "w+b")
    import tempfile

    with suppress(OSError):
        return tempfile.TemporaryFile(dir="/dev/shm")
    return tempfile.TemporaryFile()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def own_command(module: str, function: str, *flags: str) -> list[str]:
    """Gives a command that calls a function of this installation, under any variables and in any working folder."""
    installation = os.path.abspath(f"{__file__}/../../..")  # the folder that holds the package
    # Not the working folder, which `python -m` puts first, and which is the job's.
    others = (each for each in map(str, sys.path) if each not in ("", os.getcwd()))
    folders = [*dict.fromkeys([installation, *others])]
    code = f"import sys; sys.path[:] = {folders!r}; from {module} import {function}; {function}()"
    return [sys.executable, *flags, "-ISc", code]
