"""A random history of a node, in which every process knows what it is from how it came to be.

It plays on a `tests.sim.Node` or on a `paper.PaperNode`.
"""

from __future__ import annotations

import random
from dataclasses import dataclass, field

from tests.sim import ALICE, CI, ROOT

PROTECT = "cache-server"
VISIBILITIES = WHOLE, HIDEPID, CONTAINED = "whole", "hidepid", "contained"
PLACES = SERVICE, BY_HAND, IN_CONTAINER = "service", "by hand", "in a container"
FATES = IDLE, BUSY, GONE = "idle", "busy", "gone"
KINDS = ("protected", "live", "leftover", "kept", "monitor", "foreign")
PROTECTED, LIVE, LEFTOVER, KEPT, MONITOR, FOREIGN = KINDS
TIES = VARIABLES, CGROUP, WORK_FOLDER, MOUNT, ANCESTOR = "variables", "cgroup", "work folder", "mount", "ancestor"
MAY_END = {"stale": {LEFTOVER}, "all": {LEFTOVER, KEPT, FOREIGN}}
PROGRAMS = ("python3 train.py", "VLLM::EngineCore", "raylet", "torchrun serve.py", "pytest -x", "sh build.sh")


@dataclass(eq=False)
class Site:
    runner: object
    place: str
    fate: str
    job: Job | None = None  # the latest


@dataclass(eq=False)
class Job:
    site: Site
    worker: object
    running: bool = True


@dataclass(eq=False)
class Actor:
    process: object
    role: str = LEFTOVER  # once its job, if it has one, is over
    job: Job | None = None
    tie: str = ""  # the trace that it left of its runner
    tree: list[Actor] = field(default_factory=list)  # shared by the members of a tied tree
    holds: bool = False
    mortal: bool = False  # what becomes of no other process depends on it

    @property
    def kind(self) -> str:
        return LIVE if self.job and self.job.running and self.role != PROTECTED else self.role


class Story:
    """`caller` is the process that is to start the tool."""

    def __init__(self, node, gpus, seed: int, *, described: bool) -> None:
        """`described` says whether an engine tells of the node's containers."""
        self.node, self.gpus, self.dice, self._described = node, gpus, random.Random(seed), described
        self.actors: list[Actor] = []
        self._servers: list[Actor] = []
        dice = self.dice
        self.scope, self.visibility = dice.choice(list(MAY_END)), dice.choices(VISIBILITIES, (4, 1, 1))[0]
        by_operator = self.visibility == WHOLE and dice.random() < 0.3
        own = self._site(
            IN_CONTAINER
            if self.visibility == CONTAINED
            else dice.choice(PLACES if by_operator else (SERVICE, BY_HAND)),
            dice.choice(FATES) if by_operator else BUSY,
            CI if self.visibility == HIDEPID else dice.choice((CI, ROOT)),
        )
        self.sites = [own]
        for _ in range(dice.randrange(3)):
            self.sites.append(self._site(dice.choice(PLACES), dice.choice(FATES), dice.choice((CI, CI, ALICE))))
        # The runners' histories interleave, so that one's leftover may be younger than another's running job.
        turns = [site for site in self.sites for _ in range(dice.randint(1, 2) + (site.fate == BUSY))]
        for site in dice.sample(turns, len(turns)):
            self._run_job(site)
            if dice.random() < 0.6:
                self._bystander()
        for site in self.sites:
            if site.fate != BUSY:
                self.end(site.job)
            if site.fate == GONE:
                site.runner.stop()
        self._lend_servers()
        self.caller = self.cast(node.login(ROOT), PROTECTED).process if by_operator else own.job.worker
        node.tick()

    def cast(self, process, role: str = LEFTOVER, job: Job | None = None, **facts) -> Actor:
        self.actors.append(Actor(process, role, job, **facts))
        return self.actors[-1]

    def wanted(self) -> list[Actor]:
        return [actor for actor in self.actors if actor.kind not in MAY_END[self.scope]]

    def reaches(self, actor: Actor) -> bool:
        return self.caller.uid in (ROOT, actor.process.uid)

    def due(self) -> list[Actor]:
        """The leftovers that the contract promises to end: tied, in a tree that holds a GPU, and within reach."""
        return [
            actor
            for actor in self.actors
            if actor.kind == LEFTOVER
            and any(member.holds for member in actor.tree)
            and self.reaches(actor)
            and (self.visibility == WHOLE or actor.job.site.fate != GONE)
            and (self.visibility != CONTAINED or actor.process.namespace == self.caller.namespace)
        ]

    def use(self, process):
        return process.use(self.dice.choice(self.gpus), self.dice.choice((100, 900)))

    def begin(self, site: Site) -> Job:
        site.job = Job(site, site.runner.job(run_id=self.dice.choice((7_700_000, None))))  # matrix jobs share theirs
        self.cast(site.job.worker, PROTECTED)
        return site.job

    def end(self, job: Job) -> None:
        job.running = False
        job.worker.exit()

    def _site(self, place: str, fate: str, uid: int) -> Site:
        node, parent = self.node, None
        if place != SERVICE:
            parent = node.login(uid) if place == BY_HAND else node.container("tini", uid=uid).init
            self.cast(parent, PROTECTED if fate != GONE else FOREIGN)
        runner = node.runner(f"runner-{next(node.numbers)}", uid=uid, parent=parent)
        self.cast(runner.script, PROTECTED)
        self.cast(runner.listener, PROTECTED)
        if self.dice.random() < 0.3:  # beside the runner, in its login, container or service, but from no job
            host = parent or runner.script
            if parent or fate != GONE:  # orphaned in the service, it could not be told from a job's
                self.cast(self.use(host.start("python3 sidecar.py")), FOREIGN)
        return Site(runner, place, fate)

    def _run_job(self, site: Site) -> None:
        if site.job:
            self.end(site.job)
        job, dice = self.begin(site), self.dice
        for _ in range(dice.randint(1, 2)):
            shell = job.worker.start("bash -e step.sh") if dice.random() < 0.4 else None
            self._grow(job, Actor(shell or job.worker), 0)
            if shell:
                shell.exit()
        if dice.random() < 0.15:
            self._servers.append(self.cast(job.worker.start("tmux"), job=job))
        if dice.random() < 0.15:
            box = self.node.container("python3 serve.py", mounts={"/src": job.worker.children_cwd})
            tree, tied = [], self._described and site.fate != GONE
            for process in (box.shim, self.use(box.init)):
                actor = self.cast(process, job=job, holds=process is box.init)
                if tied:
                    actor.tie, actor.tree = MOUNT, tree
                    tree.append(actor)
        if dice.random() < 0.1:
            shell = self.cast(site.runner.container_step(job.worker), job=job).process
            self.cast(self.use(shell.start("python3 test.py")), job=job)

    def _grow(self, job: Job, parent: Actor, depth: int) -> None:
        dice, site = self.dice, job.site
        role = parent.role if parent.role != LEFTOVER else dice.choices((LEFTOVER, KEPT, PROTECTED), (8, 1, 1))[0]
        marked = role != parent.role
        guise = "plain" if marked else dice.choice(("plain", "plain", "wiped", "wiped elsewhere", "env -i"))
        env = {**dict.fromkeys(parent.process.env), "PATH": "/bin"} if guise == "env -i" else {}
        if marked and role == KEPT:
            env["RUNNER_TRACKING_ID"] = dice.choice(("0", "", "keep", "github_keep"))
        command = PROTECT if marked and role == PROTECTED else dice.choice(PROGRAMS)
        process = parent.process.start(
            command, env=env, cwd="/" if guise == "wiped elsewhere" else None, session=dice.random() < 0.3
        )
        actor = self.cast(process, role, job)
        if guise.startswith("wiped"):
            process.wipe_environment()
        if role == LEFTOVER:
            if parent.tie:
                actor.tie, actor.tree = ANCESTOR, parent.tree
            elif guise == "plain" and "RUNNER_NAME" in process.env:
                # Below a stranger, a gone runner's variables look like those of a rank sent from another host.
                actor.tie = "" if depth and site.fate == GONE else VARIABLES
            elif site.place == SERVICE:
                actor.tie = CGROUP
            elif guise == "wiped" and not depth and site.fate != GONE:
                actor.tie = WORK_FOLDER
            if actor.tie:
                actor.tree.append(actor)
        for _ in range(dice.choice((0, 0, 1, 2)) if depth < 2 else 0):
            self._grow(job, actor, depth + 1)
        if dice.random() < 0.6:
            self.use(process)
            actor.holds = True

    def _lend_servers(self) -> None:
        """A running job has an earlier job's server work for it."""
        running = [site.job for site in self.sites if site.job.running]
        for server in self._servers if running else ():
            if not server.job.running:
                server.job = self.dice.choice(running)
                self.use(server.process)
                self.cast(self.use(server.process.start("pytest", env=server.job.worker.env)), job=server.job)

    def _bystander(self) -> None:
        node, dice = self.node, self.dice
        uid, work = dice.choice((CI, ALICE, ROOT)), dice.choice(self.sites).runner.work
        who = dice.choice(("daemon", "monitor", "service", "container", "person", "nohup"))
        if who == "daemon":
            self.cast(self.use(node.service(dice.choice(("nvidia-persistenced", "dcgm-exporter", "Xorg")))), PROTECTED)
        elif who == "monitor":
            self.cast(node.service("nvitop", uid=uid).watch(dice.choice(self.gpus)), MONITOR, mortal=True)
        elif who == "service":
            self.cast(self.use(node.service("vllm serve", uid=uid, cwd=work)).wipe_environment(), FOREIGN, mortal=True)
        elif who == "container":
            self.cast(self.use(node.container("python3 notebook.py").init), FOREIGN)
        else:
            # Each has all but one of the marks of a job's wiped orphan.
            lacks = "orphan" if who == "person" else dice.choice(("wiped", "folder", "user"))
            shell = node.login(65534 if lacks == "user" else uid)
            process = self.use(shell.start(dice.choice(PROGRAMS), cwd="/" if lacks == "folder" else work))
            self.cast(process if lacks == "wiped" else process.wipe_environment(), FOREIGN, mortal=True)
            if who == "nohup":
                shell.exit()
            else:
                self.cast(shell, FOREIGN)
