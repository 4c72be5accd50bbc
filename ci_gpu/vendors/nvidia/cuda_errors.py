"""The CUDA errors that are known to be the node's, each with its cause and its remedy."""

from __future__ import annotations

import os
import re

from ci_gpu.model.findings import Reason
from ci_gpu.util.files import read_or_empty
from ci_gpu.vendors.checks import FAIL, REPLACE, RESET, CheckResult
from ci_gpu.vendors.nvidia import UVM_FILE
from ci_gpu.vendors.runtime import CallError

NOT_INITIALISED, UNAVAILABLE, NO_DEVICE, NOT_READY, UNKNOWN = 3, 46, 100, 802, 999
WRONG_LIBRARY = {803: "the kernel module", 804: "this card"}
HARDWARE = {214: "an uncorrectable ECC error", 220: "an uncorrectable NVLink error", 226: "a contained hardware fault"}


def fault(error: CallError, has_jobs_libraries: bool, is_exclusive: bool) -> CheckResult | None:
    def failure(meaning: str, remedy: str, reason: Reason = Reason.DRIVER) -> CheckResult:
        return CheckResult(FAIL, f"{error}: {meaning}", remedy, reason=reason)

    code, is_start = error.code, error.function == "cuInit"
    if code in HARDWARE:
        return failure(f"it has {HARDWARE[code]}", f"{RESET} If it recurs: {REPLACE}", Reason.HARDWARE)._replace(
            reset_may_cure=True
        )
    if code == UNAVAILABLE and is_exclusive:
        remedy = "End the process that has it, or run `nvidia-smi -c DEFAULT` as root."
        return failure("it is in exclusive mode, and taken", remedy, Reason.BUSY)._replace(is_lasting=False)
    if code == UNAVAILABLE:
        return failure("it refuses a context", RESET, Reason.HARDWARE)._replace(reset_may_cure=True)
    if code == NOT_READY:
        return failure("the NVLink fabric is not up", "Start nvidia-fabricmanager, in the driver's version.")
    if code == UNKNOWN and not os.path.exists(UVM_FILE):
        remedy = "Run `nvidia-modprobe -u -c 0` on the host, and start any container again."
        return failure(f"{UVM_FILE} is missing", remedy)._replace(may_be_set_up=True)
    if code == UNKNOWN:
        remedy = "With the GPUs idle, run `rmmod nvidia_uvm; modprobe nvidia_uvm` as root, or reboot the host."
        return failure("nvidia_uvm is wedged", remedy)
    if code == NOT_INITIALISED and is_start:
        remedy = "Load nvidia_uvm with `uvm_disable_hmm=1`, or update the driver."
        return failure("nvidia_uvm cannot start, as after the HMM fault of drivers 570 to 580", remedy)
    if code == NO_DEVICE and is_start:
        remedy = "Check the job's CUDA_VISIBLE_DEVICES, and a container's devices."
        return failure("CUDA can open no GPU", remedy)._replace(is_lasting=False)
    if code in WRONG_LIBRARY and has_jobs_libraries:  # otherwise the job may well load one that suits
        file, is_the_jobs = _loaded_library()
        remedy = "Take its folder out of the loader's path if it is a stale `compat` one. Otherwise reboot the host."
        result = failure(f"{file} does not suit {WRONG_LIBRARY[code]}", remedy)
        return result._replace(is_lasting=not is_the_jobs, may_be_set_up=True)
    return None


def _loaded_library() -> tuple[str, bool]:
    """Gives the file that the loader chose, and whether the job's own variables led it there."""
    found = re.search(r"(?m) (/.*/libcuda\.so[.\d]*)", read_or_empty("/proc/self/maps"))
    file = found[1] if found else "libcuda.so.1"
    folders = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
    named = [
        *(os.path.join(each, "libcuda.so.1") for each in folders),
        *re.split("[: ]", os.environ.get("LD_PRELOAD", "")),
    ]
    return file, file in map(os.path.realpath, named)
