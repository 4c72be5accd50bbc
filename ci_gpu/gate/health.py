"""Judges a GPU's readings by its vendor's health checks."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.vendors import BUS_CHECK, PROBE_CHECKS, VENDORS, check_names, vendor_of
from ci_gpu.vendors.checks import FAIL, PASS, SKIP, WARN, Check, CheckResult, Host

__all__ = ["FAIL", "PASS", "SKIP", "WARN", "CheckResult", "examine", "in_report_order"]


def examine(gpu: Gpu, skip: Collection[str], host: Host | None = None) -> tuple[CheckResult, ...]:
    """Gives a result for each check that has a reading or was turned off, in the order of a report."""
    results = [CheckResult(SKIP, "turned off by --skip-check", check=name) for name in skip if name != BUS_CHECK]
    results += [
        _judge(check, gpu, host)._replace(check=check.name)
        for check in vendor_of(gpu).checks
        if check.judge and check.name in gpu.readings and check.name not in skip
    ]
    return in_report_order(dict.fromkeys(results), [gpu])


def in_report_order(results: Collection[CheckResult], gpus: Iterable[Gpu]) -> tuple[CheckResult, ...]:
    """Sorts the results of these GPUs by check. Another vendor's checks are imported only if a result names one."""
    vendors = {vendor_of(gpu) for gpu in gpus}
    order = check_names(vendor for vendor in VENDORS if vendor in vendors)
    if any(result.check not in (*order, *PROBE_CHECKS) for result in results):
        order = check_names()
    return tuple(sorted(results, key=lambda result: (*order, *PROBE_CHECKS).index(result.check)))


def _judge(check: Check[Any], gpu: Gpu, host: Host | None) -> CheckResult:
    reading = gpu.readings[check.name]
    if not isinstance(reading, Unread):
        assert check.judge
        return (check.on_host(reading, gpu, host) if check.on_host and host else None) or check.judge(reading)
    if fault := reading.fault:
        return CheckResult(FAIL, f"it cannot be checked: {reading.why}", fault.remedy, reason=fault.reason)
    return CheckResult(SKIP, reading.why)
