"""Defaults for a check that Slurm runs as its Prolog, Epilog or HealthCheckProgram."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.config.commands import SLURM_CONTEXT
from ci_gpu.config.settings import Settings

DRIVER_TIMEOUT = 40.0  # seconds; Slurm kills a health check after 60, and a hung driver must drain the node before that


def adapted(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """Gives the settings for a node script, or the same ones anywhere else. What the operator has given stays."""
    is_health_check = "SLURMD_NODENAME" in environ and "SLURM_JOB_ID" not in environ
    if not (is_health_check or environ.get(SLURM_CONTEXT) in ("prolog_slurmd", "epilog_slurmd")):
        return settings
    defaults: dict[str, object] = {"fails_only_on_lasting_fault": True}  # any failure of a Prolog or Epilog drains
    if is_health_check:
        # Slurm ignores its verdict, and there is no time to wait for a hung driver twice.
        defaults.update(driver_timeout=DRIVER_TIMEOUT, rechecks_after_command=False)
    if not environ.get("SLURM_JOB_GPUS"):  # one script serves a cluster's nodes without GPUs too
        defaults["if_no_gpu"] = "skip"
    # It is the node that gets drained, and a job can open GPUs that it was not given. People's work is another matter.
    if settings.scope == "stale":
        defaults["devices"] = ("all",)
    return Settings(**{**defaults, **settings.given})
