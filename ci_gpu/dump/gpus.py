"""Asks the drivers about the GPUs for a dump."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from ci_gpu.dump.records import Record
from ci_gpu.gate.usage import attribute
from ci_gpu.host.visibility import visibility
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process import Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.vendors import check_names, vendor_of


def readings(known: Inventory | None) -> Iterator[Inventory | tuple[str, int]]:
    """Yields an inventory unless one is known, and then GPUs' ids with their utilisation. This may hang."""
    if known is None:
        from ci_gpu.vendors.survey import survey

        *_, known = survey(check_names())
        yield known
    for gpu in known.gpus:
        # A driver that has hung is not asked again, and an unused card is not woken.
        if gpu.driver_processes and not gpu.fault and (percent := vendor_of(gpu).utilisation(gpu)) is not None:
            yield gpu.id, percent


def with_memory(records: Sequence[Record], inventory: Inventory) -> list[Record]:
    """Adds each process's GPU memory, for a caller that has made no scan."""
    me = Process(os.getpid(), 0, 0, "")
    uses = attribute(
        inventory, ProcessTable([me, *(each.process for each in records)], me.pid, 0, visibility()), ()
    ).uses
    return [each._replace(memory=use.sizes) if (use := uses.get(each.process.pid)) else each for each in records]
