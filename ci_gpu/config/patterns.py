"""Matches --protect and --leftover against a process or a container."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache

from ci_gpu.model.process import Container, Process


def matcher(patterns: Sequence[str]) -> Callable[[Process | Container], bool]:
    """A process matches by its command line, and a container by its name or image."""
    compiled = [re.compile(pattern) for pattern in patterns]

    @cache  # forks and workers are alike by the hundred
    def fits(text: str) -> bool:
        return any(pattern.search(text) for pattern in compiled)

    def matches(subject: Process | Container) -> bool:
        if isinstance(subject, Container):
            return bool(subject.engine) and (fits(subject.name) or fits(subject.image))
        return fits(" ".join(subject.argv) or subject.name)

    return matches
