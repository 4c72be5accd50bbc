"""The format of the history's records: one line each, with tabs between its fields.

A line is the format's version, its kind, the time, the fields of that kind, and a full stop, which a torn line lacks.
It is not JSON, since importing that would cost a run more than all the rest of its record.
"""

from __future__ import annotations

import re

from ci_gpu.util.sanitise import sanitise

FORMAT = 1
RUN, LEAK, FAULT, RESET, FAILURE = "run", "leak", "fault", "reset", "failure"
TOTAL, OPEN = "total", "open"  # these two are what a run needs to know of the earlier ones
MOST_CHARACTERS = 300  # of a field

_NUMBER, _TEXT = "([0-9]{1,14})", r"([^\t\n]*)"
_GPU = (_TEXT,) * 3  # id, PCI address, UUID
_JOB = (_TEXT,) * 5  # server, repository, title, label, URL
FIELDS = {
    RUN: (_TEXT, _TEXT),  # command, status
    LEAK: (_NUMBER, _NUMBER, _NUMBER, *_JOB),  # processes, containers, MiB
    FAULT: (*_GPU, _NUMBER, _TEXT, _TEXT),  # the millisecond when it was first seen, reason, the check that found it
    RESET: _GPU,
    FAILURE: (*_GPU, *_JOB),  # of a job, by a GPU
    TOTAL: (_TEXT, _NUMBER),  # name, value
    OPEN: (_TEXT, _NUMBER, _TEXT),  # the GPU's slot, then as in its fault; the time is that of the fault's last record
}

Fields = tuple[str, ...]  # the time, and then those of the kind


def line(kind: str, when: int, *fields: object) -> str:
    texts = (sanitise(str(each)[:MOST_CHARACTERS]) for each in fields)
    return "\t".join((str(FORMAT), kind, str(when), *texts, ".\n"))


class Records:
    """The records of some files by kind, in the order of their lines, and how many lines were skipped."""

    def __init__(self) -> None:
        self.of: dict[str, list[Fields]] = {kind: [] for kind in FIELDS}
        self.damaged = self.newer = 0

    def parse(self, content: bytes) -> None:
        """Adds a file's. One pattern for each kind checks a whole file, which is much faster than a loop over lines."""
        text = f"\n{content.decode(errors='replace')}\n"
        skipped = text.count("\n") - 1 - len(re.findall(r"\n(?=\n)", text))
        for kind, fields in FIELDS.items():
            if skipped and (start := f"\n{FORMAT}\t{kind}\t") in text:
                found = re.findall("\t".join((start + "([0-9]{1,10})", *fields, r"\.(?=\n)")), text)
                self.of[kind] += found
                skipped -= len(found)
        versions = re.findall(r"\n([0-9]{1,3})\t[a-z]", text) if skipped else []
        newer = sum(int(each) > FORMAT for each in versions)
        self.newer += newer
        self.damaged += skipped - newer
