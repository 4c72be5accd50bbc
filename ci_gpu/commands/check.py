"""The commands that judge GPUs."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from contextlib import closing, suppress

from ci_gpu.cancelling import Cancelled, cancellable
from ci_gpu.commands import slurm_script
from ci_gpu.credentials import TOKEN, WEBHOOK, Credentials
from ci_gpu.errors import UsageError
from ci_gpu.report.compose import compose
from ci_gpu.report.console import Progress
from ci_gpu.report.publish import import_formats, publish
from ci_gpu.settings import Settings
from ci_gpu.stages import pipeline
from ci_gpu.stages.head_start import HeadStart
from ci_gpu.stages.node import ThisHost


def check(command: str, settings: Settings, environ: MutableMapping[str, str], ahead: HeadStart | None = None) -> int:
    secrets = Credentials(environ)
    many = settings.hosts or settings.hosts_file or settings.min_hosts  # an empty list must not mean this host
    if many and command in ("run", "status", "clean", "preflight"):
        from ci_gpu.fleet import command as fleet

        return publish(fleet.check(command, settings), settings, environ)
    if command == "restore" and not (settings.quarantine_label and secrets.has(TOKEN, settings.token_file)):
        raise UsageError(f"restore needs --quarantine-label, and a token in {TOKEN} or --token-file")
    settings = settings if command == "burn" else slurm_script.adapted(settings, environ)
    with closing(ThisHost(settings, ahead)) as node, closing(Progress()) as progress:
        if ahead:  # while the drivers and /proc are being read
            node.begin_look()
            import_formats(settings, environ)
        outcome = pipeline.run(command, settings, environ, node, progress)
    report = compose(outcome, settings, environ, os.uname().nodename)
    reacts = settings.quarantine_label or secrets.has(WEBHOOK, settings.webhook_file)
    if reacts and command in ("run", "restore") and outcome.finished and outcome.last:
        from ci_gpu.runner.reactions import Reactions

        with suppress(Cancelled), cancellable():
            report = report.adding(Reactions(report, settings, secrets, environ).carry_out(outcome.last.own_runner))
    return publish(report, settings, environ)
