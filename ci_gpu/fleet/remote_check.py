"""Checks a host for the caller, as a step of the calling job."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

from ci_gpu.config.commands import Command
from ci_gpu.config.settings import Settings
from ci_gpu.fleet.caller import Caller, visited
from ci_gpu.model.findings import Level
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.model.report import Report
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.node import ThisHost, Waiting
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.pipeline.verdict import verdict_on
from ci_gpu.report.compose import compose

MOST_ROWS = 100


class _VisitedHost(ThisHost):
    """This host, on which we count as a step of the calling job."""

    def __init__(self, settings: Settings, prefetch: Prefetch, caller: Caller | None) -> None:
        super().__init__(settings, prefetch)
        self._caller = caller

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        inventory, table = super().observe(wanted, waiting)
        return inventory, visited(table, self._caller)


def check(command: Command, settings: Settings, prefetch: Prefetch, caller: Sequence[Any] | None) -> Report:
    with closing(_VisitedHost(settings, prefetch, Caller(*caller) if caller else None)) as node:
        state = stages.run(command, settings, os.environ, node, lambda _: None)
    return _trimmed(compose(state, verdict_on(state, settings, os.environ), settings, os.uname().nodename))


def _trimmed(report: Report) -> Report:
    """Cuts the report down to a size that the caller accepts."""
    stages = tuple(
        stage._replace(
            findings=tuple(
                sorted(stage.findings, key=lambda f: f.level not in (Level.ERROR, Level.WARNING))[:MOST_ROWS]
            )
        )
        if len(stage.findings) > MOST_ROWS
        else stage
        for stage in report.stages
    )
    return report._replace(processes=report.processes[:MOST_ROWS], stages=stages, debug=report.debug[: 10 * MOST_ROWS])
