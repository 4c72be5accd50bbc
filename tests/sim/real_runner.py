"""GitHub's own runner on the node, as conda-forge packages it."""

from __future__ import annotations

import contextlib
import json
import shutil
from pathlib import Path

from .actions_service import TOKEN, ActionsService
from .node import CI, PATH
from .process import until
from .stand_in import JOB_PATIENCE
from .workflow import SERVER, Job

# The node has no registry, and must make no bridge: see `Docker.void_driver`.
DOCKER_WRAPPER = """#!/bin/sh
case "$1 $2" in
    "pull "*) exit 0 ;;
    "network create") shift 2; set -- network create --driver void "$@" ;;
esac
PATH=${PATH#*:} exec docker "$@"
"""


def installation() -> Path | None:
    """The conda environment that has the runner. A node must share it."""
    program = shutil.which("actions-runner")
    return Path(program).resolve().parents[1] if program else None


class RealRunner:
    """Registered with `service`, and not yet started."""

    def __init__(self, node, service: ActionsService, name: str) -> None:
        self.node, self.service, self.name, self.folder = node, service, name, f"/home/ci/{name}"
        self.checkout = f"{self.folder}/_work/trainer/trainer"
        programs = installation() / "lib/actions-runner/bin"
        node.files.folder(f"{self.folder}/bin", owner=CI)
        node.init.bind(programs, f"{self.folder}/bin")  # a runner's folder is where its program really is
        node.files.link(f"{self.folder}/externals/node20/bin/node", str(installation() / "bin/node"))
        node.files.write("/sim/wrappers/docker", DOCKER_WRAPPER, 0o755)
        address = f"{service.url}/{name}/"
        settings = {
            "agentId": next(node.numbers),
            "agentName": name,
            "poolId": 1,
            "disableUpdate": True,
            "serverUrl": address,
            "gitHubUrl": f"{SERVER}/octo",
            "workFolder": "_work",
            "useV2Flow": True,
            "serverUrlV2": address,
        }
        for file, content in {
            ".runner": json.dumps(settings, indent=2).encode("utf-8-sig"),
            ".credentials": json.dumps({"scheme": "OAuthAccessToken", "data": {"token": TOKEN}}),
            "runsvc.sh": (programs / "runsvc.sh").read_bytes(),
        }.items():
            node.files.write(f"{self.folder}/{file}", content, 0o755, owner=CI)

    def start(self, **env: str) -> RealRunner:
        """Start it as its systemd unit does. It takes a job as soon as it is up."""
        self.node.init.begin(
            f"exec {self.folder}/runsvc.sh",
            uid=CI,
            cwd=self.folder,
            session=True,
            cgroup=f"system.slice/actions.runner.octo.{self.name}.service",
            # The machine may lack the ICU library, which .NET otherwise needs.
            env={"HOME": "/home/ci", "PATH": f"/sim/wrappers:{PATH}", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": 1} | env,
        )
        return self

    def begin(self, *steps: dict, **how) -> Job:
        """Give it a job, and return at once. `how` is as for `Job`."""
        self.job = Job(self.node, steps, **how)
        self.service.assign(self.name, self.job)
        return self.job

    def wait(self) -> Job:
        assert self.job.completed.wait(JOB_PATIENCE), f"gave up waiting for {self.job}"
        until(lambda: not self._workers(), "the Worker to exit", JOB_PATIENCE)
        return self.job

    def run(self, *steps: dict, **how) -> Job:
        self.begin(*steps, **how)
        return self.wait()

    def cancel(self) -> Job:
        self.job.cancelled = True
        return self.wait()

    def kill_worker(self) -> None:
        """End the job as the OOM killer would, so that the runner cleans up nothing."""
        (worker,) = self._workers()
        self.node.init.step(f"kill -KILL {worker}")
        until(lambda: not self._workers(), "the Worker to die")

    @property
    def worker_log(self) -> str:
        """The runner's own diagnostics of its latest job."""
        return max(self.node.files(f"{self.folder}/_diag").glob("Worker_*.log")).read_text()

    def _workers(self) -> list[int]:
        found = []
        for process in self.node.proc.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cmdline").read_bytes().startswith(f"{self.folder}/bin/Runner.Worker".encode()):
                    found.append(int(process.name))
        return found
