"""The user's own state folder. A run can do without anything in it, so a failure to read or write it costs nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from ci_gpu.host.clock import boot_id
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import read_bytes, replace_file

T = TypeVar("T")
TIMEOUT = 1.0  # seconds, for a home on a dead network mount
_dead_folders: set[str] = set()


def folder(environ: Mapping[str, str]) -> str:
    home = environ.get("XDG_STATE_HOME", "")
    return f"{home if os.path.isabs(home) else os.path.expanduser('~/.local/state')}/gpu-hygiene"


def guarded(place: str, action: Callable[[], T]) -> T | None:
    """Gives None if the action fails, or if the folder `place` does not answer."""
    if place not in _dead_folders and os.path.isabs(place):
        with suppress(OSError, ValueError, RecursionError):
            if not (answers := gather(lambda _: action(), [place], TIMEOUT)):
                _dead_folders.add(place)
            return answers.get(place)
    return None


class Note:
    """A small JSON file that holds for this host until it reboots."""

    def __init__(self, name: str, version: int, environ: Mapping[str, str]) -> None:
        self._folder, self._stamp = folder(environ), {"format": version, "boot": boot_id()}
        self._path = f"{self._folder}/{name}-{os.uname().nodename}.json"  # hosts may share a home

    def read(self) -> dict[str, Any]:
        """Gives nothing if it is missing, damaged, of another format, or from an earlier boot."""
        found = guarded(self._folder, self._read)
        is_good = isinstance(found, dict) and all(found.get(name) == value for name, value in self._stamp.items())
        return found["facts"] if found and is_good and isinstance(found.get("facts"), dict) else {}

    def write(self, facts: Mapping[str, object], afterwards: Callable[[], None] = lambda: None) -> None:
        def both() -> None:
            self._write(facts)
            afterwards()

        guarded(self._folder, both)

    def _read(self) -> Any:
        content = read_bytes(self._path)
        import json  # only once there is a file

        return json.loads(content)

    def _write(self, facts: Mapping[str, object]) -> None:
        import json

        for each in (self._folder, os.path.dirname(self._path)):
            os.makedirs(each, 0o700, exist_ok=True)
        replace_file(self._path, json.dumps({**self._stamp, "facts": facts}).encode(), 0o600, is_durable=False)
