"""Words each device's burn."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.burn.result import BurnResult
from ci_gpu.burn.review import peaks
from ci_gpu.model.findings import Code, Finding, Level, worst
from ci_gpu.model.report import BurnRow
from ci_gpu.pipeline.run_state import Burned
from ci_gpu.report import redact, text


def row(result: BurnResult) -> BurnRow:
    rates = {name: float(f"{phase.tflops:.4g}") for name, phase in result.phases.items()}
    products = sum(phase.products for phase in result.phases.values())
    return BurnRow(result.title, not result.failures, rates, products, text.mib(result.memory) or 0, *peaks(result))


def findings(burned: Burned, asked_for_all_reduce: bool, level: Level) -> Iterator[Finding]:
    for result in burned.results:
        name, figures = result.title, _figures(row(result))
        if failures := result.failures:
            message = f"{name} FAILED: {'; '.join(each.cause for each in failures)}. {figures}".strip()
            remedy = " ".join(filter(None, dict.fromkeys(each.remedy for each in failures)))
            yield Finding(Code.BURN_FAILED, name, level, message, remedy, worst(each.reason for each in failures))
        else:
            yield Finding(Code.BURN_PASSED, name, Level.OK, f"{name} OK. {figures}")
        if result.lacks:
            yield Finding(
                Code.BURN_SKIPPED, f"{name} precisions", Level.SKIPPED, f"{name} has no {', '.join(result.lacks)}."
            )
        if result.log:
            lines = (text.shorten(redact.mask(line[:2000]), 300) for line in result.log)
            yield Finding(Code.BURN_LOG, f"{name} log", Level.OK, f"{name}'s worker logged: {' | '.join(lines)}")
    if asked_for_all_reduce and not burned.all_reduce_ranks:
        yield Finding(
            Code.BURN_SKIPPED, "all-reduce", Level.SKIPPED, "An all-reduce needs two whole, working GPUs of one vendor."
        )
    elif burned.all_reduce_ranks and not burned.all_reduce_failed:
        yield Finding(
            Code.BURN_PASSED,
            "all-reduce",
            Level.OK,
            f"An all-reduce across {burned.all_reduce_ranks} ranks was verified.",
        )


def _figures(burn: BurnRow) -> str:
    if not burn.products:
        return ""
    rates = ", ".join(f"{name} {rate:g}" for name, rate in burn.tflops.items())
    peak = ", ".join(f"{value} {unit}" for value, unit in ((burn.peak_celsius, "C"), (burn.peak_watts, "W")) if value)
    verified = f"{burn.products} products and {text.amount(burn.memory_mib)} of memory verified"
    return f"{verified}. TFLOPS: {rates}." + (f" Peak {peak}." if peak else "")
