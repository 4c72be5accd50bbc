"""Has the MPS control daemon end a client's GPU work. A signal in mid-kernel could hang the other clients."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection

from ci_gpu.util import programs

CONTROL = "nvidia-cuda-mps-control"
PIPES = "CUDA_MPS_PIPE_DIRECTORY"
TIMEOUT = 5.0  # seconds, for all of it


class _FailedError(Exception):
    """The control daemon did not carry out a command."""


def terminate(pids: Collection[int], pipes: str) -> str:
    """Ends the GPU work of those `pids` that are clients of the daemon at `pipes`.

    Gives what went wrong, if anything.
    """
    deadline = time.monotonic() + TIMEOUT
    env = {name: value for name, value in {**os.environ, PIPES: pipes}.items() if value}

    def ask(order: str) -> list[int]:
        result = programs.run([programs.find(CONTROL) or CONTROL], deadline - time.monotonic(), env, f"{order}\n")
        if result.complaint:
            raise _FailedError(f"`{order}` failed: {result.complaint}")
        return [int(number) for number in re.findall(r"(?m)^\s*(\d+)\s*$", result.out)]

    try:
        for server in ask("get_server_list"):
            for client in ask(f"get_client_list {server}"):
                if client in pids and any(codes := ask(f"terminate_client {server} {client}")):
                    raise _FailedError(f"`terminate_client` answered with CUDA error {codes[0]}")
    except _FailedError as error:
        return str(error)
    return ""
