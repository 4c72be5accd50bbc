"""The burn: a worker on each GPU, watched through the driver."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ci_gpu.burn import plan, verdict
from ci_gpu.burn.trial import Failure, Trial
from ci_gpu.burn.workers import Workers
from ci_gpu.judge.gate import REASONS
from ci_gpu.judge.view import View, including
from ci_gpu.launch import ranks
from ci_gpu.launch.guardian import Program
from ci_gpu.outcome import Burned
from ci_gpu.stages.session import Session

SAMPLE_EVERY = 0.25  # seconds


def burn(session: Session, view: View | None) -> None:
    """Without a `view`, only the self-test on the CPU."""
    settings, outcome = session.settings, session.outcome
    alone = outcome.command == "burn"
    if not alone and (settings.dry_run or not (view and view.enough and not view.taken_ports)):
        return
    standings = [] if settings.cpu or not view else view.standings if alone else view.fit
    trials = [Trial(None)] if settings.cpu else [Trial(standing.gpu) for standing in standings]
    for trial, standing in zip(trials, standings):
        trial.failures += filter(None, [view and plan.obstacle(standing, view)])
    running = [trial for trial in trials if not trial.failures]
    watch = _Watch(session, view, running)
    if running:
        command = plan.command(settings)
        programs = [
            Program(command, plan.environment([t.gpu] if t.gpu else [], view, session.environ)) for t in running
        ]
        Workers(running, settings, together=False).run(programs, watch.tick)
    collective = _all_reduce(session, view, [trial for trial in running if not trial.failures], watch)
    watch.until_memory_is_back()
    for trial, failures in [
        (trial, verdict.failures(trial, running, settings, bool(view and view.table.visibility.complete)))
        for trial in running
    ]:
        trial.failures += failures
    outcome.burned = Burned(tuple(trials), collective, view and _judged(view, trials, alone))


def _all_reduce(session: Session, view: View | None, trials: Sequence[Trial], watch: _Watch) -> int:
    """Gives the number of ranks that took part."""
    gpus = [trial.gpu for trial in trials if trial.gpu]
    size = 2 * len(trials) if session.settings.cpu else len(gpus)
    # NCCL joins neither MIG instances nor vendors.
    joinable = all(gpu.instance is None and gpu.vendor == gpus[0].vendor for gpu in gpus)
    if not (session.settings.all_reduce and size > 1 and joinable):
        return 0
    pinned = plan.environment(gpus, view, session.environ)
    local = ranks.environments(size, {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(size)))})
    command = plan.command(session.settings, all_reduce=True)
    programs = [Program(command, {**pinned, **{name: env[name] for name in ranks.TORCH_NAMES}}) for env in local]
    parts = [Trial(None) for _ in programs]
    for part in parts:
        part.doing = "all-reduce"
    Workers(parts, session.settings, together=True).run(programs, watch.tick)
    # Any rank may be the one that sent a wrong sum, so none passes and none is blamed.
    if failed := sorted((part for part in parts if part.failures), key=lambda part: not part.failures[0].remedy):
        for trial in trials:
            cause = f"the all-reduce failed: {failed[0].failures[0].cause}"
            trial.failures.append(Failure(cause, "Check NVLink or PCIe between the GPUs, with NCCL_DEBUG=INFO."))
            trial.log.extend(failed[0].log)
    return size


def _judged(view: View, trials: Sequence[Trial], alone: bool) -> View:
    by_gpu = {trial.gpu.id: trial for trial in trials if trial.gpu}
    standings = []
    for standing in view.standings:
        if trial := by_gpu.get(standing.gpu.id):
            reason = max((each.reason for each in trial.failures if each.reason), key=REASONS.index, default="")
            standing = standing._replace(reason=reason, unproven=bool(trial.failures))
        standings.append(standing)
    return view._replace(standings=tuple(standings), taken_ports=frozenset() if alone else view.taken_ports)


class _Watch:
    def __init__(self, session: Session, view: View | None, trials: Sequence[Trial]) -> None:
        self._session, self._view, self._trials = session, view, trials
        self._by_gpu = {trial.gpu.id: trial for trial in trials if trial.gpu}
        self._due = 0.0

    def tick(self) -> None:
        doing = ", ".join(dict.fromkeys(trial.doing for trial in self._trials if not trial.failures))
        self._session.waiting(f"the burn: {doing}")
        if self._by_gpu and time.monotonic() >= self._due and self._sample(wait=False):
            self._due = time.monotonic() + SAMPLE_EVERY

    def until_memory_is_back(self) -> None:
        deadline = time.monotonic() + self._session.settings.release_timeout
        if self._by_gpu:
            self._sample(wait=True)  # perhaps asked while the workers still ran
        while self._by_gpu and self._sample(wait=True) and time.monotonic() < deadline:
            if all(t.gpu and verdict.has_memory_back(t.gpu, t.samples[-1]) for t in self._by_gpu.values()):
                break
            self._session.waiting("the burn's memory to come back")
            time.sleep(0.05)

    def _sample(self, wait: bool) -> bool:
        assert self._view
        inventory = self._session.node.sample(self._session.waiting if wait else None)
        for gpu in including(inventory, self._view.inventory).gpus if inventory else ():
            if trial := self._by_gpu.get(gpu.id):
                trial.samples.append(gpu)
        return inventory is not None
