"""What holds for every vendor, and for a host that has several."""

import subprocess
import sys

import pytest

from ci_gpu.gate.health import SKIP, examine
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import AMD, NVIDIA, Gpu, Inventory
from ci_gpu.vendors import VENDORS, check_names
from ci_gpu.vendors.checks import Power
from ci_gpu.vendors.nvidia import Nvidia
from ci_gpu.vendors.survey import combine
from tests.sim import CHECKOUT

DEAD = Fault("the driver is not loaded", "", Reason.DRIVER)


def test_checks_and_masks_are_imported_without_a_drivers_library():
    code = """
import sys
from ci_gpu.vendors import VENDORS, driver_query, survey
[(vendor.checks, vendor.masks) for vendor in VENDORS]
assert not {"pynvml", "ctypes"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, check=True)


@pytest.mark.parametrize("vendor", VENDORS, ids=lambda vendor: vendor.name)
def test_a_vendors_checks_keep_their_order_beside_the_other_vendors(vendor):
    names = [check.name for check in vendor.checks if check.judge]
    assert names == [name for name in check_names() if name in names]


def test_a_skipped_check_shows_for_any_vendor_and_a_mere_reading_does_not():
    gpu = Gpu(AMD, 0, readings={"kernel-log": (), "power": Power(300)})
    results = examine(gpu, ["bus", "ras", "ecc"])
    assert [(each.check, each.state == SKIP) for each in results] == [
        ("ecc", True),
        ("ras", True),
        ("kernel-log", False),
    ]


@pytest.mark.parametrize(
    ("nvidia_fault", "amd_gib", "expected"),
    [(None, 192, [NVIDIA, AMD]), (None, 2, [NVIDIA]), (DEAD, 192, [AMD]), (DEAD, 2, [NVIDIA])],
)
def test_a_bystander_is_left_out_unless_all_are_bystanders(monkeypatch, nvidia_fault, amd_gib, expected):
    monkeypatch.setattr(Nvidia, "control_files", ())
    found = {
        NVIDIA: Inventory((Gpu(NVIDIA, 0),), nvidia_fault),
        AMD: Inventory((Gpu(AMD, 0, total=amd_gib << 30),)),
    }
    gpus = combine(found, {NVIDIA: [], AMD: []}).gpus
    assert [(gpu.number, gpu.vendor) for gpu in gpus] == list(enumerate(expected))


@pytest.mark.parametrize(
    "release",
    [
        "from ctypes.util import find_library\ndef libc(): return find_library('c')",
        "import ctypes.util\ndef libc(): return ctypes.util.find_library('c')",
        "from ctypes.util import find_library\nfound = find_library('c')\ndef libc(): return found",
        "from ctypes.util import find_library, os\ndef libc(): return find_library('c')",
    ],
    ids=["calls it later", "imports the module", "calls it at once", "takes another name"],
)
def test_a_release_of_pynvml_that_uses_ctypes_util_still_works(tmp_path, release):
    (tmp_path / "pynvml.py").write_text(release)
    code = """
import sys
sys.path.insert(0, sys.argv[1])
from ci_gpu.vendors.nvidia.binding import import_pynvml
import_pynvml()
assert "ctypes.util" not in sys.modules
import pynvml
assert pynvml.libc().startswith("libc.so")
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=CHECKOUT, check=True)
