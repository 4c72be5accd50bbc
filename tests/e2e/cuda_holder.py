"""Takes MIB of the first CUDA device's memory, and holds it in an orphan. Prints that one's PID and the GPU's UUID.

Usage: cuda_holder.py MIB [ignore-term]
"""

import ctypes
import os
import signal
import sys
import uuid


def take(mib):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with error {status}")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    name, size = ctypes.create_string_buffer(16), ctypes.c_size_t(mib << 20)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetUuid", name, device)
    call("cuCtxCreate_v2", ctypes.byref(context), 0, device)
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemsetD8_v2", memory, 1, size)
    call("cuCtxSynchronize")
    return f"GPU-{uuid.UUID(bytes=name.raw)}"


if __name__ == "__main__":
    ready, tell = os.pipe()
    if os.fork():  # before CUDA starts: a context does not survive a fork
        os.close(tell)
        answer = os.read(ready, 100).decode()
        print(answer)
        sys.exit(not answer)
    if "ignore-term" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(tell, f"{os.getpid()} {take(int(sys.argv[1]))}".encode())
    signal.pause()
