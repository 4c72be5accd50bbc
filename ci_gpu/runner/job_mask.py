"""The device masks that a job's steps will have, which its job-started hook is not given."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ci_gpu.host import job_env, runner_logs
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import read_or_empty
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import VENDORS

# The masks, and what changes their meaning.
VARIABLES = (
    *dict.fromkeys(name for vendor in VENDORS for name in vendor.mask_variables),
    *("CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES"),
)


class JobMask(NamedTuple):
    """The mask variables of a job's steps. If they are `unknown`, these are the runner's own."""

    variables: Mapping[str, str]
    unknown: str = ""  # why they cannot be known


def effective(runner_folder: str, environ: Mapping[str, str]) -> JobMask:
    """Gives the runner's masks, overridden by the workflow's `env:`, the job's, and what an earlier hook exported."""
    runners = {name: environ[name] for name in VARIABLES if name in environ}
    try:
        found = gather(lambda folder: _set_for_job(folder, environ), [runner_folder], runner_logs.TIMEOUT)
    except OSError as error:
        return JobMask(runners, f"the runner's log cannot be read ({error.strerror})")
    except ValueError as error:
        return JobMask(runners, str(error))
    if not found:
        return JobMask(runners, "the file system with the runner's log does not answer")
    return JobMask({**runners, **found[runner_folder]})


def _set_for_job(runner_folder: str, environ: Mapping[str, str]) -> dict[str, str]:
    exported, logs = _exported(read_or_empty(environ.get("GITHUB_ENV", ""))), f"{runner_folder}/_diag"
    if not os.path.lexists(logs):  # GitHub's runner makes it for every job, so something else has called the hook
        return exported
    message = runner_logs.latest_job_message(logs)
    logged_run = runner_logs.job_variables(message).get("GITHUB_RUN_ID", "")
    if logged_run.isdecimal() and logged_run != environ.get("GITHUB_RUN_ID", logged_run):
        raise ValueError("the runner's latest log is another job's")
    return {**job_env.declared(message, [name for name in VARIABLES if name not in exported]), **exported}


def _exported(text: str) -> dict[str, str]:
    """Reads the masks in GITHUB_ENV, whose entries are NAME=VALUE, or NAME<<END with the value's lines up to END."""
    entries = re.finditer(r"(?m)^([^=<\n]+)(?:=(.*)|<<(.+)\n((?:.*\n)*?)\3$)", text)
    return {each[1]: (each[2] or each[4] or "").strip() for each in entries if each[1] in VARIABLES}
