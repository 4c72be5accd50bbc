"""Matches --protect and --leftover against a process."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache

from ci_gpu.model import Process


def matcher(patterns: Sequence[str]) -> Callable[[Process], bool]:
    compiled = [re.compile(pattern) for pattern in patterns]

    @cache  # forks and workers are alike by the hundred
    def fits(text: str) -> bool:
        return any(pattern.search(text) for pattern in compiled)

    def matches(process: Process) -> bool:
        if process.box:
            return fits(process.box.name) or fits(process.box.image)
        return fits(" ".join(process.argv) or process.name)

    return matches
