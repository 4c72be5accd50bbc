"""Writes a report everywhere that it should go. A place that cannot be written costs a warning."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping

from ci_gpu.config import parsing
from ci_gpu.config.settings import Settings
from ci_gpu.model.findings import Finding, Level, Status
from ci_gpu.model.report import Report
from ci_gpu.report.formats import console, github
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import replace_file

TIMEOUT = 5.0  # seconds, for a dead network mount


def import_formats(settings: Settings, environ: Mapping[str, str]) -> None:
    """Those that `publish` will need, for a caller that has time to spare now."""
    wanted = {"junit": settings.junit, "json_file": settings.json, "summary": github.is_active(environ)}
    for module in filter(wanted.get, wanted):
        importlib.import_module(f"ci_gpu.report.formats.{module}")


def publish(report: Report, settings: Settings, environ: Mapping[str, str]) -> int:
    """Gives the exit status."""
    writer = Writer(report)
    actions = github.is_active(environ)
    if actions and report.exported and environ.get("GITHUB_ENV"):
        writer.export(environ["GITHUB_ENV"], settings.warn_only)
    paths = writer.save("junit", settings.junit), writer.save("json_file", settings.json)
    writer.save("metrics", "" if report.hosts else settings.metrics)
    if actions:
        from ci_gpu.report.formats import summary

        outputs = github.outputs(writer.report, *paths)
        writer.write("the step's outputs", environ.get("GITHUB_OUTPUT", ""), github.assignments(outputs))
        writer.write("the step summary", environ.get("GITHUB_STEP_SUMMARY", ""), summary.render(writer.report))
    console.emit(sys.stdout, list(console.Log(environ).lines(writer.report)))
    return writer.report.exit_status


def _append(path: str, content: str, mode: str = "a") -> None:
    with open(path, mode, encoding="utf-8") as file:
        file.write(content)


def _overwrite(path: str, content: str) -> None:
    """In place, so that it may be /dev/stdout."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _append(path, content, "w")


def _replace(path: str, content: str) -> None:
    """The exporter may read it at any moment."""
    if os.path.exists(path) and not os.path.isfile(path):
        return _overwrite(path, content)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return replace_file(path, content.encode())


_FORMATS = {
    "junit": ("the JUnit report", _overwrite),
    "json_file": ("the JSON report", _overwrite),
    "metrics": ("the metrics", _replace),
}


class Writer:
    def __init__(self, report: Report) -> None:
        self.report = report

    def save(self, module: str, path: str) -> str:
        """A format is imported only when it is asked for."""
        what, write = _FORMATS[module]
        content = path and importlib.import_module(f"ci_gpu.report.formats.{module}").render(self.report)
        return self.write(what, path, content, write=write)

    def export(self, path: str, warn_only: bool) -> None:
        """Without its mask the job would run on the unfit GPUs, so this one write is part of the verdict."""
        masks = github.assignments(self.report.exported)
        if not self.write("the job's mask", path, masks, Level.WARNING if warn_only else Level.ERROR):
            headline = "The job could not be confined to the fit GPUs."
            self.report = self.report._replace(
                status=Status.FAILED, exit_status=int(not warn_only), exported={}, headline=headline
            )

    def write(
        self,
        what: str,
        path: str,
        content: str,
        level: Level = Level.WARNING,
        write: Callable[[str, str], None] = _append,
    ) -> str:
        """Gives the file's full path, or nothing if it was not written."""
        if not path:
            return ""
        try:
            path = parsing.path(path)
            if gather(lambda each: write(each, content), [path], TIMEOUT):
                return path
            cause = "the file system does not answer"
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        self.report = self.report.adding([Finding(what, level, f"Could not write {what} to {path}: {cause}.")])
        return ""
