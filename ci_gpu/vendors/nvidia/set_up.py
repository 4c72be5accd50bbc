"""The checks of how a GPU is set up. A setting fails a GPU only if no job could run, and warns only if peers differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.vendors.checks import FAIL, PASS, SKIP, WARN, CheckResult, ComputeMode, Host
from ci_gpu.vendors.nvidia import JETSON_FILE, UVM_FILE, WSL_FILE

if TYPE_CHECKING:
    from ci_gpu.vendors.nvidia.probe import Probe

CLOCKS_ARE_SET = 0x2  # among NVML's clock events


def read_compute_mode(probe: Probe) -> ComputeMode:
    mode = probe.ask("nvmlDeviceGetComputeMode")
    return ComputeMode(
        mode == probe.nvml.NVML_COMPUTEMODE_PROHIBITED, mode == probe.nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    )


def compute_mode(mode: ComputeMode) -> CheckResult:
    if mode.is_prohibited:
        remedy = "Run `nvidia-smi -c DEFAULT` as root, or leave this GPU out with --exclude."
        return CheckResult(FAIL, "its compute mode prohibits all work", remedy, reason=Reason.DRIVER)
    return CheckResult(PASS, "it takes one process at a time" if mode.is_exclusive else "processes may share it")


def read_uvm(probe: Probe) -> bool:
    """Says whether CUDA has its device file. Under WSL2 and on a Jetson it uses another."""
    return any(map(probe.has_file, (UVM_FILE, WSL_FILE, JETSON_FILE)))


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


class PowerLimit(NamedTuple):
    """A card's power limit, and the one that it starts with, in watts."""

    watts: int
    default: int


def read_power_limit(probe: Probe) -> PowerLimit:
    limit, default = (probe.ask(f"nvmlDeviceGetPowerManagement{which}Limit") for which in ("", "Default"))
    return PowerLimit(limit // 1000, default // 1000)


def power_limit(limit: PowerLimit) -> CheckResult:
    return CheckResult(PASS, f"the limit is {limit.watts} W")


def other_limit_than_peers(limit: PowerLimit, gpu: Gpu, host: Host) -> CheckResult | None:
    """Cards of one model may come from several makers, so a card's own default is never reported."""
    usual = host.usual(gpu, PowerLimit, lambda each: each.watts)
    if usual is None or limit.watts in (usual, limit.default):
        return None
    remedy = f"If a job left it so, run `nvidia-smi -i {gpu.number} -pl {usual}` as root."
    return CheckResult(WARN, f"its power limit is {limit.watts} W, and its peers' {usual} W", remedy)


def read_clock_events(probe: Probe) -> int:
    events = probe.ask_if_known("nvmlDeviceGetCurrentClocksEventReasons")
    return int(probe.ask("nvmlDeviceGetCurrentClocksThrottleReasons") if events is None else events)


class Clocks(NamedTuple):
    """It says whether someone has fixed the GPU's clocks."""

    are_locked: bool


def read_clocks(probe: Probe) -> Clocks:
    return Clocks(bool(read_clock_events(probe) & CLOCKS_ARE_SET))


def clocks(reading: Clocks) -> CheckResult:
    return CheckResult(PASS, "the clocks are locked" if reading.are_locked else "the clocks are not locked")


def locked_unlike_peers(reading: Clocks, gpu: Gpu, host: Host) -> CheckResult | None:
    """A GPU at work is left out, since its job may have locked them for now."""
    if not reading.are_locked or gpu.driver_processes or host.usual(gpu, Clocks, lambda each: each.are_locked) != 0:
        return None
    remedy = f"If a job left them so, run `nvidia-smi -i {gpu.number} -rgc`, and again with `-rac`, as root."
    return CheckResult(WARN, "its clocks are locked, and its peers' are not", remedy)


def read_persistence(probe: Probe) -> bool:
    return bool(probe.ask("nvmlDeviceGetPersistenceMode"))


def persistence(enabled: bool) -> CheckResult:
    return CheckResult(
        PASS, "persistence mode is " + ("on" if enabled else "off; nvidia-persistenced would speed up starts")
    )
