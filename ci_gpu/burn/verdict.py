"""Judges a finished burn by what the driver saw meanwhile, and by each GPU's peers."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ci_gpu.burn.result import BurnResult, Phase
from ci_gpu.config.settings import Settings
from ci_gpu.gate import health
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import MIB, Gpu, Unread

SLOWER = 0.10  # than the median of its peers, as gpu-fryer allows
LEAST_TIMED = 0.1  # seconds; a shorter phase gives no rate worth comparing
CONVINCING = 1.0  # seconds; a shorter one fails the GPU, but takes no runner out
MEMORY_SLACK = 64 * MIB


def failures(result: BurnResult, results: Sequence[BurnResult], settings: Settings, whole: bool) -> list[Fault]:
    """`whole` says whether we see all the host's processes."""
    found = [*_hardware(result, settings, whole)] if result.gpu and result.samples else []
    if result.failures:
        return found
    if not result.phases or not all(phase.products for phase in result.phases.values()):
        return [*found, Fault("no work was verified", "See the worker's log.")]
    return [*found, *_speed(result, results), *_floor(result, settings)]


def has_memory_back(before: Gpu, now: Gpu) -> bool:
    """What a process that came since has taken is not the burn's."""
    earlier = {driver_process.number for driver_process in before.driver_processes}
    newcomers = sum(
        driver_process.size or 0 for driver_process in now.driver_processes if driver_process.number not in earlier
    )
    return (now.used or 0) - newcomers <= (before.used or 0) + MEMORY_SLACK


def peaks(result: BurnResult) -> tuple[int | None, int | None]:
    """Degrees Celsius and watts."""
    degrees = [sensor[1] for gpu in result.samples for sensor in _reading(gpu, "temperature", ())]
    watts = [each for gpu in result.samples if (each := _reading(gpu, "power", 0))]
    return max(degrees, default=None), max(watts, default=None)


def _reading(gpu: Gpu, name: str, default: Any) -> Any:
    reading = gpu.readings.get(name, default)
    return default if isinstance(reading, Unread) else reading


def _hardware(result: BurnResult, settings: Settings, whole: bool) -> Iterator[Fault]:
    assert result.gpu
    before, after = result.gpu, result.samples[-1]
    if fault := after.fault:
        yield Fault(f"during the burn, {fault.cause}", fault.remedy, fault.reason)
        return
    if new := _reading(after, "ecc", (0,))[0] - _reading(before, "ecc", (0,))[0]:
        yield Fault(f"new uncorrected ECC errors under load: {new}", health.REPLACE, Reason.HARDWARE)
    xids = Counter(_reading(after, "xid", ())) - Counter(_reading(before, "xid", ()))
    # Under MIG, an application's Xid may be from a neighbour's instance.
    if numbers := [n for n in xids if int(n) not in health.APPLICATION_XIDS or before.instance is None]:
        reason = Reason.HARDWARE if set(map(int, numbers)).difference(health.APPLICATION_XIDS) else Reason.NONE
        yield Fault(f"the kernel logged Xid {', '.join(numbers)} under load", health.RESET, reason)
    failed = {
        r.check: r for gpu in result.samples for r in health.examine(gpu, settings.skip_check) if r.state == health.FAIL
    }
    for check, failure in failed.items():
        if not (check == "ecc" and new) and not (check == "xid" and numbers):
            yield Fault(f"{failure.cause} (check {check})", failure.remedy, failure.reason)
    if not has_memory_back(before, after):
        yield Fault("the burn's memory did not come back", health.RESET, Reason.STRANDED if whole else Reason.BUSY)


def _speed(result: BurnResult, results: Sequence[BurnResult]) -> Iterator[Fault]:
    gpu = result.gpu
    peers = [
        t for t in results if gpu and t.gpu and t is not result and (t.gpu.model, t.gpu.total) == (gpu.model, gpu.total)
    ]
    for name, phase in result.phases.items():
        rates = [each.tflops for peer in peers if (each := peer.phases.get(name)) and each.seconds >= LEAST_TIMED]
        if rates and phase.seconds >= LEAST_TIMED and phase.tflops < (1 - SLOWER) * (usual := statistics.median(rates)):
            cause = f"it is {1 - phase.tflops / usual:.0%} slower than its peers in {name}"
            yield Fault(f"{cause} ({phase.tflops:.4g} TFLOPS against {usual:.4g})", *_why_slow(result, phase))
            return


def _why_slow(result: BurnResult, phase: Phase) -> tuple[str, Reason]:
    assert result.gpu
    if any(len(sample.driver_processes) > len(result.gpu.driver_processes) + 1 for sample in result.samples):
        return "Another process came to use it meanwhile.", Reason.BUSY
    if phase.seconds < CONVINCING:
        return "Burn it for longer to be sure.", Reason.NONE
    return health.COOL, Reason.HARDWARE


def _floor(result: BurnResult, settings: Settings) -> Iterator[Fault]:
    fastest = max(result.phases, key=lambda name: result.phases[name].tflops)
    for name, least in settings.min_tflops:
        phase = result.phases.get(name or fastest)
        if not phase:
            yield Fault(f"--min-tflops names {name}, in which it was not burned", "Add that to the plan.")
        elif phase.tflops < least:
            cause = f"it reached {phase.tflops:.4g} TFLOPS in {name or fastest}, below --min-tflops {least:g}"
            yield Fault(cause, health.COOL)
