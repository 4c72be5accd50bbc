"""What one command has seen and done so far. It is complete at every moment, so a cancelled run can report it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ci_gpu.burn.result import BurnResult
from ci_gpu.config.commands import BURN, Command
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Finding
from ci_gpu.model.gpu import Copy
from ci_gpu.model.process import Segment
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import CheckResult

if TYPE_CHECKING:
    from ci_gpu.gate.expectations import Comparison
    from ci_gpu.model.incident import Aftermath
    from ci_gpu.pipeline.claims import Claims

BY_ENGINE = "its engine"  # in place of a signal's name


class Scratch(NamedTuple):
    """The unused, generated files in /dev/shm, and how full it is."""

    deleted: tuple[Segment, ...] = ()
    left: tuple[Segment, ...] = ()
    used: int = 0  # of /dev/shm
    total: int = 0
    sweepable: tuple[Segment, ...] = ()  # those that are left, and that --sweep-shm would delete


class Burned(NamedTuple):
    """What became of the burn."""

    results: tuple[BurnResult, ...]
    all_reduce_ranks: int  # 0 if there was no all-reduce
    all_reduce_failed: bool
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


class Signal(NamedTuple):
    """One signal that we sent."""

    seconds: float  # since the command began
    pid: int
    name: str
    allowed: bool


class RunState:
    """The stages write to it, and the verdict and the report are made from it."""

    def __init__(self, command: Command, burns: bool, problems: list[Finding]) -> None:
        self.command = command
        self.stages = command.stages + ((BURN,) if burns and command.may_burn_after_gate else ())
        self.first: Assessment | None = None
        self.last: Assessment | None = None
        self.endings: dict[tuple[int, int], Ending] = {}
        self.container_endings: dict[str, ContainerEnding] = {}
        self.seconds: dict[str, float] = {}  # of the stages that finished
        self.problems = problems
        self.scratch = Scratch()
        self.cancelled = False
        self.crash = ""
        self.traceback: list[str] = []
        self.signals: list[Signal] = []
        self.began = time.monotonic()
        self.probes: dict[str, dict[str, CheckResult]] = {}  # by GPU, then by check
        self.copies: list[Copy] = []
        self.probe_log: list[str] = []  # for --debug
        self.before_remedy: Assessment | None = None
        self.was_reset: set[str] = set()
        self.waited_out: set[str] = set()  # GPUs whose memory has had all its time to come back
        self.aftermath: Aftermath | None = None
        self.claims: Claims | None = None  # only on a host that has any, or for a job that makes one
        self.stops_waiting_busy = 0.0  # set by the first wait
        self.remedies: list[Finding] = []
        self.burned: Burned | None = None
        self.comparisons: list[Comparison] = []  # with --expect

    @property
    def final(self) -> Assessment | None:
        """The last assessment, or after a burn the one in which the GPUs that failed it are no longer fit."""
        return self.burned.assessment if self.burned else self.last

    @property
    def is_refused(self) -> bool:
        """Whether the job's claim was refused. No GPU is then its own to load, however idle it looks."""
        return bool(self.claims and self.claims.refusal)

    @property
    def unmet(self) -> list[str]:
        """The expectations that do not hold."""
        return [str(each.expectation) for each in self.comparisons if not each.is_met]

    @property
    def killed(self) -> int:
        return sum(ending.gone and not ending.refused for ending in self.endings.values())

    @property
    def cleaned_gpus(self) -> set[str]:
        """The GPUs on which this run has ended something."""
        ended = {gpu for ending in self.endings.values() if ending.gone for gpu in ending.holder.use.sizes}
        return ended | {gpu for each in self.container_endings.values() if each.stopped for gpu in each.holder.gpus}

    @property
    def containers_ended(self) -> int:
        return sum(ending.stopped or ending.removed for ending in self.container_endings.values())

    @property
    def finished(self) -> bool:
        return len(self.seconds) == len(self.stages)
