"""What one command has seen and done so far. It is whole at every moment, so a cancelled run can report it."""

from __future__ import annotations

from typing import NamedTuple

from ci_gpu.burn.result import BurnResult
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Problem, Reason
from ci_gpu.model.process import Segment

FORENSICS, KILL, VERIFY, PREFLIGHT, BURN = "forensics", "kill", "verify", "preflight", "burn"
STAGES = {
    "run": (FORENSICS, KILL, VERIFY, PREFLIGHT),
    "status": (FORENSICS,),
    "clean": (FORENSICS, KILL, VERIFY),
    "preflight": (PREFLIGHT,),
    "burn": (BURN,),
    "restore": (PREFLIGHT,),
}
BY_ENGINE = "its engine"  # in place of a signal's name


class Scratch(NamedTuple):
    deleted: tuple[Segment, ...] = ()
    left: tuple[Segment, ...] = ()
    used: int = 0  # of /dev/shm
    total: int = 0


class Remedy(NamedTuple):
    """What became of the --on-unhealthy command."""

    faults: dict[str, Reason]
    code: int | None  # None if it ran out of time
    seconds: float


class Burned(NamedTuple):
    results: tuple[BurnResult, ...]
    collective: int  # ranks of the all-reduce
    assessment: Assessment | None  # with the GPUs that failed it no longer fit


class Ending(NamedTuple):
    """What became of a process that we set out to end."""

    holder: Holder  # as we found it
    signal: str = ""  # the last one sent
    refused: bool = False  # we may not signal it
    gone: bool = False


class ContainerEnding(NamedTuple):
    """What became of a container that we asked its engine to stop or remove."""

    holder: ContainerHolder  # as we found it
    stopped: bool = False
    removed: bool = False


class RunState:
    def __init__(self, command: str, burns: bool, problems: list[Problem]) -> None:
        self.command = command
        self.stages = STAGES[command] + ((BURN,) if burns and command == "run" else ())
        self.first: Assessment | None = None
        self.last: Assessment | None = None
        self.endings: dict[tuple[int, int], Ending] = {}
        self.container_endings: dict[str, ContainerEnding] = {}
        self.seconds: dict[str, float] = {}  # of the stages that finished
        self.problems = problems
        self.scratch = Scratch()
        self.cancelled = False
        self.crash = ""
        self.remedy: Remedy | None = None
        self.burned: Burned | None = None

    @property
    def final(self) -> Assessment | None:
        return self.burned.assessment if self.burned else self.last

    @property
    def finished(self) -> bool:
        return len(self.seconds) == len(self.stages)
