"""The rules for settings that a cancelled benchmark may leave on one GPU. They warn only where its peers differ."""

from __future__ import annotations

from ci_gpu.model.gpu import Gpu
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import PASS, WARN, CheckResult, Host


class PowerLimit(NamedTuple):
    """A card's power limit, and the one that it starts with, in watts."""

    watts: int
    default: int
    command: str  # that sets it


def power_limit(limit: PowerLimit) -> CheckResult:
    return CheckResult(PASS, f"the limit is {limit.watts} W")


def other_limit_than_peers(limit: PowerLimit, gpu: Gpu, host: Host) -> CheckResult | None:
    """Cards of one model may come from several makers, so a card's own default is never reported."""
    usual = host.usual(gpu, PowerLimit, lambda each: each.watts)
    if usual is None or limit.watts in (usual, limit.default):
        return None
    remedy = f"If a job left it so, set it back as root, with `{limit.command}`."
    return CheckResult(WARN, f"its power limit is {limit.watts} W, and its peers' {usual} W", remedy)


class Clocks(NamedTuple):
    """It says whether someone has fixed the GPU's clocks."""

    are_locked: bool
    command: str  # that frees them


def clocks(reading: Clocks) -> CheckResult:
    return CheckResult(PASS, "the clocks are locked" if reading.are_locked else "the clocks are not locked")


def locked_unlike_peers(reading: Clocks, gpu: Gpu, host: Host) -> CheckResult | None:
    """A GPU at work is left out, since its job may have locked them for now."""
    if not reading.are_locked or gpu.driver_processes or host.usual(gpu, Clocks, lambda each: each.are_locked) != 0:
        return None
    remedy = f"If a job left them so, free them as root, with `{reading.command}`."
    return CheckResult(WARN, "its clocks are locked, and its peers' are not", remedy)
