"""Judges a finished burn by what the driver saw meanwhile, and by each GPU's peers."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ci_gpu.burn.trial import Failure, Phase, Trial
from ci_gpu.judge import health
from ci_gpu.judge.gate import BUSY, HARDWARE, STRANDED
from ci_gpu.model import MIB, Gpu, Unread
from ci_gpu.settings import Settings

SLOWER = 0.10  # than the median of its peers, as gpu-fryer allows
LEAST_TIMED = 0.1  # seconds; a shorter phase gives no rate worth comparing
CONVINCING = 1.0  # seconds; a shorter one fails the GPU, but takes no runner out
MEMORY_SLACK = 64 * MIB


def failures(trial: Trial, trials: Sequence[Trial], settings: Settings, whole: bool) -> list[Failure]:
    """`whole` says whether we see all the host's processes."""
    found = [*_hardware(trial, settings, whole)] if trial.gpu and trial.samples else []
    if trial.failures:
        return found
    if not trial.phases or not all(phase.products for phase in trial.phases.values()):
        return [*found, Failure("no work was verified", "See the worker's log.")]
    return [*found, *_speed(trial, trials), *_floor(trial, settings)]


def has_memory_back(before: Gpu, now: Gpu) -> bool:
    """What a process that came since has taken is not the burn's."""
    earlier = {account.number for account in before.accounts}
    newcomers = sum(account.size or 0 for account in now.accounts if account.number not in earlier)
    return (now.used or 0) - newcomers <= (before.used or 0) + MEMORY_SLACK


def peaks(trial: Trial) -> tuple[int | None, int | None]:
    """Degrees Celsius and watts."""
    degrees = [sensor[1] for gpu in trial.samples for sensor in _reading(gpu, "temperature", ())]
    watts = [each for gpu in trial.samples if (each := _reading(gpu, "power", 0))]
    return max(degrees, default=None), max(watts, default=None)


def _reading(gpu: Gpu, name: str, default: Any) -> Any:
    reading = gpu.readings.get(name, default)
    return default if isinstance(reading, Unread) else reading


def _hardware(trial: Trial, settings: Settings, whole: bool) -> Iterator[Failure]:
    assert trial.gpu
    before, after = trial.gpu, trial.samples[-1]
    if fault := after.fault:
        yield Failure(f"during the burn, {fault.cause}", fault.remedy, fault.reason)
        return
    if new := _reading(after, "ecc", (0,))[0] - _reading(before, "ecc", (0,))[0]:
        yield Failure(f"new uncorrected ECC errors under load: {new}", health.REPLACE, HARDWARE)
    xids = Counter(_reading(after, "xid", ())) - Counter(_reading(before, "xid", ()))
    # Under MIG, an application's Xid may be from a neighbour's instance.
    if numbers := [n for n in xids if int(n) not in health.APPLICATION_XIDS or before.instance is None]:
        reason = HARDWARE if set(map(int, numbers)).difference(health.APPLICATION_XIDS) else ""
        yield Failure(f"the kernel logged Xid {', '.join(numbers)} under load", health.RESET, reason)
    failed = {
        r.check: r for gpu in trial.samples for r in health.examine(gpu, settings.skip_check) if r.state == health.FAIL
    }
    for check, result in failed.items():
        if not (check == "ecc" and new) and not (check == "xid" and numbers):
            yield Failure(f"{result.cause} (check {check})", result.remedy, result.reason)
    if not has_memory_back(before, after):
        yield Failure("the burn's memory did not come back", health.RESET, STRANDED if whole else BUSY)


def _speed(trial: Trial, trials: Sequence[Trial]) -> Iterator[Failure]:
    gpu = trial.gpu
    peers = [
        t for t in trials if gpu and t.gpu and t is not trial and (t.gpu.model, t.gpu.total) == (gpu.model, gpu.total)
    ]
    for name, phase in trial.phases.items():
        rates = [each.tflops for peer in peers if (each := peer.phases.get(name)) and each.seconds >= LEAST_TIMED]
        if rates and phase.seconds >= LEAST_TIMED and phase.tflops < (1 - SLOWER) * (usual := statistics.median(rates)):
            cause = f"it is {1 - phase.tflops / usual:.0%} slower than its peers in {name}"
            yield Failure(f"{cause} ({phase.tflops:.4g} TFLOPS against {usual:.4g})", *_why_slow(trial, phase))
            return


def _why_slow(trial: Trial, phase: Phase) -> tuple[str, str]:
    assert trial.gpu
    if any(len(sample.accounts) > len(trial.gpu.accounts) + 1 for sample in trial.samples):
        return "Another process came to use it meanwhile.", BUSY
    if phase.seconds < CONVINCING:
        return "Burn it for longer to be sure.", ""
    return health.COOL, HARDWARE


def _floor(trial: Trial, settings: Settings) -> Iterator[Failure]:
    fastest = max(trial.phases, key=lambda name: trial.phases[name].tflops)
    for name, least in settings.min_tflops:
        phase = trial.phases.get(name or fastest)
        if not phase:
            yield Failure(f"--min-tflops names {name}, in which it was not burned", "Add that to the plan.")
        elif phase.tflops < least:
            cause = f"it reached {phase.tflops:.4g} TFLOPS in {name or fastest}, below --min-tflops {least:g}"
            yield Failure(cause, health.COOL)
