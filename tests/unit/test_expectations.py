"""What --expect and --unfit-exit accept, and how an expectation compares."""

from types import SimpleNamespace

import pytest

from ci_gpu.config import parsing
from ci_gpu.config.expectations import parse
from ci_gpu.gate.expectations import compare
from ci_gpu.model.disk import Disk
from ci_gpu.model.gpu import NVIDIA, Gpu, Inventory, Unread

H100 = Gpu(NVIDIA, 0, model="NVIDIA H100 80GB HBM3", driver="570.86.15")
DISK = Disk("/work", free=2 << 40, total=8 << 40)


def holds(text, *gpus, disk=DISK):
    statuses = [SimpleNamespace(gpu=gpu) for gpu in gpus]
    assessment = SimpleNamespace(
        selected=statuses, statuses=statuses, fit=statuses, enough=True, inventory=Inventory(gpus)
    )
    return all(compare(each, assessment, disk).is_met for each in parse(text))


@pytest.mark.parametrize(
    "text",
    [
        "driver>=570,model=h100 80gb",
        " Driver >= 570 \r\n\r\n MODEL == H100  80GB\r\n",
        "driver≥570 model=H100 80GB",
        "- driver>=570\n- 'model=H100 80GB'",
        '["driver>=570", "model=H100 80GB"]',
    ],
)
def test_a_list_as_people_type_it(text):
    assert parse(text) == (("driver", ">=", "570"), ("model", "=", "h100 80gb"))


@pytest.mark.parametrize(
    "text",
    [
        *("driver", "driver>=", ">=570", "driver=>570", "driver>=new", "driver>=570,86", "cuda>=12", "gpus=1.5", ","),
        *("model>H100", "model=H100,A100", "model=H100 cuda>=12", "model=|", "disk-free=1TiB", "disk-free>1 lot"),
    ],
)
def test_what_is_no_expectation_is_refused(text):
    with pytest.raises(ValueError, match=r"expected|needs|write"):
        parse(text)


@pytest.mark.parametrize(
    ("met", "unmet"),
    [
        ("driver>=570.9", "driver>=570.100"),
        ("driver>=99", "driver>=1000"),
        ("driver=570", "driver=57"),
        ("driver<=570", "driver>570"),
        ("driver>=R570,<580", "driver>=560,<570"),
        ("driver=570.86.15.0", "driver!=570.x"),
        ("gpus>=2", "gpus>2"),
        ("model=H100", "model=H10"),
        ("model=nvidia-h100 hbm3", "model=H100 PCIe"),
        ("model=A100|H10080GB", "model!=A100|H100"),
        ("disk-free>=2TiB", "disk_free>2 TiB"),
        ("disk free>=25%", "disk-free>=26%"),
    ],
)
def test_comparisons(met, unmet):
    assert (holds(met, H100, H100), holds(unmet, H100, H100)) == (True, False)


def test_every_gpu_must_be_of_the_model():
    assert not holds("model=H100", H100, H100._replace(model="NVIDIA A100"))


@pytest.mark.parametrize("text", ["driver<999", "driver!=1", "model!=A100", "disk-free<9TiB"])
def test_what_cannot_be_read_does_not_pass(text):
    assert holds(text, H100)
    assert not holds(text, Gpu(NVIDIA, 0, driver="in Linux 6.8.0"), disk=Unread("it is dead"))


@pytest.mark.parametrize("text", ["0", "2", "124", "126", "127", "130", "137", "255", "256", "-1", "7.5"])
def test_an_exit_status_that_means_something_else_is_refused(text):
    with pytest.raises(ValueError, match="such as 75"):
        parsing.exit_status(text)
