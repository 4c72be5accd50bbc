"""What the parts share: the clock, the programs' environment, the idle GPUs, and all that was found so far."""

from __future__ import annotations

import itertools
import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ci_gpu.gate import selection
from ci_gpu.model.gpu import IDLE_BYTES, Gpu
from ci_gpu.util import programs
from ci_gpu.vendors import VENDORS, check_names
from ci_gpu.vendors.driver_query import DriverQuery
from ci_gpu.vendors.nvidia.masks import CONTAINER
from scripts.hardware_report.privacy import Scrubber

CHECKOUT = Path(__file__).resolve().parents[2]
PASSED, FAILED, TIMED_OUT, NOT_RUN = "passed", "failed", "timed out", "not run"
SECONDS = 570  # for all parts, which leaves time to start and to write within ten minutes
DRIVER_TIMEOUT = 45
MASKS = (*(name for vendor in VENDORS for name in vendor.mask_variables), CONTAINER, "CUDA_DEVICE_ORDER")
# No other variable is passed on: GPU_HYGIENE_* could make the tool use sudo, visit hosts or run a command.
KEPT = ("PATH", "LD_LIBRARY_PATH", "HOME", "TMPDIR", "CUDA_MPS_PIPE_DIRECTORY", "HSA_OVERRIDE_GFX_VERSION", *MASKS)


class PartEndedError(Exception):
    """A part cannot go on. The arguments are its outcome and the reason."""


class Trial:
    """One run of the script."""

    def __init__(self, folder: Path, seconds: float, python: str) -> None:
        self.python, self.scrubber = python or sys.executable, Scrubber.for_this_host(CHECKOUT)
        self.masks = {name: os.environ[name] for name in MASKS if name in os.environ}
        self.environ = {name: os.environ[name] for name in KEPT if name in os.environ}
        self.environ.update(PYTHONPATH=str(CHECKOUT), PYTHONUTF8="1", GPU_HYGIENE_NO_HISTORY="1")
        self.raw: dict[str, Any] = {}
        self.details: dict[str, Any] = {}  # of the part that is running
        self._folder, self._numbers, self._scale = folder, itertools.count(), seconds / SECONDS
        self._end = self._part_end = time.monotonic() + seconds

    @property
    def driver_timeout(self) -> float:
        return DRIVER_TIMEOUT * self._scale

    def begin(self, limit: float) -> None:
        """Starts the clock of a part. `limit` is its time when all parts together have `SECONDS`."""
        self.details = {}
        self._part_end = min(self._end, time.monotonic() + limit * self._scale)
        if time.monotonic() >= self._end:
            raise PartEndedError(NOT_RUN, "the earlier parts took all the time")

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def _left(self) -> float:
        return max(self._part_end - time.monotonic(), 0)

    def run(self, argv: Sequence[object], environ: Mapping[str, str] | None = None) -> programs.Result:
        """Runs a program. When the part's time is up, that program's process group is killed."""
        result = programs.run([*map(str, argv)], self._left(), environ or self.environ)
        if result.code is None:
            raise PartEndedError(TIMED_OUT, result.complaint)
        return result

    def tool(self, *words: str) -> dict[str, Any]:
        """Runs gpu-hygiene, and gives its JSON report."""
        path = self.new_path()
        options = ["--debug", "--json", path, "--driver-timeout", f"{self.driver_timeout:.3f}"]
        return self.load(path, self.run([sys.executable, "-m", "ci_gpu", *words, *options]))

    def load(self, path: Path, result: programs.Result) -> dict[str, Any]:
        """Reads the tool's JSON report, and puts what may be published of it in the part's details."""
        if not path.exists():
            raise PartEndedError(FAILED, f"the tool wrote no report: {result.complaint}")
        report: dict[str, Any] = self.scrubber.without_processes(json.loads(path.read_bytes()))
        self.details["report"] = report
        return report

    def idle_gpus(self, most: int | None = None) -> tuple[list[Gpu], dict[str, str]]:
        """Gives the GPUs within the mask that are idle now, and an environment that shows a program only those."""
        with closing(DriverQuery(min(self.driver_timeout, self._left()), check_names())) as query:
            inventory = query.answer(lambda _: None)
        if inventory.fault:
            raise PartEndedError(NOT_RUN, inventory.fault.cause)
        chosen = selection.resolve(inventory, self.environ, (), ())
        if chosen.ambiguous:
            raise PartEndedError(NOT_RUN, chosen.notes[-1])
        # The first vendor's only, since a mask for AMD's GPUs cannot also hide NVIDIA's.
        gpus = [gpu for gpu in selection.gated(inventory, chosen, ()) if gpu.vendor == inventory.gpus[0].vendor]
        if not (idle := [gpu for gpu in gpus if _is_idle(gpu)][:most]):
            raise PartEndedError(NOT_RUN, "no GPU within the mask is readable and idle")
        self.details["gpus"] = [gpu.id for gpu in idle]
        return idle, selection.pinned(idle, inventory, chosen, self.environ)


def _is_idle(gpu: Gpu) -> bool:
    """Goes by the driver alone. Memory counts too, since a driver may not list other containers' processes."""
    if gpu.fault or gpu.used is None or not all(each.only_draws for each in gpu.driver_processes):
        return False
    return gpu.used - gpu.system_share - sum(each.size or 0 for each in gpu.driver_processes) <= IDLE_BYTES
