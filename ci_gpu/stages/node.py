"""The machine that the stages work on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Protocol

from ci_gpu.gpus.probe import Probe
from ci_gpu.host.scan import Scanner
from ci_gpu.judge.ownership import matcher
from ci_gpu.model import Inventory
from ci_gpu.settings import Settings
from ci_gpu.table import Table

Waiting = Callable[[str], None]  # told, at least once a second, what we are waiting for


class Node(Protocol):
    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, Table]:
        """`wanted` are PIDs that need a verdict even if they hold no GPU."""


class ThisHost:
    def __init__(self, settings: Settings) -> None:
        self._probe = Probe(settings.driver_timeout)
        self._scanner = Scanner(matcher(settings.leftover))

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, Table]:
        self._probe.ask()
        self._scanner.sweep(self._probe.pid)
        inventory = self._probe.answer(waiting)
        numbers = {account.number for gpu in inventory.gpus for account in gpu.accounts}
        if self._scanner.is_stale(numbers):
            self._scanner.sweep(self._probe.pid)
        return inventory, self._scanner.table(numbers, wanted)

    def close(self) -> None:
        self._probe.close()
