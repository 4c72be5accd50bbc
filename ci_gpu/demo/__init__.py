"""Runs the real pipeline on a simulated node whose processes are our own children."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing

from ci_gpu.config.commands import COMMANDS
from ci_gpu.config.settings import Settings
from ci_gpu.demo.node import DemoNode
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.verdict import verdict_on
from ci_gpu.report.compose import compose
from ci_gpu.report.formats.console import Progress, emit
from ci_gpu.report.publish import publish
from ci_gpu.state import shared

BEFORE_THE_JOB = """\
A simulated node with four GPUs and two runners. The GPUs are made up; the processes and the signals are real.
A cancelled job left a training run and a vLLM engine that ignores SIGTERM. The other runner's job has claimed two GPUs.

$ gpu-hygiene run --claim 2"""
AFTER_THE_JOB = """
The job runs, and fails. Was it the hardware?

$ gpu-hygiene clean --after-job"""


def show() -> int:
    """Runs the demo, prints its reports, and gives the exit status."""
    # Of the caller's variables, only those for colour: no option, mask or GitHub file applies here.
    environ = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
    with tempfile.TemporaryDirectory() as folder, shared.moved_to(folder), closing(DemoNode()) as node:
        environ["XDG_STATE_HOME"] = folder
        status = _step(BEFORE_THE_JOB, "run", Settings(claim=2, keeps_state=True), environ, node)
        node.fault_in_the_job()
        status |= _step(AFTER_THE_JOB, "clean", Settings(after_job=True, keeps_state=True), environ, node)
        emit(sys.stdout, ["", f"Still running: {', '.join(node.running())}."])
    return status


def _step(story: str, command: str, settings: Settings, environ: Mapping[str, str], node: DemoNode) -> int:
    emit(sys.stdout, story.splitlines())
    with closing(Progress()) as progress:
        state = stages.run(COMMANDS[command], settings, environ, node, progress)
    return publish(compose(state, verdict_on(state, settings, environ), settings, "demo-node"), settings, environ)
