"""CUDA, through the driver's own library. The `_v2` in a name matters: without it, a call may be the 32-bit one."""

from __future__ import annotations

import os
import struct
from ctypes import addressof, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p, create_string_buffer

from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import CheckResult
from ci_gpu.vendors.nvidia import kernel
from ci_gpu.vendors.runtime import ALL_BITS, WORD, Block, CallError, NotProbedError, Runtime

LEFT_OUT = ("CUDA_DISABLE_PTX_JIT", "CUDA_INJECTION64_PATH")
# As an MPS client, the probe would start a server with contexts, or queue behind another user's for good.
# A folder that does not exist is what CUDA finds on a host without MPS.
SET = {"CUDA_CACHE_DISABLE": "1", "CUDA_MPS_PIPE_DIRECTORY": "/proc/self/no-mps"}
COMPUTE_MODE, PROHIBITED, EXCLUSIVE = 20, 2, 3  # a device attribute, and two of its values
LINK_ATTRIBUTES = {"rank": 1, "atomics": 3}  # Only NVLink has native atomics.
TOO_MANY_PEERS = 711
THREADS = 256


class _Kernel(NamedTuple):
    function: int
    counter: Block


class Cuda(Runtime):
    name = "CUDA"

    def __init__(self) -> None:
        for name in LEFT_OUT:
            os.environ.pop(name, None)
        os.environ.update(SET)
        super().__init__(["libcuda.so.1"], "libcuda.so.1 cannot be loaded")
        self._devices: list[int] = []
        self._contexts: dict[int, c_void_p] = {}
        self._kernels: dict[int, _Kernel] = {}
        self._place, self._mode = 0, 0

    def code_name(self, code: int) -> str:
        name = c_char_p()
        self.symbol("cuGetErrorName")(code, byref(name))
        return (name.value or b"").decode(errors="replace")  # the toolkit's stub gives none

    def fault(self, error: CallError, has_jobs_libraries: bool) -> CheckResult | None:
        from ci_gpu.vendors.nvidia.cuda_errors import fault

        return fault(error, has_jobs_libraries, is_exclusive=self._mode == EXCLUSIVE)

    def start(self) -> tuple[str, ...]:
        self.call("cuInit", 0)
        self._devices = [self.get("cuDeviceGet", c_int, n) for n in range(self.get("cuDeviceGetCount", c_int))]
        return tuple(map(self._uuid, self._devices))

    def _uuid(self, device: int) -> str:
        self.call("cuDeviceGetUuid_v2", uuid := create_string_buffer(16), device)
        return uuid.raw.hex()

    def select(self, place: int) -> None:
        self._place, device = place, self._devices[place]
        if place not in self._contexts:
            self._mode = self.get("cuDeviceGetAttribute", c_int, COMPUTE_MODE, device)
            if self._mode == PROHIBITED:  # a context would fail as if nvidia_uvm were wedged
                raise NotProbedError("its compute mode prohibits a context")
            self._contexts[place] = c_void_p(self.get("cuDevicePrimaryCtxRetain", c_void_p, device))
        self.call("cuCtxSetCurrent", self._contexts[place])

    def release(self) -> None:
        for place in self._contexts:
            self.call("cuDevicePrimaryCtxRelease_v2", self._devices[place])

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        return self.get("cuMemGetInfo_v2", c_size_t, byref(c_size_t()))

    def allocate(self, size: int) -> Block:
        return Block(self.get("cuMemAlloc_v2", c_uint64, c_size_t(size)), size)

    def allocate_on_host(self, size: int) -> int:
        return self.get("cuMemAllocHost_v2", c_void_p, c_size_t(size))

    def copy_to_gpu(self, target: Block, source: int) -> None:
        self.call("cuMemcpyHtoD_v2", c_uint64(target.address), c_void_p(source), c_size_t(target.size))

    def copy_to_host(self, target: int, source: Block) -> None:
        self.call("cuMemcpyDtoH_v2", c_void_p(target), c_uint64(source.address), c_size_t(source.size))

    def connect(self, place: int, peer: int) -> str:
        pair = self._devices[place], self._devices[peer]
        if not self.get("cuDeviceCanAccessPeer", c_int, *pair):
            return ""
        try:
            self.call("cuCtxEnablePeerAccess", self._contexts[peer], 0)
        except CallError as error:
            if error.code == TOO_MANY_PEERS:  # without a switch, a GPU can have only eight
                return ""
            raise
        return ", ".join(
            f"{name} {self.get('cuDeviceGetP2PAttribute', c_int, code, *pair)}"
            for name, code in LINK_ATTRIBUTES.items()
        )

    def copy_to_peer(self, target: Block, peer: int, source: Block, place: int) -> None:
        ends = c_uint64(target.address), self._contexts[peer], c_uint64(source.address), self._contexts[place]
        self.call("cuMemcpyPeer", *ends, c_size_t(source.size))

    def pattern(self, seed: int, size: int) -> bytes:
        count = size // WORD
        return struct.pack(f"<{count}I", *[(index * kernel.STEP + seed) & ALL_BITS for index in range(count)])

    def fill(self, block: Block, seed: int, flip: int = 0) -> None:
        self._launch(block, seed, flip, counter=0)

    def wrong_words(self, block: Block, seed: int, flip: int = 0) -> int:
        counter = self._kernel().counter
        self.write(counter.address, bytearray(WORD))
        self._launch(block, seed, flip, counter.address)
        return int.from_bytes(self.read(counter), "little")

    def _kernel(self) -> _Kernel:
        if self._place not in self._kernels:
            module = self.get("cuModuleLoadDataEx", c_void_p, kernel.PTX.encode(), 0, None, None)
            function = self.get("cuModuleGetFunction", c_void_p, c_void_p(module), kernel.ENTRY.encode())
            self._kernels[self._place] = _Kernel(function, self.allocate(WORD))
        return self._kernels[self._place]

    def _launch(self, block: Block, seed: int, flip: int, counter: int) -> None:
        words = block.size // WORD
        values = c_uint64(block.address), c_uint32(words), c_uint32(seed), c_uint32(flip), c_uint64(counter)
        pointers = (c_void_p * len(values))(*map(addressof, values))
        grid, threads = (-(-words // THREADS), 1, 1), (THREADS, 1, 1)
        self.call("cuLaunchKernel", c_void_p(self._kernel().function), *grid, *threads, 0, None, pointers, None)
        self.synchronize()
