"""What a story knows of each process: who started it, and who uses it. None of this comes from the product's rules."""

from __future__ import annotations

from dataclasses import dataclass, field

from tests.sim.node import USERS

USER_NAMES = {uid: name for name, uid in USERS.items()}
PROTECT = "cache-server"  # the program that --protect names
VISIBILITIES = WHOLE, HIDEPID, CONTAINED = "whole", "hidepid", "contained"
KINDS = ("protected", "live", "leftover", "kept", "monitor", "foreign")
PROTECTED, LIVE, LEFTOVER, KEPT, MONITOR, FOREIGN = KINDS
MAY_END = {"stale": {LEFTOVER}, "all": {LEFTOVER, KEPT, FOREIGN}}


@dataclass(eq=False)
class Job:
    """A job of another host, or of an unknown CI system, has no agent that the story plays."""

    agent: object = None
    worker: object = None  # the parent of its steps
    running: bool = True
    foreground: list = field(default_factory=list)  # the processes that end with it, or with its stage


@dataclass(eq=False)
class Actor:
    process: object
    role: str  # what it is once its job, if it has one, is over
    job: Job | None  # the latest job that started it or uses it
    scene: tuple[str, ...]  # the scene that made it, and the choices that the scene had made by then
    due: bool = False  # as a leftover, it is one of the common ones that must be ended
    container: object = None  # the one that it runs in, unless that is an agent's
    mortal: bool = False  # what becomes of no other process depends on it

    @property
    def kind(self) -> str:
        return LIVE if self.job and self.job.running and self.role != PROTECTED else self.role

    def __repr__(self) -> str:
        agent = self.job.agent if self.job else None
        return f"<{self.kind} {self.process} from {', '.join(self.scene)}{f' under {agent}' if agent else ''}>"
