"""Finds the runners' folders that `--runner-dir` names."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Sequence

from ci_gpu.report.formats.console import emit
from ci_gpu.util.errors import UsageError
from ci_gpu.util.sanitise import sanitise


def runner_folders(given: Sequence[str], from_pattern: bool) -> list[str]:
    """Skips the other files that a pattern such as r* matches. `from_pattern` says that a shell expanded one."""
    folders: list[str] = []
    for path in given or ["."]:
        matches = [path] if os.path.lexists(path) else sorted(glob.glob(path))
        may_skip = from_pattern or matches != [path]
        runners = [each for each in matches if is_a_runners(each)]
        if not (runners or (may_skip and matches)):
            raise _no_runner(path)
        emit(
            sys.stdout,
            [sanitise(f"Skipped {each}: it is no runner's folder.") for each in matches if each not in runners],
        )
        folders += runners
    if not folders:
        raise _no_runner(given[0])
    return list(dict.fromkeys(map(os.path.realpath, folders)))


def is_a_runners(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{name}") for name in (".runner", "config.sh", "run.sh"))


def _no_runner(path: str) -> UsageError:
    return UsageError(
        f"{os.path.abspath(path)} is not a runner's folder: give --runner-dir the one with config.sh in it"
    )
