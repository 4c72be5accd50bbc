"""The checks of how a GPU is set up. A setting fails a GPU only if no job could run, and warns only if peers differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import FAIL, PASS, SKIP, CheckResult, ComputeMode, Host
from ci_gpu.vendors.nvidia import JETSON_FILE, UVM_FILE, WSL_FILE
from ci_gpu.vendors.peers import Clocks, PowerLimit

if TYPE_CHECKING:
    from ci_gpu.vendors.nvidia.card import Card

CLOCKS_ARE_SET = 0x2  # among NVML's clock events


def read_compute_mode(card: Card) -> ComputeMode:
    mode = card.ask("nvmlDeviceGetComputeMode")
    prohibited, exclusive = card.nvml.NVML_COMPUTEMODE_PROHIBITED, card.nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    return ComputeMode(mode == prohibited, mode == exclusive, card.has_mps())


def compute_mode(mode: ComputeMode) -> CheckResult:
    if mode.is_prohibited:
        remedy = "Run `nvidia-smi -c DEFAULT` as root, or leave this GPU out with --exclude."
        return CheckResult(FAIL, "its compute mode prohibits all work", remedy, reason=Reason.DRIVER)
    return CheckResult(PASS, "it takes one process at a time" if mode.is_exclusive else "processes may share it")


def read_uvm(card: Card) -> bool:
    """Says whether CUDA has its device file. Under WSL2 and on a Jetson it uses another."""
    return any(map(card.has_file, (UVM_FILE, WSL_FILE, JETSON_FILE)))


def uvm(exists: bool) -> CheckResult:
    if not exists:
        return CheckResult(SKIP, "its device file is not there yet, and the first CUDA program will make it")
    return CheckResult(PASS, "CUDA has its device file")


def uvm_in_a_container(exists: bool, gpu: Gpu, host: Host) -> CheckResult | None:
    if exists or not host.table.visibility.contained:
        return None
    cause = f"this container lacks {UVM_FILE}, so CUDA cannot start"
    remedy = "Run `nvidia-modprobe -u -c 0` on the host, and start the container again with the `compute` capability."
    return CheckResult(FAIL, cause, remedy, reason=Reason.DRIVER, may_be_set_up=True)


def read_power_limit(card: Card) -> PowerLimit:
    limit, default = (card.ask(f"nvmlDeviceGetPowerManagement{which}Limit") for which in ("", "Default"))
    return PowerLimit(limit // 1000, default // 1000, "nvidia-smi -pl")


def read_clock_events(card: Card) -> int:
    events = card.ask_if_known("nvmlDeviceGetCurrentClocksEventReasons")
    return int(card.ask("nvmlDeviceGetCurrentClocksThrottleReasons") if events is None else events)


def read_clocks(card: Card) -> Clocks:
    return Clocks(bool(read_clock_events(card) & CLOCKS_ARE_SET), "nvidia-smi -rgc; nvidia-smi -rac")


def read_persistence(card: Card) -> bool:
    return bool(card.ask("nvmlDeviceGetPersistenceMode"))


def persistence(enabled: bool) -> CheckResult:
    return CheckResult(
        PASS, "persistence mode is " + ("on" if enabled else "off; nvidia-persistenced would speed up starts")
    )


class Generation(NamedTuple):
    """A GPU's compute capability."""

    major: int
    minor: int


def read_generation(card: Card) -> Generation:
    return Generation(*card.ask("nvmlDeviceGetCudaComputeCapability"))
