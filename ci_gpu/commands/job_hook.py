"""Adapts a check that a runner's hook runs to the masks of the job's workflow."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.config.settings import Settings
from ci_gpu.runner import job_mask
from ci_gpu.vendors import VENDORS


def within_jobs_mask(settings: Settings, environ: Mapping[str, str]) -> tuple[Settings, Mapping[str, str]]:
    """Gives the settings and variables for a hook that may export a mask, which would override the workflow's."""
    mask = job_mask.effective(settings.runner_dir[0], environ)
    changed = {name: value for name, value in mask.variables.items() if environ.get(name) != value}
    if settings.claim and _hides_every_gpu(changed):
        return settings.replacing(claim=0), environ
    if why := mask.unknown or _why_not_followed(changed, settings, environ):
        return settings.replacing(why_mask_is_kept=why), environ
    if not changed:
        return settings, environ
    narrows = any(vendor.masks.listed(changed) for vendor in VENDORS)
    return settings.replacing(needs_only_selected_gpus=narrows), {**environ, **changed}


def _why_not_followed(changed: Mapping[str, str], settings: Settings, environ: Mapping[str, str]) -> str:
    """Says why the hook must judge the runner's GPUs, although the workflow has `changed` the masks."""
    if _hides_every_gpu(changed):  # a job for the CPU must not fail for want of a GPU
        return "the workflow's mask hides every GPU"
    if _lists(changed) and settings.devices:
        return "the workflow has a mask, and the hook has --devices"
    # A workflow must not be able to aim --scope all at people's work on GPUs that its runner was not given.
    if changed and settings.scope == "all" and any(name in environ for name in job_mask.VARIABLES):
        return "the workflow overrides the runner's mask, and the hook has --scope all"
    return ""


def _hides_every_gpu(masks: Mapping[str, str]) -> bool:
    return bool(_lists(masks)) and not any(_lists(masks))


def _lists(masks: Mapping[str, str]) -> list[list[str]]:
    return [listed for vendor in VENDORS if (listed := vendor.masks.listed(masks)) is not None]
