"""Reads what a GitHub runner or an Azure agent keeps about itself in its folder."""

from __future__ import annotations

import json
import os
from typing import Any

from ci_gpu.model.process import Process, Registration
from ci_gpu.util.files import read_bytes


def read_runner_file(root: str, name: str = ".runner") -> tuple[str, dict[str, Any]]:
    """Gives the file's text, and its facts with keys in lower case: just-in-time runners capitalise them."""
    text = read_bytes(f"{root}/{name}").decode("utf-8-sig")
    facts = json.loads(text)
    if not isinstance(facts, dict):
        raise ValueError("not a JSON object")
    return text, {key.lower(): value for key, value in facts.items()}


def registration(agent: Process, file_name: str) -> Registration | None:
    """Reads the registration of the runner that this Listener or Worker belongs to. This may block."""
    try:
        program = os.readlink(f"/proc/{agent.pid}/exe")
        prefix = f"/proc/{agent.pid}/root"  # its files, even in a container
    except OSError:
        program, prefix = agent.argv[0] if agent.argv else "", ""
    if not os.path.isabs(program):
        return None
    root = os.path.dirname(os.path.dirname(program))
    if prefix or not agent.container_id:  # another user's container has its own files under these paths
        try:
            text, facts = read_runner_file(prefix + root, file_name)
            work = _work(root, str(facts.get("workfolder") or "_work"))
            return Registration(root, str(facts.get("agentname") or ""), work, text, f"{prefix}{root}/_diag")
        except (OSError, ValueError):
            pass
    return Registration(root, "", _work(root, "_work"))


def _work(root: str, folder: str) -> tuple[str, str]:
    """Gives the work folder's path, both as it is written and with its links resolved."""
    path = os.path.normpath(os.path.join(root, folder))
    return path, os.path.realpath(path)
