"""The CI job that we run in, told to each host so that its ranks there are not taken for leftovers."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from ci_gpu.ci import AGENT_SYSTEMS, JOB_VARIABLES, WORKER, is_agent
from ci_gpu.host import clock
from ci_gpu.host.scan import Scanner
from ci_gpu.judge.github import has_job_variables
from ci_gpu.model import TICKS
from ci_gpu.process_table import ProcessTable


class Caller(NamedTuple):
    variables: Mapping[str, str]
    began: float  # by the caller's wall clock
    age: float  # seconds, in case the host's clock is behind that


def visited(table: ProcessTable, job: Caller | None) -> ProcessTable:
    """The table of a host that we came to over ssh, with us in it as a step of the calling job."""
    table = table.changed([table.me._replace(env={**table.me.env, **job.variables})] if job else [])
    table.visited_since = clock.ticks_at(min(job.began, time.time() - job.age)) if job else math.inf
    return table


def our_job(environ: Mapping[str, str]) -> Caller | None:
    if not (has_job_variables(environ) or any(environ.get(system.job_id) for system in AGENT_SYSTEMS)):
        return None
    table = Scanner(os.getpid()).sweep(0).table((), (), (), 0)[1]
    # A job begins with its Worker, or else its agent's child. With no agent in view: with its container, or the boot.
    lineage = table.lineage(table.me)
    agent = next((each for each in lineage[1:] if is_agent(each)), None)
    top = lineage[-1] if not agent else agent if agent.name == WORKER else lineage[lineage.index(agent) - 1]
    age = (clock.now() - top.started) / TICKS
    return Caller({name: environ[name] for name in JOB_VARIABLES if name in environ}, time.time() - age, age)
