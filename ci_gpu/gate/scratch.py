"""Which unreferenced files in /dev/shm may be deleted."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ci_gpu.gate.holders import Holder
from ci_gpu.model.process import Segment
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.evidence import Kind, TreeKey


def left_by(segments: Sequence[Segment], ended: Iterable[Holder]) -> list[Segment]:
    """Gives the files that a leftover's tree had mapped, and that are younger than the tree."""
    leftovers = [holder for holder in ended if holder.judgement.kind is Kind.LEFTOVER]
    began: dict[TreeKey, int] = {}
    for process, judgement, *_ in leftovers:
        began[judgement.tree] = min(process.started, began.get(judgement.tree, process.started))
    since: dict[tuple[int, int], int] = {}
    for process, judgement, *_ in leftovers:
        for file in process.segments:
            since[file] = min(began[judgement.tree], since.get(file, began[judgement.tree]))
    return [segment for segment in segments if segment.file in since and segment.made >= since[segment.file]]


def sweepable(segments: Sequence[Segment], table: ProcessTable, running_since: float) -> list[Segment]:
    """A running program may close a segment and pass on its name, so what may be one's is left."""

    def maker_lives(segment: Segment) -> bool:
        pid = re.match(r"(?:torch_|sem\.loky-)(\d+)", segment.name)
        maker = table.by_pid.get(int(pid[1])) if pid else None
        return bool(maker and maker.state != "Z" and maker.started <= segment.made and maker.pid != 1)

    return [segment for segment in segments if segment.made < running_since and not maker_lives(segment)]
