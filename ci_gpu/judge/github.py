"""GitHub's runners: what ties a process to one, and whether its job has ended."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile
from typing import NamedTuple

from ci_gpu.ci import LISTENER, RUNNER_NAMES, WORKER, is_agent
from ci_gpu.judge.ties import Job, State, Tie, is_detached, is_orphan, may_be_sent, might_have_started
from ci_gpu.model import Container, Process, Registration
from ci_gpu.process_table import ProcessTable

TRACKING = "RUNNER_TRACKING_ID"
JOB_NAMES = ("RUNNER_NAME", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")


class Runner(NamedTuple):
    agent: Process  # its Listener, or a Worker that has outlived it
    folder: Registration
    workers: tuple[Process, ...]
    ids: frozenset[str]  # of its running job, as far as its steps show them

    @property
    def title(self) -> str:
        return f"runner {self.folder.name}" if self.folder.name else f"the runner with pid {self.agent.pid}"

    def busy_since(self, ticks: int) -> bool:
        """Start times are coarse, so a tie goes to the job."""
        return any(worker.started <= ticks for worker in self.workers)

    def contains(self, paths: Iterable[str]) -> bool:
        return any(f"{path}/".startswith(f"{work}/") for path in paths for work in self.folder.work)


def tracking_id(env: Mapping[str, str]) -> str:
    value = env.get(TRACKING, "")
    return value if re.fullmatch(r"github_[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", value) else ""


def has_job_variables(env: Mapping[str, str]) -> bool:
    """A runner's name alone is not enough: runner images set it for the whole container. Gitea imitates the rest."""
    in_job = env.get("GITHUB_RUN_ID") or env.get("GITHUB_ACTIONS")
    return bool(tracking_id(env) or (env.get("RUNNER_NAME") and in_job)) and "GITEA_ACTIONS" not in env


class GitHub:
    def __init__(self, table: ProcessTable, after_job: bool) -> None:
        self._table, self._after_job, self._me = table, after_job, table.me
        self.runners = _runners(table)
        self._by_step = {step.pid: runner for runner in self.runners for step in _steps(table, runner.workers)}
        self._by_id = {each: runner for runner in self.runners for each in runner.ids}
        self._wrappers = {each.pid for runner in self.runners for each in table.lineage(runner.agent)[1:]}
        self.mine = self._by_step.get(self._me.pid) or self._runner_of_my_variables()

    def is_boundary(self, process: Process) -> bool:
        return process.name in RUNNER_NAMES

    def keeps(self, process: Process) -> bool:
        return TRACKING in process.env and not tracking_id(process.env)

    def tie(self, process: Process) -> Tie | None:
        tie = self._tie(process)
        if tie and tie.own and self._after_job:
            tie = tie.over()
        return tie and tie._replace(job=self._job(process.env), key=tracking_id(process.env))

    def could_own(self, top: Process) -> bool:
        if not self.mine and has_job_variables(self._me.env) and not self._table.visibility.complete:
            return not self._after_job  # we run in a job whose start we cannot see
        return any(
            might_have_started(runner.agent, top, self._table) or top.env.get("RUNNER_NAME") == runner.folder.name
            for runner in self._busy(top.started)
        )

    def _busy(self, since: int) -> list[Runner]:
        """The runners whose job was running then, and still has work to do."""
        return [r for r in self.runners if r.busy_since(since) and not (self._after_job and r is self.mine)]

    def _tie(self, process: Process) -> Tie | None:
        key = tracking_id(process.env)
        if runner := self._by_step.get(process.pid):
            return self._running(runner, "it descends from")
        if runner := self._by_id.get(key):
            return self._running(runner, "it carries the tracking id of")
        if self._is_of_my_job(process):
            return Tie(State.RUNNING, "it carries the variables of this job", own=True)
        if self._table.visited_since is not None and not key and self._is_named_as_my_job(process, process.env):
            return Tie(State.UNKNOWN, "it carries the variables of this job, or of an earlier one in its matrix")
        if key and self._is_guest(process, key) and self._may_hide_its_id(process):
            return Tie(State.UNKNOWN, "it carries another job's id than its parent, and that may be a running one's")
        runners: list[Runner] = []
        sure, links = False, []
        if has_job_variables(process.env):
            runners, sure = self._named_by(process)
            links.append("carries a job's variables")
        if process.box:
            if makers := self._makers(process.box):
                runners, sure = [runner for runner in runners if sure and runner not in makers] + makers, True
                links.append("is a job's container, or mounts a runner's work folder")
            process = process._replace(started=process.box.began)
        elif _in_runner_service(process) and not self._is_sidecar(process):
            in_unit = [runner for runner in self.runners if runner.agent.service == process.service]
            runners = [runner for runner in runners if sure and runner not in in_unit] + in_unit or runners
            sure = sure or bool(in_unit)
            links.append("is in a runner's service")
        if not links and (runners := self._housing(process)):
            sure = True
            links.append("is an orphan of a runner's user, with a wiped environment and files in its work folder")
        return self._by_age(process, runners, sure, "it " + " and ".join(links)) if links else None

    def _is_guest(self, process: Process, key: str) -> bool:
        return any(tracking_id(each.env) not in ("", key) for each in self._table.lineage(process)[1:])

    def _may_hide_its_id(self, process: Process) -> bool:
        """Whether a job is running whose id we do not see, as between its steps, or whose runner is hidden."""
        hidden = not self._table.visibility.complete and not self._named_by(process)[1]
        return hidden or any(not runner.ids for runner in self._busy(process.started))

    def _makers(self, box: Container) -> list[Runner]:
        makers = [runner for runner in self.runners if runner.folder.label in box.labels]
        makers = makers or [runner for runner in self.runners if runner.contains(box.mounts)]
        if not makers and any(network.startswith("github_network_") for network in box.networks):
            return self.runners  # a service container, of a runner whose label we do not know
        return makers

    def _is_sidecar(self, process: Process) -> bool:
        """Whether the script that starts the runner started this too."""
        for each in self._table.lineage(process):
            if each.name in RUNNER_NAMES or is_orphan(each, self._table):
                return False
            if each.ppid in self._wrappers:
                return True
        return False

    def _running(self, runner: Runner, link: str) -> Tie:
        own = runner is self.mine
        return Tie(State.RUNNING, f"{link} {self._job_on(runner)}", own=own)

    def _job_on(self, runner: Runner) -> str:
        return "this job" if runner is self.mine else f"the job that is running on {runner.title}"

    def _by_age(self, process: Process, runners: list[Runner], sure: bool, link: str) -> Tie:
        """A runner runs one job at a time. `runners` are all that it might be from; `sure` says that one is."""
        if busy := [runner for runner in runners if runner.busy_since(process.started)]:
            if not sure:
                return Tie(State.UNKNOWN, f"{link}, and might be from {self._job_on(busy[0])}")
            if tracking_id(process.env) and all(runner.ids for runner in busy):
                return Tie(State.UNKNOWN, f"{link} of an earlier job, but began during the present one", refuted=True)
            own = all(runner is self.mine for runner in busy)
            return Tie(State.RECENT, f"{link}, and began during {self._job_on(busy[0])}", own=own)
        if process.started >= self._table.taken:
            return Tie(State.UNKNOWN, f"{link}, but began while we were looking")
        if sure:
            runner = runners[0]
            when = f"began before {self._job_on(runner)}" if runner.workers else f"{runner.title} is idle"
            return Tie(State.ENDED, f"{link}, and {when}")
        if not self._table.visibility.complete:
            return Tie(State.UNKNOWN, f"{link}, but its runner cannot be seen from here")
        if process.pod or self._may_be_a_rank(process):
            return Tie(State.UNKNOWN, f"{link}, but its runner may be on another host")
        return Tie(State.ENDED, f"{link}, and its runner is gone")

    def _may_be_a_rank(self, process: Process, runner: Runner | None = None) -> bool:
        """Whether a launcher on another host may have started it, and handed it the variables of a job there."""
        connection = process.env.get("SSH_CONNECTION")
        sent = may_be_sent(process, self._table) and not _in_runner_service(process)
        if sent or (connection and "SSH_TTY" not in process.env):  # or else it is from a login
            return not runner or connection != runner.agent.env.get("SSH_CONNECTION")
        # Within a runner's service, no parent can have brought it here from elsewhere.
        lineage = self._table.lineage(process)
        top = [process, *takewhile(lambda each: _in_runner_service(each) and not is_agent(each), lineage)][-1]
        return process is not self._me and not is_detached(top, self._table)

    def _named_by(self, process: Process) -> tuple[list[Runner], bool]:
        """Names repeat across organisations and paths across containers, so the best fits are all kept."""
        name = process.env.get("RUNNER_NAME")
        paths = [os.path.dirname(process.env[v]) for v in ("RUNNER_TEMP", "RUNNER_WORKSPACE") if process.env.get(v)]
        by_name = [runner for runner in self.runners if runner.folder.name == name]
        by_path = [runner for runner in self.runners if runner.contains(paths)]
        nameless = [r for r in by_path if not r.folder.name and not self._may_be_a_rank(process, r)]
        if best := [runner for runner in by_path if runner in by_name] + nameless:
            return best, True
        # A runner may have been registered anew. But a fleet's runners all have the same folder, too.
        by_path = [r for r in by_path if r.agent.container == process.container and not self._may_be_a_rank(process, r)]
        # Of a runner whose folder we cannot read, we know only that it starts no other user's plain processes.
        unnamed = [
            runner
            for runner in self.runners
            if not (runner.folder.name and (name or paths))
            and (process.container or process.uid in (0, runner.agent.uid) or runner.agent.uid < 0)
        ]
        return by_name + by_path + unnamed, bool(by_name or by_path)

    def _housing(self, process: Process) -> list[Runner]:
        if not (process.wiped and is_orphan(process, self._table)):
            return []
        return [
            runner
            for runner in self.runners
            if (runner.agent.uid, runner.agent.container) == (process.uid, process.container)
            and process.service in ("", runner.agent.service)  # systemd's child is no orphan
            and runner.contains(process.paths)
        ]

    def _runner_of_my_variables(self) -> Runner | None:
        """For a step that does not descend from its Worker."""
        if runner := self._by_id.get(tracking_id(self._me.env)):
            return runner
        runners, sure = self._named_by(self._me) if has_job_variables(self._me.env) else ([], False)
        busy = [runner for runner in runners if runner.busy_since(self._me.started)]
        alone = sure and len(busy) == 1 and not (tracking_id(self._me.env) and busy[0].ids)
        return busy[0] if alone else None

    def _is_of_my_job(self, process: Process) -> bool:
        if key := tracking_id(process.env):
            return key == tracking_id(self._me.env)
        # A container job's steps have no tracking id, and matrix jobs share the rest, but not a container.
        return self._is_named_as_my_job(process, JOB_NAMES) and process.container == self._me.container

    def _is_named_as_my_job(self, process: Process, names: Collection[str]) -> bool:
        """For when our own runner cannot be seen. Only `names` are compared: a launcher may pass on just a few."""
        same = all(process.env.get(name) == self._me.env.get(name) for name in JOB_NAMES if name in names)
        return same and not self.mine and has_job_variables(process.env)

    def _job(self, env: Mapping[str, str]) -> Job | None:
        run, project, server = (env.get(f"GITHUB_{name}", "") for name in ("RUN_ID", "REPOSITORY", "SERVER_URL"))
        if not re.fullmatch("[0-9]{1,20}", run):
            return None
        url = f"{server}/{project}/actions/runs/{run}"
        if not re.fullmatch(r"https?://[-\w.]+(:\d+)?/[-\w.]+/[-\w.]+/actions/runs/\d+", url, re.ASCII):
            return Job(f"run {run}")
        ours = (self._me.env.get("GITHUB_SERVER_URL"), self._me.env.get("GITHUB_REPOSITORY"))
        return Job(f"run {run}", project, url, (server, project) == ours)


def _in_runner_service(process: Process) -> bool:
    return process.service.startswith("actions.runner.")


def _runners(table: ProcessTable) -> list[Runner]:
    workers: dict[int, list[Process]] = {process.pid: [] for process in table if process.name == LISTENER}
    for worker in (process for process in table if process.name == WORKER):
        listener = next((each for each in table.lineage(worker) if each.name == LISTENER), worker)
        workers.setdefault(listener.pid, []).append(worker)
    # A Worker that we could not read might be any runner's.
    unread = [process for process in table if process.name == WORKER and not process.started]
    runners = []
    for pid, own in workers.items():
        agent, live = table.by_pid[pid], [worker for worker in own if worker.state != "Z"]
        ids = frozenset(filter(None, (tracking_id(step.env) for step in _steps(table, live))))
        runners.append(Runner(agent, agent.registration or Registration("", "", ()), (*live, *unread), ids))
    return runners


def _steps(table: ProcessTable, workers: Iterable[Process]) -> list[Process]:
    """Less any runner that a step has started, which answers for its own."""
    return table.tree(workers, stop=lambda process: process.name == LISTENER)
