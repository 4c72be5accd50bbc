"""Carries out a command for the Python API.

The check runs in a new interpreter. It forks and handles signals, neither of which is safe in someone else's program.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from ci_gpu.config.options import as_text, load, options_of
from ci_gpu.config.settings import Settings
from ci_gpu.model.report import Report
from ci_gpu.util.errors import UsageError
from ci_gpu.util.garbage import collect_rarely
from ci_gpu.util.worker import call_in_new_python


def check(command: str, options: Mapping[str, object]) -> Report:
    known = {each.name for each in options_of(Settings)}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"{command}() got an unexpected keyword argument {unknown[0]!r}")
    given = {name: as_text(value) for name, value in options.items() if value is not None}
    try:
        report: Report = call_in_new_python(_check_here, command, given, env=dict(os.environ))
    except UsageError as error:
        raise ValueError(str(error)) from None
    return report


def _check_here(command: str, given: Mapping[str, str]) -> Report:
    collect_rarely()
    from ci_gpu.commands import check as checking
    from ci_gpu.config import credentials
    from ci_gpu.config.commands import COMMANDS

    credentials.hide()
    checking.refuse_empty_hosts(None, given.get("hosts"), given.get("hosts_file"))
    settings = load(Settings, given, os.environ)
    report = checking.check(COMMANDS[command], settings, os.environ, exports_to_job=False)
    from ci_gpu.report.publish import Writer  # not before the check, which starts the driver's query early

    writer = Writer(report)
    writer.save_files(settings)
    return writer.report
