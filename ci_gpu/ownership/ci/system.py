"""What the rules need to know of a CI system. Each system overrides what is different about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.model.process_table import ProcessTable

Environment = Mapping[str, str]


class CiSystem:
    """By default an agent runs several jobs at once, and each of its children is one."""

    job_noun = "job"  # as reports call one: "GitLab job"
    programs = ""  # a pattern for the names of the agent's programs or, under Java, its archives
    scripts: tuple[str, ...] = ()  # that start the agent
    id_variable = ""  # holds the job's own id
    id_pattern = ".+"
    other_variables: tuple[str, ...] = ()  # that the methods below read
    unit_prefix: tuple[str, ...] = ()  # how the name begins of a systemd unit that is the agent's alone
    network_prefix: tuple[str, ...] = ()  # how the name begins of the network that it makes for a job's containers
    id_label = ""  # a container label that holds the job's id
    registration_file = ""  # in the agent's folder
    one_job_at_a_time = False
    jobs_have_submitters_variables = False  # and so the ssh connection that they were submitted over
    has_stages = False  # a job is several of the agent's children in a row, with gaps between them
    shows_jobs_end = True  # a job is running exactly while it has a top process
    has_one_top = True  # and not one for each stage or step

    def runs(self, process: Process) -> bool:
        """Whether the process is one of this system's programs."""
        return any(re.fullmatch(self.programs, name) for name in program_names(process))

    def agents(self, programs: Sequence[Process], table: ProcessTable) -> list[Process]:
        """Picks the agents from this system's running programs. The others are helpers that a job has started."""
        pids = {each.pid for each in programs}
        return [each for each in programs if pids.isdisjoint(above.pid for above in table.lineage(each)[1:])]

    def jobs(self, programs: Sequence[Process], table: ProcessTable) -> Iterator[tuple[Process, Process | None]]:
        """Gives each running job's top process, with its agent where that is known."""
        for agent in self.agents(programs, table):
            yield from ((child, agent) for child in table.children(agent))

    def job_id(self, env: Environment) -> str:
        value = env.get(self.id_variable, "")
        return value if value and re.fullmatch(self.id_pattern, value) else ""

    def cgroup_job_id(self, process: Process) -> str:
        """Gives the id of the job in whose own cgroup the process runs, if the system makes such cgroups."""
        return ""

    def title_job_id(self, top: Process) -> str:
        """Gives the id that a job's top process shows in its title, if it does."""
        return ""

    def job_names(self, env: Environment) -> tuple[str, ...]:
        """Gives the variables' values that name a job where it has no id. They prove nothing."""
        return ()

    def link(self, env: Environment) -> JobLink | None:
        return None

    def keeps(self, env: Environment) -> bool:
        """Whether these variables ask, in this system's idiom, for a process to outlive its job."""
        return False

    def id_was_unset(self, env: Environment) -> bool:
        """Whether a step's variables lack only the id, which is another way to keep a process."""
        return False

    def candidates(self, agents: Sequence[Process], subject: Process | Container) -> list[Process]:
        """Leaves out the agents that the subject is seen not to be from."""
        return list(agents)

    def made(self, agent: Process, container: Container) -> bool:
        """Whether the container has the label that this very agent gives its jobs' containers."""
        return False

    def runs_a_job_in(self, container: Container) -> bool:
        """Whether the agent made this container to run a job in, which then descends from no agent."""
        return False

    def job_users(self, agent: Process) -> set[str]:
        """Gives the names of the users that the agent is set to run its jobs as."""
        return set()

    def job_start(self, env: Environment) -> float | None:
        """Gives the time on the wall clock at which the job began, if its variables say."""
        return None

    def absence_means_ended(self, subject: Process | Container, me: Process) -> bool:
        """Whether the subject's job must have ended if it is not among the running ones."""
        return True

    def our_job_is_over(self, me: Process, after_job: bool) -> bool:
        return after_job

    def is_job_container(self, env: Environment) -> bool:
        """Whether a step with these variables runs in a container that was made for its job alone."""
        return False


def program_names(process: Process) -> list[str]:
    return [os.path.basename(word) for word in process.argv] if process.name == "java" else [process.name]


def checked_link(noun: str, number: str, project: str, url: str, title: str = "", server: str = "") -> JobLink:
    """Variables are outside text, so only a plain number and a plain URL get into a link."""
    label = f"{noun} {number}" if re.fullmatch("[0-9]{1,20}", number) else f"a {noun}"
    if not re.fullmatch(r"https?://[-\w.]+(:\d+)?/[-\w./%+]*(\?buildId=\d+)?", url, re.ASCII):
        return JobLink(label)
    return JobLink(label, project, url, title[:100], server)
