"""Every option, declared once. The command line and the GPU_HYGIENE_* variables are made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from ci_gpu.config import parsing
from ci_gpu.model.gpu import MOST_GPUS
from ci_gpu.util.errors import UsageError

T = TypeVar("T")
S = TypeVar("S", bound="Declared")

DEFAULT_MAX_USED_MIB = 500
PRECISIONS = ("int8", "fp4", "fp8", "bf16", "fp16", "tf32", "fp32", "fp64", "mixed")


class Option:
    """In a class, it stands for its default. A dataclass would do, but takes 4 ms to make."""

    def __init__(self, default: Any, parse: Callable[[str], object], metavar: str, text: str, alias: str) -> None:
        """A flag has no `metavar`. `alias` is a variable that scripts of its kind read."""
        self.default, self.parse, self.metavar, self.help, self.alias = default, parse, metavar, text, alias
        self.repeatable = isinstance(default, tuple)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.switch, self.variable = name, "--" + name.replace("_", "-"), "GPU_HYGIENE_" + name.upper()

    def __get__(self, instance: object, owner: type) -> Any:
        return self.default


class Declared:
    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    @property
    def given(self) -> Mapping[str, object]:
        """The values that are not mere defaults, by name."""
        return vars(self)


def option(default: T, parse: Callable[[str], T], metavar: str, text: str, alias: str = "") -> T:
    return cast(T, Option(default, parse, metavar, text, alias))


def switch(text: str) -> bool:
    return option(False, parsing.flag, "", text)


def duration(default: float, text: str, alias: str = "") -> float:
    return option(default, parsing.seconds, "SECONDS", text, alias)


def check_list(text: str) -> tuple[str, ...]:
    """Parses the names of health checks. The vendors' checks are imported only when the option is given."""
    from ci_gpu.vendors import check_names

    return parsing.names(*check_names())(text)


class Settings(Declared):
    scope: str = option(
        "stale",
        parsing.choice("stale", "all"),
        "stale|all",
        "End only what ended CI jobs left (stale), or people's and services' GPU work too (all).",
    )
    protect: tuple[str, ...] = option(
        (), parsing.protected, "REGEX", "Never end a process whose command line matches, nor its descendants."
    )
    leftover: tuple[str, ...] = option(
        (),
        parsing.patterns,
        "REGEX",
        "Also judge matching processes and containers that hold no GPU, or whose title hides their environment.",
    )
    after_job: bool = switch("This job's work is over: its own processes are leftovers.")
    dry_run: bool = switch("Say what would be ended, and end nothing.")
    term_grace: float = duration(3, "Longest wait after SIGTERM.", "TOKENSPEED_AMD_GPU_WAIT_AFTER_TERM")
    kill_wait: float = duration(5, "Longest wait after SIGKILL.", "TOKENSPEED_AMD_GPU_WAIT_AFTER_KILL")
    release_timeout: float = duration(120, "Longest wait for memory to come back. By default, less if none does.")
    wait_busy: float = duration(0, "Longest wait for a spared process to free a GPU.")
    driver_timeout: float = option(90.0, parsing.timeout, "SECONDS", "Longest wait for the driver to answer.")
    max_used_mib: float | None = option(
        None,
        parsing.number("MiB", 0, 1e9),
        "MIB",
        f"Most memory that others may use on a fit GPU. With no limit given: {DEFAULT_MAX_USED_MIB}.",
        "MAX_USED_MIB",
    )
    max_used_percent: float | None = option(
        None, parsing.number("%", 0, 100), "PERCENT", "The same limit, as a share of the GPU's memory."
    )
    min_gpus: int | None = option(
        None, parsing.whole(1, MOST_GPUS), "N", "Pass when N GPUs are fit, and export the fit ones as the job's mask."
    )
    if_no_gpu: str = option(
        "fail", parsing.choice("fail", "skip"), "fail|skip", "What to do on a machine with no GPU hardware."
    )
    warn_only: bool = switch("Report, but exit 0.")
    devices: tuple[str, ...] = option(
        (), parsing.devices, "LIST", "GPUs in scope, in place of the job's visible ones: indices, UUIDs, renderD names."
    )
    exclude: tuple[str, ...] = option((), parsing.devices, "LIST", "GPUs to leave out of scope.")
    remove_containers: bool = switch("Also remove an ended job's container, to free its name. Volumes stay.")
    sudo: bool = switch("Look and signal as root, through `sudo -n`.")
    sweep_shm: bool = switch("Also delete other generated files in /dev/shm that nobody uses.")
    port: tuple[int, ...] = option(
        (), parsing.ports, "N", "Fail if this TCP port is taken; end a leftover that has it."
    )
    skip_check: tuple[str, ...] = option((), check_list, "NAME", "Turn a health check off.")
    runner_dir: tuple[str, ...] = option((), parsing.paths, "PATH", "A runner's folder, for hooks and quarantine.")
    quarantine_label: str = option("", parsing.label, "LABEL", "On a lasting fault, take this label off the runner.")
    token_file: str = option("", parsing.path, "PATH", "Has the GitHub token; or set GPU_HYGIENE_GITHUB_TOKEN.")
    webhook_file: str = option("", parsing.path, "PATH", "Has the webhook's URL; or set GPU_HYGIENE_WEBHOOK_URL.")
    on_unhealthy: str = option("", str, "COMMAND", "On a lasting fault, run this in a shell, then look once more.")
    on_unhealthy_timeout: float = option(120.0, parsing.timeout, "SECONDS", "Longest wait for that command.")
    metrics: str = option("", parsing.path, "PATH", "Write a Prometheus textfile.")
    burn: float = duration(0, "After the gate, burn the fit GPUs for this long.")
    python: str = option("", str, "PATH", "The Python whose PyTorch burns. By default, this one.")
    cpu: bool = switch("Burn the CPU instead, as a self-test.")
    stagger_seconds: float = duration(0, "Start each GPU this long after the one before. All end together.")
    size_mb: int = option(
        0, parsing.whole(0, 1 << 30), "MIB", "Memory to test. 0: 95% of what is free, less a reserve."
    )
    precision: str = option("", parsing.choice(*PRECISIONS), "NAME", f"Burn in one of: {', '.join(PRECISIONS)}.")
    precision_plan: tuple[str, ...] = option(
        (),
        parsing.each_of(parsing.choice(*PRECISIONS)),
        "LIST",
        "Burn in these, in turn. By default, all that a GPU has.",
    )
    precision_plan_seconds: tuple[float, ...] = option(
        (), parsing.each_of(parsing.timeout), "LIST", "Seconds for each of those. By default, equal shares."
    )
    min_tflops: tuple[tuple[str, float], ...] = option(
        (), parsing.floors(*PRECISIONS), "LIST", "Least speed: as bf16=600, or a number for the fastest precision."
    )
    all_reduce: bool = switch("End the burn with a verified all-reduce across the GPUs.")
    hosts: tuple[str, ...] = option(
        (), lambda text: (text,), "LIST", "Check these hosts over ssh, and not this one: user@host, gpu[01-64]."
    )
    hosts_file: str = option("", parsing.path, "PATH", "A file with more of them, such as an MPI host file.")
    min_hosts: int | None = option(None, parsing.whole(1, 10_000), "N", "Pass when N hosts are fit.")
    fanout: int = option(64, parsing.whole(1, 10_000), "N", "Most hosts at a time.")
    connect_timeout: float = option(15.0, parsing.timeout, "SECONDS", "Longest wait for a host to let us in.")
    remote_python: str = option("python3", str, "PATH", "The Python to use on those hosts.")
    junit: str = option("", str, "PATH", "Write a JUnit XML report.")
    json: str = option("", str, "PATH", "Write a JSON report.")
    full_details: bool = switch("Show whole command lines and other repositories' names.")

    # These are no options, but are set for Slurm's node scripts.
    fails_only_on_lasting_fault = False
    rechecks_after_command = True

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
    def plan(self) -> tuple[str, ...]:
        return (self.precision,) if self.precision else self.precision_plan

    @property
    def burn_seconds(self) -> float:
        return sum(self.precision_plan_seconds) or self.burn

    @property
    def may_react(self) -> bool:
        """Whether a fault may change the runner or the host."""
        return not (self.dry_run or self.warn_only)


class BurnSettings(Settings):
    seconds: float = option(5.0, parsing.timeout, "SECONDS", "How long to burn.")

    @property
    def burn_seconds(self) -> float:
        return sum(self.precision_plan_seconds) or self.seconds


class LaunchSettings(Declared):
    timeout: float = duration(0, "Stop the ranks after this long, and exit 124. 0: never.")
    grace: float = duration(10, "Longest wait between SIGTERM and SIGKILL.", "PD_RUN_TIMEOUT")
    prefix: bool = switch("Begin each line of output with its rank.")
    junit: str = option("", str, "PATH", "Write a JUnit XML report, with a case for each rank.")


def options_of(kind: type) -> list[Option]:
    return [each for base in reversed(kind.__mro__) for each in vars(base).values() if isinstance(each, Option)]


def load(kind: type[S], given: Mapping[str, str], environ: Mapping[str, str]) -> S:
    """The first value that is not empty wins: the command line's, the variable's, its alias's."""
    values, options = {}, options_of(kind)
    switches = {each.switch for each in options}
    for each in options:
        # As after `--protect $UNSET --dry-run`, which would otherwise be no dry run.
        if switches.intersection(given.get(each.name, "").splitlines()):
            raise UsageError(f"{each.switch} needs a value, but is followed by another option")
        sources: tuple[tuple[str, str], ...] = (
            (each.switch, given.get(each.name, "")),
            (each.variable, environ.get(each.variable, "")),
            (each.alias, environ.get(each.alias, "")),
        )
        if each.name == "protect":  # a job adds to what its runner's operator protects
            sources = ((" or ".join(s for s, text in sources if text), "\n".join(text for _, text in sources)),)
        for source, text in sources:
            if text := text.strip():
                try:
                    values[each.name] = each.parse(text)
                except ValueError as error:
                    raise UsageError(f"{source} cannot be {text!r}: {error}") from None
                break
    return kind(**values)
