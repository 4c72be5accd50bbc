"""Runs the operator's --on-unhealthy command, and scans once more."""

from __future__ import annotations

import os
import time

from ci_gpu.gate import lasting
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.findings import worst
from ci_gpu.pipeline.probe import probe
from ci_gpu.pipeline.run_state import Remedy
from ci_gpu.pipeline.session import Session


def remedy(session: Session, assessment: Assessment) -> Assessment:
    settings = session.settings
    faults = lasting.faults(assessment, settings)
    if not (faults and settings.on_unhealthy and settings.may_react and session.state.command.quarantines):
        return assessment
    from ci_gpu.util import programs

    gpus = [status.gpu for status in assessment.statuses if status.gpu.id in faults]
    env = {
        **os.environ,
        "GPU_HYGIENE_ON_UNHEALTHY": "",  # in case it runs this tool
        "GPU_HYGIENE_GPUS": ",".join(gpu.id for gpu in gpus),
        "GPU_HYGIENE_UUIDS": ",".join(gpu.uuid for gpu in gpus if gpu.uuid),
        "GPU_HYGIENE_REASON": str(worst(faults.values())),
    }
    session.node.release()  # a GPU cannot be reset while we have it open
    session.waiting("the --on-unhealthy command")
    began = time.monotonic()
    result = programs.run(["/bin/sh", "-c", settings.on_unhealthy], settings.on_unhealthy_timeout, env)
    session.state.remedy = Remedy(faults, result.code, time.monotonic() - began)
    if not settings.rechecks_after_command:
        return assessment
    session.state.probes.clear()
    return probe(session, session.scan(afresh=True))
