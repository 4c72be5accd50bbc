"""What follows a verdict: quarantine, its end, and the webhook. None of it changes the verdict."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ci_gpu.config.commands import Command
from ci_gpu.config.credentials import TOKEN, WEBHOOK, Credentials, SecretError
from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.report import Report
from ci_gpu.util.deadline import gather

TIMEOUT = 6.0  # beyond the client's own: a name lookup, or a server that drips, heeds no timeout


class Reactions:
    """The reactions to one report.

    `requests` takes as long to import as a clean run takes in all, so it waits until there is something to say.
    """

    def __init__(
        self, command: Command, report: Report, settings: Settings, secrets: Credentials, environ: Mapping[str, str]
    ) -> None:
        self._restoring = command.restores
        self._report, self._settings, self._secrets, self._environ = report, settings, secrets, environ

    def carry_out(self, assessment: Assessment) -> list[Finding]:
        tasks = dict(self._tasks(assessment))
        done = gather(lambda name: _guarded(name, tasks[name]), tasks, TIMEOUT)
        late = "The server gave no answer in time."
        return [
            each
            for name in tasks
            if (each := done.get(name, Finding(Code.REACTION_FAILED, name, Level.WARNING, f"No {name}: {late}")))
        ]

    def _tasks(self, assessment: Assessment) -> Iterator[tuple[str, Callable[[], Finding | None]]]:
        report, settings = self._report, self._settings
        restoring = self._restoring
        if settings.quarantine_label and settings.may_react:
            if report.ok if restoring else report.lasting_faults:
                folders = settings.runner_dir or (assessment.own_runner,)
                for number, folder in enumerate(folders):
                    name = ("restore" if restoring else "quarantine") + (f" {number + 1}" if folders[1:] else "")
                    yield name, partial(self._relabel, name, folder, restoring)
            elif not self._secrets.has(TOKEN, settings.token_file):  # better heard of before the day it is needed
                yield (
                    "quarantine",
                    lambda: Finding(
                        Code.REACTION_FAILED, "quarantine", Level.WARNING, f"No quarantine is possible: {self._token()}"
                    ),
                )
        if self._secrets.has(WEBHOOK, settings.webhook_file) and not settings.dry_run:
            yield "webhook message", partial(self._announce, assessment)

    def _token(self) -> str:
        return self._secrets.get(TOKEN, "--token-file", self._settings.token_file)

    def _relabel(self, name: str, folder: str, restoring: bool) -> Finding:
        from ci_gpu.runner.labels import Labels

        labels, label = Labels(self._token(), self._environ), self._settings.quarantine_label
        runner = labels.locate(folder)
        if restoring:
            labels.add(runner, label)
            return Finding(Code.RESTORED, name, Level.OK, f"Runner {runner.name} has the label {label}.")
        labels.remove(runner, label)
        remedy = "Once it is well, `gpu-hygiene restore` puts the label back."
        return Finding(
            Code.QUARANTINED,
            name,
            Level.WARNING,
            f"Runner {runner.name} is in quarantine: its label {label} is off.",
            remedy,
        )

    def _announce(self, assessment: Assessment) -> Finding | None:
        from ci_gpu.runner.paging import page
        from ci_gpu.state.announced import Announced

        url, name = self._secrets.get(WEBHOOK, "--webhook-file", self._settings.webhook_file), "webhook message"
        announced = Announced(url, os.uname().nodename, self._environ)
        with announced.loaded():
            news = page(self._report, assessment, self._settings, announced, self._environ, self._restoring)
            if news.message:
                _post(url, news.message)
            is_stored = announced.update(news.faults, news.failed_jobs)
        if news.message and not is_stored:
            message = "The webhook was told, but that cannot be stored, so it will be told again."
            return Finding(Code.REACTION_FAILED, name, Level.WARNING, message)
        return Finding(Code.WEBHOOK_TOLD, name, Level.NOTICE, "The webhook was told.") if news.message else None


def _post(url: str, message: str) -> None:
    from ci_gpu.runner.http import Client, HttpError

    status = Client({}).request("POST", url, {"text": message}).status_code
    if not 200 <= status < 300:
        raise HttpError(f"the server answered {status}")


def _guarded(name: str, task: Callable[[], Finding | None]) -> Finding | None:
    try:
        return task()
    except SecretError as error:
        cause = str(error)
    except Exception as error:
        # Only our own words are known to hold no secret.
        cause = str(error) if type(error).__module__.startswith("ci_gpu.") else type(error).__name__
    return Finding(
        Code.REACTION_FAILED,
        name,
        Level.WARNING,
        f"No {name}: {cause}.",
        "The verdict stands. See to it by hand this time.",
    )
