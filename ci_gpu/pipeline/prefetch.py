"""Begins the first scan in worker processes, while this one is still importing. It only reads."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from ci_gpu.config.commands import Command
from ci_gpu.config.settings import Settings
from ci_gpu.host.visibility import visibility
from ci_gpu.vendors import LINKS_READING
from ci_gpu.vendors.driver_query import DriverQuery

if TYPE_CHECKING:
    from ci_gpu.host.parallel_scan import ParallelScan


def new_driver_query(settings: Settings) -> DriverQuery:
    """It is never root's, since it judges what the job may open."""
    return DriverQuery(settings.driver_timeout, (*settings.skip_check, *(() if settings.claim else (LINKS_READING,))))


class Prefetch:
    """It asks the driver first, because that takes longest."""

    def __init__(self, command: Command, settings: Settings) -> None:
        self.driver_query = new_driver_query(settings)
        # These options, `status` and a burn are about every holder, even one that has no memory.
        asks_about_all = settings.scope == "all" or settings.leftover or settings.sweep_shm or settings.debug
        needs_idle_gpus = settings.probe in ("full", "deep")
        lists_all = command.only_burns or not (command.gates or command.ends_leftovers)
        self.is_thorough = bool(lists_all or asks_about_all or needs_idle_gpus or not visibility().complete)
        self.scan: ParallelScan | None = None
        if not (command.only_burns and settings.cpu):
            with suppress(OSError):  # the first scan will try again, and report it
                self.driver_query.ask()
            from ci_gpu.host.parallel_scan import ParallelScan

            if not (settings.sudo and os.geteuid()):
                self.scan = ParallelScan([self.driver_query.pid], self.is_thorough)

    def close(self) -> None:
        self.driver_query.close()
        if self.scan:
            self.scan.close()
