"""Describes the CI job that we run in to each host, so that its ranks there are not taken for leftovers."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping

from ci_gpu.host import clock
from ci_gpu.host.scan import Scanner
from ci_gpu.model.process import TICKS
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci import JOB_VARIABLES, names_a_job
from ci_gpu.ownership.jobs import Jobs
from ci_gpu.util.tuples import NamedTuple


class Caller(NamedTuple):
    """This identifies the CI job that sent a remote request, and says when it began."""

    variables: Mapping[str, str]
    began: float  # by the caller's wall clock
    age: float  # seconds, in case the host's clock is behind that


def visited(table: ProcessTable, job: Caller | None) -> ProcessTable:
    """Gives the process table of a host that we reached over ssh, with us in it as a step of the calling job."""
    started = clock.ticks_at(min(job.began, time.time() - job.age)) if job else math.inf
    step = [table.me._replace(env={**table.me.env, **job.variables})] if job else []
    return table.replace(step, table.extras._replace(caller_started=started))


def our_job(environ: Mapping[str, str]) -> Caller | None:
    """Describes the CI job that we run in, or gives None outside CI."""
    if not names_a_job(environ):
        return None
    table = Scanner(os.getpid()).scan().table((), (), ())[1]
    # A job whose start we cannot see may be as old as its container, or as the boot.
    starts = [job.started for job in Jobs(table, after_job=False).own if job.top]
    age = (clock.now() - min(starts, default=table.lineage(table.me)[-1].started)) / TICKS
    return Caller({name: environ[name] for name in JOB_VARIABLES if name in environ}, time.time() - age, age)
