"""Runs on each host, and answers with its report on one marked line, which no banner or chatty profile disturbs."""

from __future__ import annotations

import json
import os
import sys
import zipimport
from collections.abc import Collection
from contextlib import closing
from typing import NoReturn

from ci_gpu.config.settings import Settings, load
from ci_gpu.fleet.caller import Caller, visited
from ci_gpu.model.findings import Level
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.model.report import Report
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.node import ThisHost, Waiting
from ci_gpu.report.compose import compose
from ci_gpu.report.formats import json_file
from ci_gpu.util import cancelling
from ci_gpu.util.errors import UsageError

MARK, TOO_OLD, REFUSED = "@gpu-hygiene ", "too-old", "refused"
ORDER = "order.json"
PROTECT = "GPU_HYGIENE_PROTECT"
MOST_ROWS = 100
TRAVELLING = (
    *("scope", "protect", "leftover", "dry_run", "term_grace", "kill_wait", "release_timeout", "wait_busy"),
    *("driver_timeout", "max_used_mib", "max_used_percent", "min_gpus", "if_no_gpu", "devices", "exclude"),
    *("remove_containers", "sudo", "sweep_shm", "port", "skip_check", "full_details"),
)


class _VisitedHost(ThisHost):
    def __init__(self, settings: Settings, caller: Caller | None) -> None:
        super().__init__(settings)
        self._caller = caller

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        inventory, table = super().observe(wanted, waiting)
        return inventory, visited(table, self._caller)


def main() -> NoReturn:
    order = json.loads(zipimport.zipimporter(sys.path[0]).get_data(f"{sys.path[0]}/{ORDER}"))
    cancelling.interrupt_at_hang_up()  # the caller keeps our input open for as long as it wants an answer
    try:
        # A caller adds to what this host's operator protects.
        own = load(Settings, {}, {PROTECT: os.environ.get(PROTECT, "")}).protect
        settings = Settings(**{**order["settings"], "protect": (*own, *order["settings"].get("protect", ()))})
        with closing(_VisitedHost(settings, order["caller"] and Caller(*order["caller"]))) as node:
            state = stages.run(order["command"], settings, os.environ, node, lambda _: None)
        answer = json.dumps(json_file.plain(_trimmed(compose(state, settings, os.environ, os.uname().nodename))))
    except UsageError as error:
        answer = f"{REFUSED} {json.dumps(str(error))}"
    try:
        print(f"\n{MARK}{answer}", flush=True)
    finally:
        os._exit(0)


def _trimmed(report: Report) -> Report:
    """To stay within what the caller accepts."""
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
    return report._replace(processes=report.processes[:MOST_ROWS], stages=stages)
