"""Each level on real GPUs that nobody uses. `preflight` ends nothing, and changes no setting."""

import glob
import json
import subprocess
import sys

import pytest

from tests.sim import CHECKOUT

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]

IS_NVIDIA = bool(glob.glob("/dev/nvidia[0-9]*"))


@pytest.mark.parametrize(
    ("level", "words"),
    [("auto", "CUDA starts"), ("full", "found the error that was planted"), ("deep", "and its complement")],
)
def test_a_healthy_gpu_passes(tmp_path, level, words):
    if not (IS_NVIDIA or (glob.glob("/dev/kfd") and level != "auto")):
        pytest.skip("needs an NVIDIA GPU" if level == "auto" else "needs a GPU")
    command = [sys.executable, "-m", "ci_gpu", "preflight", "--probe", level, "--json", tmp_path / "report.json"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=300)
    report = json.loads((tmp_path / "report.json").read_text())
    findings = [each for stage in report["stages"] for each in stage["findings"] if each["name"].startswith("probe")]
    if report["reason"] == "busy" or any("it is in use" in each["message"] for each in findings):
        pytest.skip("needs GPUs that nobody uses")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(each["level"], words in each["message"]) for each in findings] == [("ok", True)] * max(len(findings), 1)
    assert "(check copies)" not in done.stdout
    if level == "deep" and "it is a MIG instance" not in done.stdout:
        assert report["copies"]
        assert all(copy["is_right"] and copy["gb_per_s"] > 0.1 for copy in report["copies"])
