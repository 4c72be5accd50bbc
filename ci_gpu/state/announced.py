"""Remembers which faults the webhook has been told of, so that it hears once of each and not from every job."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from ci_gpu.util.files import read_bytes, replace_file

FORMAT = 1


class Announced:
    """This holds the faults that one webhook has been told of, as they are stored on this host."""

    def __init__(self, webhook: str, host: str, environ: Mapping[str, str]) -> None:
        home = environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        # A container job has a new home and host name every time, but the same tool cache.
        cache = environ.get("RUNNER_TOOL_CACHE")
        digest = hashlib.sha256(webhook.encode()).hexdigest()[:16]
        self._paths = [f"{home}/gpu-hygiene/announced-{digest}-{host}.json"]
        self._paths += [f"{cache}/gpu-hygiene-announced-{digest}-{os.geteuid()}.json"] if cache else []
        self.faults: dict[str, str] = {}  # GPU id, or "" for the host: reason
        for path in self._paths:
            with suppress(OSError, ValueError, KeyError, TypeError):
                self.faults.update(json.loads(read_bytes(path))["faults"])

    def update(self, faults: Mapping[str, str], recovered: Collection[str]) -> bool:
        """Adds `faults` and forgets the `recovered` GPUs. Gives False if that could be stored nowhere."""
        faults = {gpu: reason for gpu, reason in {**self.faults, **faults}.items() if gpu not in recovered}
        stored = faults == self.faults
        for path in () if stored else self._paths:
            with suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                replace_file(path, json.dumps({"format": FORMAT, "faults": faults}).encode())
                stored = True
        return stored
