"""Asks the drivers from a child that can be abandoned, since a sick driver keeps its caller for good."""

from __future__ import annotations

import importlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import CONTROL_FILES, NVIDIA, Inventory
from ci_gpu.util.worker import Worker


def new_worker() -> Worker:
    return Worker(_import_readers)


class DriverQuery:
    """The child stays for further questions, so that NVML starts only once."""

    def __init__(self, timeout: float, skip: Collection[str], child: Worker | None = None) -> None:
        self._timeout, self._skip, self._child = timeout, skip, child
        self._known = self._latest = Inventory()
        self._gave_up = False
        self._deadline = 0.0

    @property
    def pid(self) -> int:
        return self._child.pid if self._child else 0

    def ask(self) -> None:
        """Returns at once, so that the caller can scan processes meanwhile."""
        if not self._gave_up and not self._deadline:
            self._child = self._child or new_worker()
            self._deadline = time.monotonic() + self._timeout
            try:
                self._child.ask(self._timeout, _messages, self._skip)
            except OSError:
                self._give_up("crashed its caller")

    def answer(self, waiting: Callable[[str], None]) -> Inventory:
        while (inventory := self.poll(1)) is None:
            waiting("the GPU driver to answer")
        return inventory

    def poll(self, seconds: float) -> Inventory | None:
        """None if the driver is still thinking after so long."""
        self.ask()
        while self._child and self._deadline and not self._gave_up:
            left = self._deadline - time.monotonic()
            if self._child.is_ready(min(left, seconds)):
                self._receive(self._child)
            elif left <= 0:
                self._give_up(f"is hung: it gave no answer in {self._timeout:g} s")
            else:
                return None
        return self._known

    def close(self) -> None:
        if self._child:
            self._child.close()

    def _receive(self, child: Worker) -> None:
        try:
            message = child.answer()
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


def _import_readers() -> None:
    """Only in the child, so that the parent does not pay for them. It touches no driver."""
    has_nvidia = any(map(os.path.exists, CONTROL_FILES[NVIDIA]))
    with suppress(Exception):  # asking will meet it again, and report it
        for module in ("survey", "nvidia.inventory") if has_nvidia else ("survey",):
            importlib.import_module(f"ci_gpu.vendors.{module}")


def _messages(skip: Collection[str]) -> Iterator[Inventory | str]:
    """Inventories, then what went wrong: nothing, when the last one is complete."""
    try:
        from ci_gpu.vendors.survey import survey

        yield from survey(skip)
        yield ""
    except Exception as error:
        yield f"gave an answer that cannot be understood ({error!r})"
