"""What GitHub's runner and Azure's agent share: a Listener, which starts a Worker for each job in turn."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from ci_gpu.model.process import Container, Process, Registration
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci.system import CiSystem, Environment

UUID = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
CONTAINER_WORK_FOLDER = "/__w/"  # where a job container has the work folder


class ListenerSystem(CiSystem):
    """A system whose agent is a listener, which starts one worker for each job."""

    one_job_at_a_time = True
    listener = worker = ""  # the programs' names
    name_variable = temp_variable = ""  # hold the agent's name, and its temp folder

    def agents(self, programs: Sequence[Process], table: ProcessTable) -> list[Process]:
        """A Worker that has outlived its Listener stands in for it."""
        return [each for each in programs if self._agent_of(each, table) is each]

    def jobs(self, programs: Sequence[Process], table: ProcessTable) -> Iterator[tuple[Process, Process | None]]:
        for worker in (each for each in programs if each.name == self.worker):
            # Of a Worker whose /proc files block we know neither the parent nor the age, so it may be any agent's.
            yield worker, self._agent_of(worker, table) if worker.started else None

    def _agent_of(self, process: Process, table: ProcessTable) -> Process:
        return next((each for each in table.lineage(process) if each.name == self.listener), process)

    def keeps(self, env: Environment) -> bool:
        return self.id_variable in env and not self.job_id(env)

    def id_was_unset(self, env: Environment) -> bool:
        in_a_step = env.get(self.name_variable) and env.get(self.temp_variable)
        return bool(in_a_step) and self.id_variable not in env and not self.is_job_container(env)

    def is_job_container(self, env: Environment) -> bool:
        return env.get(self.temp_variable, "").startswith(CONTAINER_WORK_FOLDER)

    def candidates(self, agents: Sequence[Process], subject: Process | Container) -> list[Process]:
        """Names repeat across organisations and folders across containers, so all the best fits are kept."""
        if name := subject.env.get(self.name_variable):
            agents = [agent for agent in agents if registration(agent).name in (name, "")]
        folder = subject.env.get(self.temp_variable) or (subject.folder if isinstance(subject, Process) else "")
        return [agent for agent in agents if in_work_folder(agent, [folder])] or list(agents)


def registration(agent: Process) -> Registration:
    return agent.registration or Registration()


def in_work_folder(agent: Process, paths: Iterable[str]) -> bool:
    """Whether any of the paths is in the folder that has the agent's checkouts, temp folder and tools."""
    return any(os.path.join(path, "").startswith(f"{work}/") for path in paths for work in registration(agent).work)
