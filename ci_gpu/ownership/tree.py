"""A tree is what gets one verdict: a process with its descendants, or a container with all that is in it."""

from __future__ import annotations

from ci_gpu.model.process import Container, LoggedJob, Process
from ci_gpu.ownership.ci.listener import registration
from ci_gpu.ownership.ci.system import CiSystem
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Evidence, TreeKey
from ci_gpu.ownership.jobs import JobId
from ci_gpu.util.tuples import NamedTuple


class Origin(NamedTuple):
    """Where a proof says that a tree is from."""

    system: CiSystem
    agents: tuple[Process, ...]  # all that it may be from; none if its agent is gone or hidden
    agent_is_gone: bool = False  # we see another agent in its place, and so would see its own
    is_ours: bool = False  # the proof names the job that we run in


class Tree(NamedTuple):
    """Related processes, or a container's, which are ended or spared together."""

    subject: Process | Container  # its top process, or the container
    members: tuple[Process, ...]  # the living ones
    ancestors: tuple[Process, ...]  # of its top, nearest first, up to the infrastructure
    ids: frozenset[JobId]  # that it or a member is marked with
    proof: Evidence | None = None
    origin: Origin | None = None

    @property
    def top(self) -> Process | None:
        return self.subject if isinstance(self.subject, Process) else None

    @property
    def container(self) -> Container | None:
        return self.subject if isinstance(self.subject, Container) else None

    @property
    def key(self) -> TreeKey:
        return self.subject.pid if isinstance(self.subject, Process) else self.subject.id

    @property
    def started(self) -> int:
        return self.subject.started

    @property
    def parts(self) -> tuple[Process | Container, ...]:
        """Gives all that has variables: the members, the container, and the ancestors that handed theirs down."""
        return (self.subject, *self.members, *self.ancestors)

    @property
    def agents(self) -> tuple[Process, ...]:
        return self.origin.agents if self.origin else ()


def tree_of(subject: Process | Container, context: Context) -> Tree:
    if isinstance(subject, Container):
        found, ancestors = context.table.inside(subject), []
    else:
        found, ancestors = context.table.tree([subject], stop=context.is_infrastructure), context.ancestry(subject)[1:]
    members = tuple(each for each in found if each.state != "Z")
    ids = frozenset(each for part in (subject, *members) for each in context.jobs.marks_of(part))
    return Tree(subject, members, tuple(ancestors), ids)


def pid_of(part: Process | Container) -> int:
    return part.pid if isinstance(part, Process) else 0


def logged_job(agent: Process, moment: int) -> LoggedJob | None:
    """Gives the job that the agent was running at that moment, by its logs."""
    jobs = registration(agent).jobs
    # A file's times are coarser than a process's.
    return next((job for job in reversed(jobs) if job.started <= moment <= job.last_written + 1), None)
