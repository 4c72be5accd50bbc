"""A real CUDA process on a real NVIDIA GPU.

Each scenario is PID 1 of a namespace of its own, so the tool can signal only what the scenario started, and all
of it ends with the scenario. Nothing here changes a GPU's settings. Others may be using the GPU, so no test asks
that it be empty.
"""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sim import CHECKOUT
from tests.sim.step import parse_variables

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]

MIB = 1024
ISOLATE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--ipc"]
if os.geteuid():
    ISOLATE += ["--user", "--map-root-user"]

# The Listener and the Worker are copies of sh. Each ends in `exit`, or sh would exec its last command.
LISTENER = r"""
job() {
    sleep 0.1  # start times are coarse
    ID=$1 STEP=$2 "$PWD/bin/Runner.Worker" -ec '
        RUNNER_TRACKING_ID=github_00000000-0000-4000-8000-00000000000$ID RUNNER_NAME=real-gpu \
        RUNNER_TEMP=$PWD/_work/_temp GITHUB_ACTIONS=true GITHUB_RUN_ID=$ID sh -ec "$STEP"; exit'
}
LEAK='"$PYTHON" "$HOLDER" $HOLDER_ARGUMENTS >holder'
CLEAN='read pid gpu <holder; "$PYTHON" -m ci_gpu run --devices $gpu --max-used-mib $LIMIT --release-timeout 60'
"""


def used_mib():
    """The most that others use on any one GPU."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    figures = subprocess.check_output(query, timeout=120).split()
    return max((int(each) for each in figures if each.isdigit()), default=0)  # some GPUs answer [N/A]


@pytest.fixture
def scenario(tmp_path):
    """Runs jobs on a stand-in runner. Returns the tool's outputs, and whether the CUDA process outlived the jobs."""
    if not glob.glob("/dev/nvidia[0-9]*"):
        pytest.skip("needs an NVIDIA GPU")
    if not shutil.which("unshare") or subprocess.run([*ISOLATE, "true"]).returncode:
        pytest.skip("needs a PID namespace of its own")
    (tmp_path / "bin").mkdir()
    (tmp_path / "_work/_temp").mkdir(parents=True)
    (tmp_path / ".runner").write_text('{"agentName": "real-gpu", "workFolder": "_work"}')
    for name in ("Runner.Listener", "Runner.Worker"):
        shutil.copy("/bin/sh", tmp_path / "bin" / name)

    def play(jobs, holder="", limit=None):
        (tmp_path / "jobs").write_text(
            f"{LISTENER}{jobs}\nread pid gpu <holder; if ls /proc/$pid/fd/0; then touch alive; fi; exit"
        )
        kept = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
        env = {
            **{name: os.environ[name] for name in kept if name in os.environ},
            "PYTHON": sys.executable,
            "PYTHONPATH": str(CHECKOUT),
            "HOLDER": str(Path(__file__).with_name("cuda_holder.py")),
            "HOLDER_ARGUMENTS": f"{MIB} {holder}",
            "LIMIT": str(used_mib() + MIB // 2 if limit is None else limit),
            "GITHUB_OUTPUT": str(tmp_path / "outputs"),
        }
        init = f"test $$ = 1; '{tmp_path}/bin/Runner.Listener' -e jobs; exit"
        subprocess.run([*ISOLATE, "sh", "-ec", init], cwd=tmp_path, env=env, timeout=300, check=True)
        return parse_variables((tmp_path / "outputs").read_text()), (tmp_path / "alive").exists()

    return play


@pytest.mark.parametrize("holder", ["", "ignore-term"])
def test_an_ended_jobs_cuda_process_is_ended(scenario, holder):
    outputs, alive = scenario('job 1 "$LEAK"; job 2 "$CLEAN"', holder)
    assert (alive, outputs["status"], outputs["killed"]) == (False, "cleaned", "1")
    assert int(outputs["freed-mib"]) >= MIB // 2


def test_this_jobs_cuda_process_is_spared(scenario):
    # No limit: a driver that lists host PIDs cannot say that the memory is this job's.
    outputs, alive = scenario('job 1 "$LEAK; $CLEAN --scope all"', limit=10**6)
    assert (alive, outputs["status"], outputs["killed"]) == (True, "clean", "0")
