"""Times `history` over 100,000 records, and what its record costs a run: `python -m benchmarks.history`."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import ENTRY
from ci_gpu.state import history, records
from tests.sim import CHECKOUT

RECORDS, ROUNDS = 100_000, 7

# A run has imported all else by then. It adds a record of a run that found nothing, as nearly all do.
RECORD = """
import os, sys, time
import ci_gpu.pipeline.stages, ci_gpu.report.compose, ci_gpu.pipeline.verdict
from ci_gpu.config.commands import RUN
from ci_gpu.model.findings import Reason, Status
from ci_gpu.model.report import Report
from ci_gpu.pipeline.run_state import RunState
state, report = RunState(RUN, False, []), Report("run", "", Status.CLEAN, Reason.NONE, 0, "")
assert "ci_gpu.state.history" not in sys.modules
began = time.perf_counter()
from ci_gpu.pipeline.record import record
record(state, report, os.environ)
print(time.perf_counter() - began)
"""


def fill(environ, leak_every):
    """One record a minute, with leaks from 200 workflows."""
    now = int(time.time())
    for first in range(0, RECORDS, 1000):
        lines = {history.RUNS: "", history.EVENTS: ""}
        for number in range(first, first + 1000):
            when, repository = now - 60 * (RECORDS - number), f"octo/repository-{number % 199 % 20}"
            lines[history.RUNS] += records.line(records.RUN, when, "run", "cleaned")
            if not number % leak_every:
                url = f"https://github.com/{repository}/actions/runs/{10**10 + number}"
                job = ("https://github.com", repository, f"Nightly {number % 199} / test", f"run {number}", url)
                lines[history.EVENTS] += records.line(records.LEAK, when, 8, 0, 30_000, *job)
        history.add(environ, lambda _, lines=lines: lines)


def python(environ, *words):
    return subprocess.run([sys.executable, "-c", *words], env=environ, cwd=CHECKOUT, check=True, capture_output=True)


def main():
    compileall.compile_dir(CHECKOUT / "ci_gpu", quiet=1)
    for leak_every in (20, 1):
        with tempfile.TemporaryDirectory() as folder:
            environ, times = {"XDG_STATE_HOME": folder}, []
            fill(environ, leak_every)
            for _ in range(ROUNDS):
                began = time.perf_counter()
                said = python(environ, ENTRY, "history", "--json", f"{folder}/history.json").stdout
                times.append(time.perf_counter() - began)
            assert f"{RECORDS} runs, {RECORDS // leak_every} leaks".encode() in said
            size = sum(map(os.path.getsize, history.files(history.folder(environ)))) / 2**20
            cost = statistics.median(float(python(environ, RECORD).stdout) for _ in range(3 * ROUNDS))
            print(f"{RECORDS} records, 1 in {leak_every} with a leak ({size:.1f} MiB)")
            print(
                f"  history: {statistics.median(times):.2f} s; one more record, with its imports: {1000 * cost:.2f} ms"
            )


if __name__ == "__main__":
    main()
