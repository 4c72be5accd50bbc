"""Reads what a GitHub runner keeps about itself in its folder."""

from __future__ import annotations

import json
import os
from typing import Any

from ci_gpu.files import read_bytes
from ci_gpu.model import Process, Registration


def read_runner_file(root: str) -> dict[str, Any]:
    """The `.runner` file, with keys in lower case: just-in-time runners capitalise them."""
    facts = json.loads(read_bytes(f"{root}/.runner").decode("utf-8-sig"))
    if not isinstance(facts, dict):
        raise ValueError("not a JSON object")
    return {key.lower(): value for key, value in facts.items()}


def registration(agent: Process) -> Registration | None:
    """Of the runner that this Listener or Worker belongs to. May block."""
    try:
        program = os.readlink(f"/proc/{agent.pid}/exe")
        prefix = f"/proc/{agent.pid}/root"  # its files, even in a container
    except OSError:
        program, prefix = agent.argv[0] if agent.argv else "", ""
    if not os.path.isabs(program):
        return None
    root = os.path.dirname(os.path.dirname(program))
    try:
        # Another user's container has its own files under these paths.
        facts = read_runner_file(prefix + root) if prefix or not agent.container else {}
    except (OSError, ValueError):
        facts = {}
    work = os.path.normpath(os.path.join(root, str(facts.get("workfolder") or "_work")))
    return Registration(root, str(facts.get("agentname") or ""), (work, os.path.realpath(work)))
