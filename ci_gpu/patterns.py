"""Matches --protect and --leftover against a process."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ci_gpu.model import Process


def matcher(patterns: Sequence[str]) -> Callable[[Process], bool]:
    compiled = [re.compile(pattern) for pattern in patterns]

    def matches(process: Process) -> bool:
        texts = (process.box.name, process.box.image) if process.box else (" ".join(process.argv) or process.name,)
        return any(pattern.search(text) for pattern in compiled for text in texts)

    return matches
