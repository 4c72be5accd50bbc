"""What a check finds: faults, their reasons, and the findings that a report is made of."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from ci_gpu.util.tuples import NamedTuple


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


SICK = (Reason.DRIVER, Reason.HARDWARE)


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


class Blame(Word):
    """What faulted during a job."""

    HARDWARE = "hardware"
    APPLICATION = "application"
    NONE = "none"
    UNKNOWN = "unknown"


class Fault(NamedTuple):
    """Something that is wrong with a GPU or its driver, and what to do about it."""

    cause: str
    remedy: str
    reason: Reason = Reason.NONE  # none where a burn failed, but the GPU itself is not shown to be at fault
    may_be_set_up: bool = False  # the job may just not have been given a GPU
    reset_may_cure: bool = False


class Code(Word):
    """What kind of finding it is. Unlike a message, a code never changes, and the manual has a row for each."""

    SELECTION = "selection"
    MASK_PROBLEM = "mask-problem"
    JOB_FAULT = "job-fault"
    JOB_INCIDENT = "job-incident"
    MASK_KEPT = "mask-kept"
    NOTHING_TO_END = "nothing-to-end"
    ENDED = "ended"
    LEAKED = "leaked"
    WOULD_END = "would-end"
    KEEPS_COMING_BACK = "keeps-coming-back"
    SURVIVOR_STUCK = "survivor-stuck"
    SURVIVOR_ZOMBIE = "survivor-zombie"
    SURVIVOR_IN_POD = "survivor-in-pod"
    SURVIVOR_NO_PERMISSION = "survivor-no-permission"
    SURVIVOR_SLOW = "survivor-slow"
    ENGINE_SILENT = "engine-silent"
    ENGINE_FAILED = "engine-failed"
    SUDO_REFUSED = "sudo-refused"
    MPS_FAILED = "mps-failed"
    DUMP_WRITTEN = "dump-written"
    DUMP_FAILED = "dump-failed"
    BUILD_LOCK_LEFT = "build-lock-left"
    MEMORY_BACK = "memory-back"
    GPU_FIT = "gpu-fit"
    GPU_BUSY = "gpu-busy"
    GPU_IN_USE = "gpu-in-use"
    GPU_STRANDED = "gpu-stranded"
    DRIVER_FAULT = "driver-fault"
    HARDWARE_FAULT = "hardware-fault"
    UNOWNED_MEMORY = "unowned-memory"
    MEMORY_UNSEEN = "memory-unseen"
    TOO_FEW_GPUS = "too-few-gpus"
    NO_GPU_SELECTED = "no-gpu-selected"
    NO_GPU = "no-gpu"
    CHECK_PASSED = "check-passed"
    CHECK_SKIPPED = "check-skipped"
    CHECK_WARNED = "check-warned"
    CHECK_FAILED = "check-failed"
    CLAIMED = "claimed"
    GPU_CLAIMED = "gpu-claimed"
    CLAIM_REFUSED = "claim-refused"
    OUTSIDE_CLAIM = "outside-claim"
    PORT_FREE = "port-free"
    PORT_TAKEN = "port-taken"
    EXPECTATION_MET = "expectation-met"
    EXPECTATION_UNMET = "expectation-unmet"
    SHM_DELETED = "shm-deleted"
    SHM_UNUSED = "shm-unused"
    SHM_FULL = "shm-full"
    ON_UNHEALTHY_RAN = "on-unhealthy-ran"
    ON_FAULT_RAN = "on-fault-ran"
    RESET_RAN = "reset-ran"
    REMEDY_WITHHELD = "remedy-withheld"
    NOT_SHARED = "not-shared"
    QUARANTINED = "quarantined"
    RESTORED = "restored"
    WEBHOOK_TOLD = "webhook-told"
    REACTION_FAILED = "reaction-failed"
    BURN_PASSED = "burn-passed"
    BURN_FAILED = "burn-failed"
    BURN_SKIPPED = "burn-skipped"
    BURN_LOG = "burn-log"
    HOST_UNREACHABLE = "host-unreachable"
    HOST_HUNG = "host-hung"
    HOST_PYTHON = "host-python"
    HOST_OPTIONS = "host-options"
    HOST_ANSWER = "host-answer"
    HOST_MASK = "host-mask"
    HOST_DIFFERS = "host-differs"
    HOST_NAMED_TWICE = "host-named-twice"
    OPTION_LEFT_OUT = "option-left-out"
    RANK_EXITED = "rank-exited"
    RANK_FAILED = "rank-failed"
    RANK_STOPPED = "rank-stopped"
    RANK_SURVIVORS = "rank-survivors"
    WRITE_FAILED = "write-failed"
    HISTORY_UNREAD = "history-unread"
    NOT_RUN = "not-run"
    CANCELLED = "cancelled"
    INTERNAL_ERROR = "internal-error"


class Finding(NamedTuple):
    """One thing that a report says."""

    code: Code
    name: str  # tells it from others of its kind, as JUnit's name of a case
    level: Level
    message: str
    remedy: str = ""
    reason: Reason = Reason.NONE
    host: str = ""  # in a fleet's report, the host or hosts that it is from

    @property
    def statement(self) -> str:
        """Gives the message, after the host's name if there is one."""
        return f"{self.host}: {self.message}" if self.host else self.message

    @property
    def text(self) -> str:
        return f"{self.statement} {self.remedy}".strip()
