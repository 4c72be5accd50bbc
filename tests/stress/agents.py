"""The agents of four CI systems, in the places where people run them. Each object runs one job after another."""

from __future__ import annotations

import copy
import json
import time
import uuid

from tests.sim import ROOT
from tests.stress.truth import FOREIGN, LEFTOVER, PROTECTED, USER_NAMES, Job

PLACES = SERVICE, BY_HAND, IN_CONTAINER, EPHEMERAL, THROUGH_SU = (
    *("a service", "a login", "a container"),
    *("a supervisor's service", "sessions that su opens"),
)
FATES = IDLE, BUSY, GONE, BETWEEN_STAGES = "idle", "busy", "gone", "between stages"


class Agent:
    """`process` is the agent itself, and `host` is its parent, unless that is systemd."""

    places, fates = (SERVICE,), (IDLE, BUSY)
    id_variable = ""
    keeps_logs = False  # they say when each of its jobs ran
    runs_several_jobs = False

    def __init__(self, story, place: str, fate: str, uid: int) -> None:
        self.story, self.node, self.place, self.fate, self.uid = story, story.node, place, fate, uid
        self.name = f"agent-{next(self.node.numbers)}"
        self.checkout = f"/home/ci/{self.name}/_work/trainer/trainer"
        self.job = self.host = self.cgroup = None
        self.is_shared = False  # another slot of the same agent runs jobs beside this one's

    def __repr__(self) -> str:
        return f"{type(self).__name__} in {self.place}, {self.fate}{', shared' * self.is_shared}"

    def start(self) -> None:
        raise NotImplementedError

    def _start_job(self, job: Job) -> None:
        raise NotImplementedError

    def begin_job(self) -> Job:
        self.node.tick()
        self.job = Job(self)
        self._start_job(self.job)
        return self.job

    def end_job(self) -> None:
        self.job.running = False
        self._end_foreground()

    def _end_foreground(self) -> None:
        while self.job.foreground:
            self.story.leave(self.job.foreground.pop())

    def _give_worker(self, job: Job, worker, role: str, **variables: str) -> None:
        """The worker's children get the job's variables, though /proc shows none for the worker itself."""
        self.node.files.folder(self.checkout, owner=self.uid)
        job.worker, worker.children_cwd = worker, self.checkout
        worker.env.update(variables)
        job.foreground.append(self.story.cast(worker, role, job).process)

    def _start_service(self, command: str, unit: str, uid: int) -> None:
        self.cgroup = f"system.slice/{unit}.service"
        self._start_daemon_first()
        self.process = self.node.init.start(command, uid=uid, cgroup=self.cgroup, session=True)
        self.story.cast(self.process, PROTECTED)

    def _start_daemon_first(self) -> None:
        if self.story.dice.random() < 0.2:
            self.story.play(daemon_that_starts_with_the_agent, self)


def daemon_that_starts_with_the_agent(story, agent: Agent) -> None:
    daemon = story.node.init.start("model-cache --daemon", uid=agent.uid, cgroup=agent.cgroup, session=True)
    story.cast(story.use(daemon), FOREIGN)
    story.node.tick()


class GitHub(Agent):
    places, fates = (SERVICE, SERVICE, BY_HAND, IN_CONTAINER, EPHEMERAL), (IDLE, BUSY, GONE)
    id_variable, keeps_logs = "RUNNER_TRACKING_ID", True

    def start(self) -> None:
        if self.place == SERVICE:
            self.cgroup = f"system.slice/actions.runner.octo.{self.name}.service"
            self._start_daemon_first()
        else:
            self.host = self._start_host()
            self.story.cast(self.host, PROTECTED if self.fate != GONE else FOREIGN)
        self._register()

    def _start_host(self):
        if self.place == BY_HAND:
            return self.story.login(self.uid)
        if self.place == IN_CONTAINER:
            folder = f"/home/ci/{self.name}"  # under the host's name for it, so that its jobs can mount their checkout
            self.node.files.folder(folder, owner=self.uid)
            return self.node.container("tini", uid=self.uid, mounts={folder: folder}, client="moby").init
        return self.node.service(f"supervisor-{self.name}", uid=self.uid)

    def _register(self) -> None:
        self.runner = self.node.runner(self.name, uid=self.uid, parent=self.host)
        self.process = self.runner.listener
        self.story.cast(self.runner.script, PROTECTED)
        self.story.cast(self.process, PROTECTED)

    def _start_job(self, job: Job) -> None:
        run_id = self.story.dice.choice((7_700_000, None))  # matrix jobs share theirs
        self.checkout = f"{self.runner.work}/trainer/trainer"  # an ephemeral runner has a new one for each job
        self._give_worker(job, self.runner.job(run_id=run_id), PROTECTED)

    def end_job(self) -> None:
        super().end_job()
        if self.place == EPHEMERAL:
            self.stop()
            self.node.tick()
            self.name = f"agent-{next(self.node.numbers)}"
            self._register()

    def stop(self) -> None:
        self.story.leave(self.process)
        self.story.leave(self.runner.script)


class Azure(Agent):
    fates = (IDLE, BUSY, GONE)
    id_variable, keeps_logs = "VSTS_PROCESS_LOOKUP_ID", True

    def start(self) -> None:
        self._folder = f"/home/ci/{self.name}"
        settings = json.dumps({"agentName": self.name, "workFolder": "_work"})
        self.node.files.write(f"{self._folder}/.agent", settings.encode())
        self._start_service(f"{self._folder}/bin/Agent.Listener run", f"vsts.agent.octo.gpu.{self.name}", self.uid)

    def _start_job(self, job: Job) -> None:
        self._give_worker(
            job,
            self.process.start(f"{self._folder}/bin/Agent.Worker spawnclient 112 115"),
            PROTECTED,
            AGENT_NAME=self.name,
            AGENT_TEMPDIRECTORY=f"{self._folder}/_work/_temp",
            BUILD_BUILDID=str(next(self.node.numbers)),
            SYSTEM_JOBID=str(uuid.uuid4()),
            TF_BUILD="True",
            VSTS_PROCESS_LOOKUP_ID=f"vsts_{uuid.uuid4()}",
        )

    def stop(self) -> None:
        self.story.leave(self.process)


class GitLab(Agent):
    """It has the shell executor. A stage is a shell, which runs some command all the while."""

    places, fates = (SERVICE, THROUGH_SU), (IDLE, BUSY, BETWEEN_STAGES)
    id_variable, runs_several_jobs = "CI_JOB_ID", True

    def start(self) -> None:
        option, uid = (f"--user {USER_NAMES[self.uid]}", ROOT) if self.place == THROUGH_SU else ("", self.uid)
        self._start_service(f"gitlab-runner run {option}", f"gitlab-runner-{self.name}", uid)

    def _start_job(self, job: Job) -> None:
        self._variables = {"CI": "true", "GITLAB_CI": "true", "CI_JOB_ID": str(4000 + next(self.node.numbers))}
        if self.story.has_slow_clock:  # the variable counts whole seconds
            began = time.gmtime(self.node.wall_time())
            self._variables["CI_JOB_STARTED_AT"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", began)
        self.begin_stage()

    def begin_stage(self) -> None:
        if self.place == THROUGH_SU:
            scope = f"user.slice/user-{self.uid}.slice/session-c{next(self.node.numbers)}.scope"
            shell = self.process.start("bash -l", uid=self.uid, cgroup=scope, session=True)
        else:
            shell = self.process.start("bash -l")
        self._give_worker(self.job, shell, LEFTOVER, **self._variables)
        self.story.in_foreground(self.job, "make test")

    def end_stage(self) -> None:
        self._end_foreground()


class Buildkite(Agent):
    id_variable, runs_several_jobs = "BUILDKITE_JOB_ID", True

    def start(self) -> None:
        self._start_service("buildkite-agent start", f"buildkite-{self.name}", self.uid)

    def _start_job(self, job: Job) -> None:
        env = {"CI": "true", "BUILDKITE": "true", "BUILDKITE_JOB_ID": str(uuid.uuid4())}
        self._give_worker(job, self.process.start("buildkite-agent bootstrap", env=env), PROTECTED)


SYSTEMS = (GitHub, Azure, GitLab, Buildkite)


def second_slot(agent: Agent, fate: str) -> Agent:
    """Gives another slot of an agent that runs several jobs at once."""
    agent.is_shared = True
    slot = copy.copy(agent)
    slot.fate = fate
    return slot
