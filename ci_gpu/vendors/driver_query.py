"""Asks the drivers from a worker process that can be abandoned, since a sick driver keeps its caller for good."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Inventory
from ci_gpu.util.deadline import gather
from ci_gpu.util.worker import Worker

AT_PROCESS_LIMIT = Fault(
    "the driver cannot be asked, since this user is at its process limit",
    "End some of the user's processes, or raise `ulimit -u`, TasksMax or the container's PID limit.",
    Reason.BUSY,
)
REAPED_WITHIN = 1.0  # seconds; a process that we have ended counts towards the limit until its parent reaps it


class DriverQuery:
    """A query keeps its worker process for further GPU polls, so that NVML starts only once."""

    def __init__(self, timeout: float, skip: Collection[str]) -> None:
        self._timeout, self._skip = timeout, skip
        self._worker: Worker | None = None
        self._known = self._latest = Inventory()
        self._gave_up = self._was_at_limit = False
        self._deadline = 0.0

    @property
    def pid(self) -> int:
        return self._worker.pid if self._worker else 0

    def start(self) -> Worker | None:
        """Gives the worker process, and starts it if need be. At the user's process limit there is none."""
        with suppress(BlockingIOError):
            self._worker = self._worker or Worker()
        return self._worker

    def ask(self) -> None:
        """Begins a GPU poll and returns at once, so that the caller can scan processes meanwhile."""
        if not self._gave_up and not self._deadline and (worker := self.start()):
            self._deadline = time.monotonic() + self._timeout
            try:
                worker.ask(self._timeout, _messages, self._skip)
            except OSError:
                self._give_up("crashed its caller")

    def answer(self, waiting: Callable[[str], None]) -> Inventory:
        """Waits for the inventory, and calls `waiting` once a second meanwhile."""
        while (inventory := self.poll(1)) is None:
            waiting("the GPU driver to answer")
        return inventory

    def poll(self, seconds: float) -> Inventory | None:
        """Gives the inventory, or None if the driver has not answered within so many seconds."""
        patience = time.monotonic() + (min(seconds, REAPED_WITHIN) if self._was_at_limit else 0)
        while not self.start():
            if time.monotonic() >= patience:
                return self._unasked()
            time.sleep(0.01)
        self.ask()
        while self._worker and self._deadline and not self._gave_up:
            left = self._deadline - time.monotonic()
            if self._worker.is_ready(min(left, seconds)):
                self._receive(self._worker)
            elif left <= 0:
                self._give_up(f"is hung: it gave no answer in {self._timeout:g} s")
            else:
                return None
        return self._known

    def stop(self) -> None:
        if self._worker:
            self._worker.kill()

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _unasked(self) -> Inventory:
        """Tells the GPUs apart, so that leftovers can be ended. Only a worker process may call the driver itself."""
        from ci_gpu.vendors.survey import outline

        self._was_at_limit = True
        outlined = gather(lambda _: outline(), [None], self._timeout).get(None, Inventory())
        return outlined.spoiled_by(AT_PROCESS_LIMIT)

    def _receive(self, worker: Worker) -> None:
        try:
            message = worker.answer()
        except EOFError:
            message = "crashed its caller"
        if isinstance(message, Inventory):
            self._latest = message
            if not any(gpu.driver for gpu in self._known.gpus):
                self._known = message  # a first sketch must not replace a whole earlier answer
        elif message:
            self._give_up(message)
        else:
            self._known, self._deadline = self._latest, 0.0

    def _give_up(self, what: str) -> None:
        fault = Fault(
            f"the GPU driver {what}", "Look in the kernel log for the cause, then reboot the host.", Reason.DRIVER
        )
        self._gave_up, self._known = True, self._known.spoiled_by(fault)
        self.close()


def _messages(skip: Collection[str]) -> Iterator[Inventory | str]:
    """Yields inventories, and then what went wrong. That is empty if the last inventory is complete."""
    try:
        from ci_gpu.vendors.survey import survey

        yield from survey(skip)
        yield ""
    except Exception as error:
        yield f"gave an answer that cannot be understood ({error!r})"
