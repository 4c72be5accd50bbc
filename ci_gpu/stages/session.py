"""What the stages of one command share."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.judge import scope, view
from ci_gpu.judge.view import View
from ci_gpu.outcome import Outcome
from ci_gpu.settings import Settings
from ci_gpu.stages.node import Node, Waiting


class Session:
    def __init__(
        self, node: Node, settings: Settings, environ: Mapping[str, str], waiting: Waiting, outcome: Outcome
    ) -> None:
        self.node, self._environ = node, environ
        self.settings, self.waiting, self.outcome = settings, waiting, outcome

    def look(self) -> View:
        """Observes and judges. The first look settles the scope."""
        outcome, settings = self.outcome, self.settings
        condemned = {key: ending.holder.verdict for key, ending in outcome.endings.items()}
        inventory, table = self.node.observe([pid for pid, _ in condemned], self.waiting)
        alive = {process.key for process in table if process.state != "Z"}
        outcome.endings.update(
            {key: each._replace(gone=True) for key, each in outcome.endings.items() if key not in alive}
        )
        if first := outcome.first:
            chosen, since = first.scope, first.table.taken
            inventory = view.including(inventory, first.inventory)
        else:
            chosen, since = scope.resolve(inventory, self._environ, settings.devices, settings.exclude), table.taken
        outcome.last = view.judge(inventory, chosen, table, settings, condemned, since)
        outcome.first = first or outcome.last
        return outcome.last
