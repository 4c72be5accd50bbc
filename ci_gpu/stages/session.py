"""What the stages of one command share."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.errors import UsageError
from ci_gpu.judge import scope, view
from ci_gpu.judge.view import View
from ci_gpu.model import Inventory
from ci_gpu.outcome import BURN, Outcome
from ci_gpu.settings import Settings
from ci_gpu.stages.node import Node, Waiting


class Session:
    def __init__(
        self, node: Node, settings: Settings, environ: Mapping[str, str], waiting: Waiting, outcome: Outcome
    ) -> None:
        self.node, self.environ = node, environ
        self.settings, self.waiting, self.outcome = settings, waiting, outcome

    def look(self, afresh: bool = False) -> View:
        """Observes and judges. The first look settles the scope; one `afresh` may find that GPUs have come back."""
        outcome, settings = self.outcome, self.settings
        condemned = {key: ending.holder.verdict for key, ending in outcome.endings.items()}
        inventory, table = self.node.observe([pid for pid, _ in condemned], self.waiting)
        alive = {process.key for process in table if process.state != "Z"}
        outcome.endings.update({key: e._replace(gone=True) for key, e in outcome.endings.items() if key not in alive})
        last = outcome.last
        if last and not (afresh and len(inventory.gpus) >= len(last.inventory.gpus)):
            inventory, chosen = view.including(inventory, last.inventory), last.scope
        else:
            chosen = self._scope(inventory, last)
        since = (outcome.first.table if outcome.first else table).taken
        outcome.last = view.judge(inventory, chosen, table, settings, condemned, since)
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
