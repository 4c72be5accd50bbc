"""Runs on each host, and answers with its report on one marked line, which no banner or chatty profile disturbs."""

from __future__ import annotations

import json
import os
import sys
import zipimport
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from typing import Any, NoReturn

from ci_gpu.config.commands import COMMANDS
from ci_gpu.config.options import load, options_of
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
from ci_gpu.report.formats import json_file
from ci_gpu.util import cancelling
from ci_gpu.util.errors import UsageError

MARK, TOO_OLD, REFUSED = "@gpu-hygiene ", "too-old", "refused"
ORDER = "order.json"
PROTECT = "GPU_HYGIENE_PROTECT"
MOST_ROWS, MOST_WORKFLOWS = 100, 1000
TRAVELLING = frozenset(each.name for each in options_of(Settings) if each.travels)


class _VisitedHost(ThisHost):
    """This host, on which we count as a step of the calling job."""

    def __init__(self, settings: Settings, prefetch: Prefetch, caller: Caller | None) -> None:
        super().__init__(settings, prefetch)
        self._caller = caller

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        inventory, table = super().observe(wanted, waiting)
        return inventory, visited(table, self._caller)


def main() -> NoReturn:
    order = json.loads(zipimport.zipimporter(sys.path[0]).get_data(f"{sys.path[0]}/{ORDER}"))
    cancelling.interrupt_at_hang_up()  # the caller keeps our input open for as long as it wants an answer
    try:
        answer = json.dumps(json_file.plain(_history(order["history"]) if "history" in order else _check(order)))
    except UsageError as error:
        answer = f"{REFUSED} {json.dumps(str(error))}"
    try:
        print(f"\n{MARK}{answer}", flush=True)
    finally:
        os._exit(0)


def _check(order: Mapping[str, Any]) -> Report:
    # A caller adds to what this host's operator protects.
    own = load(Settings, {}, {PROTECT: os.environ.get(PROTECT, "")}).protect
    settings = Settings(**{**order["settings"], "protect": (*own, *order["settings"].get("protect", ()))})
    command, caller = COMMANDS[order["command"]], order["caller"] and Caller(*order["caller"])
    with closing(Prefetch(command, settings)) as prefetch, closing(_VisitedHost(settings, prefetch, caller)) as node:
        state = stages.run(command, settings, os.environ, node, lambda _: None)
    report = compose(state, verdict_on(state, settings, os.environ), settings, os.uname().nodename)
    return _trimmed(report)


def _history(query: Sequence[Any]) -> object:
    from ci_gpu.host.clock import boot_id
    from ci_gpu.model.history import HostHistory, Query
    from ci_gpu.report import history
    from ci_gpu.state.history import folder

    found = history.read(os.uname().nodename, Query(*query), os.environ)
    return HostHistory(f"{boot_id()} {folder(os.environ)}", found._replace(workflows=found.workflows[:MOST_WORKFLOWS]))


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
