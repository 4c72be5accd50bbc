"""A program for real jobs to start, which the test then drives like any other process on the node."""

from __future__ import annotations

import functools
import os
import shlex
import socket

from .process import PATIENCE, Process

JOB_PATIENCE = 120  # seconds for a real job to get somewhere, on a loaded machine


class StandIn:
    """Its text is the path of a program that shows `command` in ps. That program must be started only once.

    In the foreground it keeps its job at that step until the test calls `process.exit()`.
    """

    def __init__(self, node, command: str = "sleep infinity") -> None:
        self.node, self.command = node, command
        inside = f"/sim/stand-ins/{next(node.numbers)}"
        self.path = f"{inside}/start"
        name, *arguments = shlex.split(command)
        start = shlex.join(["exec", "-a", name, node.program(name), *arguments])
        # A runner waits for whatever keeps the step's output open.
        node.files.write(self.path, f"#!/bin/bash\nPUPPET_SOCKET={inside}/socket {start} &>/dev/null\n", 0o755)
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.listener.settimeout(JOB_PATIENCE)
        folder = os.open(node.files(inside), os.O_PATH)  # a socket's path must be short
        self.listener.bind(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        node.files(f"{inside}/socket").chmod(0o666)
        self.listener.listen()

    def __str__(self) -> str:
        return self.path

    @functools.cached_property
    def process(self) -> Process:
        """Waits until the program has been started."""
        with self.listener:
            line, _ = self.listener.accept()
        line.settimeout(PATIENCE)
        process = Process(self.node, line, None)
        process.command = self.command
        return process
