"""HIP, with only its own memset and copies: its compiler crashes on a card that is newer than itself."""

from __future__ import annotations

import os
from array import array
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p, create_string_buffer

from ci_gpu.model.gpu import MIB
from ci_gpu.vendors.checks import FAIL, REPLACE, CheckResult
from ci_gpu.vendors.runtime import WORD, Block, CallError, Runtime

FILES = [f"libamdhip64.so{version}" for version in ("", ".7", ".6", ".5")]
LEFT_OUT = ("HSA_TOOLS_LIB", "ROCP_TOOL_LIBRARIES")  # Each names a library to load.
ECC_ERROR = 214
LINK_RANK = 0  # an attribute of a pair, which tells XGMI from PCIe
CHUNK = 16 * MIB  # what the host compares at a time


class Hip(Runtime):
    name = "HIP"

    def __init__(self) -> None:
        for name in LEFT_OUT:
            os.environ.pop(name, None)
        super().__init__([*FILES, *(f"/opt/rocm/lib/{file}" for file in FILES)], "HIP's runtime is not installed")
        self._used: set[int] = set()

    def code_name(self, code: int) -> str:
        function = self.symbol("hipGetErrorName")
        function.restype = c_char_p
        return str((function(code) or b"").decode(errors="replace"))

    def fault(self, error: CallError, has_jobs_libraries: bool) -> CheckResult | None:
        """Any other error may only mean that this ROCm is older than the card, and a job may bring its own."""
        if error.code != ECC_ERROR:
            return None
        return CheckResult(
            FAIL, f"{error}: it has an uncorrectable ECC error", f"Reboot the host. If it recurs: {REPLACE}"
        )

    def start(self) -> tuple[str, ...]:
        self.call("hipInit", 0)
        return tuple(map(self._slot, range(self.get("hipGetDeviceCount", c_int))))

    def _slot(self, place: int) -> str:
        self.call("hipDeviceGetPCIBusId", address := create_string_buffer(32), len(address), place)
        return address.value.decode().lower().partition(".")[0]

    def select(self, place: int) -> None:
        self._used.add(place)
        self.call("hipSetDevice", place)

    def release(self) -> None:
        for place in self._used:
            self.call("hipSetDevice", place)
            self.call("hipDeviceReset")  # of this process's state, not of the GPU

    def synchronize(self) -> None:
        self.call("hipDeviceSynchronize")

    def free_bytes(self) -> int:
        return self.get("hipMemGetInfo", c_size_t, byref(c_size_t()))

    def allocate(self, size: int) -> Block:
        return Block(self.get("hipMalloc", c_void_p, c_size_t(size)), size)

    def allocate_on_host(self, size: int) -> int:
        return self.get("hipHostMalloc", c_void_p, c_size_t(size), 0)

    def copy_to_gpu(self, target: Block, source: int) -> None:
        self.call("hipMemcpyHtoD", c_void_p(target.address), c_void_p(source), c_size_t(target.size))

    def copy_to_host(self, target: int, source: Block) -> None:
        self.call("hipMemcpyDtoH", c_void_p(target), c_void_p(source.address), c_size_t(source.size))

    def connect(self, place: int, peer: int) -> str:
        if not self.get("hipDeviceCanAccessPeer", c_int, place, peer):
            return ""
        self.call("hipDeviceEnablePeerAccess", peer, 0)
        return f"rank {self.get('hipDeviceGetP2PAttribute', c_int, LINK_RANK, place, peer)}"

    def copy_to_peer(self, target: Block, peer: int, source: Block, place: int) -> None:
        self.call(
            "hipMemcpyPeer", c_void_p(target.address), peer, c_void_p(source.address), place, c_size_t(source.size)
        )

    def pattern(self, seed: int, size: int) -> bytes:
        return seed.to_bytes(WORD, "little") * (size // WORD)

    def fill(self, block: Block, seed: int, flip: int = 0) -> None:
        self.call("hipMemsetD32", c_void_p(block.address), c_uint32(seed ^ flip), c_size_t(block.size // WORD))
        self.synchronize()

    def wrong_words(self, block: Block, seed: int, flip: int = 0) -> int:
        expected, wrong = self.pattern(seed ^ flip, min(block.size, CHUNK)), 0
        for offset in range(0, block.size, CHUNK):
            found = self.read(Block(block.address + offset, min(CHUNK, block.size - offset)))
            if not expected.startswith(found):
                wrong += len(found) // WORD - array("I", found).count(seed ^ flip)
        return wrong
