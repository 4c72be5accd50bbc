"""Carries out a command that judges GPUs, here or on a fleet's hosts."""

from __future__ import annotations

import os
from collections.abc import Mapping, MutableMapping
from contextlib import closing, suppress
from functools import partial

from ci_gpu.commands import slurm_script
from ci_gpu.config.commands import IN_HOOK, Command
from ci_gpu.config.credentials import TOKEN, WEBHOOK, Credentials
from ci_gpu.config.options import as_text
from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job
from ci_gpu.model.findings import Status
from ci_gpu.model.report import Report
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.node import ThisHost
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.pipeline.verdict import Export, verdict_on
from ci_gpu.report import publish
from ci_gpu.report.compose import compose
from ci_gpu.report.formats.console import Progress
from ci_gpu.util.cancelling import Cancelled, cancellable
from ci_gpu.util.errors import UsageError

CLAIM_TIMEOUT = 3600.0  # seconds
Environment = MutableMapping[str, str]


def refuse_empty_hosts(arguments: tuple[str, ...] | None, *options: object) -> None:
    """An unset variable must not turn a check of other hosts into one of this host. None means not given."""
    given = [*(arguments or ()), *(as_text(each) for each in options if each is not None)]
    has_a_host = any(map(str.strip, given))
    if (given and not has_a_host) or not all(map(str.strip, arguments or ())):
        raise UsageError("a HOST, --hosts or --hosts-file is empty")


def check_and_publish(command: Command, settings: Settings, environ: Environment, prefetch: Prefetch | None) -> int:
    """Does all that the command line does, and gives the exit status."""
    report = check(command, settings, environ, partial(publish.export_mask, environ, settings.env_file), prefetch)
    return publish.publish(publish.with_empty_env_file(report, command, settings), settings, environ)


def check(
    command: Command,
    settings: Settings,
    environ: Environment,
    export: Export | None = None,
    prefetch: Prefetch | None = None,
) -> Report:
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
    if after_job.only_cleans_up(command, settings):  # no job is waiting for a neighbour's GPU
        settings = settings.replacing(wait_busy=0)
    jobs_environ: Mapping[str, str] = environ
    if IN_HOOK in environ and command.gates and settings.may_drop_gpus and settings.runner_dir:
        from ci_gpu.commands import job_hook

        settings, jobs_environ = job_hook.within_jobs_mask(settings, environ)
    may_react = settings.quarantine_label or secrets.has(WEBHOOK, settings.webhook_file)
    has_reaction = may_react or settings.has_remedy or settings.fails_only_on_lasting_fault
    settings = settings.replacing(keeps_state=True, has_reaction=command.quarantines and has_reaction)
    with closing(ThisHost(settings, prefetch)) as node, closing(Progress()) as progress:
        if prefetch:  # these imports happen while the drivers and /proc are being read
            node.begin_scan()
            publish.import_formats(settings, environ)
        state = stages.run(command, settings, jobs_environ, node, progress)
    verdict = verdict_on(state, settings, jobs_environ, export)
    if state.claims and verdict.status is Status.FAILED:
        state.claims.undo()
    report = compose(state, verdict, settings, os.uname().nodename)
    if may_react and (command.quarantines or command.restores) and state.finished and state.final:
        from ci_gpu.runner.reactions import Reactions

        with suppress(Cancelled), cancellable():
            reactions = Reactions(command, report, settings, secrets, environ)
            report = report.adding(reactions.carry_out(state.final))
    return report


def _for_claim(command: Command, settings: Settings, environ: Environment) -> Settings:
    """Only `run` claims. A hook cannot be cancelled, so it waits only if it is told to."""
    if not command.starts_a_job:
        return settings.replacing(claim=None)
    waits = settings.claim and "wait_busy" not in settings.given and IN_HOOK not in environ
    return settings.replacing(wait_busy=CLAIM_TIMEOUT) if waits else settings
