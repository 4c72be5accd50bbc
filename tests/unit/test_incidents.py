"""The kernel's lines, in the forms that real drivers write."""

import pytest

from ci_gpu.model.gpu import AMD, NVIDIA, Gpu
from ci_gpu.model.incident import LogLine
from ci_gpu.vendors import vendor_of

OURS, OTHER = "amdgpu 0000:08:00.0: amdgpu: ", "amdgpu 0000:09:00.0: amdgpu: "
OLD_TIMEOUT = (
    "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx_0.0.0 timeout, signaled seq=5, emitted seq=7",
    "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* Process information: process my test pid 35 thread x pid 36",
)
RESET = ("GPU reset begin!", "GPU reset succeeded, trying to resume", "GPU reset(2) succeeded!")


def logged(vendor, *texts, apart=1):
    gpu = Gpu(vendor, 0, "0000:08:00.0")
    return list(vendor_of(gpu).logged(gpu, [LogLine(number * apart, text) for number, text in enumerate(texts)]))


def blames(incidents):
    return [each.blame.value for each in incidents]


@pytest.mark.parametrize(
    ("text", "blame"),
    [
        ("13, pid='<unknown>', name=<unknown>, Graphics Exception: ESR 0x57c730=0xc04000b", "application"),
        ("45, pid=18, name=python3, Ch 00000001", "application"),
        ("45, pid=18, name=python3, Ch 00000001 caused by previous Xid 149", "hardware"),
        ("45, pid=18, name=python3, Ch 00000001 caused by previous Xid 31", "application"),
        ("149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000)", "hardware"),
        ("145, RLW_RXPIPE Nonfatal XC0 i0 Link 13 (0x0409a0c2 0x00000008)", "none"),
        ("154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)", "hardware"),
        ("154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "none"),
    ],
)
def test_xids(text, blame):
    assert blames(logged(NVIDIA, f"NVRM: Xid (PCI:0000:08:00): {text}")) == [blame]


def test_a_timeout_that_names_no_card_explains_the_next_reset_and_no_other():
    found = logged(AMD, *OLD_TIMEOUT, *(OURS + each for each in RESET))
    assert (blames(found), found[0].process, found[0].pid) == (["application", "none"], "my test", 35)
    assert blames(logged(AMD, *OLD_TIMEOUT, *(card + each for card in (OTHER, OURS) for each in RESET))) == ["hardware"]


def test_a_page_fault_does_not_explain_a_reset_an_hour_later():
    texts = (f"{OURS}[gfxhub0] no-retry page fault (src_id:0 ring:40 vmid:3)", OURS + RESET[2])
    assert blames(logged(AMD, *texts, apart=3600)) == ["application", "hardware"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", ["hardware"]),
        ("{1}10 uncorrectable hardware errors detected in umc block", ["hardware"]),
        ("{2} socket: 0, die: 1, 1 new uncorrectable hardware errors detected in umc block", ["hardware"]),
        ("{2} socket: 0, die: 1, 3 uncorrectable hardware errors detected in total in umc block", []),
        ("no uncorrectable hardware errors detected in umc block", []),
    ],
)
def test_ras_lines(text, expected):
    assert blames(logged(AMD, OURS + text)) == expected
