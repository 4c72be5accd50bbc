"""The commands that judge GPUs."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from contextlib import closing, suppress

from ci_gpu.commands import slurm_script
from ci_gpu.config.credentials import TOKEN, WEBHOOK, Credentials
from ci_gpu.config.settings import Settings
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.node import ThisHost
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.report.compose import compose
from ci_gpu.report.formats.console import Progress
from ci_gpu.report.publish import import_formats, publish
from ci_gpu.util.cancelling import Cancelled, cancellable
from ci_gpu.util.errors import UsageError


def check(command: str, settings: Settings, environ: MutableMapping[str, str], prefetch: Prefetch | None = None) -> int:
    secrets = Credentials(environ)
    many = settings.hosts or settings.hosts_file or settings.min_hosts  # an empty list must not mean this host
    if many and command in ("run", "status", "clean", "preflight"):
        from ci_gpu.fleet import command as fleet

        return publish(fleet.check(command, settings), settings, environ)
    if command == "restore" and not (settings.quarantine_label and secrets.has(TOKEN, settings.token_file)):
        raise UsageError(f"restore needs --quarantine-label, and a token in {TOKEN} or --token-file")
    settings = settings if command == "burn" else slurm_script.adapted(settings, environ)
    with closing(ThisHost(settings, prefetch)) as node, closing(Progress()) as progress:
        if prefetch:  # while the drivers and /proc are being read
            node.begin_scan()
            import_formats(settings, environ)
        state = stages.run(command, settings, environ, node, progress)
    report = compose(state, settings, environ, os.uname().nodename)
    reacts = settings.quarantine_label or secrets.has(WEBHOOK, settings.webhook_file)
    if reacts and command in ("run", "restore") and state.finished and state.last:
        from ci_gpu.runner.reactions import Reactions

        with suppress(Cancelled), cancellable():
            report = report.adding(Reactions(report, settings, secrets, environ).carry_out(state.last.own_runner))
    return publish(report, settings, environ)
