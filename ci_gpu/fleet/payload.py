"""Builds the payload for a host: one line of Python that unpacks the rest, and a zip of our code and the request.

All of it is pure Python, so a host's processor does not matter. The modules that import psutil therefore stay home.
"""

from __future__ import annotations

import importlib.util
import io
import json
import marshal
import pkgutil
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader

import ci_gpu
from ci_gpu.fleet.remote import MARK, ORDER, TOO_OLD

STAY_HOME = [
    f"ci_gpu.{name}" for name in ("__main__", "cli", "commands", "demo", "runner", "launch", "dump", "burn.worker")
]
UNCHECKED_PYC = (1).to_bytes(4, "little") + bytes(8)  # PEP 552; another Python's magic number makes it use the source

# Old enough for any Python 3 to read. The zip lives in a file with no name, so nothing is left on the host.
_UNPACK = """
import os, sys
if sys.version_info < (3, 9):
    print("\\n{mark}{too_old} " + sys.version.split()[0])
    sys.exit(1)
print("\\n{mark}", flush=True)
if hasattr(os, "memfd_create"):
    code = open(os.memfd_create("gpu-hygiene"), "wb")
else:
    code = __import__("tempfile").TemporaryFile()
code.write(sys.stdin.buffer.read({size}))
code.flush()
sys.path.insert(0, "/proc/%d/fd/%d" % (os.getpid(), code.fileno()))
from ci_gpu.fleet.remote import main
main()
"""


def command(python: str) -> str:
    """Gives the command that reads the payload on a host. It is plain enough for any login shell."""
    program = f"~/{shlex.quote(python[2:])}" if python.startswith("~/") else shlex.quote(python)
    return f"{program} -I -S -B -c 'import sys; exec(sys.stdin.buffer.readline())'"


def pack(order: Mapping[str, object]) -> bytes:
    """Builds the payload that carries out an order on a host."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for module, path, stem in _modules():
            loader = SourceFileLoader(module, path)
            archive.writestr(f"{stem}.py", loader.get_data(path))
            # Compiling would take a host longer than the check does.
            bytecode = marshal.dumps(loader.get_code(module))
            archive.writestr(f"{stem}.pyc", importlib.util.MAGIC_NUMBER + UNCHECKED_PYC + bytecode)
        archive.writestr(ORDER, json.dumps(order))
    unpack = _UNPACK.format(mark=MARK, too_old=TOO_OLD, size=packed.tell())
    return f"exec({unpack!r})\n".encode() + packed.getvalue()


def _modules() -> Iterator[tuple[str, str, str]]:
    """Yields each module that travels, as its name, its file, and its place in the zip."""
    nvml = importlib.util.find_spec("pynvml")
    assert nvml
    yield "pynvml", str(nvml.origin), "pynvml"
    yield from _package("ci_gpu", ci_gpu.__path__[0])


def _package(name: str, folder: str) -> Iterator[tuple[str, str, str]]:
    """Yields the modules of one package as `_modules` does, less those that stay home."""
    yield name, f"{folder}/__init__.py", f"{name.replace('.', '/')}/__init__"
    for found in pkgutil.iter_modules([folder]):
        if (module := f"{name}.{found.name}") in STAY_HOME:
            continue
        if found.ispkg:
            yield from _package(module, f"{folder}/{found.name}")
        else:
            yield module, f"{folder}/{found.name}.py", module.replace(".", "/")
