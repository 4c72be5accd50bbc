"""The commands, and how their errors are shown."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from ci_gpu import __version__
from ci_gpu.cli import hook, launch, options
from ci_gpu.commands.check import check
from ci_gpu.config.settings import BurnSettings, Settings
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.report import redact
from ci_gpu.report.formats import console
from ci_gpu.util import cancelling
from ci_gpu.util.errors import UsageError
from ci_gpu.util.sanitise import sanitise

WRONG_USAGE = 2
VARIABLES = "Each option is also a variable: --term-grace is GPU_HYGIENE_TERM_GRACE."
BURN_OPTIONS = (
    *("seconds", "stagger_seconds", "size_mb", "devices", "exclude", "precision", "precision_plan", "python", "cpu"),
    *("precision_plan_seconds", "min_tflops", "all_reduce", "driver_timeout", "release_timeout", "skip_check"),
    *("warn_only", "if_no_gpu", "junit", "json"),
)
CHECKS = {
    "run": "End leftovers, wait for their memory, and gate. Exits 1 if the GPUs are not fit.",
    "status": "Show the GPUs and who holds them. Changes nothing.",
    "clean": "End leftovers and wait for their memory. Best effort: exits 0.",
    "preflight": "Gate only. Changes nothing and waits for nothing. Exits 1 if the GPUs are not fit.",
    "restore": "Gate, and if the GPUs are fit, put the runner's --quarantine-label back.",
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="gpu-hygiene %(version)s")
def cli() -> None:
    """Start every CI job on clean, healthy GPUs."""


def _check(host: tuple[str, ...] = (), **values: Any) -> int:
    settings = options.load(Settings, {**values, "hosts": (*host, *values["hosts"])})
    asked = values["hosts"] or values["hosts_file"] is not None
    # As after an unset variable, which must not turn into a check of this host.
    if not all(map(str.strip, host)) or (asked and not (settings.hosts or settings.hosts_file)):
        raise UsageError("a HOST, --hosts or --hosts-file is empty")
    context = click.get_current_context()
    return check(str(context.command.name), settings, os.environ, context.obj)


for _name, _help in CHECKS.items():
    _hosts = [click.Argument(["host"], nargs=-1)] if _name in ("status", "clean", "preflight") else []
    _parameters = [*options.parameters(Settings), *_hosts]
    cli.add_command(click.Command(_name, callback=_check, params=_parameters, help=_help, epilog=VARIABLES))


cli.add_command(hook.hook)
cli.add_command(launch.launch)


@cli.command(params=options.parameters(BurnSettings, only=BURN_OPTIONS), epilog=VARIABLES)
def burn(**values: Any) -> int:
    """Load the GPUs, and check every result. Exits 1 if one fails."""
    return check("burn", options.load(BurnSettings, values), os.environ)


@cli.command()
def demo() -> int:
    """Run the pipeline on a simulated node. Needs no GPU, and can reach only its own children."""
    from ci_gpu.demo import show

    return show()


def invoke(words: list[str], prefetch: Prefetch | None) -> int:
    try:
        status: int = cli.main(words or ["--help"], "gpu-hygiene", standalone_mode=False, obj=prefetch)
    except (UsageError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        console.emit(sys.stderr, [sanitise(f"Error: {redact.mask(message).rstrip('.')}. For help, add --help.")])
        status = WRONG_USAGE
    except click.Abort:
        status = cancelling.EXIT_STATUS
    console.emit(sys.stdout, [])
    return status
