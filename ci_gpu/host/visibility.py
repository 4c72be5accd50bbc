"""Finds out how many of the host's processes are visible to us."""

import os

from ci_gpu.model.process import Visibility
from ci_gpu.util.files import read_or_empty

HOST_NAMESPACE = "pid:[4026531836]"  # PROC_PID_INIT_INO, the same on every kernel


def visibility() -> Visibility:
    """Says whether all the host's processes are visible, or all of a container's, or neither."""
    init = read_or_empty("/proc/1/comm")  # with hidepid, PID 1 is hidden like any other user's process
    # A sandboxed machine boots in a PID namespace of its own; systemd leaves a note when it finds a container.
    booted = init == "systemd" and not os.path.exists("/run/systemd/container")
    host = booted or os.readlink("/proc/self/ns/pid") == HOST_NAMESPACE
    return Visibility(complete=host and bool(init), contained=not host and bool(init))
