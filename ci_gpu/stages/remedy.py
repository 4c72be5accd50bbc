"""Runs the operator's --on-unhealthy command, and looks once more."""

from __future__ import annotations

import os
import time

from ci_gpu.judge import lasting
from ci_gpu.judge.gate import REASONS
from ci_gpu.judge.view import View
from ci_gpu.outcome import Remedy
from ci_gpu.stages.session import Session


def remedy(session: Session, view: View) -> View:
    settings = session.settings
    faults = lasting.faults(view, settings)
    if not (faults and settings.on_unhealthy and settings.may_react and session.outcome.command == "run"):
        return view
    from ci_gpu import programs

    gpus = [standing.gpu for standing in view.standings if standing.gpu.id in faults]
    env = {
        **os.environ,
        "GPU_HYGIENE_ON_UNHEALTHY": "",  # in case it runs this tool
        "GPU_HYGIENE_GPUS": ",".join(gpu.id for gpu in gpus),
        "GPU_HYGIENE_UUIDS": ",".join(gpu.uuid for gpu in gpus if gpu.uuid),
        "GPU_HYGIENE_REASON": max(faults.values(), key=REASONS.index),
    }
    session.node.release()  # a GPU cannot be reset while we have it open
    session.waiting("the --on-unhealthy command")
    began = time.monotonic()
    result = programs.run(["/bin/sh", "-c", settings.on_unhealthy], settings.on_unhealthy_timeout, env)
    session.outcome.remedy = Remedy(faults, result.code, time.monotonic() - began)
    return session.look(afresh=True) if settings.rechecks_after_command else view
