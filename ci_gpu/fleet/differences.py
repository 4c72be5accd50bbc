"""Finds the hosts whose driver or number of GPUs differs from the rest. Only like hardware is compared."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ci_gpu.gate.expectations import version
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.report import Report
from ci_gpu.report import text


def findings(reports: Sequence[Report]) -> Iterator[Finding]:
    """Takes one report for each host. Each finding names its host."""
    drivers: dict[str, dict[str, str]] = defaultdict(dict)  # by vendor, then by host
    counts: dict[frozenset[str], dict[str, str]] = defaultdict(dict)  # by the host's models, then by host
    for report in reports:
        for gpu in report.gpus:
            if gpu.driver:
                drivers[gpu.vendor][report.host] = gpu.driver
        if models := frozenset(gpu.model.partition(" MIG ")[0] for gpu in report.gpus if gpu.model):
            cards = {gpu.id.partition(":")[0] for gpu in report.gpus}  # a card's MIG instances count as one
            counts[models][report.host] = text.count(len(cards), "GPU")
    for peers in drivers.values():
        remedy = "Give the hosts one driver, or require one with --expect."
        yield from _odd({host: f"driver {each}" for host, each in peers.items()}, "driver", remedy)
    for peers in counts.values():
        yield from _odd(peers, "GPU count", "If it was not built so, look in its kernel log for a lost GPU.")


def _odd(values: Mapping[str, str], name: str, remedy: str) -> Iterator[Finding]:
    """The most common value is the usual one. In a tie it is the highest: the newest driver, or the most GPUs."""
    tally = Counter(values.values())
    usual = max(tally, key=lambda value: (tally[value], version(value)))
    others = f"{text.count(tally[usual], 'other host')} {'has' if tally[usual] == 1 else 'have'} {usual}"
    for host, value in values.items():
        if value != usual:
            message = f"It differs from the rest: it has {value}, and {others}."
            yield Finding(Code.HOST_DIFFERS, name, Level.WARNING, message, remedy, host=host)
