"""GitHub's annotations and step outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ci_gpu.model.findings import Level
from ci_gpu.model.report import Report
from ci_gpu.report import text
from ci_gpu.util.sanitise import sanitise

MOST_ANNOTATIONS, MOST_CHARACTERS = 10, 4000  # what a step keeps, of each level


def is_active(environ: Mapping[str, str]) -> bool:
    return environ.get("GITHUB_ACTIONS", "").strip().lower() not in ("", "false", "0")


def annotate(report: Report) -> Iterator[str]:
    for level in (Level.ERROR, Level.WARNING, Level.NOTICE):
        findings = report.worst_first(level)
        shown = findings if len(findings) <= MOST_ANNOTATIONS else findings[: MOST_ANNOTATIONS - 1]
        for finding in shown:
            # The cause gives way to the remedy.
            message = text.shorten(finding.statement, max(MOST_CHARACTERS - len(finding.remedy), 200))
            yield annotation(level, finding.name, f"{message} {finding.remedy}".strip())
        if len(shown) < len(findings):
            yield annotation(level, "more", f"{len(findings) - len(shown)} more like these are in the log.")


def annotation(level: str, title: str, message: str) -> str:
    title = _escape(f"gpu-hygiene: {title}").replace(":", "%3A").replace(",", "%2C")
    return f"::{level} title={title}::{_escape(text.shorten(message, MOST_CHARACTERS + 1))}"


def _escape(words: str) -> str:
    """Sanitised text has no line breaks left to escape."""
    return words.replace("%", "%25")


def outputs(report: Report, junit_path: str, json_path: str) -> dict[str, str]:
    return {
        "status": report.status,
        "reason": report.reason,
        "fault": report.fault,
        "clean-gpus": ",".join(report.clean_gpus),
        "visible-devices": report.visible_devices,
        "killed": str(report.killed),
        "freed-mib": str(report.freed_mib),
        "clean-hosts": ",".join(report.clean_hosts),
        "junit-path": junit_path,
        "json-path": json_path,
    }


def assignments(values: Mapping[str, str]) -> str:
    """Writes variables for GITHUB_OUTPUT and GITHUB_ENV, where a malformed line fails the step."""
    return "".join(f"{name}={sanitise(value)}\n" for name, value in values.items())
