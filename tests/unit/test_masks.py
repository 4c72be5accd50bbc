"""Masks on hosts with a sick GPU, or with both vendors."""

import pytest

from ci_gpu.gate import selection
from ci_gpu.model.findings import Fault
from ci_gpu.model.gpu import AMD, NVIDIA, Gpu, Inventory
from ci_gpu.vendors.amd import HIP, ROCR
from ci_gpu.vendors.nvidia import CUDA


@pytest.mark.parametrize(("mask", "ids"), [("GPU-a,GPU-b", ("0", "1")), ("-1", ()), ("none", ()), ("1,1", ())])
def test_only_a_uuid_may_mean_a_gpu_that_cannot_give_its_own(mask, ids):
    sick = Inventory(tuple(Gpu(NVIDIA, number, fault=Fault("it is lost", "Reboot.")) for number in range(2)))
    assert selection.resolve(sick, {CUDA: mask}, (), ()).ids == ids


def test_one_vendors_new_mask_does_not_undo_the_others():
    gpus = tuple(Gpu(vendor, number) for number, vendor in enumerate((NVIDIA, NVIDIA, AMD, AMD)))
    environ = {CUDA: "0,1"}
    before = selection.resolve(Inventory(gpus), environ, (), ())
    assert selection.narrowed(before, [*gpus[:2], gpus[3]], environ) == {CUDA: "0,1", ROCR: "1", HIP: "0"}
