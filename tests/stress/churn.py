"""What happens on a story's node while the tool runs: processes start, fork and exit, and PIDs are used again."""

from __future__ import annotations

import contextlib

from tests.stress.story import FOREIGN, IDLE, LEFTOVER, LIVE, MONITOR, PROTECTED, VARIABLES, Story

MOST_MOVES = 60  # so that a slow machine does not fill up with processes


class Churn:
    def __init__(self, story: Story) -> None:
        self._story, self._dice, self._node = story, story.dice, story.node
        self._shell = story.cast(story.node.login(), FOREIGN).process
        # They outlast SIGTERM, and go before SIGKILL: their PIDs are the ones that the tool could hit by mistake.
        self._fleeting = []
        for actor in story.due()[:3]:
            child = actor.process.start("python3 worker.py").catch_term()
            if actor.tie != VARIABLES:  # a late child with an id that its tree does not show could be a running job's
                child.wipe_environment()
            self._fleeting.append(story.cast(child, job=actor.job).process)
        self._node.tick()
        self._elders = [actor.process for actor in story.actors if actor.process.alive]
        self._moves = self.reused = 0
        self.left = {actor.process for actor in story.actors if not actor.process.alive}  # of their own accord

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
        if jobs := [site.job for site in self._story.sites if site.job.running]:
            job = self._dice.choice(jobs)
            shell = job.worker.start("bash -e step.sh")
            child = shell.start("VLLM::EngineCore", cwd=self._dice.choice(("/", None))).catch_term()
            self._story.cast(self._story.use(child.wipe_environment()), job=job, mortal=True)
            shell.exit()

    def _fork(self) -> None:
        if parents := [each for each in self._alive() if each.role == LEFTOVER and each.holds]:
            parent = self._dice.choice(parents)
            # A leftover may be killed at any point of this.
            with contextlib.suppress(*(() if parent.kind == LIVE else (OSError, ValueError))):
                self._story.cast(parent.process.fork(), job=parent.job)
            self._node.tick()  # a PID and a start time name one process only if it lasts a tick

    def _exit(self) -> None:
        if mortals := [each.process for each in self._story.wanted() if each.mortal and each.process.alive]:
            self._leave(self._dice.choice(mortals)).exit()

    def _turn(self) -> None:
        """A neighbour's job ends, or begins."""
        site = self._dice.choice(self._story.sites)
        if site.job.running and site.job.worker is not self._story.caller:
            self._leave(site.job.worker)
            self._story.end(site.job)
        elif site.fate == IDLE and not site.job.running:
            self._story.begin(site).worker.catch_term()

    def _leave(self, process):
        assert process.terms == 0, f"{process} was signalled"
        self.left.add(process)
        return process

    def _alive(self) -> list:
        return [actor for actor in self._story.actors if actor.process.alive]
