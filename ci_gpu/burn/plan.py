"""What each worker is told, and which GPUs get one."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence

import ci_gpu
from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.selection import pinned
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.ownership.known_programs import DISPLAY_SERVERS, GPU_DAEMONS
from ci_gpu.vendors import vendor_of

# Only our package is added: our dependencies must not shadow that Python's, nor the job's folder its PyTorch.
START = """
import importlib.util, sys, warnings
warnings.filterwarnings("ignore", "Failed to initialize NumPy")
sys.path[:] = [each for each in sys.path if each]
spec = importlib.util.spec_from_file_location("ci_gpu", sys.argv[2])
sys.modules["ci_gpu"] = importlib.util.module_from_spec(spec)
try:
    from ci_gpu.burn.worker.main import main
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    print()
    print('{"event": "no-torch"}')
    sys.exit(1)
main()
"""


def command(settings: Settings, all_reduce: bool = False) -> list[str]:
    """Gives the command line of a worker process, which has its order as JSON."""
    order = {
        "plan": settings.plan,
        "seconds": settings.burn_seconds,
        "phase_seconds": settings.precision_plan_seconds,
        "size_mb": settings.size_mb,
        "cpu": settings.cpu,
        "all_reduce": all_reduce,
    }
    return [settings.python or sys.executable, "-c", START, json.dumps(order), os.path.abspath(ci_gpu.__file__)]


def environment(gpus: Sequence[Gpu], assessment: Assessment | None, environ: Mapping[str, str]) -> dict[str, str]:
    """Gives the environment of a worker process, which is pinned to `gpus`."""
    env = {name: value for name, value in environ.items() if not _picks_kernels(name, value)}
    env["ROCBLAS_DEFAULT_ATOMICS_MODE"] = "0"  # atomics would add in another order each time
    env["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "0"  # NVIDIA's images set it, which would turn fp32 into tf32
    return pinned(gpus, assessment.inventory, assessment.selection, env) if gpus and assessment else env


def _picks_kernels(name: str, value: str) -> bool:
    """Says whether the variable leads `torch.mm` to kernels that may round a partial sum to 16 bits."""
    return (
        name in ("TORCH_BLAS_PREFER_CUBLASLT", "TORCH_BLAS_PREFER_HIPBLASLT", "PYTORCH_TUNABLEOP_ENABLED")
        and value != "0"
    )


def obstacle(status: GpuStatus, assessment: Assessment) -> Fault | None:
    """Says why no worker may start on this GPU. A burn takes all its memory and time from whoever is there."""
    if fault := status.fault:
        return Fault(fault.cause, fault.remedy, fault.reason)
    if vendor_of(status.gpu).masks_by_uuid and not status.gpu.uuid:
        return Fault("the driver gives no UUID to pin a worker to it", "Update the driver.")
    users = [
        str(holder.process.pid)
        for holder in assessment.holders
        if status.gpu.id in holder.use.sizes and holder.use.computes
        if not (holder.process.name.startswith(GPU_DAEMONS) or holder.process.name in DISPLAY_SERVERS)
    ]
    sees_all = assessment.table.visibility.complete
    if not sees_all:
        users += [str(driver_process.pid) for driver_process in status.unowned]
    if users:
        remedy = "`gpu-hygiene status` shows whose that is. Wait for it, or leave the GPU out with --exclude."
        return Fault(
            f"it was not burned, since pid {', '.join(users[:5])} has a compute context on it", remedy, Reason.BUSY
        )
    if status.crowding and not sees_all:  # Newer drivers leave other namespaces' processes out.
        return Fault(
            "it was not burned, since a process that we cannot see may be using it", "Wait for it.", Reason.BUSY
        )
    return None
