"""The step summary, in GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gpu.model.findings import Code, Finding, Level, Status
from ci_gpu.model.report import ProcessRow, Report
from ci_gpu.report import outcome, text

MOST_BYTES = 400_000  # GitHub drops a summary over 1 MiB whole, and the step may add its own
MOST_ROWS = 100
BAR = 10
MARKS: dict[str, str] = {
    outcome.BUSY: "⏳",
    **dict.fromkeys(outcome.FAULTS.values(), "💥"),
    Level.OK: "ℹ️",  # noqa: RUF001
    Status.CLEAN: "✅",
    Status.CLEANED: "🧹",
    Status.DEGRADED: "⚠️",
    Status.FAILED: "❌",
    Level.ERROR: "❌",
    Level.WARNING: "⚠️",
}


def render(report: Report) -> str:
    kept, size = [], 0
    for line in _lines(report):
        size += len(line.encode()) + 1
        if size > MOST_BYTES:
            kept += ["", "The rest is in the log."]
            break
        kept.append(line)
    return "\n".join(kept) + "\n\n"


def render_for_hook(report: Report) -> str:
    """Hooks add to the summary of every job, so they keep to one line where there is nothing to tell."""
    if report.status is not Status.CLEAN or _worth_telling(report):
        return render(report)
    return f"{MARKS[report.status]} GPU hygiene: {report.status}. {escape(report.headline)} On {escape(report.host)}.\n"


def _worth_telling(report: Report) -> list[Finding]:
    harmless = [each for each in report.worst_first(Level.OK) if each.code is Code.JOB_INCIDENT]
    return report.worst_first(Level.ERROR, Level.WARNING) + harmless


def escape(words: str) -> str:
    """Escapes text as entities, which mean the same in a table, a list and a link. It also undoes bare links."""
    special = r"[&<>\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", words)


def bar(used: int | None, total: int | None) -> str:
    if used is None or not total:
        return text.amount(used)
    filled = min(round(BAR * used / total), BAR)
    return f"`{'█' * filled}{'░' * (BAR - filled)}` {text.amount(used)}"


def _lines(report: Report) -> Iterator[str]:
    word = outcome.status_word(report)
    yield f"### {MARKS[word]} GPU hygiene: {word}"
    yield ""
    yield f"**{escape(report.headline)}** On {escape(report.host)}, in {report.seconds:.2f} s."
    yield ""
    processes: list[tuple[str, ...]] = []
    if report.hosts:
        from ci_gpu.report.formats import fleet

        yield from _table(fleet.HOST_HEAD, [[*map(escape, row)] for row in fleet.host_rows(report)])
        yield ""
        processes, report = fleet.process_rows(report), fleet.digest(report)
    problems = _worth_telling(report)
    for finding in problems[:MOST_ROWS]:
        remedy = f"<br>**Remedy:** {escape(finding.remedy)}" if finding.remedy else ""
        yield f"- {MARKS[finding.level]} {escape(finding.statement)}{remedy}"
    yield from _more(problems)
    if report.hosts:
        yield from _table(fleet.PROCESS_HEAD, [[*map(escape, row)] for row in processes[:MOST_ROWS]])
        yield from _more(processes)
    for name, value in report.exported.items():
        yield f"- Later steps get {escape(name)}={escape(value)}"
    yield from _table(
        ("GPU", "Model", "Before", "After", "Total", "Verdict"),
        [
            (
                *(row.id, escape(row.model), bar(row.before_mib, row.total_mib), bar(row.after_mib, row.total_mib)),
                *(text.amount(row.total_mib), row.verdict),
            )
            for row in report.gpus
        ],
    )
    for head, rows in (text.claims(report.claims[:MOST_ROWS]), text.matrix(report.copies)):
        yield from _table(head, [[*map(escape, row)] for row in rows])
    precisions = list({name: 0 for burn in report.burns for name in burn.tflops})
    yield from _table(
        ("Burn", *(f"{escape(name)} TFLOPS" for name in precisions), "Peak °C", "Peak W", "Verdict"),
        [
            (
                *(burn.device, *(str(burn.tflops.get(name, "")) for name in precisions)),
                *(str(burn.peak_celsius or ""), str(burn.peak_watts or ""), "OK" if burn.ok else "FAILED"),
            )
            for burn in report.burns
        ],
    )
    yield from _table(
        ("Process", "PID", "User", "Age", "GPU", "Memory", "Job", "Class", "Outcome"),
        [_process(row) for row in report.processes[:MOST_ROWS]],
    )
    yield from _more(report.processes)
    if report.scope:
        yield ""
        yield f"The GPUs were selected by {escape(report.scope)}."


def _process(row: ProcessRow) -> Sequence[str]:
    container = f"<br>in {escape(row.container)}" if row.container else ""
    return (
        *(f"<code>{escape(row.command)}</code>{container}", str(row.pid), escape(row.user)),
        *(text.age(row.age_seconds), ",".join(row.gpus), text.amount(row.memory_mib)),
        f"[{escape(row.job)}]({row.job_url})" if row.job_url else escape(row.job),
        *(f"**{row.kind}**: {escape(row.evidence)}", row.fate),
    )


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield ""
        for row in (head, ["---"] * len(head), *rows):
            yield f"| {' | '.join(row)} |"


def _more(items: Sequence[object]) -> Iterator[str]:
    if len(items) > MOST_ROWS:
        yield ""
        yield f"And {len(items) - MOST_ROWS} more, which the JSON report lists."
