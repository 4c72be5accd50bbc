"""The log: stage by stage, then whatever needs attention, then the verdict on the last line."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TextIO

from ci_gpu.model.findings import Finding, Level, Status
from ci_gpu.model.report import Report, Stage
from ci_gpu.report import outcome, text
from ci_gpu.report.formats import github
from ci_gpu.util.sanitise import sanitise

RED, GREEN, YELLOW, CYAN, BOLD, DIM = "1;31", "1;32", "1;33", "36", "1", "2"
LEVEL_COLOURS = {Level.ERROR: RED, Level.WARNING: YELLOW, Level.NOTICE: CYAN, Level.OK: GREEN}
STATUS_COLOURS: dict[str, str] = {
    Status.FAILED: RED,
    Status.DEGRADED: YELLOW,
    outcome.BUSY: CYAN,
    **dict.fromkeys(outcome.FAULTS.values(), RED),
}
ERASE = "\r\x1b[K"
MOST_LINES = 200  # of one kind; the JSON report has them all


def emit(stream: TextIO | None, lines: Sequence[str], end: str = "\n") -> None:
    """A closed or full log never stops the work."""
    if stream:
        with suppress(OSError, ValueError):
            stream.buffer.write("".join(line + end for line in lines).encode(stream.encoding, "replace"))
            stream.flush()


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Gives no line at all if there are no rows."""
    widths = [max(map(len, column)) for column in zip(head, *rows)]
    for row in (head, *rows) if rows else ():
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip()


class Progress:
    """Says what a wait is for, once it is long enough to wonder about. On a terminal it keeps to one line."""

    def __init__(self) -> None:
        self._terminal = os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._began = time.monotonic()
        self._due = self._began + (0.5 if self._terminal else 2)
        self._shown = False

    def __call__(self, what: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due, self._shown = now + (0.2 if self._terminal else 10), True
            line = sanitise(f"Waiting for {what} ({now - self._began:.0f} s so far)")
            emit(sys.stderr, [ERASE + text.shorten(line, 79) if self._terminal else line + "\n"], "")

    def close(self) -> None:
        if self._terminal and self._shown:
            emit(sys.stderr, [ERASE], "")


class Log:
    """It renders a report as lines for a terminal or for a CI system's log."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._actions = github.is_active(environ)
        terminal = sys.stdout is not None and os.isatty(1) and environ.get("TERM") != "dumb"
        self._colour = terminal and not environ.get("NO_COLOR")

    def lines(self, report: Report) -> Iterator[str]:
        word = outcome.status_word(report)
        debug = [f"  {host.host}: {line}" for host in report.hosts for line in host.debug]
        yield from self._group("debug", debug + [f"  {line}" for line in report.debug])
        if report.hosts:
            from ci_gpu.report.formats import fleet

            processes, hosts, report = fleet.process_rows(report), fleet.host_rows(report), fleet.digest(report)
            yield from self._group(
                "processes", [*self._table(fleet.PROCESS_HEAD, processes[:MOST_LINES]), *_more(len(processes))]
            )
            yield from self._group("findings", [*self._findings(report.stages[0])])
            yield from self._table(fleet.HOST_HEAD, hosts)
        for number, stage in enumerate(() if report.hosts else report.stages):
            tables = () if number else (*self._gpus(report), *self._processes(report))
            yield from self._group(stage.name, [*self._findings(stage), *tables])
        for each in (report, *report.hosts):
            yield from self._group(f"claims and queue on {each.host}", [*self._table(*text.claims(each.claims))])
            yield from self._group(f"copies on {each.host}", [*self._table(*text.matrix(each.copies))])
        if self._actions:
            yield from github.annotate(report)
        for name, value in report.exported.items():
            yield f"Exported {name}={value}" if self._actions else f"To use the fit GPUs: export {name}={value}"
        status = self._paint(STATUS_COLOURS.get(word, GREEN), word.upper())
        yield f"{status} {report.host}: {report.headline} ({report.seconds:.2f} s)"

    def _group(self, title: str, lines: Sequence[str]) -> Iterator[str]:
        if lines:
            yield f"::group::{title}" if self._actions else self._paint(BOLD, title)
            yield from lines
            yield from ["::endgroup::"] if self._actions else ()

    def _findings(self, stage: Stage) -> Iterator[str]:
        findings = stage.findings
        if len(findings) > MOST_LINES:
            findings = tuple(sorted(findings, key=lambda finding: finding.level not in (Level.ERROR, Level.WARNING)))
        for finding in findings[:MOST_LINES]:
            yield from self._finding(finding)
        yield from _more(len(findings))

    def _finding(self, finding: Finding) -> Iterator[str]:
        code = self._paint(DIM, f" [{finding.code}]") if finding.level in (Level.ERROR, Level.WARNING) else ""
        yield f"  {self._paint(LEVEL_COLOURS.get(finding.level, DIM), f'{finding.level:<7}')} {finding.statement}{code}"
        if finding.remedy:
            yield f"       -> {finding.remedy}"

    def _gpus(self, report: Report) -> Iterator[str]:
        head = ("GPU", "model", "memory", "PCI", "driver", "UUID", "")
        rows = [
            (
                *(row.id, row.model, f"{text.amount(row.before_mib)} of {text.amount(row.total_mib)}"),
                *(row.pci, row.driver, row.uuid, "" if row.in_scope else "(not selected)"),
            )
            for row in report.gpus
        ]
        return self._table(head, rows)

    def _processes(self, report: Report) -> Iterator[str]:
        head = ("pid", "parent", "user", "state", "age", "GPU", "memory", "class", "command")
        shown = report.processes[:MOST_LINES]
        rows = [
            (
                *(str(row.pid), str(row.parent), row.user, row.state, text.age(row.age_seconds)),
                *(",".join(row.gpus) or "-", text.amount(row.memory_mib), row.kind, row.command),
            )
            for row in shown
        ]
        for line, row in zip(self._table(head, rows), (None, *shown)):
            yield line
            if row:
                facts = (row.job_url or row.job, row.container and f"in {row.container}")
                yield self._paint(DIM, "      " + "; ".join(filter(None, (f"{row.fate}: {row.evidence}", *facts))))
        yield from _more(len(report.processes))

    def _table(self, head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
        for number, line in enumerate(table(head, rows)):
            yield line if number else self._paint(DIM, line)

    def _paint(self, colour: str, words: str) -> str:
        return f"\x1b[{colour}m{words}\x1b[0m" if self._colour else words


def _more(total: int) -> Iterator[str]:
    if total > MOST_LINES:
        yield f"  ... and {total - MOST_LINES} more, which the JSON report lists"
