"""Writes a report everywhere that it should go. A place that cannot be written costs a warning."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping

from ci_gpu.config import parsing
from ci_gpu.config.commands import IN_HOOK, Command
from ci_gpu.config.settings import Settings
from ci_gpu.host.proc import user_name
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.report import Report
from ci_gpu.report.formats import console, github
from ci_gpu.util.deadline import gather

TIMEOUT = 5.0  # seconds, for a dead network mount


def import_formats(settings: Settings, environ: Mapping[str, str]) -> None:
    """Imports the formats that `publish` will need, for a caller that has time to spare now."""
    wanted = {"junit": settings.junit, "json_file": settings.json, "summary": github.is_active(environ)}
    for module in filter(wanted.get, wanted):
        importlib.import_module(f"ci_gpu.report.formats.{module}")


def export_mask(environ: Mapping[str, str], env_file: str, masks: Mapping[str, str]) -> str:
    """Gives a GitHub job's later steps, and --env-file, these variables. Says what went wrong, if anything."""
    import shlex

    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in masks.items())
    failure = env_file and _failure("the job's mask", env_file, script, _overwrite)
    path = environ.get("GITHUB_ENV") if github.is_active(environ) else None
    return failure or (_failure("the job's mask", path, github.assignments(masks), _append) if path else "")


def with_empty_env_file(report: Report, command: Command, settings: Settings) -> Report:
    """Where there is no new mask, the shell must still find a file to load, and no earlier job's mask in it."""
    writer = Writer(report)
    if command.gates and not report.exported:
        writer.write("the job's mask", settings.env_file, "", _overwrite)
    return writer.report


def publish(report: Report, settings: Settings, environ: Mapping[str, str]) -> int:
    """Writes the files, GitHub's outputs and summary, and the log. Gives the exit status."""
    writer = Writer(report)
    paths = writer.save_files(settings)
    if github.is_active(environ):
        from ci_gpu.report.formats import summary

        outputs = github.outputs(writer.report, *paths)
        writer.write("the step's outputs", environ.get("GITHUB_OUTPUT", ""), github.assignments(outputs))
        render = summary.render_for_hook if IN_HOOK in environ else summary.render
        writer.write("the step summary", environ.get("GITHUB_STEP_SUMMARY", ""), render(writer.report))
    console.emit(sys.stdout, list(console.Log(environ).lines(writer.report)))
    return report.exit_status


def save_json(what: str, path: str, content: str) -> str:
    """Writes a file that is no check's report. Says what went wrong, if anything."""
    return _failure(what, path, content, _overwrite)


def _append(path: str, content: str, mode: str = "a") -> None:
    with open(path, mode, encoding="utf-8") as file:
        file.write(content)


def _overwrite(path: str, content: str) -> None:
    """Writes it in place, so that it may be /dev/stdout."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _append(path, content, "w")


def _replace(path: str, content: str) -> None:
    """The exporter may read it at any moment, and other runners may write to it."""
    from ci_gpu.report.formats import metrics
    from ci_gpu.state import history
    from ci_gpu.util import shared_file

    def counters(earlier: str) -> str:
        return metrics.counters(earlier, user_name(os.geteuid()), history.totals(os.environ))

    def change(found: bytes) -> bytes:
        """The totals are read under the file's lock, so that a slower run cannot set a counter back."""
        earlier = found.decode(errors="replace")
        return (metrics.merge(earlier, content) + counters(earlier)).encode()

    if os.path.exists(path) and not os.path.isfile(path):
        return _overwrite(path, content + counters(""))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return shared_file.update(path, change)


_FORMATS = {
    "junit": ("the JUnit report", _overwrite),
    "json_file": ("the JSON report", _overwrite),
    "metrics": ("the metrics", _replace),
}


def _failure(what: str, path: str, content: str, write: Callable[[str, str], None]) -> str:
    """Writes a file, and says what went wrong, if anything."""
    try:
        path = parsing.path(path)
        if gather(lambda each: write(each, content), [path], TIMEOUT):
            return ""
        cause = "the file system does not answer"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    return f"Could not write {what} to {path}: {cause}."


class Writer:
    """It writes a report's files, and adds a warning to the report for each that it cannot."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def save_files(self, settings: Settings) -> tuple[str, str]:
        """Writes the files that the options ask for. Gives the paths of the JUnit and the JSON report."""
        paths = self.save("junit", settings.junit), self.save("json_file", settings.json)
        self.save("metrics", "" if self.report.hosts else settings.metrics)
        return paths

    def save(self, module: str, path: str) -> str:
        """A format is imported only when it is asked for."""
        what, write = _FORMATS[module]
        content = path and importlib.import_module(f"ci_gpu.report.formats.{module}").render(self.report)
        return self.write(what, path, content, write)

    def write(self, what: str, path: str, content: str, write: Callable[[str, str], None] = _append) -> str:
        """Gives the file's full path, or nothing if it was not written."""
        if path and (failure := _failure(what, path, content, write)):
            if not any(each.message == failure for stage in self.report.stages for each in stage.findings):
                self.report = self.report.adding([Finding(Code.WRITE_FAILED, what, Level.WARNING, failure)])
            return ""
        return path and parsing.path(path)
