"""Plays two jobs on a stand-in runner: the first leaks a GPU process, and the second runs the tool.

It is PID 1 of a namespace of its own, so the tool can signal only what was started here, and all of that ends with it.
Usage: leak.py FOLDER GPU DRIVER_TIMEOUT HOLDER_ARGUMENTS
"""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

REPORT, SURVIVED = "report.json", "survived"

# The Listener and the Worker are copies of sh. Each ends in `exit`, or sh would exec its last command.
JOBS = rf"""
export RUNNER_NAME=hardware-report RUNNER_TEMP="$PWD/_work/_temp"
for job in 1 2; do
    sleep 0.1  # start times are coarse
    JOB=$job "$PWD/bin/Runner.Worker" -ec '
        GITHUB_ACTIONS=true GITHUB_RUN_ID=$JOB RUNNER_TRACKING_ID=github_00000000-0000-4000-8000-00000000000$JOB \
        sh -e job$JOB; exit'
done
if [ -e "/proc/$(cat holder)/fd/0" ]; then touch {SURVIVED}; fi
exit
"""
FIRST_JOB = '"$PYTHON" $HOLDER >holder'
SECOND_JOB = f'"$PYTHON" -m ci_gpu run --devices $GPU --driver-timeout $TIMEOUT --debug --json {REPORT} || true'


def main(folder: str, gpu: str, timeout: str, holder: str) -> None:
    if os.getpid() != 1:
        sys.exit("this must be PID 1 of a namespace of its own")
    os.chdir(folder)
    os.makedirs("_work/_temp")
    os.mkdir("bin")
    for name in ("Listener", "Worker"):
        shutil.copy("/bin/sh", f"bin/Runner.{name}")
    runner = '{"agentName": "hardware-report", "workFolder": "_work"}'
    for name, text in {".runner": runner, "jobs": JOBS, "job1": FIRST_JOB, "job2": SECOND_JOB}.items():
        Path(name).write_text(text)
    given = {"PYTHON": sys.executable, "HOLDER": holder, "GPU": gpu, "TIMEOUT": timeout}
    given["CUDA_MPS_PIPE_DIRECTORY"] = os.devnull  # so that nobody here talks to the host's MPS daemon
    # PID 1 becomes a shell, since the tool spares the children of what may be a process manager.
    os.execve("/bin/sh", ["sh", "-c", '"$PWD/bin/Runner.Listener" -e jobs; exit'], {**os.environ, **given})


if __name__ == "__main__":
    main(*sys.argv[1:])
