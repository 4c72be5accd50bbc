"""Says what a runner's hooks do, and whether the runner has loaded them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from ci_gpu.config.settings import Settings
from ci_gpu.runner.hook_script import FORMAT, Hook, Record
from ci_gpu.runner.listener import Listener

RESTART = "Restart the runner for this to take effect: it reads .env only when it starts."


def command(hook: Hook, record: Record) -> str:
    return shlex.join(["gpu-hygiene", *hook.command, *record.options])


def inherited(hook: Hook, listeners: Sequence[Listener], ours: str) -> str:
    """Gives the hook that a running Listener's own environment names, unless that is `ours`."""
    named = (each.environ.get(hook.variable, "") for each in listeners)
    return next((path for path in named if path not in ("", ours)), "")


def is_loaded(record: Record, listener: Listener) -> bool:
    """Whether the Listener read .env while that named the hook."""
    return record.since <= listener.started and not 0 < record.until < listener.started


def loading(records: Sequence[Record], listeners: Sequence[Listener]) -> str:
    """Says whether the runner has loaded all of these hooks."""
    if not listeners:
        return "The runner is not seen running. It loads the hooks when it is next started or restarted."
    if all(is_loaded(record, listener) for record in records for listener in listeners):
        return "The runner has loaded the hooks."
    return f"The runner has not loaded the hooks. {RESTART}"


def effects(settings: Settings) -> Iterator[str]:
    """Says what hooks with these options will do to jobs."""
    if settings.dry_run:
        yield "--dry-run went into the hooks, which are really installed. They will end nothing until you reinstall."
    else:
        whose = "other GPU work, people's and services' too" if settings.scope == "all" else "what finished jobs left"
        yield f"They will end {whose}, before and after every job."
    if settings.warn_only:
        yield "With --warn-only, a GPU that is not fit will fail no job."
    elif settings.claim:
        yield f"Each job will make a claim of {settings.claim}, and wait for it for {settings.wait_busy:g} s."
    elif settings.claim == 0:
        yield "A job will fail at its start for a faulty GPU, but not for a busy one."
    elif settings.min_gpus:
        yield f"A job will fail at its start if it has fewer fit GPUs than {settings.min_gpus}."
    else:
        yield "A job will fail at its start if one of its GPUs is not fit."


def describe(hook: Hook, record: Record, earlier: str) -> Iterator[str]:
    """Gives the lines about one of our hooks, which calls the hook `earlier` first."""
    yield f"{hook.name}: {command(hook, record)}"
    if record.format < FORMAT:
        yield "  An older release wrote it, and it skips a hook in the runner's own environment. Install again."
    if earlier:
        yield f"  It calls {earlier} first."
