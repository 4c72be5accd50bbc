"""Writes a report everywhere that it should go. A place that cannot be written costs a warning."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from ci_gpu.patience import gather
from ci_gpu.report import console, github
from ci_gpu.report.value import ERROR, FAILED, WARNING, Finding, Report, sanitised
from ci_gpu.settings import Settings

PATIENCE = 5.0  # seconds, for a dead network mount


def publish(report: Report, settings: Settings, environ: Mapping[str, str]) -> int:
    """Gives the exit status."""
    writer, written = _Writer(report), {}
    actions = github.is_active(environ)
    if actions and report.exported and environ.get("GITHUB_ENV"):
        writer.export(environ["GITHUB_ENV"], settings.warn_only)
    # Each format is imported only when it is asked for.
    if settings.junit:
        from ci_gpu.report import junit

        written["junit"] = writer.write("the JUnit report", settings.junit, junit.render(writer.report), replace=True)
    if settings.json:
        from ci_gpu.report import json_file

        written["json"] = writer.write("the JSON report", settings.json, json_file.render(writer.report), replace=True)
    if actions:
        from ci_gpu.report import summary

        outputs = github.outputs(writer.report, written.get("junit", ""), written.get("json", ""))
        writer.write("the step's outputs", environ.get("GITHUB_OUTPUT", ""), github.assignments(outputs))
        writer.write("the step summary", environ.get("GITHUB_STEP_SUMMARY", ""), summary.render(writer.report))
    console.emit(sys.stdout, list(console.Log(environ).lines(writer.report)))
    return writer.report.exit_status


class _Writer:
    def __init__(self, report: Report) -> None:
        self.report = report

    def export(self, path: str, warn_only: bool) -> None:
        """Without its mask the job would run on the unfit GPUs, so this one write is part of the verdict."""
        masks = github.assignments(self.report.exported)
        if not self.write("the job's mask", path, masks, WARNING if warn_only else ERROR):
            headline = "The job could not be confined to the fit GPUs."
            self.report = self.report._replace(
                status=FAILED, exit_status=int(not warn_only), exported={}, headline=headline
            )

    def write(self, what: str, path: str, content: str, level: str = WARNING, replace: bool = False) -> str:
        """Gives the file's full path, or nothing if it was not written."""
        if not path:
            return ""
        try:
            if written := gather(lambda each: _write(each, content, replace), [path], PATIENCE):
                return written[path]
            cause = "the file system does not answer"
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        finding = sanitised(Finding(what, level, f"Could not write {what} to {path}: {cause}."))
        *earlier, last = self.report.stages
        self.report = self.report._replace(stages=(*earlier, last._replace(findings=(*last.findings, finding))))
        return ""


def _write(path: str, content: str, replace: bool) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    if replace and not os.path.exists(os.path.dirname(path)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w" if replace else "a", encoding="utf-8") as file:
        file.write(content)
    return path
