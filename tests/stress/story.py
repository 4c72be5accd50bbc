"""A random history of a node, in which every process knows what it is from how it came to be.

It plays on a `tests.sim.Node` or on a `paper.PaperNode`. A scene is a function that starts one kind of work.
"""

from __future__ import annotations

import random

from tests.sim import ALICE, CI, ROOT
from tests.stress import agents
from tests.stress.agents import BETWEEN_STAGES, BUSY, GONE, IN_CONTAINER, SYSTEMS, GitHub
from tests.stress.job_scenes import HANDING_ON, KEEPING, LEAVING
from tests.stress.other_scenes import BYSTANDING
from tests.stress.truth import (
    CONTAINED,
    FOREIGN,
    HIDEPID,
    LEFTOVER,
    MAY_END,
    PROTECTED,
    VISIBILITIES,
    WHOLE,
    Actor,
    Job,
)


class Story:
    """`caller` is the process that is to start the tool. `has_engine` says whether Docker will answer it."""

    def __init__(self, node, gpus, seed: int, *, has_engine: bool) -> None:
        self.node, self.gpus, self.dice, self.has_engine = node, gpus, random.Random(seed), has_engine
        self.has_slow_clock = hasattr(node, "wall_time")  # on paper, jobs are many seconds apart
        self.actors: list[Actor] = []
        self.left = set()  # the processes that have ended of their own accord
        self.offered, self.chosen = set(), set()  # the forms of its scenes, as (scene, choice)
        self._scene, self._sequels = ("the setting",), []
        dice = self.dice
        self.scope, self.visibility = dice.choice(list(MAY_END)), dice.choices(VISIBILITIES, (4, 1, 1))[0]
        by_operator = self.visibility == WHOLE and dice.random() < 0.3
        self.agents = []
        own = self._add_own_agent(by_operator)
        for _ in range(dice.randrange(3)):
            self._add_agent(self._any_system(), dice.choice((CI, CI, ALICE)))
        self._run_jobs()
        self.caller = self.cast(self.login(ROOT), PROTECTED).process if by_operator else own.job.worker
        node.tick()

    # What the tool has to do

    def wanted(self) -> list[Actor]:
        return [actor for actor in self.actors if actor.kind not in MAY_END[self.scope]]

    def may_signal(self, actor: Actor) -> bool:
        return self.caller.uid in (ROOT, actor.process.uid)

    def may_read(self, agent) -> bool:
        return self.caller.uid in (ROOT, agent.uid)

    def due(self) -> list[Actor]:
        """Gives the common leftovers that the tool can reach, and whose job it can see to have ended."""
        return [
            actor
            for actor in self.actors
            if actor.kind == LEFTOVER
            and actor.due
            and (self.has_engine if actor.container else self.may_signal(actor))
            and self._sees_the_jobs_of(actor.job.agent)
        ]

    def _sees_the_jobs_of(self, agent) -> bool:
        if self.visibility == WHOLE and agent.runs_several_jobs:  # only their variables say which are running
            return all(self.may_read(each) for each in self.agents if type(each) is type(agent))
        if self.visibility == WHOLE:  # a containerised runner's files can be read only through its processes
            return agent.place != IN_CONTAINER or self.may_read(agent)
        is_ours = agent is self.agents[0] if self.visibility == CONTAINED else agent.process.uid == self.caller.uid
        return is_ours and agent.fate != GONE

    def paused(self) -> list:
        """Gives the agents whose job is between two stages. Its next stage is to begin within a second."""
        return [agent for agent in self.agents if agent.job.running and not agent.job.foreground]

    # For scenes

    def play(self, scene, subject) -> None:
        self._within((scene.__name__,), lambda: scene(self, subject))

    def later(self, sequel) -> None:
        """Goes on with the scene when every agent has met its fate."""
        self._sequels.append((self._scene, sequel))

    def choose(self, *choices: str) -> str:
        """Picks a form of the scene. A test checks that the seeds produce each."""
        name, choice = self._scene[0], self.dice.choice(choices)
        self.offered.update((name, each) for each in choices)
        self.chosen.add((name, choice))
        self._scene += (choice,)
        return choice

    def cast(self, process, role: str, job: Job | None = None, **facts) -> Actor:
        self.actors.append(Actor(process, role, job, self._scene, **facts))
        return self.actors[-1]

    def leave(self, process) -> None:
        assert process.terms == 0, f"{process} was signalled"
        self.left.add(process)
        process.exit()

    def use(self, process):
        return process.use(self.dice.choice(self.gpus), self.dice.choice((100, 900)))

    def in_foreground(self, job: Job, command: str) -> None:
        job.foreground.append(self.cast(job.worker.start(command), LEFTOVER, job).process)

    def ssh_variables(self) -> dict[str, str]:
        return {"SSH_CONNECTION": f"192.0.2.9 {50_000 + next(self.node.numbers)} 192.0.2.1 22"}

    def login(self, uid: int):
        shell = self.node.login(uid)
        shell.env.update(self.dice.choice(({}, self.ssh_variables())))
        return shell

    def start_client(self, uid: int, command: str) -> None:
        """A person logs in and runs Docker's client."""
        shell = self.cast(self.login(uid), FOREIGN).process
        self.cast(shell.start(command), FOREIGN)

    def container(self, command: str, role: str, job=None, *, due=False, mounts=None, env=None, **facts) -> Actor:
        """Starts a container with GPUs, and gives its first process. Only an engine knows the `facts`."""
        container = self.node.container(command, mounts=mounts, env=env, client="moby")
        if self.has_engine:
            container.describe(gpus=("all",), **facts)
        return self.cast(container.init, role, job, due=due, container=container)

    # The history

    def _any_system(self):
        return self.dice.choices(SYSTEMS, (5, 1, 2, 1))[0]

    def _add_own_agent(self, by_operator: bool):
        uid = CI if self.visibility == HIDEPID else self.dice.choice((CI, ROOT))
        if self.visibility == CONTAINED:
            return self._add_agent(GitHub, uid, [IN_CONTAINER], [BUSY])
        system = self._any_system()
        if by_operator:
            return self._add_agent(system, uid)
        return self._add_agent(system, uid, [place for place in system.places if place != IN_CONTAINER], [BUSY])

    def _add_agent(self, system, uid: int, places=None, fates=None):
        agent = system(self, self.dice.choice(places or system.places), self.dice.choice(fates or system.fates), uid)
        agent.start()
        self.agents.append(agent)
        if system.runs_several_jobs and self.dice.random() < 0.3:
            self.agents.append(agents.second_slot(agent, self.dice.choice(system.fates)))
        return agent

    def _run_jobs(self) -> None:
        """The agents' histories interleave, so that one's leftover may be younger than another's running job."""
        dice, running = self.dice, (BUSY, BETWEEN_STAGES)
        # At each of its turns, an agent begins a job or ends one.
        turns = [each for each in self.agents for _ in range(2 * dice.randint(1, 2) + (each.fate in running))]
        for agent in dice.sample(turns, len(turns)):
            if agent.job and agent.job.running:
                agent.end_job()
            else:
                job = agent.begin_job()
                for scenes in dice.choices((LEAVING, KEEPING, HANDING_ON), (6, 2, 2), k=dice.randint(1, 2)):
                    self.play(dice.choice(scenes), job)
            if dice.random() < 0.3:
                self.node.tick()
                self.play(dice.choice(BYSTANDING), agent)
        for agent in self.agents:
            if agent.fate == GONE:
                agent.stop()
        for scene, sequel in self._sequels:
            self.node.tick()
            self._within(scene, sequel)
        for agent in self.agents:
            if agent.fate == BETWEEN_STAGES:
                agent.end_stage()

    def _within(self, scene: tuple[str, ...], act) -> None:
        outer, self._scene = self._scene, scene
        act()
        self._scene = outer
