"""These start and end only the burn's own workers."""

import json
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    # Asked in a child: a context of our own would keep the burn off the GPU.
    if subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode:
        pytest.skip("needs a GPU, and PyTorch built for it")
    return torch


@pytest.mark.parametrize("words", ["", "--precision mixed -t 2 -m 4096 --all-reduce", "-t 1 -m 256"])
def test_a_real_gpu_passes(torch, tmp_path, words):
    command = [sys.executable, "-m", "ci_gpu", "burn", "--json", tmp_path / "report.json", *words.split()]
    assert subprocess.run(command, timeout=300).returncode == 0
    for burn in json.loads((tmp_path / "report.json").read_text())["burns"]:
        assert burn["products"]
        assert burn["peak_celsius"]
        assert all(burn["tflops"].values())


def test_a_bit_that_is_always_wrong_is_caught_in_each_precision(torch):
    code = """
import pytest, torch
from ci_gpu.burn.worker import load, main, proof
cuda = torch.device("cuda", 0)
for precision in main.available(cuda, ()).values():
    def spoiled(a, b, out):
        product = precision.multiply(a, b, out)
        proof.bits(product)[7, 9] ^= 1
        return product
    with pytest.raises(proof.WrongResultError):
        load.Load(precision._replace(multiply=spoiled), cuda, load.shape_for(precision, cuda, main.WORKSPACE))
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=300).returncode == 0
