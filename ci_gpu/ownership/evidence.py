"""What the rules find, as data. `ci_gpu.report.evidence` puts it into words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Union

from ci_gpu.model.process import JobLink
from ci_gpu.util.tuples import NamedTuple

TreeKey = Union[int, str]  # the PID of a tree's top, or a container's id


class Kind(Enum):
    """The class of a process or container. By default only a leftover is ended."""

    PROTECTED = "protected"
    LIVE = "live"
    IN_DOUBT = "in doubt"  # it may be a running job's; reports class it as foreign
    FOREIGN = "foreign"
    MONITOR = "monitor"
    LEFTOVER = "leftover"


class Clue(NamedTuple):
    """What a rule saw."""

    pid: int = 0  # of the process that shows it; 0 for the container itself
    job: str = ""  # the running job that it concerns: "this job", "the job that is running on runner gpu-2"
    own: bool = False  # that job is the one that we run in


class Evidence(NamedTuple):
    """It names the rule that decided, and what that rule found."""

    rule: str  # the name of the rule's function, with hyphens
    clue: Clue = Clue()


class Judgement(NamedTuple):
    """It says whose a process or container is, and why."""

    kind: Kind
    evidence: Evidence  # of a leftover, its proof; of anything else, why it is spared
    link: JobLink | None = None
    own: bool = False  # it is from the job that we run in
    tree: TreeKey = 0
    job_ids: frozenset[str] = frozenset()  # that its tree shows

    @property
    def is_wanted(self) -> bool:
        """Whether no scope may end it."""
        return self.kind in (Kind.PROTECTED, Kind.LIVE, Kind.IN_DOUBT)


class Earlier(NamedTuple):
    """What this command's earlier scans found."""

    first_scan: int
    # What we have resolved to end, by PID and start time. A parent's death takes the evidence, but not the verdict.
    condemned: Mapping[tuple[int, int], Judgement] = {}
    jobless_since: Mapping[TreeKey, int] = {}  # the first of the latest scans that all found a tree's job missing


def rule_name(rule: Callable[..., object]) -> str:
    return rule.__name__.replace("_", "-")
