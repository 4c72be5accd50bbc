"""Which unreferenced files in /dev/shm may be deleted."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ci_gpu.judge.holders import Holder
from ci_gpu.model import Segment
from ci_gpu.ownership.evidence import Kind, TreeKey
from ci_gpu.process_table import ProcessTable


def left_by(segments: Sequence[Segment], ended: Iterable[Holder]) -> list[Segment]:
    """Those that a leftover's tree had mapped, and that are younger than the tree."""
    leftovers = [holder for holder in ended if holder.verdict.kind is Kind.LEFTOVER]
    began: dict[TreeKey, int] = {}
    for process, verdict, *_ in leftovers:
        began[verdict.tree] = min(process.started, began.get(verdict.tree, process.started))
    since: dict[tuple[int, int], int] = {}
    for process, verdict, *_ in leftovers:
        for file in process.segments:
            since[file] = min(began[verdict.tree], since.get(file, began[verdict.tree]))
    return [segment for segment in segments if segment.file in since and segment.made >= since[segment.file]]


def sweepable(segments: Sequence[Segment], table: ProcessTable, running_since: float) -> list[Segment]:
    """A running program may close a segment and pass on its name, so what may be one's is left."""

    def maker_lives(segment: Segment) -> bool:
        pid = re.match(r"(?:torch_|sem\.loky-)(\d+)", segment.name)
        maker = table.by_pid.get(int(pid[1])) if pid else None
        return bool(maker and maker.state != "Z" and maker.started <= segment.made and maker.pid != 1)

    return [segment for segment in segments if segment.made < running_since and not maker_lives(segment)]
