"""JUnit XML: a suite for each stage, a case for each finding."""

from __future__ import annotations

from collections import Counter
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from ci_gpu.model.findings import Code, Level
from ci_gpu.model.report import Report, Stage


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name="gpu-hygiene", time=f"{report.seconds:.3f}")
    root.extend([_suite(stage, stage.name if report.hosts else report.host) for stage in report.stages])
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.attrib[total]) for suite in root)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(stage: Stage, host: str) -> ElementTree.Element:
    cases = []
    uses: Counter[str] = Counter()
    for finding in stage.findings:
        uses[finding.name] += 1  # GitLab drops a case whose name it has seen
        name = finding.name + (f" ({uses[finding.name]})" if uses[finding.name] > 1 else "")
        case = TestCase(name, classname=f"gpu-hygiene.{stage.name.replace('.', '_')}")  # Jenkins splits at a dot
        if finding.level == Level.ERROR:  # some viewers show only the message, others only the body
            case.add_failure_info(finding.text, finding.text, str(finding.reason) or "failure")
        elif finding.level == Level.SKIPPED or finding.code is Code.CANCELLED:
            case.add_skipped_info(finding.text)
        else:
            case.stdout = f"Warning: {finding.text}" if finding.level == Level.WARNING else finding.text
        cases.append(case)
    suite: ElementTree.Element = TestSuite(stage.name, cases, hostname=host).build_xml_doc()
    # Jenkins's schema allows no `disabled` and three decimals; other viewers need every time.
    del suite.attrib["disabled"]
    suite.set("time", f"{stage.seconds:.3f}")
    for element in suite.iter("testcase"):
        element.set("time", f"{stage.seconds / len(cases):.3f}")
    for element in suite.iter("skipped"):
        del element.attrib["type"]
    return suite
