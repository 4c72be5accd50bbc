"""GitHub's runner and its jobs, as they look in the process table."""

from __future__ import annotations

import hashlib
import json
import os
import time
import uuid

from .process import Process, until

TICK = 0.011  # start times in /proc count hundredths of a second


class Runner:
    """Idle at first. It is a service unless `parent`, such as a login or a container's init, starts it."""

    def __init__(self, node, name: str, uid: int, parent: Process | None, env) -> None:
        self.node, self.name, self.folder = node, name, f"/home/ci/{name}"
        self.work = f"{self.folder}/_work"
        self.cgroup = None if parent else f"system.slice/actions.runner.octo.{name}.service"
        self.uid = parent.uid if parent else uid
        for folder in ("_temp", "_tool"):
            node.files.folder(f"{self.work}/{folder}", owner=self.uid)
        settings = {"agentId": next(node.numbers), "agentName": name, "gitHubUrl": "https://github.com/octo"}
        text = json.dumps({**settings, "workFolder": "_work"})
        node.files.write(f"{self.folder}/.runner", text.encode("utf-8-sig"))
        self.label = hashlib.sha256(text.lower().encode()).hexdigest()[:6]  # on its job and service containers
        self.script = (parent or node.init).start(
            f"/bin/bash {self.folder}/{'run.sh' if parent else 'runsvc.sh'}",
            uid=self.uid,
            cwd=self.folder,
            cgroup=self.cgroup,
            session=not parent,
            env={"HOME": "/home/ci", **(env or {})},
        )
        self.listener = self.script.start(f"{self.folder}/bin/Runner.Listener run")

    def job(self, *, repository: str = "octo/trainer", run_id: int | None = None, env=None, **message) -> Process:
        """A running job's Worker. Its children get the job's variables, which it lacks itself. `exit` ends the job."""
        project = repository.split("/")[1]
        workspace = f"{self.work}/{project}/{project}"
        self.node.files.folder(workspace, owner=self.uid)
        self.node.tick()
        if self.node.runners_keep_logs:
            until(lambda: not self.node.files(self._log_path()).exists(), "a second that has no log yet")
        worker = self.listener.start(f"{self.folder}/bin/Runner.Worker spawnclient 105 108")
        worker.children_cwd = workspace
        worker.env.update(
            CI="true",
            GITHUB_ACTIONS="true",
            GITHUB_JOB="test",
            GITHUB_REPOSITORY=repository,
            GITHUB_RUN_ATTEMPT="1",
            GITHUB_RUN_ID=str(run_id or 7_700_000 + next(self.node.numbers)),
            GITHUB_SERVER_URL="https://github.com",
            GITHUB_WORKFLOW="GPU tests",
            GITHUB_WORKSPACE=workspace,
            RUNNER_NAME=self.name,
            RUNNER_TEMP=f"{self.work}/_temp",
            RUNNER_TOOL_CACHE=f"{self.work}/_tool",
            RUNNER_TRACKING_ID=f"github_{uuid.uuid4()}",
            RUNNER_WORKSPACE=f"{self.work}/{project}",
        )
        worker.env.update(env or {})
        if self.node.runners_keep_logs:
            self._log(worker, message)
        return worker

    def _log_path(self) -> str:
        return time.strftime(f"{self.folder}/_diag/Worker_%Y%m%d-%H%M%S-utc.log", time.gmtime())

    def _log(self, worker: Process, more: dict) -> None:
        """As the real runner does, make the job's log now, and write to it last when the job ends."""
        names = ("run_id", "repository", "server_url", "workflow")
        context = [{"k": name, "v": worker.env[f"GITHUB_{name.upper()}"]} for name in names]
        message = {"jobDisplayName": worker.env["GITHUB_JOB"], "contextData": {"github": {"t": 2, "d": context}}}
        message.update(more)
        path, end = self._log_path(), worker.exit
        self.node.files.write(path, f"[INFO Worker] Job message:\n {json.dumps(message, indent=2)}\n", owner=self.uid)

        def log_and_end() -> None:
            os.utime(self.node.files(path), (time.time(),) * 2)
            end()

        worker.exit = log_and_end

    def leftover(self, gpu, mib: int = 30_000, command: str = "python3 train.py", **how) -> Process:
        """Run a job that ends and leaves one process on `gpu`. `how` is as for `Process.use`."""
        job = self.job()
        process = job.start(command).use(gpu, mib, **how)
        job.exit()
        return process

    def container_step(self, job: Process, **how) -> Process:
        """The shell of a step in a new job container. It has the job's variables, but no tracking id."""
        container = self.node.container("tail -f /dev/null", mounts={"/__w": self.work}, **how)
        env = {name: value.replace(self.work, "/__w") for name, value in job.env.items()}
        return container.enter("sh -e", env={**env, "RUNNER_TRACKING_ID": None}, cwd=env["GITHUB_WORKSPACE"])

    def stop(self) -> None:
        self.listener.exit()
        self.script.exit()
