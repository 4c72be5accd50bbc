"""Checks the host that we run on, records that, and reacts to it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial

from ci_gpu.config.commands import IN_HOOK, Command
from ci_gpu.config.credentials import WEBHOOK, Credentials
from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job
from ci_gpu.model.findings import Status
from ci_gpu.model.report import Report
from ci_gpu.pipeline import record, stages
from ci_gpu.pipeline.node import ThisHost
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.pipeline.verdict import verdict_on
from ci_gpu.report import publish
from ci_gpu.report.compose import compose
from ci_gpu.report.formats.console import Progress
from ci_gpu.util.cancelling import Cancelled, cancellable


def check(
    command: Command,
    settings: Settings,
    environ: Mapping[str, str],
    secrets: Credentials,
    prefetch: Prefetch,
    exports_to_job: bool,
) -> Report:
    """Without `exports_to_job`, a new mask goes only to --env-file."""
    if after_job.only_cleans_up(command, settings):  # no job is waiting for a neighbour's GPU
        settings = settings.replacing(wait_busy=0)
    jobs_environ = environ
    if IN_HOOK in environ and command.gates and settings.may_drop_gpus and settings.runner_dir:
        from ci_gpu.commands import job_hook

        settings, jobs_environ = job_hook.within_jobs_mask(settings, environ)
    may_react = settings.quarantine_label or secrets.has(WEBHOOK, settings.webhook_file)
    has_reaction = may_react or settings.has_remedy or settings.fails_only_on_lasting_fault
    settings = settings.replacing(keeps_state=True, has_reaction=command.quarantines and has_reaction)
    publish.import_formats(settings, environ)  # while the driver is being asked
    export = partial(publish.export_mask, environ if exports_to_job else {}, settings.env_file)
    with closing(ThisHost(settings, prefetch)) as node:
        with closing(Progress()) as progress:
            state = stages.run(command, settings, jobs_environ, node, progress)
        node.stop()
        verdict = verdict_on(state, settings, jobs_environ, export)
        if state.claims and verdict.status is Status.FAILED:
            state.claims.undo()
        report = compose(state, verdict, settings, os.uname().nodename)
        if command.ends_leftovers and not settings.no_history:
            record.record(state, report, environ)
    if may_react and (command.quarantines or command.restores) and state.finished and state.final:
        from ci_gpu.runner.reactions import Reactions

        with suppress(Cancelled), cancellable():
            reactions = Reactions(command, report, settings, secrets, environ)
            report = report.adding(reactions.carry_out(state.final))
    return publish.with_empty_env_file(report, command, settings)
