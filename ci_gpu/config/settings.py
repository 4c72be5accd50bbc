"""Every option, declared once.

The command line, the GPU_HYGIENE_* variables, the Python API's keywords and what travels to a fleet's hosts follow from
this. So do action.yml and the manual's tables, once `python -m scripts.options` has been run.
"""

from __future__ import annotations

from typing import Any

from ci_gpu.config import parsing
from ci_gpu.config.groups import (
    BURN,
    BURN_AFTER_GATE,
    CLAIMS,
    ENDING,
    FLEET,
    GATE,
    GPUS,
    LAUNCH,
    OWNERSHIP,
    PROBE,
    REACTIONS,
    REPORTS,
    Group,
)
from ci_gpu.config.options import Declared, option
from ci_gpu.model.gpu import MOST_GPUS
from ci_gpu.util.errors import UsageError

DEFAULT_MAX_USED_MIB = 500
PROBE_TIMEOUTS = {"off": 0, "auto": 1, "full": 2, "deep": 3}  # the longest that each level takes, in driver timeouts
PRECISIONS = ("int8", "fp4", "fp8", "bf16", "fp16", "tf32", "fp32", "fp64", "mixed")


def flag(group: Group, text: str, **more: Any) -> bool:
    return option(group, False, parsing.flag, "", text, **more)


def duration(group: Group, default: float, text: str, **more: Any) -> float:
    return option(group, default, parsing.seconds, "TIME", text, **more)


def timeout(group: Group, default: float, text: str, **more: Any) -> float:
    """Declares a duration that may not be 0."""
    return option(group, default, parsing.timeout, "TIME", text, **more)


def path(group: Group, text: str, **more: Any) -> str:
    """Declares a path, which is made absolute, so that a hook finds it from any folder."""
    return option(group, "", parsing.path, "PATH", text, **more)


def check_list(text: str) -> tuple[str, ...]:
    """Parses the names of health checks. The vendors' checks are imported only when the option is given."""
    from ci_gpu.vendors import check_names

    return parsing.names(*check_names())(text)


def expectation_list(text: str) -> tuple[tuple[str, str, str], ...]:
    """Parses --expect. Its parser is imported only when the option is given."""
    from ci_gpu.config import expectations

    return expectations.parse(text)


class Settings(Declared):
    """The options of the commands that judge GPUs, of the hooks and of the action."""

    scope: str = option(
        *(OWNERSHIP, "stale", parsing.choice("stale", "all"), "stale|all"),
        "End only what finished CI jobs left (stale), or people's and services' GPU work too (all).",
        page="ownership.md",
    )
    protect: tuple[str, ...] = option(
        *(OWNERSHIP, (), parsing.protected, "REGEX"),
        "Never end a matching process or container, nor its descendants. Its memory does not count. "
        "This adds to GPU_HYGIENE_PROTECT.",
        page="#patterns",
        adds_to_variable=True,  # so that a job cannot undo what its runner's operator protects
    )
    leftover: tuple[str, ...] = option(
        *(OWNERSHIP, (), parsing.patterns, "REGEX"),
        "Also judge matching processes and containers that hold no GPU, or whose title hides their environment. "
        "Only a leftover among them is ended.",
        page="ownership.md#what-is-judged",
    )
    sudo: bool = flag(OWNERSHIP, "Scan and signal as root, through `sudo -n`.", page="leftovers.md#root")

    after_job: bool = flag(ENDING, "This job's work is over, so its own processes are leftovers, reported as leaks.")
    dry_run: bool = flag(
        ENDING, "Say what would be ended. Nothing is ended, awaited or exported, so a leftover on a GPU fails the gate."
    )
    term_grace: float = duration(
        ENDING, 3, "The longest wait after SIGTERM.", alias="TOKENSPEED_AMD_GPU_WAIT_AFTER_TERM"
    )
    kill_wait: float = duration(
        ENDING, 5, "The longest wait after SIGKILL.", alias="TOKENSPEED_AMD_GPU_WAIT_AFTER_KILL"
    )
    wait_busy: float = duration(ENDING, 0, "The longest wait for a spared process to free a GPU.")
    dump: str = option(
        *(ENDING, "", parsing.path, "DIR"),
        "Before ending processes, write their stacks and GPU use into this folder.",
        page="dumps.md",
        travels=False,
    )
    remove_containers: bool = flag(
        ENDING,
        "Also remove an ended job's container, running or stopped, to free its name. Its volumes stay.",
        page="containers.md",
    )
    sweep_shm: bool = flag(
        ENDING, "Also delete other generated files in /dev/shm that nobody uses.", page="leftovers.md#shared-memory"
    )

    devices: tuple[str, ...] = option(
        *(GPUS, (), parsing.devices, "LIST"),
        "Select these GPUs, in place of the job's own: indices, ranges (0-3), MIG instances (0:1), "
        "UUIDs or their prefixes, renderD names, or all.",
        page="gate.md#which-gpus",
    )
    exclude: tuple[str, ...] = option(GPUS, (), parsing.devices, "LIST", "Leave out these GPUs, written the same way.")
    if_no_gpu: str = option(
        *(GPUS, "fail", parsing.choice("fail", "skip"), "fail|skip"),
        "Whether to pass a machine with no GPU hardware. A dead driver fails either way.",
    )
    skip_check: tuple[str, ...] = option(GPUS, (), check_list, "NAME", "Turn a health check off.", page="health.md")
    driver_timeout: float = timeout(
        GPUS, 90.0, "The longest wait for the driver to answer. Once it has hung, it is not asked again."
    )
    release_timeout: float = duration(
        *(GPUS, 120),
        "The longest wait for memory to come back, after a cleaning or a burn. "
        "Unless this is given, a cleaning's wait ends sooner when none does.",
        page="gate.md#reasons",
    )

    max_used_mib: float | None = option(
        *(GATE, None, parsing.mebibytes, "SIZE"),
        "The most memory in use on a fit GPU, not counting this job's own or protected processes. "
        f"If no limit is given, it is {DEFAULT_MAX_USED_MIB} MiB.",
        alias="MAX_USED_MIB",
    )
    max_used_percent: float | None = option(
        *(GATE, None, parsing.number("%", 0, 100), "PERCENT"),
        "The same limit, as a share of the GPU's memory. If both limits are given, both apply.",
    )
    min_gpus: int | None = option(
        *(GATE, None, parsing.whole(1, MOST_GPUS), "N"),
        "Pass when N GPUs are fit, and export those as the job's mask. By default all must be fit.",
        page="gate.md#running-on-fewer-gpus",
    )
    port: tuple[int, ...] = option(
        *(GATE, (), parsing.ports, "N"),
        "Fail if this TCP port is taken. A leftover that listens on it is ended like one on a GPU.",
        page="leftovers.md#ports",
    )
    expect: tuple[tuple[str, str, str], ...] = option(
        *(GATE, (), expectation_list, "LIST"),
        "Fail the gate unless the machine is as the job needs: "
        "`driver>=570`, `gpus=8`, `model=H100`, `disk-free>=2TiB`.",
        page="gate.md#expectations",
    )

    claim: int | None = option(
        *(CLAIMS, None, parsing.whole(0, MOST_GPUS), "N"),
        "Take N fit GPUs that no running job has claimed, until this job ends, and export them as its mask. "
        "Wait for them for an hour, or for --wait-busy. With 0, take none, and fail on no busy GPU.",
        page="claims.md",
    )
    env_file: str = path(
        CLAIMS, "Write the mask from --claim or --min-gpus to this file, for a shell to load.", page="claims.md"
    )

    probe: str = option(
        *(PROBE, "auto", parsing.choice(*PROBE_TIMEOUTS), "|".join(PROBE_TIMEOUTS)),
        "Start CUDA (auto), also run a kernel on each idle GPU (full), or also test its memory and links (deep). "
        "Inside a job, auto runs the kernel where it has ended something.",
        page="probe.md",
    )

    runner_dir: tuple[str, ...] = option(
        *(REACTIONS, (), parsing.paths, "PATH"),
        "A runner's folder. By default it is this job's runner's or, for hooks, the working folder.",
        page="operators.md",
    )
    quarantine_label: str = option(
        *(REACTIONS, "", parsing.label, "LABEL"),
        "On a lasting fault, take this label off the runner.",
        page="operators.md#quarantine",
    )
    token_file: str = path(REACTIONS, "A file with the GitHub token for that. Or set GPU_HYGIENE_GITHUB_TOKEN.")
    webhook_file: str = path(
        REACTIONS,
        "A file with the URL of a webhook that is told of lasting faults. Or set GPU_HYGIENE_WEBHOOK_URL.",
        page="operators.md#webhook",
    )
    on_unhealthy: str = option(
        *(REACTIONS, "", str, "COMMAND"),
        "On a lasting fault, run this in sh for the GPUs that nobody works on, and then check once more.",
        page="operators.md#commands-of-your-own",
    )
    on_fault: str = option(
        *(REACTIONS, "", str, "COMMAND"),
        "On a lasting fault, run this in sh even under running jobs. It must harm no work, as a cordon or a drain.",
        page="operators.md#commands-of-your-own",
    )
    reset: bool = flag(
        REACTIONS,
        "On a lasting fault that a reset can cure, reset that NVIDIA GPU if nobody works on it. Needs root or --sudo.",
        page="operators.md#resetting-a-gpu",
    )
    on_unhealthy_timeout: float = timeout(
        REACTIONS, 120.0, "The longest wait for each of those commands, or for a reset."
    )

    burn: float = duration(BURN_AFTER_GATE, 0, "After the gate, burn the fit GPUs for this long.", page="burn.md")

    stagger_seconds: float = duration(BURN, 0, "Start each GPU this long after the one before. All end together.")
    size_mb: int = option(
        *(BURN, 0, parsing.whole_mebibytes, "SIZE"),
        "The memory to test. By default, or with 0, it is 95% of what is free, less 1 GiB.",
        short="-m",
    )
    precision: str = option(
        *(BURN, "", parsing.choice(*PRECISIONS), "NAME"),
        f"Burn in one of {', '.join(PRECISIONS[:-1])}, or mixed for all in turns.",
    )
    precision_plan: tuple[str, ...] = option(
        *(BURN, (), parsing.each_of(parsing.choice(*PRECISIONS)), "LIST"),
        "Burn in several of those, one after another. By default, in all that the GPU has.",
    )
    precision_plan_seconds: tuple[float, ...] = option(
        *(BURN, (), parsing.each_of(parsing.timeout), "LIST"),
        "The time for each entry of the plan, in place of the total. By default they get equal shares.",
    )
    min_tflops: tuple[tuple[str, float], ...] = option(
        *(BURN, (), parsing.floors(*PRECISIONS), "LIST"),
        "The least speed, as in `bf16=600 fp8=1100`, or one number for the fastest precision.",
    )
    all_reduce: bool = flag(BURN, "End the burn with a verified all-reduce across the GPUs.")
    python: str = option(
        BURN, "", str, "PATH", "The Python whose PyTorch burns; it needs nothing else. By default, the tool's own."
    )
    cpu: bool = flag(BURN, "Run the same worker and checks on the CPU instead, as a self-test.")

    hosts: tuple[str, ...] = option(
        *(FLEET, (), lambda text: (text,), "LIST"),
        "Check these hosts over ssh, and not this one: user@host, gpu[01-64].",
        page="fleet.md",
    )
    hosts_file: str = path(FLEET, "A file with more hosts, such as an MPI host file.")
    min_hosts: int | None = option(
        FLEET, None, parsing.whole(1, 10_000), "N", "Pass when N hosts are fit. By default all must be fit."
    )
    fanout: int = option(
        FLEET, 64, parsing.whole(1, 10_000), "N", "The most hosts at a time. The limit on open files may lower it."
    )
    connect_timeout: float = timeout(FLEET, 15.0, "The longest wait for a host to accept the login.")
    remote_python: str = option(FLEET, "python3", str, "PATH", "The Python to use on the hosts.")

    warn_only: bool = flag(REPORTS, "Report, but exit 0, as when rolling the tool out. Leftovers are still ended.")
    unfit_exit: int = option(
        *(REPORTS, 1, parsing.exit_status, "N"),
        "The exit status of a gate that fails, so that a CI system can retry the job on another runner.",
        page="other-ci.md#retrying-on-another-runner",
    )
    junit: str = option(REPORTS, "", str, "PATH", "Write a JUnit XML report.", page="reports.md#junit")
    json: str = option(REPORTS, "", str, "PATH", "Write a JSON report.", page="reports.md#json")
    metrics: str = path(REPORTS, "Write a Prometheus textfile.", page="metrics.md")
    no_history: bool = flag(REPORTS, "Add no record of this run to the history.", page="history.md")
    full_details: bool = flag(
        REPORTS,
        "Show whole command lines, with known shapes of secrets masked, and other repositories' names.",
        travels=True,
    )
    debug: bool = flag(
        REPORTS,
        "Also show each reading, each rule's answer for each holder, each signal, and a crash's traceback.",
        page="reports.md#debugging",
        alias="RUNNER_DEBUG",
        travels=True,
    )

    # These are no options, but are set for a runner's job-started hook.
    why_mask_is_kept = ""  # why no mask may be exported
    needs_only_selected_gpus = False  # the workflow's mask may name fewer GPUs than --min-gpus

    # These are no options, but are set for Slurm's node scripts.
    fails_only_on_lasting_fault = False
    rechecks_after_command = True

    # These are no options either, but are set for a check of this host.
    has_reaction = False  # a lasting fault would lead to one
    keeps_state = False

    def __init__(self, **values: object) -> None:
        super().__init__(**values)
        if self.precision and self.precision_plan:
            raise UsageError("give --precision or --precision-plan, not both")
        if self.precision_plan_seconds and len(self.precision_plan_seconds) != len(self.plan):
            raise UsageError("--precision-plan-seconds needs one number for each entry of --precision-plan")

    @property
    def longest_cleaning(self) -> float:
        return self.term_grace + self.kill_wait + self.release_timeout + self.wait_busy

    @property
    def longest_probe(self) -> float:
        return PROBE_TIMEOUTS[self.probe] * self.driver_timeout

    @property
    def longest_remedies(self) -> float:
        """A reset and --on-unhealthy each wait for their turn, scan, run, and check again."""
        one = 2 * (self.on_unhealthy_timeout + self.driver_timeout + self.longest_probe)
        return one * (self.reset + bool(self.on_unhealthy)) + self.on_unhealthy_timeout * bool(self.on_fault)

    @property
    def may_drop_gpus(self) -> bool:
        return bool(self.claim or (self.min_gpus and self.claim is None))

    @property
    def plan(self) -> tuple[str, ...]:
        return (self.precision,) if self.precision else self.precision_plan

    @property
    def burn_seconds(self) -> float:
        return sum(self.precision_plan_seconds) or self.burn

    @property
    def has_remedy(self) -> bool:
        """Whether a lasting fault leads to a reset or a command."""
        return self.may_react and bool(self.reset or self.on_unhealthy or self.on_fault)

    @property
    def may_react(self) -> bool:
        """Whether a fault may change the runner or the host."""
        return not (self.dry_run or self.warn_only)


class BurnSettings(Settings):
    """The options of `burn`, which has a length of its own."""

    seconds: float = timeout(BURN, 5.0, "How long `burn` loads each GPU, shared among the precisions.", short="-t")

    @property
    def burn_seconds(self) -> float:
        return sum(self.precision_plan_seconds) or self.seconds


class LaunchSettings(Declared):
    """The options of `launch`."""

    timeout: float = duration(LAUNCH, 0, "Stop the ranks after this long, and exit 124.", page="launch.md")
    grace: float = duration(LAUNCH, 10, "The longest wait between SIGTERM and SIGKILL.", alias="PD_RUN_TIMEOUT")
    dump: str = option(
        *(LAUNCH, "", parsing.path, "DIR"),
        "Before stopping ranks, write their stacks and GPU use into this folder.",
        page="dumps.md",
    )
    prefix: bool = flag(LAUNCH, "Begin each line of output with `[rank N]`.")
    junit: str = option(LAUNCH, "", str, "PATH", "Write a JUnit XML report, with a case for each rank.")
