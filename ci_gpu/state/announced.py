"""Remembers what the webhook has been told of, so that it hears once of each fault and not from every job."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ci_gpu.state import private
from ci_gpu.util.files import read_bytes, replace_file

FORMAT = 1


class Announced:
    """This holds the faults that one webhook has been told of, as they are stored on this host."""

    def __init__(self, webhook: str, host: str, environ: Mapping[str, str]) -> None:
        # A container job has a new home and host name every time, but the same tool cache.
        cache = environ.get("RUNNER_TOOL_CACHE")
        digest = hashlib.sha256(webhook.encode()).hexdigest()[:16]
        self._paths = [f"{private.folder(environ)}/announced-{digest}-{host}.json"]
        self._paths += [f"{cache}/gpu-hygiene-announced-{digest}-{os.geteuid()}.json"] if cache else []
        # Both are by subject: a GPU's id, a port, or "" for the host.
        self.faults: dict[str, str] = {}  # the reason
        self.failed_jobs: dict[str, list[str]] = {}  # in a row, with no lasting fault

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Reads the files, and keeps this user's other runs from them until the block ends."""
        lock = None
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._paths[0]), 0o700, exist_ok=True)
            lock = os.open(os.path.dirname(self._paths[0]), os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            self._read()
            yield
        finally:
            if lock is not None:
                os.close(lock)

    def _read(self) -> None:
        """The home's file is the last to be read and the only one to count: a neighbour may have seen a recovery."""
        for path in reversed(self._paths):
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
                facts = json.loads(read_bytes(path))
                self.faults = {subject: str(reason) for subject, reason in facts["faults"].items()}
                self.failed_jobs = {each: [*map(str, jobs)] for each, jobs in facts.get("failed_jobs", {}).items()}

    def update(self, faults: Mapping[str, str], failed_jobs: Mapping[str, list[str]]) -> bool:
        """Gives False if that could be stored nowhere."""
        stored = (faults, failed_jobs) == (self.faults, self.failed_jobs)
        for path in () if stored else self._paths:
            with suppress(OSError):
                replace_file(
                    path, json.dumps({"format": FORMAT, "faults": faults, "failed_jobs": failed_jobs}).encode()
                )
                stored = True
        return stored
