"""Compiles the node's two C files, once per Python process."""

from __future__ import annotations

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

LIBRARY = "/sim/lib/libnvidia-ml.so.1"
CUDA_LIBRARY, HIP_LIBRARY = "/sim/lib/libcuda.so.1", "/sim/lib/libamdhip64.so"

# A loader cache, so that a library is found whatever a step does to its environment. ldconfig must see the library
# where the node has it, and always writes under /var/cache: hence a root of its own.
LOADER_CACHE = f"""
    mkdir -p root/sim/lib root/etc; cp nvml.so root{LIBRARY}
    for path in {CUDA_LIBRARY} {HIP_LIBRARY}; do
        cc -shared -Wl,-soname,$(basename $path) -o root$path -xc /dev/null
    done
    PATH=$PATH:/sbin:/usr/sbin ldconfig -r root -f /dev/null -C /etc/ld.so.cache /sim/lib 2>/dev/null
"""


@functools.cache
def built() -> Path:
    """The folder with `puppet`, `nvml.so` and `root/etc/ld.so.cache`."""
    folder, sources = Path(tempfile.mkdtemp(prefix="sim-build-")), Path(__file__).resolve().parent
    atexit.register(shutil.rmtree, folder)
    for command in (
        ["cc", "-pthread", "-o", "puppet", sources / "puppet.c"],
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", "-o", "nvml.so", sources / "nvml.c"],
        ["sh", "-ec", LOADER_CACHE],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder
