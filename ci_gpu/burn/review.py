"""Reviews a finished burn by what the driver saw meanwhile, and by each GPU's peers."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from ci_gpu.burn.result import BurnResult, Phase
from ci_gpu.config.settings import Settings
from ci_gpu.gate import health
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import MIB, Gpu
from ci_gpu.vendors import vendor_of
from ci_gpu.vendors.checks import COOL, RESET, Power, Temperatures

SLOWER = 0.10  # than the median of its peers, as gpu-fryer allows
LEAST_TIMED = 0.1  # seconds; a shorter phase gives no rate worth comparing
CONVINCING = 1.0  # seconds; a shorter one fails the GPU, but takes no runner out
MEMORY_SLACK = 64 * MIB


def failures(result: BurnResult, results: Sequence[BurnResult], settings: Settings, sees_all: bool) -> list[Fault]:
    """Gives the failures that the worker could not see. `sees_all` is true if all the host's processes are visible."""
    found = [*_hardware(result, settings, sees_all)] if result.gpu and result.samples else []
    if result.failures:
        return found
    if not result.phases or not all(phase.products for phase in result.phases.values()):
        return [*found, Fault("no work was verified", "See the worker's log.")]
    return [*found, *_speed(result, results), *_floor(result, settings)]


def has_memory_back(before: Gpu, now: Gpu) -> bool:
    """Says whether the burn's memory is free again. What a new process has taken since does not count."""
    earlier = {driver_process.pid for driver_process in before.driver_processes}
    newcomers = sum(
        driver_process.size or 0 for driver_process in now.driver_processes if driver_process.pid not in earlier
    )
    return (now.used or 0) - newcomers <= (before.used or 0) + MEMORY_SLACK


def peaks(result: BurnResult) -> tuple[int | None, int | None]:
    """Gives the highest temperature in degrees Celsius, and the highest power in watts."""
    temperatures = filter(None, (gpu.reading(Temperatures) for gpu in result.samples))
    degrees = [sensor.degrees for reading in temperatures for sensor in reading.sensors]
    watts = [power.watts for gpu in result.samples if (power := gpu.reading(Power)) and power.watts]
    return max(degrees, default=None), max(watts, default=None)


def _hardware(result: BurnResult, settings: Settings, sees_all: bool) -> Iterator[Fault]:
    """Yields the faults that the GPU polls showed during the burn and after it."""
    assert result.gpu
    before, after = result.gpu, result.samples[-1]
    if fault := after.fault:
        yield Fault(f"during the burn, {fault.cause}", fault.remedy, fault.reason)
        return
    new = {check.name: check.after_burn(before, after) for check in vendor_of(before).checks if check.after_burn}
    yield from filter(None, new.values())
    failed = {
        r.check: r for gpu in result.samples for r in health.examine(gpu, settings.skip_check) if r.state == health.FAIL
    }
    for check, failure in failed.items():
        if not new.get(check):
            yield Fault(f"{failure.cause} (check {check})", failure.remedy, failure.reason)
    if not has_memory_back(before, after):
        yield Fault("the burn's memory did not come back", RESET, Reason.STRANDED if sees_all else Reason.BUSY)


def _speed(result: BurnResult, results: Sequence[BurnResult]) -> Iterator[Fault]:
    """Yields a fault for the first phase in which the GPU was slower than its peers of the same model."""
    gpu = result.gpu
    kind = gpu and (gpu.model, gpu.total)
    peers = [each for each in results if each is not result and each.gpu and (each.gpu.model, each.gpu.total) == kind]
    for name, phase in result.phases.items():
        rates = [each.tflops for peer in peers if (each := peer.phases.get(name)) and each.seconds >= LEAST_TIMED]
        if rates and phase.seconds >= LEAST_TIMED and phase.tflops < (1 - SLOWER) * (usual := statistics.median(rates)):
            cause = f"it is {1 - phase.tflops / usual:.0%} slower than its peers in {name}"
            yield Fault(f"{cause} ({phase.tflops:.4g} TFLOPS against {usual:.4g})", *_why_slow(result, phase))
            return


def _why_slow(result: BurnResult, phase: Phase) -> tuple[str, Reason]:
    """Gives the remedy and the reason for a slow phase."""
    assert result.gpu
    if any(len(sample.driver_processes) > len(result.gpu.driver_processes) + 1 for sample in result.samples):
        return "Another process came to use it meanwhile.", Reason.BUSY
    if phase.seconds < CONVINCING:
        return "Burn it for longer to be sure.", Reason.NONE
    return COOL, Reason.HARDWARE


def _floor(result: BurnResult, settings: Settings) -> Iterator[Fault]:
    """Yields a fault for each speed in --min-tflops that the GPU did not reach."""
    fastest = max(result.phases, key=lambda name: result.phases[name].tflops)
    for name, least in settings.min_tflops:
        phase = result.phases.get(name or fastest)
        if not phase:
            yield Fault(f"--min-tflops names {name}, in which it was not burned", "Add that to the plan.")
        elif phase.tflops < least:
            cause = f"it reached {phase.tflops:.4g} TFLOPS in {name or fastest}, below --min-tflops {least:g}"
            yield Fault(cause, COOL)
