"""What each command does, from settings to exit status."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing

from ci_gpu.report.compose import compose
from ci_gpu.report.console import Progress
from ci_gpu.report.publish import publish
from ci_gpu.settings import Settings
from ci_gpu.stages import pipeline
from ci_gpu.stages.node import ThisHost


def check(command: str, settings: Settings, environ: Mapping[str, str]) -> int:
    with closing(ThisHost(settings)) as node:
        outcome = pipeline.run(command, settings, environ, node, Progress())
    return publish(compose(outcome, settings, environ, os.uname().nodename), settings, environ)
