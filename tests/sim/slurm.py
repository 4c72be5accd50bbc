"""A real Slurm cluster of one node, on its private loopback. It tracks jobs by ancestry, and needs no cgroups."""

from __future__ import annotations

import shlex
import shutil

from .node import CI, HOSTNAME, PATH, ROOT
from .process import until
from .stand_in import JOB_PATIENCE

HOME = "/sim/slurm"
PROGRAMS = ("ip", "munged", "sbatch", "slurmctld", "slurmd")
SETTINGS = f"""
ClusterName=sim
SlurmctldHost={HOSTNAME}(127.0.0.1)
SlurmUser=root
StateSaveLocation={HOME}/state
SlurmdSpoolDir={HOME}/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# The command sees what Slurm gave the script, and nothing more. It runs once for each `arm_hook`.
SCRIPT = f"""#!/bin/sh
rm {HOME}/armed 2>/dev/null || exit 0
exec >>{HOME}/log 2>&1
trap 'echo $? >{HOME}/draft; mv {HOME}/draft {HOME}/status' EXIT
"""


class Slurm:
    """`hook` is the setting that runs `command`: Prolog, Epilog or HealthCheckProgram."""

    @staticmethod
    def why_unavailable() -> str | None:
        missing = [each for each in PROGRAMS if not shutil.which(each, path=PATH)]
        return f"needs {', '.join(missing)}" if missing else None

    def __init__(self, node, gpus, hook: str, command: str) -> None:
        self.node, self.hook = node, hook
        self.status_file = node.files(f"{HOME}/status")
        node.steps.append(self)  # so that a failed test shows the command's log
        self._configure(gpus, command)
        self._output(f"munged --force --key-file {HOME}/key --log-file {HOME}/munge.log --seed-file {HOME}/seed")
        for daemon in ("slurmctld", "slurmd"):
            node.init.begin(f"exec {daemon} -D", session=True, cgroup=f"system.slice/{daemon}.service")
        until(lambda: self._output("sinfo --noheader --format %T || :") == "idle", "Slurm to start", JOB_PATIENCE)

    def __repr__(self) -> str:
        return f"<Slurm's {self.hook}>"

    def _configure(self, gpus, command: str) -> None:
        files, init = self.node.files, self.node.init
        settings = [
            f"NodeName={HOSTNAME} NodeAddr=127.0.0.1 CPUs=8" + (f" Gres=gpu:{len(gpus)}" if gpus else ""),
            f"{self.hook}={HOME}/script",
            "HealthCheckInterval=1" if self.hook == "HealthCheckProgram" else "",
        ]
        files.write(f"{HOME}/etc/slurm.conf", "\n".join(settings) + SETTINGS)
        files.write(f"{HOME}/etc/gres.conf", "".join(f"Name=gpu File=/dev/nvidia{n}\n" for n in range(len(gpus))))
        # Slurm loads a cgroup plugin even if nothing uses it, and the one for version 2 needs systemd.
        files.write(f"{HOME}/etc/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        files.write(f"{HOME}/hosts", f"127.0.0.1 localhost {HOSTNAME}\n")
        files.write(f"{HOME}/key", "a key for this node's private MUNGE daemon", 0o600)
        files.write(f"{HOME}/log", "")
        files.write(f"{HOME}/script", f"{SCRIPT}{command}\n", 0o755)
        for folder in (f"{HOME}/state", f"{HOME}/spool", "/run/munge"):
            files.folder(folder)
        init.bind(f"{HOME}/etc", "/etc/slurm")
        init.bind(f"{HOME}/hosts", "/etc/hosts")
        init.bind("/sim/bin", "/usr/local/sbin")  # Slurm gives its scripts no PATH, so the shell uses its default
        self._output("ip address add 127.0.0.2/8 dev lo")  # with only 127.0.0.1, getaddrinfo finds no IPv4

    def _output(self, command: str, uid: int = ROOT) -> str:
        step = self.node.init.step(f"({command}) >$OUT/answer", uid=uid)
        assert step.code == 0, step.log
        return (step.out / "answer").read_text().strip()

    @property
    def log(self) -> str:
        """What the command has printed."""
        return self.node.files(f"{HOME}/log").read_text()

    @property
    def drain_reason(self) -> str | None:
        state, reason = self._output("sinfo --noheader --format '%T %E'").split(maxsplit=1)
        return reason if state.startswith("drain") else None

    def submit(self, script, gpus: int = 0) -> str:
        """Start a batch job as the CI user, and return its id."""
        options = f"--parsable --output /dev/null --chdir /tmp {f'--gres gpu:{gpus}' if gpus else ''}"
        return self._output(f"sbatch {options} --wrap {shlex.quote(str(script))}", CI)

    def arm_hook(self) -> None:
        """Have the command run when Slurm next calls the script."""
        self.status_file.unlink(missing_ok=True)
        self.node.files.write(f"{HOME}/armed", "")

    def wait_for_hook(self, job: str | None = None) -> int:
        """Returns the command's exit status, once Slurm has acted on it: `job` has then ended, or is pending again."""
        until(self.status_file.exists, f"the {self.hook} to finish", JOB_PATIENCE)
        active = f"sleep 0.1; squeue --noheader --jobs {job} --states running,completing"
        until(lambda: not (job and self._output(active)), "the job to end", JOB_PATIENCE)
        return int(self.status_file.read_text())

    def run_hook(self, gpus: int = 0) -> int:
        """Have Slurm run the command once. A Prolog or an Epilog gets a job for that, with this many GPUs."""
        self.arm_hook()
        return self.wait_for_hook(None if self.hook == "HealthCheckProgram" else self.submit("true", gpus))
