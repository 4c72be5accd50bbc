"""Runs on each host, and answers with its report on one marked line, which no banner or chatty profile disturbs."""

from __future__ import annotations

import json
import os
import sys
import zipimport
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NoReturn

from ci_gpu.config.commands import COMMANDS
from ci_gpu.config.options import load, options_of
from ci_gpu.config.settings import Settings
from ci_gpu.pipeline.prefetch import Prefetch
from ci_gpu.util import cancelling
from ci_gpu.util.errors import UsageError
from ci_gpu.util.garbage import collect_rarely

MARK, TOO_OLD, REFUSED = "@gpu-hygiene ", "too-old", "refused"
ORDER = "order.json"
PROTECT = "GPU_HYGIENE_PROTECT"
MOST_WORKFLOWS = 1000
TRAVELLING = frozenset(each.name for each in options_of(Settings) if each.travels)


def main() -> NoReturn:
    collect_rarely()
    order = json.loads(zipimport.zipimporter(sys.path[0]).get_data(f"{sys.path[0]}/{ORDER}"))
    cancelling.interrupt_at_hang_up()  # the caller keeps our input open for as long as it wants an answer
    try:
        found = _history(order["history"]) if "history" in order else _check(order)
        from ci_gpu.report.formats.json_file import plain

        answer = json.dumps(plain(found))
    except UsageError as error:
        answer = f"{REFUSED} {json.dumps(str(error))}"
    try:
        print(f"\n{MARK}{answer}", flush=True)
    finally:
        os._exit(0)


def _check(order: Mapping[str, Any]) -> object:
    # A caller adds to what this host's operator protects.
    own = load(Settings, {}, {PROTECT: os.environ.get(PROTECT, "")}).protect
    settings = Settings(**{**order["settings"], "protect": (*own, *order["settings"].get("protect", ()))})
    with closing(Prefetch(command := COMMANDS[order["command"]], settings)) as prefetch:
        from ci_gpu.fleet.remote_check import check  # while the driver is being asked

        return check(command, settings, prefetch, order["caller"])


def _history(query: Sequence[Any]) -> object:
    from ci_gpu.host.clock import boot_id
    from ci_gpu.model.history import HostHistory, Query
    from ci_gpu.report import history
    from ci_gpu.state.history import folder

    found = history.read(os.uname().nodename, Query(*query), os.environ)
    return HostHistory(f"{boot_id()} {folder(os.environ)}", found._replace(workflows=found.workflows[:MOST_WORKFLOWS]))
