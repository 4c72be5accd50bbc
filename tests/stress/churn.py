"""What happens on a story's node while the tool runs: processes start, fork and exit, and PIDs are used again."""

from __future__ import annotations

import contextlib
import dataclasses

from tests.stress.agents import EPHEMERAL, IDLE, GitLab
from tests.stress.story import Story
from tests.stress.truth import FOREIGN, LEFTOVER, LIVE, MONITOR, PROTECTED

MOST_MOVES = 60  # so that a slow machine does not fill up with processes


class Churn:
    def __init__(self, story: Story, due: list) -> None:
        self._story, self._dice, self._node = story, story.dice, story.node
        self._shell = story.cast(story.node.login(), FOREIGN).process
        # They outlast SIGTERM, and go before SIGKILL: their PIDs are the ones that the tool could hit by mistake.
        self._fleeting = [self._fork_of(actor).catch_term() for actor in due[:3]]
        self._node.tick()
        self._elders = [actor.process for actor in story.actors if actor.process.alive]
        self._moves = self.reused = 0

    def move(self) -> None:
        self._succeed()
        if self._moves < MOST_MOVES:
            self._moves += 1
            self._dice.choice((self._step, self._step, self._fork, self._exit, self._turn))()

    def _succeed(self) -> None:
        """Someone wanted gets the PID of a process that has just gone."""
        for process in self._fleeting:
            with contextlib.suppress(OSError):  # SIGKILL came first
                if process.terms:
                    process.exit()
        free = [each for each in self._elders if not each.alive and not (self._node.proc / str(each.pid)).exists()]
        for old in sorted(free, key=lambda each: each not in self._fleeting)[:3]:
            self._elders.remove(old)
            self._node.init.write("/proc/sys/kernel/ns_last_pid", old.pid - 1)
            role, command = self._dice.choice(((PROTECTED, "nv-hostengine"), (MONITOR, "nvitop")))
            heir = self._story.cast(self._shell.start(command).catch_term(), role).process
            heir.watch(self._story.gpus[0]) if role == MONITOR else self._story.use(heir)
            self.reused += heir.pid == old.pid

    def _step(self) -> None:
        """A running job starts a holder, which at once looks as much like a leftover as it can."""
        if jobs := [agent.job for agent in self._story.agents if agent.job.running]:
            job = self._dice.choice(jobs)
            shell = job.worker.start("bash -e step.sh")
            child = shell.start("VLLM::EngineCore", cwd=self._dice.choice(("/", None))).catch_term()
            self._story.cast(self._story.use(child.wipe_environment()), LEFTOVER, job, mortal=True)
            shell.exit()

    def _fork(self) -> None:
        if parents := [each for each in self._alive(self._story.actors) if each.role == LEFTOVER and each.due]:
            parent = self._dice.choice(parents)
            # A leftover may be killed at any point of this.
            with contextlib.suppress(*(() if parent.kind == LIVE else (OSError, ValueError))):
                self._fork_of(parent)
            self._node.tick()  # a PID and a start time name one process only if it lasts a tick

    def _fork_of(self, parent):
        child = parent.process.fork()
        self._story.actors.append(dataclasses.replace(parent, process=child, due=False))
        return child

    def _exit(self) -> None:
        if mortals := [each.process for each in self._alive(self._story.wanted()) if each.mortal]:
            self._story.leave(self._dice.choice(mortals))

    def _turn(self) -> None:
        """A neighbour's job ends, or begins."""
        agent = self._dice.choice(self._story.agents)
        # Here a turn has a moment with no runner, or with a job that shows no id, in which a leftover is in doubt.
        if isinstance(agent, GitLab) or agent.place == EPHEMERAL:
            return
        if agent.job.running and agent.job.worker is not self._story.caller:
            agent.end_job()
        elif agent.fate == IDLE and not agent.job.running:
            agent.begin_job().worker.catch_term()

    def _alive(self, actors: list) -> list:
        return [actor for actor in actors if actor.process.alive]
