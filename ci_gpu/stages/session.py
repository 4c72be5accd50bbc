"""What the stages of one command share."""

from __future__ import annotations

import time
from collections.abc import Mapping

from ci_gpu.errors import UsageError
from ci_gpu.judge import scope, view
from ci_gpu.judge.view import View
from ci_gpu.model import TICKS, Inventory
from ci_gpu.outcome import BURN, Outcome
from ci_gpu.ownership.evidence import Earlier, TreeKey, Verdict, rule_name
from ci_gpu.ownership.signs import SECOND_SCAN_AFTER, between_stages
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
        self._jobless_since: dict[TreeKey, int] = {}

    def look(self, afresh: bool = False) -> View:
        """Observes and judges. The first look settles the scope; one `afresh` may find that GPUs have come back."""
        return self._confirmed(self._scan(afresh))

    def _confirmed(self, found: View) -> View:
        """A job with stages has no process between two of them, so it is looked for again before it counts as ended."""
        if not any(map(_awaits_second_scan, _verdicts(found))):
            return found
        self.waiting("a second scan, in case a job is between two stages")
        time.sleep(max(self._scanned + (SECOND_SCAN_AFTER + 1) / TICKS - time.monotonic(), 0))
        confirmed = self._scan(afresh=False)
        if self.outcome.first is found:
            self.outcome.first = confirmed
        return confirmed

    def _scan(self, afresh: bool) -> View:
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
            return self._confirmed(self._judge(inventory, last.table, afresh=False))
        return self.look()

    def _judge(self, inventory: Inventory, table: ProcessTable, afresh: bool) -> View:
        outcome, last = self.outcome, self.outcome.last
        if last and not (afresh and len(inventory.gpus) >= len(last.inventory.gpus)):
            inventory, chosen = view.including(inventory, last.inventory), last.scope
        else:
            chosen = self._scope(inventory, last)
        condemned = {key: ending.holder.verdict for key, ending in outcome.endings.items()}
        earlier = Earlier((outcome.first.table if outcome.first else table).taken, condemned, self._jobless_since)
        outcome.last = view.judge(inventory, chosen, table, self.settings, earlier)
        jobless = (each for each in _verdicts(outcome.last) if _awaits_second_scan(each) or not each.is_wanted)
        self._jobless_since = {each.tree: self._jobless_since.get(each.tree, table.taken) for each in jobless}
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


def _verdicts(found: View) -> list[Verdict]:
    return [holder.verdict for holder in found.holders] + [holder.verdict for holder in found.containers]


def _awaits_second_scan(verdict: Verdict) -> bool:
    return verdict.evidence.rule == rule_name(between_stages)
