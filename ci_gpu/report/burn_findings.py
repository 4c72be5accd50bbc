"""Words each device's burn."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.burn.trial import Trial
from ci_gpu.burn.verdict import peaks
from ci_gpu.outcome import Burned
from ci_gpu.report import redact, text
from ci_gpu.report.value import OK, SKIPPED, BurnRow, Finding


def row(trial: Trial) -> BurnRow:
    rates = {name: float(f"{phase.tflops:.4g}") for name, phase in trial.phases.items()}
    products = sum(phase.products for phase in trial.phases.values())
    return BurnRow(trial.title, not trial.failures, rates, products, text.mib(trial.memory) or 0, *peaks(trial))


def findings(burned: Burned, asked_for_all_reduce: bool, level: str) -> Iterator[Finding]:
    for trial in burned.trials:
        name, figures = trial.title, _figures(row(trial))
        if failures := trial.failures:
            message = f"{name} FAILED: {'; '.join(each.cause for each in failures)}. {figures}".strip()
            remedy = " ".join(filter(None, dict.fromkeys(each.remedy for each in failures)))
            yield Finding(name, level, message, remedy, next((each.reason for each in failures if each.reason), ""))
        else:
            yield Finding(name, OK, f"{name} OK. {figures}")
        if trial.lacks:
            yield Finding(f"{name} precisions", SKIPPED, f"{name} has no {', '.join(trial.lacks)}.")
        if trial.log:
            lines = (text.shorten(redact.mask(line[:2000]), 300) for line in trial.log)
            yield Finding(f"{name} log", OK, f"{name}'s worker logged: {' | '.join(lines)}")
    if asked_for_all_reduce and not burned.collective:
        yield Finding("all-reduce", SKIPPED, "An all-reduce needs two whole, working GPUs of one vendor.")
    elif burned.collective and not any("all-reduce" in f.cause for t in burned.trials for f in t.failures):
        yield Finding("all-reduce", OK, f"An all-reduce across {burned.collective} ranks was verified.")


def _figures(burn: BurnRow) -> str:
    if not burn.products:
        return ""
    rates = ", ".join(f"{name} {rate:g}" for name, rate in burn.tflops.items())
    peak = ", ".join(f"{value} {unit}" for value, unit in ((burn.peak_celsius, "C"), (burn.peak_watts, "W")) if value)
    verified = f"{burn.products} products and {text.amount(burn.memory_mib)} of memory verified"
    return f"{verified}. TFLOPS: {rates}." + (f" Peak {peak}." if peak else "")
