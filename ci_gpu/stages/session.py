"""What the stages of one command share."""

from __future__ import annotations

import time
from collections.abc import Mapping

from ci_gpu.errors import UsageError
from ci_gpu.judge import scope, view
from ci_gpu.judge.view import View
from ci_gpu.model import Inventory
from ci_gpu.outcome import BURN, Outcome
from ci_gpu.process_table import ProcessTable
from ci_gpu.settings import Settings
from ci_gpu.stages.node import Node, Waiting

SCAN_LASTS = 0.1  # seconds


class Session:
    def __init__(
        self, node: Node, settings: Settings, environ: Mapping[str, str], waiting: Waiting, outcome: Outcome
    ) -> None:
        self.node, self.environ = node, environ
        self.settings, self.waiting, self.outcome = settings, waiting, outcome
        self._scanned = 0.0

    def look(self, afresh: bool = False) -> View:
        """Observes and judges. The first look settles the scope; one `afresh` may find that GPUs have come back."""
        endings = self.outcome.endings
        inventory, table = self.node.observe([pid for pid, _ in endings], self.waiting)
        alive = {process.key for process in table if process.state != "Z"}
        endings.update({key: each._replace(gone=True) for key, each in endings.items() if key not in alive})
        self._scanned = time.monotonic()
        return self._judge(inventory, table, afresh)

    def glance(self) -> View:
        """A look at the drivers alone, while the last scan of the processes is recent and explains what they say."""
        last = self.outcome.last
        inventory = self.node.sample(self.waiting) if time.monotonic() < self._scanned + SCAN_LASTS else None
        if last and inventory and inventory.numbers <= last.inventory.numbers:
            return self._judge(inventory, last.table, afresh=False)
        return self.look()

    def _judge(self, inventory: Inventory, table: ProcessTable, afresh: bool) -> View:
        outcome, last = self.outcome, self.outcome.last
        if last and not (afresh and len(inventory.gpus) >= len(last.inventory.gpus)):
            inventory, chosen = view.including(inventory, last.inventory), last.scope
        else:
            chosen = self._scope(inventory, last)
        condemned = {key: ending.holder.verdict for key, ending in outcome.endings.items()}
        since = (outcome.first.table if outcome.first else table).taken
        outcome.last = view.judge(inventory, chosen, table, self.settings, condemned, since)
        outcome.first = outcome.first or outcome.last
        return outcome.last

    def _scope(self, inventory: Inventory, last: View | None) -> scope.Scope:
        try:
            resolve = scope.resolve_within_mask if self.outcome.command == BURN else scope.resolve
            return resolve(inventory, self.environ, self.settings.devices, self.settings.exclude)
        except UsageError:
            if not last:
                raise
            return scope.Scope(source="--devices and --exclude, which name no GPU of this host")  # too late to exit 2
