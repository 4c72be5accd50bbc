"""Remembers what the webhook has been told of, so that it hears once of each fault and not from every job."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from ci_gpu.state import private
from ci_gpu.state.shared import take_lock
from ci_gpu.util.files import read_bytes, replace_file
from ci_gpu.util.tuples import NamedTuple

FORMAT = 1
LOCK_TIMEOUT = 3.0  # seconds; a message that comes twice is better than none


class _Stored(NamedTuple):
    changed: int
    faults: dict[str, str]
    failed_jobs: dict[str, list[str]]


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
        home = os.path.dirname(self._paths[0])
        lock = private.guarded(home, partial(_open_folder, home))
        try:
            with suppress(OSError):  # some network file systems have no locks
                if lock is not None:
                    take_lock(lock, LOCK_TIMEOUT)
            # The newest counts: a neighbour may have seen a recovery, and a disk may have filled up.
            found = (private.guarded(os.path.dirname(path), partial(_read, path)) for path in self._paths)
            if newest := max(filter(None, found), key=lambda each: each.changed, default=None):
                self.faults, self.failed_jobs = newest.faults, newest.failed_jobs
            yield
        finally:
            if lock is not None:
                os.close(lock)

    def update(self, faults: Mapping[str, str], failed_jobs: Mapping[str, list[str]]) -> bool:
        """Gives False if that could be stored nowhere."""
        if (faults, failed_jobs) == (self.faults, self.failed_jobs):
            return True
        content = json.dumps({"format": FORMAT, "faults": faults, "failed_jobs": failed_jobs}).encode()
        written = [private.guarded(os.path.dirname(path), partial(_write, path, content)) for path in self._paths]
        return any(written)


def _open_folder(path: str) -> int:
    os.makedirs(path, 0o700, exist_ok=True)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def _read(path: str) -> _Stored | None:
    with suppress(KeyError, TypeError, AttributeError):
        facts = json.loads(read_bytes(path))
        faults = {subject: str(reason) for subject, reason in facts["faults"].items()}
        rows = {
            each: [*map(str, jobs)] for each, jobs in facts.get("failed_jobs", {}).items() if isinstance(jobs, list)
        }
        return _Stored(os.stat(path).st_mtime_ns, faults, rows)
    return None


def _write(path: str, content: bytes) -> bool:
    replace_file(path, content, is_durable=False)  # a busy disk would take longer than `guarded` waits
    return True
