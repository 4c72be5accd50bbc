"""Runs one attempt of the probe in a worker process of its own, which can be abandoned.

This process never loads a GPU runtime: after even a failed start of CUDA, its forks would crash in theirs.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import Copy
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.util.worker import Worker
from ci_gpu.vendors.checks import SKIP, CheckResult, needs_reset

START, KERNEL, MEMORY, COPIES = "start", "kernel", "memory", "copies"  # the tasks; `MEMORY` includes `KERNEL`
EXIT_TIMEOUT = 5.0  # seconds that the driver may take to let a finished worker process go


class Order(NamedTuple):
    """What one attempt is to do."""

    vendor: str
    task: str
    environ: Mapping[str, str]  # with the mask that confines it
    timeout: float
    names: tuple[str, ...] = ()  # of the GPUs that it must find, as the runtime names them
    addresses: tuple[str, ...] = ()
    has_jobs_libraries: bool = True


class Step(NamedTuple):
    """What the worker process is about to do, so that a hang can be named."""

    doing: str
    places: tuple[int, ...] = ()  # in the order's GPUs; none means all


class Outcome(NamedTuple):
    """How an attempt ended."""

    result: CheckResult
    places: tuple[int, ...] = ()  # of the GPUs that a failure concerns; none means all
    is_error: bool = False  # the runtime gave an error, which counts only if it comes twice
    shown: tuple[str, ...] = ()  # the names of the GPUs that the runtime found
    copies: tuple[Copy, ...] = ()
    seconds: float = 0


def not_probed(why: str) -> CheckResult:
    return CheckResult(SKIP, f"not probed, since {why}")


class Attempt:
    """It starts its worker process at once. Ask for the `outcome` when that is needed."""

    def __init__(self, order: Order) -> None:
        self.order, self._began = order, time.monotonic()
        safe = {name: value for name, value in order.environ.items() if not name.startswith("LD_")}
        # Root loads nothing from a job's path. A loader reads its variables only when a program starts.
        needs_new_loader = os.geteuid() == 0 and any(value for name, value in os.environ.items() if name[:3] == "LD_")
        if needs_new_loader:
            order = order._replace(environ=safe, has_jobs_libraries=False)
        self._worker = Worker(new_environment=safe if needs_new_loader else None)
        with suppress(OSError):  # waiting for the outcome will find that it is gone
            self._worker.ask(order.timeout, _work, order)

    @property
    def pid(self) -> int:
        return self._worker.pid

    def outcome(self, waiting: Callable[[str], None]) -> Outcome:
        """Waits until the worker process has answered and is gone, or until the timeout."""
        step, deadline = Step("starting"), self._began + self.order.timeout
        try:
            while (
                is_ready := self._worker.is_ready(min(deadline - time.monotonic(), 1))
            ) or time.monotonic() < deadline:
                message = self._worker.answer() if is_ready else step
                if isinstance(message, Outcome):
                    self._worker.wait(EXIT_TIMEOUT)
                    return message
                step = message
                waiting(f"the probe, which is {step.doing}")
        except EOFError:
            if self._worker.wait(EXIT_TIMEOUT) != -signal.SIGALRM:  # by which it ends itself after its timeout
                return Outcome(not_probed(f"the probe crashed while {step.doing}"))
        finally:
            self.close()
        if step == Step("starting"):
            return Outcome(not_probed("the probe did not start in time"))
        cause = f"the probe hung for {self.order.timeout:g} s while {step.doing}"
        remedy = "Look in the kernel log for the cause, then reset the GPU or reboot the host."
        return Outcome(needs_reset(cause, remedy, Reason.DRIVER), step.places, seconds=self.order.timeout)

    def close(self) -> None:
        self._worker.close()


def _work(order: Order) -> Iterator[Step | Outcome]:
    from ci_gpu.probe.tasks import carry_out

    yield from carry_out(order)
    os._exit(0)  # at once, since it has the GPUs open
