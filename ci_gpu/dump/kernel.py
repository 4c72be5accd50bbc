"""Reads what /proc says of a process's threads and its rank."""

from __future__ import annotations

import os
import re

from ci_gpu.dump.records import Rank, Thread
from ci_gpu.host import proc
from ci_gpu.model.process import Process
from ci_gpu.util.files import list_or_empty, read_bytes, read_or_empty

# The innermost launcher's comes first, since torchrun under srun has Slurm's too.
RANK_VARIABLES = ("RANK", "PROCESS_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
WORLD_VARIABLES = ("WORLD_SIZE", "MASTER_PORT", "PMIX_NAMESPACE", "SLURM_STEP_ID")
# vLLM and SGLang write this title over a worker's variables.
_TITLE = r"\w+::[A-Za-z]+_TP(\d{1,7})(?:_EP\d+)?"


def threads(process: Process) -> tuple[Thread, ...]:
    """Gives each thread's state and wait channel. These files answer even if the process is wedged."""
    found = []
    tasks = map(int, list_or_empty(f"/proc/{process.pid}/task"))
    for task in sorted(tasks, key=lambda each: (each != (process.task or process.pid), each)):
        folder = f"/proc/{process.pid}/task/{task}"
        if state := re.search(r"\nState:\t(\w)", read_or_empty(f"{folder}/status")):
            found.append(Thread(task, read_or_empty(f"{folder}/comm"), state[1], proc.wait_channel(folder)))
    return tuple(found)


def with_kernel_stack(process: Process, thread: Thread) -> Thread:
    """Only root may read it. The addresses are dropped, since they would give away the kernel's layout."""
    stack = read_or_empty(f"/proc/{process.pid}/task/{thread.id}/stack")
    return thread._replace(kernel_stack=tuple(re.findall(r"(?m)^\[<\w+>\] (\w[\w.]*\+.*)$", stack)))


def rank(process: Process) -> Rank | None:
    """Gives the rank that it was started with. This may block."""
    entries = read_or_empty(f"{proc.folder_of(process)}/environ").split("\0")
    env = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    for name in RANK_VARIABLES:
        if re.fullmatch("[0-9]{1,7}", env.get(name, "")):
            return Rank(int(env[name]), (name, *(env.get(each, "") for each in WORLD_VARIABLES)))
    title = re.fullmatch(_TITLE, process.argv[0].strip()) if process.argv else None
    return Rank(int(title[1]), ("title", str(process.ppid))) if title else None


def is_python(process: Process) -> bool:
    """Says whether it runs Python, under whatever title. This may block, or raise OSError."""
    folder = proc.folder_of(process)
    program = os.path.basename(os.readlink(f"{folder}/exe"))
    return "python" in program or b"/libpython" in read_bytes(f"{folder}/maps")
