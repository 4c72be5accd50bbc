"""JUnit XML: a suite for each stage, a case for each finding."""

from __future__ import annotations

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.report import Report, Stage


def render(report: Report) -> str:
    """Jenkins's schema allows three decimals, and other viewers need a time on everything."""
    root = Element("testsuites", name="gpu-hygiene", time=f"{report.seconds:.3f}")
    root.extend([_suite(stage, stage.name if report.hosts else report.host) for stage in report.stages])
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _suite(stage: Stage, host: str) -> Element:
    suite = Element("testsuite", name=stage.name, hostname=host, time=f"{stage.seconds:.3f}")
    classname = f"gpu-hygiene.{stage.name.replace('.', '_')}"  # Jenkins splits at a dot
    uses: Counter[str] = Counter()
    for finding in stage.findings:
        uses[finding.name] += 1  # GitLab drops a case whose name it has seen
        name = finding.name + (f" ({uses[finding.name]})" if uses[finding.name] > 1 else "")
        seconds = f"{stage.seconds / len(stage.findings):.3f}"
        _add_result(SubElement(suite, "testcase", name=name, classname=classname, time=seconds), finding)
    for total, path in (("tests", "*"), ("failures", "*/failure"), ("errors", "*/error"), ("skipped", "*/skipped")):
        suite.set(total, str(len(suite.findall(path))))
    return suite


def _add_result(case: Element, finding: Finding) -> None:
    if finding.level == Level.ERROR:  # some viewers show only the message, others only the body
        SubElement(case, "failure", type=str(finding.reason) or "failure", message=finding.text).text = finding.text
    elif finding.level == Level.SKIPPED or finding.code is Code.CANCELLED:
        SubElement(case, "skipped", message=finding.text)
    else:
        SubElement(case, "system-out").text = "Warning: " * (finding.level == Level.WARNING) + finding.text
