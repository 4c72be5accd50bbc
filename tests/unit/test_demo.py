import os
import subprocess
import sys


def test_the_demo_ends_leftovers_spares_the_neighbour_and_heeds_no_variable(tmp_path):
    outputs = tmp_path / "outputs"
    hostile = {"GPU_HYGIENE_DRY_RUN": "1", "CUDA_VISIBLE_DEVICES": "", "GITHUB_ACTIONS": "true"}
    done = subprocess.run(
        [sys.executable, "-m", "ci_gpu", "demo"],
        env={**os.environ, **hostile, "GITHUB_OUTPUT": str(outputs)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0
    for words in ("Claimed GPU 0,1. Ended 3 processes", "wrote a pattern", "APPLICATION FAULT", "On GPU 1, Xid 31"):
        assert words in done.stdout
    assert done.stdout.endswith("Still running: python3 -m pytest tests/gpu (run 7001290).\n")
    assert "hf_kept" not in done.stdout
    assert not outputs.exists()
