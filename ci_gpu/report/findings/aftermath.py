"""Words what happened to a job's GPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ci_gpu.model.findings import Blame, Code, Finding, Level
from ci_gpu.model.incident import Aftermath, Incident
from ci_gpu.report import text

MOST_INCIDENTS = 20
ANSWERS = {
    Blame.HARDWARE: "The hardware failed during this job.",
    Blame.APPLICATION: "The application faulted during this job, and the hardware did not.",
    Blame.NONE: "No fault happened during this job.",
    Blame.UNKNOWN: "It is not known whether a fault happened during this job.",
}
REMEDIES = {
    Blame.HARDWARE: "Run the job again, on another GPU if this one is no longer fit.",
    Blame.APPLICATION: "Look for the cause in the job's own code and its use of memory.",
}


def findings(aftermath: Aftermath) -> Iterator[Finding]:
    level = Level.SKIPPED if aftermath.blame is Blame.UNKNOWN else Level.OK
    yield Finding(Code.JOB_FAULT, "fault", level, " ".join((ANSWERS[aftermath.blame], *aftermath.gaps)))
    # A faulting kernel logs the same Xid once for each of its channels, and every GPU repeats the host's lines.
    counts = Counter(aftermath.incidents)
    for number, incident in enumerate(list(counts)[:MOST_INCIDENTS], 1):
        remedy = REMEDIES.get(incident.blame, "") if incident.blame is aftermath.blame else ""
        level = Level.OK if incident.blame is Blame.NONE else Level.WARNING
        times = f" ({counts[incident]} times)" if counts[incident] > 1 and incident.gpu else ""
        yield Finding(Code.JOB_INCIDENT, f"incident {number}", level, f"{_sentence(incident)}{times}.", remedy)
    if len(counts) > MOST_INCIDENTS:
        more = text.count(len(counts) - MOST_INCIDENTS, "more incident")
        yield Finding(Code.JOB_INCIDENT, "more incidents", Level.OK, f"The kernel log has {more}.")


def _sentence(incident: Incident) -> str:
    process = f"{incident.process} (pid {incident.pid})" if incident.process else f"pid {incident.pid}"
    place = f"GPU {incident.gpu}" if incident.gpu else "the host"
    return f"On {place}, {incident.words}" + (f", in {process}" if incident.pid else "")
