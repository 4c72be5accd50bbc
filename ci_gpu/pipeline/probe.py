"""Decides how far each GPU is probed, and what a failed attempt proves."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ci_gpu.gate import lasting, selection
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.idleness import is_idle
from ci_gpu.model.findings import SICK
from ci_gpu.model.gpu import HOST, Gpu
from ci_gpu.ownership.ci import is_from_ci
from ci_gpu.pipeline.session import Session
from ci_gpu.probe.attempt import COPIES, KERNEL, MEMORY, START, Order, Outcome, not_probed
from ci_gpu.state import failed_probes
from ci_gpu.vendors import PROBE_CHECKS, VENDORS
from ci_gpu.vendors.checks import FAIL, PASS, WARN, CheckResult, ComputeMode
from ci_gpu.vendors.protocol import Vendor

PROBE_CHECK, COPIES_CHECK = PROBE_CHECKS
# Seconds for the probe's own memory to come back. The second applies once the time for probing has run out.
MEMORY_TIMEOUT, LEAST_MEMORY_TIMEOUT = 10.0, 2.0


def begin(session: Session) -> None:
    """Starts CUDA beside the first scan."""
    settings = session.settings
    if _is_on(session):
        for vendor in VENDORS:
            if vendor.is_probed_unasked and vendor.has_control_file() and not _needs_pins(session, vendor):
                order = Order(vendor.name, START, dict(session.environ), settings.driver_timeout)
                session.early_attempts[vendor.name] = session.node.probe(order)


def probe(session: Session, assessment: Assessment) -> Assessment:
    """Probes the GPUs that have no result yet, and gives the assessment with the results in it."""
    if not _is_on(session):
        return assessment
    deadline = time.monotonic() + session.settings.longest_probe
    for vendor in VENDORS:
        if vendor.is_probed_unasked or session.settings.probe != "auto":
            assessment = _Probe(session, assessment, vendor, deadline).run()
    return assessment


def _is_on(session: Session) -> bool:
    return session.state.command.probes and session.settings.probe != "off" and not session.settings.dry_run


def _needs_pins(session: Session, vendor: Vendor) -> bool:
    """Whether the runtime would open GPUs that are not selected. We must then first learn which those are."""
    return bool(session.settings.devices or session.settings.exclude) or vendor.runtime_sees_too_much(session.environ)


class _Probe:
    """The probe of one vendor's GPUs."""

    def __init__(self, session: Session, assessment: Assessment, vendor: Vendor, deadline: float) -> None:
        self._session, self._assessment, self._vendor, self._deadline = session, assessment, vendor, deadline
        self._settings, self._state = session.settings, session.state
        self._mask = selection.resolve(assessment.inventory, session.environ, (), ())
        self._shown: tuple[str, ...] = ()
        self._with_context: set[str] = set()  # the GPUs from which the probe's memory may not be back yet

    def run(self) -> Assessment:
        early = self._session.early_attempts.pop(self._vendor.name, None)
        statuses = [each for each in self._assessment.statuses if each.gpu.vendor == self._vendor.name]
        sound = [each.gpu for each in statuses if each.reason not in SICK]
        gpus = [gpu for gpu in sound if gpu.id not in self._state.probes]
        self._record([gpu for gpu in gpus if gpu.id not in self._mask.ids], not_probed("it is outside the job's mask"))
        gpus = [gpu for gpu in gpus if gpu.id in self._mask.ids]
        # A sick GPU may keep CUDA from starting for all, and the job will not be given it.
        is_as_the_job_will_be = len(sound) == len(statuses) and not _needs_pins(self._session, self._vendor)
        if early and not (gpus and is_as_the_job_will_be):
            early.close()
            early = None
        if gpus and self._settings.probe == "auto" and not early and lasting.faults(self._assessment, self._settings):
            self._record(gpus, not_probed("the gate fails anyway"))
        elif gpus:
            pins = not (is_as_the_job_will_be or self._mask.ambiguous)
            first = self._noted(early.order, early.outcome(self._session.waiting)) if early else None
            self._prove(self._start(gpus, pins, first))
        return self._session.with_run_state(self._assessment)

    def _start(self, gpus: list[Gpu], pins: bool, first: Outcome | None) -> list[Gpu]:
        """Gives the GPUs on which the runtime starts."""
        group = gpus if pins else []
        outcome = first or self._attempts(START, [group])[0]
        outcome = self._attempts(START, [group])[0] if outcome.is_error else outcome
        if outcome.is_error and gpus[1:] and self._settings.may_drop_gpus and not self._mask.ambiguous:
            failed = [gpu for gpu, alone in zip(gpus, self._attempts(START, [[gpu] for gpu in gpus])) if alone.is_error]
            if 0 < len(failed) < len(gpus):
                self._record(failed, outcome.result)
                return self._start([gpu for gpu in gpus if gpu not in failed], True, None)
        self._record(gpus, outcome.result._replace(is_of_the_host=outcome.result.state == FAIL))
        if outcome.result.state != PASS:
            return []
        self._shown = outcome.shown
        # A process sees only one MIG instance, and an ambiguous mask's GPUs are known only now.
        if not (self._mask.ambiguous or any(gpu.instance is not None for gpu in self._assessment.inventory.gpus)):
            hidden = [gpu for gpu in gpus if gpu.uuid and not self._is_shown(gpu)]
            remedy = "A job would not get it. Check the job's mask and devices, and look in the kernel log."
            self._record(hidden, CheckResult(WARN, "the driver lists it, but the runtime does not show it", remedy))
            return [gpu for gpu in gpus if gpu not in hidden]
        return [gpu for gpu in gpus if not self._mask.ambiguous or self._is_shown(gpu)]

    def _is_shown(self, gpu: Gpu) -> bool:
        return self._vendor.name_in_runtime(gpu) in self._shown

    def _prove(self, started: list[Gpu]) -> None:
        """Makes a context on those that are to get one."""
        level = "auto" if self._state.is_refused else self._settings.probe
        failed_before = failed_probes.read() if self._session.node.is_real else set()
        in_doubt = self._in_doubt() | {gpu.id for gpu in started if gpu.uuid in failed_before}
        wanted = [gpu for gpu in started if level != "auto" or gpu.id in in_doubt]
        if not wanted:
            return
        task = MEMORY if level == "deep" else KERNEL
        self._assessment = self._session.scan()  # starting may have taken seconds
        again = self._try(task, wanted, is_last=False)
        self._try(task, again, is_last=True)
        self._remember(wanted, failed_before)
        if level == "deep":
            self._copy([gpu for gpu in wanted if self._state.probes[gpu.id][PROBE_CHECK].state == PASS])
            self._settle()

    def _remember(self, gpus: list[Gpu], failed_before: set[str]) -> None:
        """Stores what has changed, so that `auto` does not pass a GPU that is known to fail."""
        results = {gpu.uuid: self._state.probes[gpu.id][PROBE_CHECK] for gpu in gpus if gpu.uuid}
        news = {uuid: True for uuid, each in results.items() if each.state == FAIL and each.is_lasting}
        news |= {uuid: False for uuid, each in results.items() if each.state == PASS and uuid in failed_before}
        if news and self._settings.keeps_state and self._vendor.is_probed_unasked:
            failed_probes.record(news)

    def _in_doubt(self) -> set[str]:
        """Gives the GPUs that were reset, and inside a job those on which this run ended something."""
        state, jobs = self._state, self._assessment.ownership.context.jobs
        is_in_a_job = not jobs.over and (jobs.own or is_from_ci(self._assessment.table.me.env))
        return (state.cleaned_gpus if is_in_a_job else set()) | state.was_reset

    def _try(self, task: str, gpus: list[Gpu], is_last: bool) -> list[Gpu]:
        """Probes each free one in a process of its own. Gives those that get one more try."""
        free = self._free(gpus, PROBE_CHECK)
        again = []
        for gpu, outcome in zip(free, self._attempts(task, [[gpu] for gpu in free])):
            if outcome.is_error and not is_last:
                again.append(gpu)
            else:
                self._record([gpu], outcome.result)
        self._settle()
        return again

    def _copy(self, proved: list[Gpu]) -> None:
        from ci_gpu.probe import review

        self._record(
            [gpu for gpu in proved if gpu.instance is not None], not_probed("it is a MIG instance"), COPIES_CHECK
        )
        if not (gpus := self._free([gpu for gpu in proved if gpu.instance is None], COPIES_CHECK)):
            return
        outcome = self._attempts(COPIES, [gpus])[0]
        outcome = self._attempts(COPIES, [gpus])[0] if outcome.is_error else outcome
        if outcome.result.state != PASS:
            blamed = [gpus[place] for place in outcome.places if outcome.result.state == FAIL]
            self._record(gpus, not_probed("another GPU failed first"), COPIES_CHECK)
            self._record(blamed or gpus, outcome.result, COPIES_CHECK)
            return
        ids = {HOST: HOST, **{str(place): gpu.id for place, gpu in enumerate(gpus)}}
        copies = [copy._replace(source=ids[copy.source], target=ids[copy.target]) for copy in outcome.copies]
        self._state.copies += copies
        for gpu in gpus:
            self._record([gpu], review.judge(gpu.id, copies, {each.id: each.model for each in gpus}), COPIES_CHECK)

    def _free(self, gpus: list[Gpu], check: str) -> list[Gpu]:
        """Gives those that may get a context, and records why the others may not."""
        statuses, free = {status.gpu.id: status for status in self._assessment.selected}, []
        for gpu in gpus:
            status = statuses[gpu.id]
            mode = status.gpu.reading(ComputeMode)
            if not (status.fit and is_idle(status.gpu, self._assessment)):
                self._record([gpu], not_probed("it is not fit" if status.reason in SICK else "it is in use"), check)
            elif mode and mode.is_exclusive and mode.may_use_mps:
                self._record([gpu], not_probed("an MPS server may have it"), check)
            elif self._vendor.masks_by_uuid and not gpu.uuid:
                self._record([gpu], not_probed("it has no UUID to confine the probe to"), check)
            else:
                free.append(gpu)
        return free

    def _settle(self) -> None:
        """Scans until the probe's own memory is back. Whatever --release-timeout says, that must fail no GPU."""
        deadline = min(time.monotonic() + MEMORY_TIMEOUT, max(self._deadline, time.monotonic() + LEAST_MEMORY_TIMEOUT))
        while self._with_context:
            now = self._assessment = self._session.scan()
            is_back = not any(
                _may_have_our_memory(each, now) for each in now.statuses if each.gpu.id in self._with_context
            )
            if is_back or time.monotonic() > deadline:
                self._with_context.clear()
            else:
                self._session.waiting("the probe's memory to come back")
                time.sleep(0.02)

    def _attempts(self, task: str, groups: Sequence[Sequence[Gpu]]) -> list[Outcome]:
        """Runs an attempt for each group, side by side. An empty group gets the job's own mask."""
        timeout = self._settings.driver_timeout
        if self._deadline - time.monotonic() < timeout / 2:  # too little of it for a hang to prove anything
            return [Outcome(not_probed("the time for probing ran out"))] * len(groups)
        timeout = min(timeout, self._deadline - time.monotonic())
        if task != START:
            self._with_context |= {gpu.id for group in groups for gpu in group}
        orders = [self._order(task, group, timeout) for group in groups]
        attempts = [self._session.node.probe(order) for order in orders]
        return [self._noted(order, each.outcome(self._session.waiting)) for order, each in zip(orders, attempts)]

    def _order(self, task: str, gpus: Sequence[Gpu], timeout: float) -> Order:
        environ = dict(self._session.environ)
        if gpus and (task != START or not self._vendor.masks_by_uuid or all(gpu.uuid for gpu in gpus)):
            environ = selection.pinned(gpus, self._assessment.inventory, self._assessment.selection, environ)
        names = tuple(map(self._vendor.name_in_runtime, gpus))
        return Order(self._vendor.name, task, environ, timeout, names, tuple(gpu.address for gpu in gpus))

    def _noted(self, order: Order, outcome: Outcome) -> Outcome:
        where = ", ".join(order.addresses) or "the job's mask"
        line = (
            f"probe: {order.task} on {where}: {outcome.result.state} in {outcome.seconds:.3f} s: {outcome.result.cause}"
        )
        self._state.probe_log.append(line)
        return outcome

    def _record(self, gpus: Sequence[Gpu], result: CheckResult, check: str = PROBE_CHECK) -> None:
        for gpu in gpus:
            self._state.probes.setdefault(gpu.id, {})[check] = result._replace(check=check)


def _may_have_our_memory(status: GpuStatus, assessment: Assessment) -> bool:
    """It was fit and idle before the probe. If it no longer is, either the driver lists somebody new, or it lags."""
    users = (each for each in assessment.holders if status.gpu.id in each.use.sizes and not each.process.dying)
    if status.fault or any(each.use.listed and not each.use.only_draws for each in users):
        return False
    return bool(status.crowding) or not is_idle(status.gpu, assessment)
