"""AMD's health checks. Each has its reading, its reader and its rule side by side, and one line in `CHECKS`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ci_gpu.model.gpu import Unread
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import peers
from ci_gpu.vendors.checks import (
    FAIL,
    NOT_SUPPORTED,
    PASS,
    REPLACE,
    WARN,
    Check,
    CheckResult,
    Power,
    Sensor,
    Temperatures,
    retired_pages,
    temperature,
)

if TYPE_CHECKING:
    from ci_gpu.vendors.amd.card import Card


def read_temperatures(card: Card) -> Temperatures | Unread:
    sensors = []
    for folder in card.sensor_folders():
        for sensor, value in card.texts(folder, r"(temp\d+)_input").items():
            if (limit := int(card.text_or_empty(f"{folder}/{sensor}_crit") or 0) // 1000) > 0:
                name = card.text_or_empty(f"{folder}/{sensor}_label") or sensor
                sensors.append(Sensor(name, int(value) // 1000, limit))
    return Temperatures(tuple(sensors)) if sensors else NOT_SUPPORTED


class RasErrors(NamedTuple):
    """The driver counts errors for each block of the chip, such as `umc` or `gfx`."""

    uncorrectable: dict[str, int]
    deferred: dict[str, int]
    corrected: dict[str, int]


def read_ras(card: Card) -> RasErrors | Unread:
    errors = RasErrors({}, {}, {})
    for name, text in card.texts("ras", r"(.+_err_count|aca_.+)").items():  # Newer drivers use the second form.
        block = name.removeprefix("aca_").removesuffix("_err_count")
        counts = {kind: int(count) for kind, count in re.findall(r"(?m)^(\w+): (\d+)$", text)}
        if "ue" in counts:  # A block that keeps no counts answers with a line of prose.
            for by_block, kind in zip(errors, ("ue", "de", "ce")):
                by_block[block] = max(by_block.get(block, 0), counts.get(kind, 0))
    return errors if errors.uncorrectable else NOT_SUPPORTED


def ras(errors: RasErrors) -> CheckResult:
    for counts, state, kind in ((errors.uncorrectable, FAIL, "uncorrectable"), (errors.deferred, WARN, "deferred")):
        if found := [f"{count} in {block}" for block, count in counts.items() if count]:
            return CheckResult(state, f"it has {kind} RAS errors ({', '.join(found)})", "Reboot the host.")
    return CheckResult(PASS, "no uncorrectable errors")


class BadPages(NamedTuple):
    """The driver retires each bad memory page. These count the pages for which it has not."""

    pending: int
    failed: int


def read_bad_pages(card: Card) -> BadPages:
    flags = re.findall(r"(?m): *([PF])$", card.text("ras/gpu_vram_bad_pages"))
    return BadPages(flags.count("P"), flags.count("F"))


def bad_pages(pages: BadPages) -> CheckResult:
    if pages.failed:
        return CheckResult(FAIL, "a bad memory page could not be retired", f"Reboot the host. If it stays: {REPLACE}")
    return retired_pages(pages.pending > 0)


def kernel_log(events: tuple[str, ...]) -> CheckResult:
    """Only the last event counts, since a reset that succeeds mends one that failed."""
    if events and "succeeded" not in events[-1]:
        return CheckResult(FAIL, f'the kernel logged "{events[-1]}"', "Reboot the host.")
    return CheckResult(PASS, "nothing fatal in the last 2 hours")


def read_power(card: Card) -> Power | Unread:
    chips = [card.texts(folder, r"power1_(average|input)") for folder in card.sensor_folders()]
    microwatts = [int(value) for chip in chips for value in chip.values()]
    return Power(max(microwatts) // 10**6) if microwatts else NOT_SUPPORTED


def read_power_limit(card: Card) -> peers.PowerLimit | Unread:
    for folder in card.sensor_folders():
        limit, default = (int(card.text(f"{folder}/power1_cap{which}")) // 10**6 for which in ("", "_default"))
        return peers.PowerLimit(limit, default, "rocm-smi --resetpoweroverdrive")
    return NOT_SUPPORTED


def read_clocks(card: Card) -> peers.Clocks:
    level = card.text("power_dpm_force_performance_level").strip()
    return peers.Clocks(level != "auto", "rocm-smi --setperflevel auto")


CHECKS: list[Check[Card]] = [
    Check("temperature", read_temperatures, temperature),
    Check("power-limit", read_power_limit, peers.power_limit, on_host=peers.other_limit_than_peers),
    Check("clocks", read_clocks, peers.clocks, on_host=peers.locked_unlike_peers),
    Check("ras", read_ras, ras),
    Check("bad-pages", read_bad_pages, bad_pages),
    Check("kernel-log", lambda card: card.kernel_events(), kernel_log),
    Check("power", read_power, judge=None),  # for the burn's report
    Check("log-mark", lambda card: card.log_mark(), judge=None),  # for --after-job
]
