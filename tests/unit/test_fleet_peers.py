"""Which of a fleet's names are one host, and which hosts differ from the rest."""

import pytest

from ci_gpu.fleet import differences, identity
from ci_gpu.model.findings import Reason, Status
from ci_gpu.model.report import GpuRow, Report


def host(name, ids="01", uuid="", model="H100", vendor="NVIDIA", driver="570.86"):
    rows = (GpuRow(n, vendor, model, uuid.format(n), "", driver, 0, 0, 0, True, True, Reason.NONE) for n in ids)
    return Report("preflight", name, Status.CLEAN, Reason.NONE, 0, "", gpus=tuple(rows))


def names(*reports):
    return [[report.host for report in each] for each in identity.by_host(reports)]


def odd(*reports):
    return [(finding.host, finding.name) for finding in differences.findings(reports)]


def test_names_that_share_a_gpu_are_one_host():
    reports = host("a", "01", "GPU-a{}"), host("b", "01", "GPU-b{}"), host("a2", "1", "GPU-a{}")
    assert names(*reports) == [["a", "a2"], ["b"]]


@pytest.mark.parametrize("uuid", ["", "GPU-00000000-0000-0000-0000-000000000000", "GPU-ffffffffffffffff"])
def test_hosts_with_no_uuid_are_not_one(uuid):
    assert names(host("a", uuid=uuid), host("b", uuid=uuid), host("c", ""), host("d", "")) == [[n] for n in "abcd"]


def test_the_minority_differs():
    assert odd(host("a"), host("b", driver="580.1"), host("c", "012")) == [("b", "driver"), ("c", "GPU count")]


def test_in_a_tie_the_lesser_differs():
    assert odd(host("a", "0", driver="570.9"), host("b")) == [("a", "driver"), ("a", "GPU count")]


def test_other_hardware_and_split_cards_do_not_differ():
    amd = host("amd", "0123", model="MI300X", vendor="AMD", driver="6.10.5")
    split = host("split", ["0:0", "0:1", "1:0"], model="H100 MIG 1g.10gb")
    assert odd(host("a"), host("b"), amd, split, host("l4", "0", model="L4"), host("down", "")) == []
