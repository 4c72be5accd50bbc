"""What the stages of one command share."""

from __future__ import annotations

import time
from collections.abc import Mapping

from ci_gpu.config.commands import VERIFY
from ci_gpu.config.settings import Settings
from ci_gpu.gate import assessment, fitness, selection
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import Holder
from ci_gpu.gate.unexplained import has_unexplained_use
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process import TICKS
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.evidence import Earlier, Judgement, TreeKey, rule_name
from ci_gpu.ownership.known_programs import PROBE
from ci_gpu.ownership.signs import SECOND_SCAN_AFTER, between_stages
from ci_gpu.pipeline.node import Node, Probing, Waiting
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.state.shared import has_claims
from ci_gpu.util.errors import UsageError

SCAN_LASTS, DRAINS_IN, PROBE_DRAINS_IN = 0.1, 0.3, 2.0  # seconds


class Session:
    """It scans and judges the host for the stages, and keeps the run's state up to date."""

    def __init__(
        self, node: Node, settings: Settings, environ: Mapping[str, str], waiting: Waiting, state: RunState
    ) -> None:
        self.node, self.environ = node, environ
        self.settings, self.waiting, self.state = settings, waiting, state
        self.early_attempts: dict[str, Probing] = {}  # of the probe, by vendor
        self._scanned, self._selects_anew = 0.0, False
        self._jobless_since: dict[TreeKey, int] = {}

    def scan(self, afresh: bool = False) -> Assessment:
        """Observes and judges. The first scan settles the GPU selection; one `afresh` may find GPUs that came back."""
        return self._confirmed(self._scan(afresh))

    def _confirmed(self, found: Assessment) -> Assessment:
        """Scans again where one scan may mislead."""
        command, signals, is_first = self.state.command, self.state.signals, self.state.first is found
        # What we have just ended needs a moment to give its memory back. The verify stage ends with `explained`.
        is_draining = bool(signals) and time.monotonic() < self.state.began + signals[-1].seconds + DRAINS_IN
        may_put_off = is_draining and VERIFY not in self.state.seconds
        confirmed = found if may_put_off else self.explained(found)
        confirmed = self._after_others_probes(confirmed) if command.gates or command.ends_leftovers else confirmed
        # A job with stages has no process between two of them, so it is looked for again before it counts as ended.
        claims = self.state.claims
        if any(map(_awaits_second_scan, _judgements(confirmed))) or (claims and claims.awaits_second_scan):
            self.waiting("a second scan, in case a job is between two stages")
            time.sleep(max(self._scanned + (SECOND_SCAN_AFTER + 1) / TICKS - time.monotonic(), 0))
            confirmed = self._scan(afresh=False)
        if not (may_put_off or confirmed is found):
            confirmed = self.explained(confirmed)
        if is_first:
            self.state.first = confirmed
        return confirmed

    def explained(self, found: Assessment) -> Assessment:
        """A quick scan passes over bystanders' open files. This reads them too, if a verdict could rest on them."""
        if not (self.node.is_real and has_unexplained_use(found, self.settings) and self.node.become_thorough()):
            return found
        thorough = self._scan(afresh=False)
        self.state.first = thorough if self.state.first is found else self.state.first
        return thorough

    def _after_others_probes(self, found: Assessment) -> Assessment:
        """Another run's probe is gone in a moment, and its memory must fail neither us nor our job."""
        timeout, began = self.settings.driver_timeout, time.monotonic()
        # It may have ended between the driver's answer and the scan.
        if found is self.state.first and any(status.crowding and status.unowned for status in found.statuses):
            found = self._scan(afresh=False)
        drained_by = 0.0
        while (now := time.monotonic()) < began + timeout:
            if any(_is_a_probe(holder, found, timeout) for holder in found.holders):
                drained_by = now + PROBE_DRAINS_IN
            elif now > drained_by or not any(status.draining for status in found.statuses):
                break
            self.waiting("another run's probe to end")
            time.sleep(0.05)
            found = self._scan(afresh=False)
        return found

    def _scan(self, afresh: bool) -> Assessment:
        endings = self.state.endings
        inventory, table = self.node.observe([pid for pid, _ in endings], self.waiting)
        alive = {process.key for process in table if process.state != "Z"}
        endings.update({key: each._replace(gone=True) for key, each in endings.items() if key not in alive})
        self._scanned = time.monotonic()
        return self._judge(inventory, table, afresh)

    def poll_gpus(self) -> Assessment:
        """Asks the drivers alone, while the last scan of the processes is recent and explains what they say."""
        last = self.state.last
        inventory = self.node.sample(self.waiting) if time.monotonic() < self._scanned + SCAN_LASTS else None
        if last and inventory and inventory.driver_pids <= last.inventory.driver_pids:
            return self._confirmed(self._judge(inventory, last.table, afresh=False))
        return self.scan()

    def _judge(self, inventory: Inventory, table: ProcessTable, afresh: bool) -> Assessment:
        state, last = self.state, self.state.last
        afresh, self._selects_anew = afresh or self._selects_anew, False
        if last and not (last.inventory.is_unasked or (afresh and len(inventory.gpus) >= len(last.inventory.gpus))):
            inventory, chosen = assessment.including(inventory, last.inventory), last.selection
        else:
            chosen = self._select(inventory, last)
        condemned = {key: ending.holder.judgement for key, ending in state.endings.items()}
        earlier = Earlier((state.first.table if state.first else table).taken, condemned, self._jobless_since)
        state.last = self._with_claims(
            self.with_run_state(assessment.judge(inventory, chosen, table, self.settings, earlier))
        )
        jobless = (each for each in _judgements(state.last) if _awaits_second_scan(each) or not each.is_wanted)
        self._jobless_since = {each.tree: self._jobless_since.get(each.tree, table.taken) for each in jobless}
        state.first = state.first or state.last
        return state.last

    def with_run_state(self, found: Assessment) -> Assessment:
        """Adds what no scan shows: the probe's results, and the waits that ran out. That is then the last one."""
        state = self.state
        if state.probes or state.waited_out:
            statuses = (each._replace(is_waited_out=each.gpu.id in state.waited_out) for each in found.statuses)
            statuses = (
                each if each.fault else fitness.with_health(each, state.probes.get(each.gpu.id, {}).values())
                for each in statuses
            )
            found = state.last = found._replace(statuses=tuple(statuses))
        return found

    def _with_claims(self, found: Assessment) -> Assessment:
        state = self.state
        may_have_claims = self.node.is_real or self.settings.keeps_state
        if not state.claims and (self.settings.claim is not None or (may_have_claims and has_claims())):
            from ci_gpu.pipeline.claims import Claims

            state.claims = Claims(self)
        return state.claims.apply(found) if state.claims else found

    def select_anew(self, environ: Mapping[str, str]) -> None:
        """Has the next scan select the GPUs by these variables."""
        self.environ, self._selects_anew = environ, True
        self.drop_early_attempts()

    def drop_early_attempts(self) -> None:
        while self.early_attempts:
            self.early_attempts.popitem()[1].close()

    def _select(self, inventory: Inventory, last: Assessment | None) -> selection.GpuSelection:
        try:
            resolve = selection.resolve_within_mask if self.state.command.only_burns else selection.resolve
            return resolve(inventory, self.environ, self.settings.devices, self.settings.exclude)
        except UsageError:
            if not last:
                raise
            # It is too late to exit 2, since something may have been touched.
            return selection.GpuSelection(source="--devices and --exclude, which name no GPU of this host")


def _judgements(found: Assessment) -> list[Judgement]:
    return [holder.judgement for holder in found.holders] + [holder.judgement for holder in found.containers]


def _awaits_second_scan(judgement: Judgement) -> bool:
    return judgement.evidence.rule == rule_name(between_stages)


def _is_a_probe(holder: Holder, found: Assessment, timeout: float) -> bool:
    """One that has outlived its timeout, or is stuck, is a holder like any other."""
    process, is_young = holder.process, found.table.taken - holder.process.started < timeout * TICKS
    return process.name == PROBE and holder.use.computes and is_young and not process.stuck
