"""The table of the commands that judge GPUs. Other code asks a command what it does, and never compares its name."""

from __future__ import annotations

from ci_gpu.config import groups
from ci_gpu.config.groups import ENDING, FLEET, GATE, GPUS, OWNERSHIP, PROBE, REACTIONS, REPORTS, Group
from ci_gpu.util.tuples import NamedTuple

FORENSICS, KILL, VERIFY, PREFLIGHT, BURN = "forensics", "kill", "verify", "preflight", "burn"
IN_HOOK = "GPU_HYGIENE_IN_HOOK"  # the scripts of a runner's hooks set this variable
SLURM_CONTEXT = "SLURM_SCRIPT_CONTEXT"  # says which of its node scripts Slurm is running


class Command(NamedTuple):
    """One row of the table."""

    name: str
    summary: str
    example: str
    stages: tuple[str, ...]
    groups: tuple[Group, ...]  # of the options that matter to it, and that its help shows
    takes_hosts_as_arguments: bool = False
    quarantines: bool = False  # on a lasting fault it runs --on-unhealthy, takes the label off and tells the webhook
    restores: bool = False  # if the GPUs are fit, it puts the label back

    @property
    def ends_leftovers(self) -> bool:
        return KILL in self.stages

    @property
    def gates(self) -> bool:
        """Whether its exit status says if the GPUs are fit."""
        return PREFLIGHT in self.stages or self.only_burns

    @property
    def starts_a_job(self) -> bool:
        return self.ends_leftovers and self.gates

    @property
    def probes(self) -> bool:
        return PROBE in self.groups

    @property
    def only_burns(self) -> bool:
        return self.stages == (BURN,)

    @property
    def may_burn_after_gate(self) -> bool:
        return groups.BURN_AFTER_GATE in self.groups

    @property
    def works_on_fleets(self) -> bool:
        return FLEET in self.groups


RUN = Command(
    "run",
    "End leftovers, wait for their memory, and gate. Exits 1 if the GPUs are not fit.",
    "run --protect tritonserver --min-gpus 7 --junit gpu.xml",
    (FORENSICS, KILL, VERIFY, PREFLIGHT),
    (
        OWNERSHIP,
        ENDING,
        GPUS,
        GATE,
        groups.CLAIMS,
        PROBE,
        REACTIONS,
        groups.BURN_AFTER_GATE,
        groups.BURN,
        FLEET,
        REPORTS,
    ),
    quarantines=True,
)
_COMMANDS = (
    RUN,
    Command(
        "status",
        "Show the GPUs and who holds them. Changes nothing, and exits 0.",
        "status --json gpus.json",
        (FORENSICS,),
        (OWNERSHIP, GPUS, GATE, FLEET, REPORTS),
        takes_hosts_as_arguments=True,
    ),
    Command(
        "clean",
        "End leftovers and wait for their memory. Exits 0, whatever it meets.",
        "clean --after-job",
        (FORENSICS, KILL, VERIFY),
        (OWNERSHIP, ENDING, GPUS, GATE, FLEET, REPORTS),
        takes_hosts_as_arguments=True,
    ),
    Command(
        "preflight",
        "Gate only. Changes nothing and waits for nothing. Exits 1 if the GPUs are not fit.",
        "preflight 'gpu[01-64]' --max-used-mib 2GiB",
        (PREFLIGHT,),
        (OWNERSHIP, GPUS, GATE, PROBE, FLEET, REPORTS),
        takes_hosts_as_arguments=True,
    ),
    Command(
        "restore",
        "Gate, and if the GPUs are fit, put the runner's quarantine label back.",
        "restore --quarantine-label gpu --token-file /etc/gpu-hygiene/token --runner-dir ~/runner",
        (PREFLIGHT,),
        (OWNERSHIP, GPUS, GATE, PROBE, REACTIONS, REPORTS),
        restores=True,
    ),
    Command(
        "burn",
        "Load the GPUs, and check every result. Exits 1 if one fails.",
        "burn --seconds 2m --precision bf16",
        (BURN,),
        (GPUS, groups.BURN, REPORTS),
    ),
)
COMMANDS = {command.name: command for command in _COMMANDS}
