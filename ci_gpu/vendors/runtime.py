"""What the probe asks of a vendor's runtime. Only the probe's worker process imports this."""

from __future__ import annotations

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import CheckResult

WORD, ALL_BITS = 4, 0xFFFFFFFF


class NotProbedError(Exception):
    """The probe cannot go on, and that says nothing against the GPU. The message says why."""


class CallError(Exception):
    """A function of the runtime gave an error code."""

    def __init__(self, function: str, code: int, code_name: str) -> None:
        super().__init__(f"{function} gives error {code}" + (f" ({code_name})" if code_name else ""))
        self.function, self.code = function, code


class Block(NamedTuple):
    """A stretch of a GPU's memory."""

    address: int
    size: int


def new_seed() -> int:
    return int.from_bytes(os.urandom(WORD), "little")


class Runtime(ABC):
    """A GPU runtime's library. A symbol is bound when it is first called, so that an old library does what it can."""

    name: str

    def __init__(self, files: Iterable[str], missing: str) -> None:
        """Loads the first of the `files` that it can. `missing` says that there is none."""
        for file in files:
            with suppress(OSError):
                self._library = ctypes.CDLL(file)
                return
        raise NotProbedError(missing)

    def symbol(self, function: str) -> Any:
        try:
            return getattr(self._library, function)
        except AttributeError:
            raise NotProbedError(f"this {self.name} is too old to have {function}") from None

    def call(self, function: str, *arguments: object) -> None:
        if code := self.symbol(function)(*arguments):
            name = ""
            with suppress(NotProbedError):  # an error counts even if the library cannot name it
                name = self.code_name(code)
            raise CallError(function, code, name)

    def get(self, function: str, kind: Any, *arguments: object) -> int:
        """Calls a function that gives its answer through its first parameter, which points to a `kind`."""
        answer = kind()
        self.call(function, ctypes.byref(answer), *arguments)
        return answer.value or 0

    def write(self, address: int, data: bytearray) -> None:
        self.copy_to_gpu(Block(address, len(data)), _address_of(data))

    def read(self, block: Block) -> bytearray:
        data = bytearray(block.size)
        self.copy_to_host(_address_of(data), block)
        return data

    @abstractmethod
    def code_name(self, code: int) -> str:
        """Gives the name of an error code, if the library knows one."""

    @abstractmethod
    def fault(self, error: CallError, has_jobs_libraries: bool) -> CheckResult | None:
        """Gives the cause and the remedy of an error that is known to be the node's. Any other proves nothing."""

    @abstractmethod
    def start(self) -> tuple[str, ...]:
        """Starts the runtime without making a context, and names its GPUs as `Vendor.name_in_runtime` does."""

    @abstractmethod
    def select(self, place: int) -> None:
        """Directs later calls to this GPU, and makes a context there the first time."""

    @abstractmethod
    def release(self) -> None:
        """Gives up every context, with its memory."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until the selected GPU has done its work."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def allocate_on_host(self, size: int) -> int:
        """Gives the address of page-locked memory."""

    @abstractmethod
    def copy_to_gpu(self, target: Block, source: int) -> None: ...

    @abstractmethod
    def copy_to_host(self, target: int, source: Block) -> None: ...

    @abstractmethod
    def connect(self, place: int, peer: int) -> str:
        """Lets the selected GPU reach its peer directly, and describes the link. It gives nothing if there is none."""

    @abstractmethod
    def copy_to_peer(self, target: Block, peer: int, source: Block, place: int) -> None: ...

    @abstractmethod
    def pattern(self, seed: int, size: int) -> bytes:
        """Computes on the host what `fill` writes."""

    @abstractmethod
    def fill(self, block: Block, seed: int, flip: int = 0) -> None:
        """Writes the seed's pattern, with the bits of `flip` inverted in each word, and waits until that is done."""

    @abstractmethod
    def wrong_words(self, block: Block, seed: int, flip: int = 0) -> int:
        """Counts the words that differ from what `fill` would have written."""


def _address_of(data: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(data))
