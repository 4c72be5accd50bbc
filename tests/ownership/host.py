"""A made-up host, for the shapes that are slow or hard to stage with real processes. Each new thing is the youngest."""

import hashlib
import itertools
import os

from ci_gpu.config.settings import Settings
from ci_gpu.gate import assessment, selection
from ci_gpu.model.gpu import NVIDIA, DriverProcess, Gpu, Inventory
from ci_gpu.model.process import TICKS, Container, LoggedJob, Process, Registration, Visibility
from ci_gpu.model.process_table import Extras, ProcessTable
from ci_gpu.ownership.evidence import Earlier
from ci_gpu.ownership.judge import Ownership

CI, ALICE = 1500, 1501
WORKER = "VLLM::EngineCore"
HIDDEN, CONTAINED = Visibility(complete=False), Visibility(complete=False, contained=True)
SSH = {"SSH_CONNECTION": "192.0.2.9 50100 192.0.2.1 22"}


class Actor:
    """`handed` is what its children inherit, and `facts` what a scan would read of it."""

    def __init__(self, host, facts, handed):
        self.host, self.facts, self.handed = host, facts, handed
        host.actors.append(self)

    @property
    def pid(self):
        return self.facts.pid

    def start(self, command="python3 train.py", env=(), inherit=True, **facts):
        """None in `env` removes a variable."""
        handed = {**(self.handed if inherit else {}), **dict(env)}
        handed = {name: value for name, value in handed.items() if value is not None}
        argv, mine = tuple(command.split()), self.facts
        child = Process(next(self.host.pids), mine.pid, self.host.tick(), os.path.basename(argv[0])[:15], argv=argv)
        inherited = {name: getattr(mine, name) for name in ("uid", "user", "cgroup", "session", "terminal")}
        return Actor(self.host, child._replace(**{**inherited, "env": handed, **facts}), handed)

    def change(self, **facts):
        self.facts = self.facts._replace(**facts)
        return self

    def retitle(self, title=WORKER):
        return self.change(name=title[:15], argv=(title,), env={}, overwritten=True)

    def use(self, gpu=0):
        self.host.driver_processes.append((gpu, self))
        files = self.facts.devices | {f"/dev/nvidia{gpu}", "/dev/nvidia-uvm"}
        return self.change(devices=files, mapped=files)

    def exit(self, heir=None):
        self.host.actors.remove(self)
        self.ended = self.host.tick()
        for each in self.host.actors:
            if each.facts.ppid == self.pid:
                each.change(ppid=heir.pid if heir else 1)
        return self

    def leave(self, *command, heir=None, **how):
        """Starts a child, and ends."""
        child = self.start(*command, **how)
        self.exit(heir)
        return child

    def detach(self, *command, **how):
        """Starts an orphan, and goes on."""
        return self.start("sh").leave(*command, **how)


class Runner:
    """GitHub's: a service, unless it has a `parent`."""

    def __init__(self, host, name, parent=None, logs=True):
        self.host, self.name, self.work, self.jobs, self.logs = host, name, f"/home/{name}/_work", [], logs
        self.label = hashlib.sha256(name.encode()).hexdigest()[:6]
        place = {} if parent else {"uid": CI, "cgroup": f"/system.slice/actions.runner.octo.{name}.service"}
        self.listener = (parent or host.init).start("Runner.Listener run", **place)
        host.runners.append(self)

    def job(self):
        worker, number = self.listener.start("Runner.Worker"), next(self.host.pids)
        worker.handed = {
            **worker.handed,
            "CI": "true",
            "RUNNER_NAME": self.name,
            "RUNNER_TEMP": f"{self.work}/_temp",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_REPOSITORY": "octo/trainer",
            "GITHUB_RUN_ID": str(number),
            "GITHUB_WORKFLOW": "Nightly",
            "GITHUB_JOB": "test",
            "RUNNER_TRACKING_ID": f"github_{number:08}-0000-0000-0000-000000000000",
        }
        self.jobs.append(worker)
        return worker

    def register(self):
        spans = ((job.facts.started, getattr(job, "ended", job.facts.started), job.handed) for job in self.jobs)
        logged = tuple(LoggedJob(*span) for span in spans if self.logs)
        self.listener.change(
            registration=Registration(f"/home/{self.name}", self.name, (self.work,), self.name, "", logged)
        )


class Agent:
    """Of a system that runs several jobs at once. A job's top shell shows none of the job's variables."""

    def __init__(self, host, command, id_variable, **how):
        self.process, self._id_variable = host.service(command, **{"uid": CI, **how}), id_variable

    def job(self, number, command="bash", env=(), **how):
        shell = self.process.start(command, **how)
        shell.handed = {"CI": "true", self._id_variable: str(number), **dict(env)}
        return shell


class Docked:
    """A running container, with its shim and first process."""

    def __init__(self, host, command, env, facts):
        name = f"{next(host.pids):064x}"
        self.cgroup = f"/system.slice/docker-{name}.scope"
        self.shim = host.init.start("containerd-shim", cgroup="/system.slice/containerd.service")
        self.first = self.enter(command, env=env, is_init=True)
        started = self.first.facts.started
        known = {
            "engine": ("docker",),
            "name": f"c{self.shim.pid}",
            "image": "trainer:1",
            "gpus": ("0",),
            "env": dict(env),
        }
        self.facts = Container(name, (self.shim.pid,), created=started, started=started)._replace(**{**known, **facts})
        self.shim.handed = dict(env)
        host.containers.append(self)

    def enter(self, command="sh", **how):
        process = self.shim.start(command, cgroup=self.cgroup, **how)
        return process.change(session=process.pid)

    def change(self, **facts):
        self.facts = self.facts._replace(**facts)
        return self


class Host:
    """Its fields say how the next scan goes. We run as a step of `caller`, or else from root's login."""

    def __init__(self):
        self.pids, self.now = itertools.count(2), 0
        self.actors, self.runners, self.containers, self.driver_processes = [], [], [], []
        self.init = Actor(self, Process(1, 0, 0, "systemd", uid=0, cgroup="/init.scope", is_init=True), {})
        self.caller = self.scan_began = self.first_scan = self.caller_started = None
        self.visibility, self.condemned, self.jobless_since, self.listeners = Visibility(), {}, {}, {}
        self.gpus = [Gpu(NVIDIA, n, model="H100", uuid=f"GPU-{n}", file=f"/dev/nvidia{n}", used=0) for n in range(2)]
        self.fault = None

    def tick(self, ticks=10):
        self.now += ticks
        return self.now

    def runner(self, name="a", **how):
        return Runner(self, name, **how)

    def service(self, command, **how):
        return self.init.start(command, **{"cgroup": f"/system.slice/{command.split()[0]}.service", **how})

    def login(self, uid=CI):
        number = next(self.pids)
        env = {"SSH_CONNECTION": f"192.0.2.7 {number} 192.0.2.1 22"}
        return self.init.start("bash", env, uid=uid, terminal=number, cgroup=f"/user.slice/session-{number}.scope")

    def gitlab(self, **how):
        return Agent(self, "gitlab-runner run", "CI_JOB_ID", **how)

    def buildkite(self):
        return Agent(self, "buildkite-agent start", "BUILDKITE_JOB_ID")

    def container(self, command="python3 train.py", env=(), **facts):
        return Docked(self, command, env, facts)

    def condemn(self, *actors):
        """As after a first scan that has resolved to end these."""
        self.condemned, self.first_scan = {each.facts.key: self.judgement(each) for each in actors}, self.tick()

    def judgement(self, subject, **options):
        """Gives that of the second of two scans, unless the test has set `jobless_since`."""
        table, earlier = self._scan()
        ownership = Ownership(table, Settings(**options), earlier)
        return (
            ownership.of_container(subject.facts)
            if isinstance(subject, Docked)
            else ownership.of_process(subject.facts)
        )

    def assessment(self, environ=(), **options):
        table, earlier = self._scan()
        settings = Settings(**options)
        driver_processes = {
            gpu.number: [DriverProcess(a.pid, 1 << 33) for n, a in self.driver_processes if n == gpu.number]
            for gpu in self.gpus
        }
        gpus = [
            g._replace(driver_processes=tuple(driver_processes[g.number]), used=len(driver_processes[g.number]) << 33)
            for g in self.gpus
        ]
        inventory = Inventory(tuple(gpus), self.fault)
        chosen = selection.resolve(inventory, dict(environ), settings.devices, settings.exclude)
        return assessment.judge(inventory, chosen, table, settings, earlier)

    def targets(self, environ=(), **options):
        """Gives the processes and containers that would be ended."""
        found = self.assessment(environ, **options)
        pids, ids = {h.process.pid for h in found.targets}, {h.container.id for h in found.container_targets}
        return {each for each in self.actors if each.pid in pids} | {c for c in self.containers if c.facts.id in ids}

    def _scan(self):
        for runner in self.runners:
            runner.register()
        me = (self.caller or self.login(0)).start("gpu-hygiene")
        processes = [each.facts for each in self.actors]
        self.actors.remove(me)
        taken = self.scan_began or self.tick()
        containers = tuple(each.facts for each in self.containers)
        extras = Extras({}, self.listeners, containers, caller_started=self.caller_started)
        long_ago = dict.fromkeys([*(p.pid for p in processes), *(c.id for c in containers)], taken - TICKS)
        earlier = Earlier(self.first_scan or taken, self.condemned, {**long_ago, **self.jobless_since})
        return ProcessTable(processes, me.pid, taken, self.visibility, extras), earlier
