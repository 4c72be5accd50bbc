"""The burn: a worker on each GPU, watched through the driver."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ci_gpu.burn import plan, review
from ci_gpu.burn.result import BurnResult
from ci_gpu.burn.workers import Workers
from ci_gpu.gate.assessment import Assessment, including
from ci_gpu.launch import ranks
from ci_gpu.launch.guardian import Program
from ci_gpu.model.findings import Fault, worst
from ci_gpu.pipeline.run_state import Burned
from ci_gpu.pipeline.session import Session

SAMPLE_EVERY = 0.25  # seconds


def burn(session: Session, assessment: Assessment | None) -> None:
    """Burns the fit GPUs. Without an `assessment`, it runs only the self-test on the CPU."""
    settings, state = session.settings, session.state
    alone = state.command.only_burns
    passed = assessment and assessment.enough and not (assessment.taken_ports or state.unmet or state.is_refused)
    if not alone and (settings.dry_run or not passed):
        return
    statuses = [] if settings.cpu or not assessment else assessment.statuses if alone else assessment.fit
    results = [BurnResult(None)] if settings.cpu else [BurnResult(status.gpu) for status in statuses]
    for result, status in zip(results, statuses):
        result.failures += filter(None, [assessment and plan.obstacle(status, assessment)])
    running = [result for result in results if not result.failures]
    watch = _Watch(session, assessment, running)
    if running:
        command = plan.command(settings)
        programs = [
            Program(command, plan.environment([t.gpu] if t.gpu else [], assessment, session.environ)) for t in running
        ]
        Workers(running, settings, together=False).run(programs, watch.tick)
    rank_count, failed = _all_reduce(session, assessment, [result for result in running if not result.failures], watch)
    watch.until_memory_is_back()
    for result, failures in [
        (result, review.failures(result, running, settings, bool(assessment and assessment.table.visibility.complete)))
        for result in running
    ]:
        result.failures += failures
    state.burned = Burned(tuple(results), rank_count, failed, assessment and _judged(assessment, results, alone))


def _all_reduce(
    session: Session, assessment: Assessment | None, results: Sequence[BurnResult], watch: _Watch
) -> tuple[int, bool]:
    """Gives the number of ranks that took part, and whether any failed."""
    gpus = [result.gpu for result in results if result.gpu]
    size = 2 * len(results) if session.settings.cpu else len(gpus)
    # NCCL joins neither MIG instances nor vendors.
    joinable = all(gpu.instance is None and gpu.vendor == gpus[0].vendor for gpu in gpus)
    if not (session.settings.all_reduce and size > 1 and joinable):
        return 0, False
    pinned = plan.environment(gpus, assessment, session.environ)
    local = ranks.environments(size, {})
    command = plan.command(session.settings, all_reduce=True)
    programs = [Program(command, {**pinned, **{name: env[name] for name in ranks.TORCH_NAMES}}) for env in local]
    parts = [BurnResult(None) for _ in programs]
    for part in parts:
        part.doing = "all-reduce"
    Workers(parts, session.settings, together=True).run(programs, watch.tick)
    # Any rank may be the one that sent a wrong sum, so none passes and none is blamed.
    if failed := sorted((part for part in parts if part.failures), key=lambda part: not part.failures[0].remedy):
        for result in results:
            cause = f"the all-reduce failed: {failed[0].failures[0].cause}"
            result.failures.append(Fault(cause, "Check NVLink or PCIe between the GPUs, with NCCL_DEBUG=INFO."))
            result.log.extend(failed[0].log)
    return size, bool(failed)


def _judged(assessment: Assessment, results: Sequence[BurnResult], alone: bool) -> Assessment:
    by_gpu = {result.gpu.id: result for result in results if result.gpu}
    statuses = []
    for status in assessment.statuses:
        if result := by_gpu.get(status.gpu.id):
            reason = worst(each.reason for each in result.failures)
            status = status._replace(reason=reason, unproven=bool(result.failures))
        statuses.append(status)
    return assessment._replace(statuses=tuple(statuses), taken_ports=frozenset() if alone else assessment.taken_ports)


class _Watch:
    """It polls the GPUs during a burn, and afterwards until their memory is back."""

    def __init__(self, session: Session, assessment: Assessment | None, results: Sequence[BurnResult]) -> None:
        self._session, self._assessment, self._results = session, assessment, results
        self._by_gpu = {result.gpu.id: result for result in results if result.gpu}
        self._due = 0.0

    def tick(self) -> None:
        doing = ", ".join(dict.fromkeys(result.doing for result in self._results if not result.failures))
        self._session.waiting(f"the burn: {doing}")
        if self._by_gpu and time.monotonic() >= self._due and self._sample(wait=False):
            self._due = time.monotonic() + SAMPLE_EVERY

    def until_memory_is_back(self) -> None:
        deadline = time.monotonic() + self._session.settings.release_timeout
        if self._by_gpu:
            self._sample(wait=True)  # perhaps asked while the workers still ran
        while self._by_gpu and self._sample(wait=True) and time.monotonic() < deadline:
            if all(t.gpu and review.has_memory_back(t.gpu, t.samples[-1]) for t in self._by_gpu.values()):
                break
            self._session.waiting("the burn's memory to come back")
            time.sleep(0.05)

    def _sample(self, wait: bool) -> bool:
        assert self._assessment
        inventory = self._session.node.sample(self._session.waiting if wait else None)
        for gpu in including(inventory, self._assessment.inventory).gpus if inventory else ():
            if result := self._by_gpu.get(gpu.id):
                result.samples.append(gpu)
        return inventory is not None
