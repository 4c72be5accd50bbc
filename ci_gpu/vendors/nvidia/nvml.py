"""NVML's errors and gaps: one place says what each means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pynvml

from ci_gpu.model.findings import Fault, Reason

UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# A sandbox such as gVisor refuses the calls that it does not know as an error of the operating system.
UNAVAILABLE = (*UNSUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM)

_FAULTS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: Fault(
        "the NVIDIA driver's library, libnvidia-ml.so.1, is missing",
        "Install the NVIDIA driver; for a container, pass `--gpus` with the `utility` capability.",
        Reason.DRIVER,
        may_be_set_up=True,
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: Fault(
        "the NVIDIA driver is not loaded",
        "Run `modprobe nvidia`. After a kernel update, rebuild the driver for the new kernel.",
        Reason.DRIVER,
        may_be_set_up=True,
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: Fault(
        "the NVIDIA library and kernel module have a version mismatch",
        "The driver was updated while loaded: reboot the host.",
        Reason.DRIVER,
    ),
    pynvml.NVML_ERROR_GPU_IS_LOST: Fault(
        "the GPU is lost (it fell off the bus)",
        "Reboot the host. If it happens again, have the card and its power supply checked.",
        Reason.HARDWARE,
    ),
    pynvml.NVML_ERROR_RESET_REQUIRED: Fault(
        "the driver says that the GPU needs a reset",
        "Reset it with `nvidia-smi -r`, or reboot the host.",
        Reason.HARDWARE,
        reset_may_cure=True,
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: Fault(
        "the driver gives this job no permission to read the GPU",
        "Give the job's user access to /dev/nvidia*, and under MIG to its instance.",
        Reason.DRIVER,
        may_be_set_up=True,
    ),
}


def fault_of(error: Any) -> Fault:
    """Says what an NVML error means, and what to do about it."""
    unknown = Fault(
        f"NVML answers with error {error.value} ({error})",
        "A container may have lost its access to the devices: restart it. Otherwise reboot the host.",
        Reason.DRIVER,
        may_be_set_up=True,
    )
    return _FAULTS.get(error.value, unknown)


def attempt(function: Callable[..., Any], *arguments: object, unless: tuple[int, ...] = UNAVAILABLE) -> Any:
    """Calls the function, and gives its answer, or None after one of the errors in `unless`."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in unless:
            return None
        raise
