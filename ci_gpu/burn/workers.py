"""Runs the workers, listens to them, and ends one that falls silent."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from ci_gpu.burn.trial import Failure, Phase, Trial
from ci_gpu.launch.guardian import Program
from ci_gpu.launch.supervisor import STDOUT, Exit, Supervisor
from ci_gpu.settings import Settings

GRACE = 1.0  # so that cancelling takes under 2 s
TICK = 0.2
BROKEN = "Take the GPU out of service, and have it checked."
GET_TORCH = "Give --python a Python that has PyTorch, or run `pip install torch` beside this tool."


class Workers:
    def __init__(self, trials: Sequence[Trial], settings: Settings, together: bool) -> None:
        """If they work `together`, one's failure stops the rest."""
        self._trials, self._settings, self._together = trials, settings, together
        self._heard = [time.monotonic()] * len(trials)
        self._started = False

    def run(self, programs: Sequence[Program], tick: Callable[[], None]) -> None:
        settings = self._settings
        length = settings.burn_seconds + settings.stagger_seconds * len(programs)
        deadline = time.monotonic() + length + 3 * settings.driver_timeout
        with closing(Supervisor(programs, GRACE, self._together, self._hear)) as group:
            while busy := [n for n, trial in enumerate(self._trials) if n not in group.exits and not trial.failures]:
                group.attend(TICK)
                tick()
                if not self._started and all(self._trials[n].ready for n in busy):
                    self._start(group, busy)
                for place in busy:
                    self._mind_the_time(place, deadline)
        for place, trial in enumerate(self._trials):
            if not trial.failures and (failure := _bad_exit(trial, group.exits[place], programs[place].argv[0])):
                trial.failures.append(failure)

    def _start(self, group: Supervisor, places: Sequence[int]) -> None:
        """Staggered starts, and a common end."""
        now, stagger = time.monotonic(), self._settings.stagger_seconds
        for turn, place in enumerate(places):
            times = {"start": now + turn * stagger, "together": now + (len(places) - 1) * stagger}
            group.send(place, json.dumps(times) + "\n")
            self._heard[place] = now
        self._started = True

    def _mind_the_time(self, place: int, deadline: float) -> None:
        trial, now, patience = self._trials[place], time.monotonic(), self._settings.driver_timeout
        waits_for_us = trial.ready and not self._started
        if not trial.failures and not waits_for_us and (now > deadline or now > self._heard[place] + patience):
            cause = f"the worker hung ({trial.doing}), past a deadline of {patience:g} s"
            remedy = "Look in the kernel log. If PyTorch was only slow to load, raise --driver-timeout."
            trial.failures.append(Failure(cause, remedy, "hardware" if trial.ready and trial.gpu else ""))

    def _hear(self, place: int, stream: int, line: bytes) -> None:
        trial, words = self._trials[place], line.decode(errors="replace").strip()
        if stream == STDOUT:
            with suppress(ValueError, KeyError, TypeError):  # a Python's start-up files may print anything
                _note(trial, **json.loads(words))
                self._heard[place] = time.monotonic()
                return
        if words:
            trial.log.append(words)


def _note(trial: Trial, event: str, **facts: Any) -> None:
    if event == "progress":
        trial.doing = facts["doing"]
    elif event == "ready":
        trial.ready, trial.memory, trial.lacks = True, facts["memory"], facts["lacks"]
    elif event == "phase":  # a plan may name a precision twice
        was = trial.phases.get(facts["name"], Phase())
        trial.phases[facts["name"]] = Phase(*(getattr(was, field) + facts[field] for field in Phase._fields))
    elif event == "wrong":
        trial.failures.append(Failure(f"wrong results ({facts['message']})", BROKEN, "hardware"))
    elif event == "cannot":
        trial.failures.append(Failure(facts["message"], ""))
    elif event == "done":
        trial.done = True


def _bad_exit(trial: Trial, ended: Exit, python: str) -> Failure | None:
    if ended.error:
        return Failure(f"{python} cannot be started: {ended.error}", GET_TORCH)
    if any("No module named 'torch'" in line for line in trial.log):
        trial.log.clear()
        return Failure(f"{python} has no PyTorch", GET_TORCH)
    if trial.done and (ended.stopped or not ended.status):
        return None
    if ended.stopped:
        return Failure("it was stopped when another failed", "")
    how = f"crashed: it {ended}" if ended.status else "quit early"
    return Failure(f"the worker {how} ({trial.doing})", "See its log, and the kernel's.")
