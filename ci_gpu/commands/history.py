"""Carries out `history`, here or on a fleet's hosts."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping

from ci_gpu.config.history import HistorySettings
from ci_gpu.model.findings import Level
from ci_gpu.report import history, publish
from ci_gpu.report.formats import console
from ci_gpu.report.formats import history as formats
from ci_gpu.util.sanitise import sanitise


def show(settings: HistorySettings, environ: Mapping[str, str]) -> int:
    """Exits 1 if a history could not be read, or the JSON file could not be written."""
    query = history.query_from(settings.since, environ)
    if settings.hosts or settings.hosts_file:
        from ci_gpu.fleet import history as fleet
        from ci_gpu.report.formats.fleet import fold

        found = fleet.read(query, settings)
        hosts = fold(found.hosts)
    else:
        hosts = os.uname().nodename
        found = history.read(hosts, query, environ)
    failure = settings.json and publish.save_json("the history", settings.json, formats.as_json(found))
    lines = [*formats.lines(found, hosts, time.time()), *([f"error: {failure}"] if failure else ())]
    console.emit(sys.stdout, [sanitise(each) for each in lines])
    return int(bool(failure) or any(each.level is Level.ERROR for each in found.problems))
