"""The checks of a GPU's PCIe link, its NVLinks and their fabric. Many healthy machines use fewer than the most."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors.checks import FAIL, NOT_SUPPORTED, PASS, RESET, SKIP, WARN, CheckResult, Host, Links, needs_reset

if TYPE_CHECKING:
    from ci_gpu.vendors.nvidia.card import Card

MOST_NVLINKS = 36
FABRIC_MANAGER = "nv-fabricmanage"  # as the kernel cuts it
FABRIC_STATES, FABRIC_COMPLETED = {1: "has not started", 2: "is still in progress"}, 3
# The layouts are nvml.h's, since several releases of nvidia-ml-py have them wrong. Each gives the error and the state.
FABRIC_V1, FABRIC_V2 = "16xI4xB3x", "20xI4xB7x"


class Fabric(NamedTuple):
    """The fabric manager's set-up of a GPU has a state, and ends with an NVML error code or 0."""

    error: int
    state: int  # 0 on a board with switches whose GPUs are older than Hopper, and do not say


def read_fabric(card: Card) -> Fabric | Unread:
    answer = card.structure("nvmlDeviceGetGpuFabricInfoV", FABRIC_V2, version=2)
    set_up = Fabric(*(answer or card.structure("nvmlDeviceGetGpuFabricInfo", FABRIC_V1) or (0, 0)))
    return set_up if set_up.state or card.has_switches() else NOT_SUPPORTED


def fabric(set_up: Fabric) -> CheckResult:
    remedy = "Restart nvidia-fabricmanager, and check that its version is the driver's."
    if not set_up.state:
        return CheckResult(SKIP, "this GPU has no fabric state, and the fabric manager is not visible from here")
    if set_up.state != FABRIC_COMPLETED:
        state = FABRIC_STATES.get(set_up.state, f"is in state {set_up.state}")
        return CheckResult(FAIL, f"its NVLink fabric set-up {state}", remedy, is_of_the_host=True)
    if set_up.error:
        return CheckResult(
            FAIL, f"its NVLink fabric set-up ended with error {set_up.error}", remedy, is_of_the_host=True
        )
    return CheckResult(PASS, "the fabric is set up")


def fabric_manager(set_up: Fabric, gpu: Gpu, host: Host) -> CheckResult | None:
    if set_up.state:
        return None
    if any(process.name == FABRIC_MANAGER and process.state != "Z" for process in host.table):
        return CheckResult(PASS, "the fabric manager is running")
    if not host.table.visibility.complete:
        return None
    cause = "the board has NVSwitches, but no fabric manager is running, so CUDA cannot start"
    return CheckResult(
        FAIL, cause, "Start nvidia-fabricmanager, in the driver's version.", reason=Reason.DRIVER, is_of_the_host=True
    )


class PcieLink(NamedTuple):
    """How many lanes the link uses, and how many it could."""

    width: int
    full_width: int


def read_pcie_link(card: Card) -> PcieLink:
    """Only the width counts, since the generation drops whenever the GPU is idle."""
    return PcieLink(card.ask("nvmlDeviceGetCurrPcieLinkWidth"), card.ask("nvmlDeviceGetMaxPcieLinkWidth"))


def pcie_link(link: PcieLink) -> CheckResult:
    return CheckResult(PASS, f"the link is x{link.width} of x{link.full_width}")


def narrower_than_peers(link: PcieLink, gpu: Gpu, host: Host) -> CheckResult | None:
    usual = host.usual(gpu, PcieLink, lambda each: each.width)
    if not usual or not 0 < link.width < usual:
        return None
    remedy = "Reseat the card or its riser. If its slot is narrower by design, set --skip-check pcie-link."
    return CheckResult(WARN, f"its PCIe link is x{link.width}, and its peers' x{usual}", remedy)


class NvLinks(NamedTuple):
    """How many of a GPU's NVLinks are up."""

    up: int
    total: int


def read_nvlinks(card: Card) -> NvLinks:
    links: list[bool] = []
    while len(links) < MOST_NVLINKS and (up := card.ask_if_known("nvmlDeviceGetNvLinkState", len(links))) is not None:
        links.append(bool(up))
    return NvLinks(sum(links), len(links))


def nvlink(links: NvLinks) -> CheckResult:
    if not links.up:
        return CheckResult(SKIP, "no link is connected")  # as on a card without a bridge, or alone in a virtual machine
    return CheckResult(PASS, f"{links.up} of its {links.total} links are up")


def fewer_links_than_peers(links: NvLinks, gpu: Gpu, host: Host) -> CheckResult | None:
    usual = host.usual(gpu, NvLinks, lambda each: each.up)
    if not usual or links.up >= usual or not links.total or gpu.instance is not None:  # MIG turns NVLink off
        return None
    if links.up:
        return CheckResult(WARN, f"{links.up} of its NVLinks are up, and {usual} of each peer's", RESET)
    is_on_a_board = "SXM" in gpu.model or isinstance(
        gpu.readings.get("fabric"), Fabric
    )  # a PCIe card may simply have no bridge
    return needs_reset("all its NVLinks are down, and its peers' are up") if is_on_a_board else None


def read_links(card: Card) -> Links:
    """A board's switches join all its GPUs. Elsewhere each link ends at another card."""
    if card.has_switches():
        return Links(frozenset(["NVSwitch"]))
    links = card.take(read_nvlinks)
    total = links.total if isinstance(links, NvLinks) and links.up else 0
    up = (link for link in range(total) if card.ask("nvmlDeviceGetNvLinkState", link))
    ends = filter(None, (card.ask_if_known("nvmlDeviceGetNvLinkRemotePciInfo", link) for link in up))
    return Links(frozenset(f"{end.domain:04x}:{end.bus:02x}:{end.device:02x}.0" for end in ends))
