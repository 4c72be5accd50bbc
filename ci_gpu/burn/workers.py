"""Runs the workers, listens to them, and ends one that falls silent."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from ci_gpu.burn.result import BurnResult, Phase
from ci_gpu.config.settings import Settings
from ci_gpu.launch.guardian import Program
from ci_gpu.launch.supervisor import STDOUT, Exit, Supervisor
from ci_gpu.model.findings import Fault, Reason

GRACE = 1.0  # so that cancelling takes under 2 s
TICK = 0.2
BROKEN = "Take the GPU out of service, and have it checked."
GET_TORCH = "Give --python a Python that has PyTorch, or run `pip install torch` beside this tool."


class Workers:
    """The workers are one process for each burn result, which they fill in through events."""

    def __init__(self, results: Sequence[BurnResult], settings: Settings, together: bool) -> None:
        """If they work `together`, one's failure stops the rest."""
        self._results, self._settings, self._together = results, settings, together
        self._heard = [time.monotonic()] * len(results)
        self._started = False

    def run(self, programs: Sequence[Program], tick: Callable[[], None]) -> None:
        """Runs the programs until each has ended or failed, and calls `tick` several times a second."""
        settings = self._settings
        length = settings.burn_seconds + settings.stagger_seconds * len(programs)
        deadline = time.monotonic() + length + 3 * settings.driver_timeout
        with closing(Supervisor(programs, GRACE, self._together, self._hear)) as group:
            while busy := [n for n, result in enumerate(self._results) if n not in group.exits and not result.failures]:
                group.attend(TICK)
                tick()
                if not self._started and all(self._results[n].ready for n in busy):
                    self._start(group, busy)
                for place in busy:
                    self._mind_the_time(place, deadline)
        for place, result in enumerate(self._results):
            if not result.failures and (failure := _bad_exit(result, group.exits[place], programs[place].argv[0])):
                result.failures.append(failure)

    def _start(self, group: Supervisor, places: Sequence[int]) -> None:
        """Sends the workers their staggered starts and a common end."""
        now, stagger = time.monotonic(), self._settings.stagger_seconds
        for turn, place in enumerate(places):
            times = {"start": now + turn * stagger, "together": now + (len(places) - 1) * stagger}
            group.send(place, json.dumps(times) + "\n")
            self._heard[place] = now
        self._started = True

    def _mind_the_time(self, place: int, deadline: float) -> None:
        """Fails a worker that has been silent for too long, or has run past the deadline."""
        result, now, timeout = self._results[place], time.monotonic(), self._settings.driver_timeout
        waits_for_us = result.ready and not self._started
        if not result.failures and not waits_for_us and (now > deadline or now > self._heard[place] + timeout):
            cause = f"the worker hung ({result.doing}), past a deadline of {timeout:g} s"
            remedy = "Look in the kernel log. If PyTorch was only slow to load, raise --driver-timeout."
            result.failures.append(
                Fault(cause, remedy, Reason.HARDWARE if result.ready and result.gpu else Reason.NONE)
            )

    def _hear(self, place: int, stream: int, line: bytes) -> None:
        """Takes a line from a worker as an event if it is one, and otherwise as log."""
        result, words = self._results[place], line.decode(errors="replace").strip()
        if stream == STDOUT:
            with suppress(ValueError, KeyError, TypeError):  # a Python's start-up files may print anything
                _note(result, **json.loads(words))
                self._heard[place] = time.monotonic()
                return
        if words:
            result.log.append(words)


def _note(result: BurnResult, event: str, **facts: Any) -> None:
    """Records one of a worker's events in its burn result."""
    if event == "progress":
        result.doing = facts["doing"]
    elif event == "ready":
        result.ready, result.memory, result.lacks = True, facts["memory"], facts["lacks"]
    elif event == "phase":  # a plan may name a precision twice
        was = result.phases.get(facts["name"], Phase())
        result.phases[facts["name"]] = Phase(*(getattr(was, field) + facts[field] for field in Phase._fields))
    elif event == "wrong":
        result.failures.append(Fault(f"wrong results ({facts['message']})", BROKEN, Reason.HARDWARE))
    elif event == "cannot":
        result.failures.append(Fault(facts["message"], ""))
    elif event == "no-torch":
        result.has_torch = False
    elif event == "done":
        result.done = True


def _bad_exit(result: BurnResult, ended: Exit, python: str) -> Fault | None:
    """Says what was wrong with the way in which a worker ended, if anything was."""
    if ended.error:
        return Fault(f"{python} cannot be started: {ended.error}", GET_TORCH)
    if not result.has_torch:
        result.log.clear()
        return Fault(f"{python} has no PyTorch", GET_TORCH)
    if result.done and (ended.stopped or not ended.status):
        return None
    if ended.stopped:
        return Fault("it was stopped when another failed", "")
    how = f"crashed: it {ended}" if ended.status else "quit early"
    return Fault(f"the worker {how} ({result.doing})", "See its log, and the kernel's.")
