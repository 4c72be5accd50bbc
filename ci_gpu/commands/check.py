"""Carries out a command that judges GPUs, here or on a fleet's hosts.

This file imports little, so that the driver and /proc are being read while the rest is imported.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from contextlib import closing
from typing import TYPE_CHECKING

from ci_gpu.commands import slurm_script
from ci_gpu.config.commands import IN_HOOK, Command
from ci_gpu.config.credentials import TOKEN, Credentials
from ci_gpu.config.options import as_text
from ci_gpu.config.settings import Settings
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.util.errors import UsageError

if TYPE_CHECKING:
    from ci_gpu.model.report import Report

CLAIM_TIMEOUT = 3600.0  # seconds
Environment = MutableMapping[str, str]


def refuse_empty_hosts(arguments: tuple[str, ...] | None, *options: object) -> None:
    """An unset variable must not turn a check of other hosts into one of this host. None means not given."""
    given = [*(arguments or ()), *(as_text(each) for each in options if each is not None)]
    has_a_host = any(map(str.strip, given))
    if (given and not has_a_host) or not all(map(str.strip, arguments or ())):
        raise UsageError("a HOST, --hosts or --hosts-file is empty")


def check_and_publish(command: Command, settings: Settings, environ: Environment) -> int:
    """Does all that the command line does, and gives the exit status."""
    report = check(command, settings, environ, exports_to_job=True)
    from ci_gpu.report.publish import publish

    return publish(report, settings, environ)


def check(command: Command, settings: Settings, environ: Environment, exports_to_job: bool) -> Report:
    """Gives the report, after any reactions to it. Raises UsageError before anything is touched."""
    secrets = Credentials(environ)
    # --min-hosts counts too, so that it can refuse an empty list.
    if command.works_on_fleets and (settings.hosts or settings.hosts_file or settings.min_hosts):
        from ci_gpu.fleet import command as fleet

        return fleet.check(command, settings)
    if command.restores and not (settings.quarantine_label and secrets.has(TOKEN, settings.token_file)):
        raise UsageError(f"restore needs --quarantine-label, and a token in {TOKEN} or --token-file")
    settings = settings if command.only_burns else slurm_script.adapted(settings, environ)
    settings = _for_claim(command, settings, environ)
    with closing(Prefetch(command, settings)) as prefetch:
        from ci_gpu.commands import this_host

        return this_host.check(command, settings, environ, secrets, prefetch, exports_to_job)


def _for_claim(command: Command, settings: Settings, environ: Environment) -> Settings:
    """Only `run` claims. A hook cannot be cancelled, so it waits only if it is told to."""
    if not command.starts_a_job:
        return settings.replacing(claim=None)
    waits = settings.claim and "wait_busy" not in settings.given and IN_HOOK not in environ
    return settings.replacing(wait_busy=CLAIM_TIMEOUT) if waits else settings
