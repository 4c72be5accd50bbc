"""Folders that are built once and then shared by a runner's jobs, which may race or be killed at any point."""

from __future__ import annotations

import os
from collections.abc import Callable

_INVENTORY = ".inventory"


def provide(name: str, build: Callable[[str], object]) -> str:
    """Gives the intact folder of this name. If there is none, `build` is given a path to create it at.

    Where the tool cache cannot be written, the folder lasts for this job only. Raises OSError if that fails too.
    """
    failure = OSError("neither RUNNER_TOOL_CACHE nor RUNNER_TEMP is set")
    for root in filter(None, map(os.environ.get, ("RUNNER_TOOL_CACHE", "RUNNER_TEMP"))):
        try:
            folder = os.path.join(_private_folder(root), name)
            if not _is_intact(folder):
                _publish(folder, build)
            return folder
        except OSError as error:
            failure = error
    raise failure


def files(folder: str) -> list[str]:
    """Gives the relative paths of all files but bytecode, which comes and goes."""
    found = []
    for parent, children, names in os.walk(folder):
        children[:] = [child for child in children if child != "__pycache__"]
        found += [os.path.join(parent, name)[len(folder) + 1 :] for name in names if name != _INVENTORY]
    return sorted(found)


def _private_folder(root: str) -> str:
    """Gives this user's own folder under `root`, and makes it if it is missing."""
    # Container jobs share the tool cache as root, and nobody should run code that another user can change.
    folder = os.path.join(root, f"gpu-hygiene-{os.geteuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder


def _inventory(folder: str) -> bytes:
    """Lists the folder's files with their sizes."""
    # Sizes expose the empty files that a hard reset leaves.
    return os.fsencode("".join(f"{os.path.getsize(f'{folder}/{name}')} {name}\n" for name in files(folder)))


def _is_intact(folder: str) -> bool:
    """Says whether the folder still has the files that it was built with."""
    try:
        with open(os.path.join(folder, _INVENTORY), "rb") as recorded:
            return recorded.read() == _inventory(folder)
    except OSError:
        return False


def _publish(folder: str, build: Callable[[str], object]) -> None:
    """Builds aside and renames, so that no job sees half a folder or waits for a lock."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="partial-", dir=os.path.dirname(folder)) as scratch:
        built = os.path.join(scratch, "new")
        build(built)
        with open(os.path.join(built, _INVENTORY), "wb") as record:
            record.write(_inventory(built))
        try:
            os.rename(built, folder)
        except OSError:
            # Either another job won the race, or a damaged folder is in the way.
            if not _is_intact(folder):
                os.rename(folder, os.path.join(scratch, "damaged"))
                os.rename(built, folder)
