"""Runs the real pipeline on a simulated node whose processes are our own children."""

from __future__ import annotations

import os
import sys
from contextlib import closing

from ci_gpu.config.commands import RUN
from ci_gpu.config.settings import Settings
from ci_gpu.demo.node import DemoNode
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.verdict import verdict_on
from ci_gpu.report.compose import compose
from ci_gpu.report.formats.console import Progress, emit
from ci_gpu.report.publish import publish

INTRODUCTION = """\
A simulated node with four GPUs and two runners. The GPUs are made up; the processes and the signals are real.
A cancelled job left a training run and a vLLM engine that ignores SIGTERM. The other runner's job is still going.

$ gpu-hygiene run"""


def show() -> int:
    """Runs the demo, prints its report, and gives the exit status."""
    settings = Settings()
    # Of the caller's variables, only those for colour: no option, mask or GitHub file applies here.
    environ = {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
    emit(sys.stdout, INTRODUCTION.splitlines())
    with closing(DemoNode()) as node:
        with closing(Progress()) as progress:
            state = stages.run(RUN, settings, environ, node, progress)
        status = publish(compose(state, verdict_on(state, settings, environ), settings, "demo-node"), settings, environ)
        emit(sys.stdout, ["", f"Still running: {', '.join(node.running())}."])
    return status
