"""What a check finds: faults, their reasons, and the findings that a report is made of."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Word(str, Enum):
    """An enum that reports and Python callers can treat as its plain word."""

    def __str__(self) -> str:
        return str(self.value)


class Reason(Word):
    """Why a GPU is not fit. The mildest comes first."""

    NONE = ""
    BUSY = "busy"
    STRANDED = "stranded"
    DRIVER = "driver"
    HARDWARE = "hardware"

    @property
    def severity(self) -> int:
        return list(Reason).index(self)


def worst(reasons: Iterable[Reason]) -> Reason:
    """Gives the most severe of the reasons, or `NONE` if there is none."""
    return max(reasons, key=lambda reason: reason.severity, default=Reason.NONE)


class Level(Word):
    """How much a finding matters. Only a run that fails has errors."""

    ERROR = "error"
    WARNING = "warning"
    NOTICE = "notice"
    OK = "ok"
    SKIPPED = "skipped"


class Status(Word):
    """How a run ended. The best comes first."""

    CLEAN = "clean"
    CLEANED = "cleaned"
    DEGRADED = "degraded"
    FAILED = "failed"


class Fault(NamedTuple):
    """Something that is wrong with a GPU or its driver, and what to do about it."""

    cause: str
    remedy: str
    reason: Reason = Reason.NONE  # none where a burn failed, but the GPU itself is not shown to be at fault
    may_be_set_up: bool = False  # the job may just not have been given a GPU


class Problem(NamedTuple):
    name: str
    message: str
    remedy: str


class Finding(NamedTuple):
    """One thing that a report says."""

    name: str
    level: Level
    message: str
    remedy: str = ""
    reason: Reason = Reason.NONE

    @property
    def text(self) -> str:
        return f"{self.message} {self.remedy}".strip()
