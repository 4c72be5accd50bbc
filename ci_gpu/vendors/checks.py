"""What a health check is, and the readings and rules that vendors share.

A false alarm takes a good machine out, so history and applications' errors never fail a GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Gpu, Inventory, Unread
from ci_gpu.util.tuples import NamedTuple

if TYPE_CHECKING:
    from ci_gpu.model.process_table import ProcessTable

Card = TypeVar("Card")
Reading = TypeVar("Reading")

PASS, WARN, FAIL, SKIP = "pass", "warn", "fail", "skip"
NOT_SUPPORTED, NO_PERMISSION = Unread("not supported"), Unread("no permission")

RESET = "Reset the GPU, or reboot the host."
REPLACE = "Have the card replaced."
COOL = "Check the host's cooling and power supply."


class CheckResult(NamedTuple):
    """This is what one check says of one GPU. The gate fills in the check's name."""

    state: str
    cause: str
    remedy: str = ""
    check: str = ""
    reason: Reason = Reason.HARDWARE
    may_be_set_up: bool = False  # as in a `Fault`
    is_lasting: bool = True  # A failure is not if this job's own variables, or someone's work, caused it.
    is_of_the_host: bool = False  # and not of this GPU alone
    reset_may_cure: bool = False


class Host(NamedTuple):
    """It holds what a check may need to know of the rest of the host."""

    inventory: Inventory
    table: ProcessTable

    def usual(self, gpu: Gpu, kind: type[Reading], figure: Callable[[Reading], int]) -> int | None:
        """Gives the median of a figure among the host's other cards of this model, or the lower of the middle two."""
        peers = {each.number: each for each in self.inventory.gpus if each.model == gpu.model}
        readings = (each.reading(kind) for number, each in peers.items() if number != gpu.number)
        figures = sorted(figure(reading) for reading in readings if reading is not None)
        return figures[(len(figures) - 1) // 2] if figures else None


class Check(Generic[Card]):
    """A health check takes a reading in the driver's worker process, and judges it in the main one.

    `read` is given the vendor's `Card`, which turns the driver's errors into `Unread`. Its answer is
    pickled into `Gpu.readings`. `judge` is a pure function, and never sees an `Unread`. Without one, the reading is
    only kept. `after_burn` compares the GPU before and after a burn, and its fault replaces the check's own failure.
    `on_host` also sees the GPU's peers and the processes, and its result, if it gives one, replaces that of `judge`.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[Card], Reading | Unread],
        judge: Callable[[Reading], CheckResult] | None,
        after_burn: Callable[[Gpu, Gpu], Fault | None] | None = None,
        on_host: Callable[[Reading, Gpu, Host], CheckResult | None] | None = None,
    ) -> None:
        self.name, self.after_burn = name, after_burn
        self.read: Callable[[Card], object] = read
        self.judge: Callable[[Any], CheckResult] | None = judge
        self.on_host: Callable[[Any, Gpu, Host], CheckResult | None] | None = on_host


def take_readings(
    checks: Iterable[Check[Card]], take: Callable[[Callable[[Card], object]], object], skip: Collection[str]
) -> dict[str, object]:
    """Gives the value of `Gpu.readings`. `take` runs one check's reader on a card."""
    return {check.name: take(check.read) for check in checks if check.name not in skip}


class Sensor(NamedTuple):
    """A sensor gives its temperature and the card's own limit for it, in degrees Celsius."""

    name: str
    degrees: int
    limit: int


class Temperatures(NamedTuple):
    """What a GPU's sensors read."""

    sensors: tuple[Sensor, ...]


class Power(NamedTuple):
    """The power that a GPU draws."""

    watts: int


class Links(NamedTuple):
    """What a card reaches by NVLink or XGMI: other cards by their PCI addresses, or a fabric by any name."""

    peers: frozenset[str]


class ComputeMode(NamedTuple):
    """It says who may make a context. Whether an exclusive GPU is taken is judged with its holders, by the gate."""

    is_prohibited: bool
    is_exclusive: bool
    may_use_mps: bool = False  # the job has the way to an MPS server, which may run where the job cannot see it


def needs_reset(cause: str, remedy: str = RESET, reason: Reason = Reason.HARDWARE) -> CheckResult:
    """Gives a failure that a reset of this GPU may cure."""
    return CheckResult(FAIL, cause, remedy, reason=reason, reset_may_cure=True)


def temperature(reading: Temperatures) -> CheckResult:
    for name, degrees, limit in reading.sensors:
        if degrees >= limit:
            return CheckResult(FAIL, f"its {name} temperature is {degrees} C, and the card's limit is {limit} C", COOL)
    return CheckResult(PASS, "below the card's own limit")


def retired_pages(pending: bool) -> CheckResult:
    if pending:
        return needs_reset("a bad memory page is pending its retirement")
    return CheckResult(PASS, "no retirement is pending")
