"""The scripts that a runner calls before and after each job. Each also records how to uninstall it."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ci_gpu.runner.env_file import Undo

FORMAT = 1
EARLIER_HOOK_SECONDS = 1800  # generous: it may prune images or fetch models
_RECORD = "# gpu-hygiene: "
_FIELDS: dict[str, tuple[type, ...]] = {
    "previous": (str, type(None)),
    "newline": (str,),
    "since": (int, float),
    "until": (int, float),
}

_HEAD = """\
#!/bin/bash
# Written by `gpu-hygiene hook install`. To change it, install again.
{record}
[ -z "${{GPU_HYGIENE_IN_HOOK-}}" ] || exit 0 # A later hook may call this one, which calls that.
export GPU_HYGIENE_IN_HOOK=1
status=0
{previous}
"""
_STARTED = """\
[ "$status" != 0 ] || exec {tool}
{tool} || :
exit "$status"
"""
_COMPLETED = """\
[ "$status" = 0 ] || echo "::warning::The job-completed hook that was here before gpu-hygiene exited $status."
{tool} || echo "::warning::gpu-hygiene could not clean up after this job: exit status $?."
"""


class Hook(NamedTuple):
    """This describes one of a runner's two hooks: its variable in .env, its script, and the command that it runs."""

    variable: str
    file: str
    command: tuple[str, ...]
    body: str


HOOKS = (
    Hook("ACTIONS_RUNNER_HOOK_JOB_STARTED", "job-started.sh", ("run",), _STARTED),
    Hook("ACTIONS_RUNNER_HOOK_JOB_COMPLETED", "job-completed.sh", ("clean", "--after-job"), _COMPLETED),
)


class Record(NamedTuple):
    """This is what a hook's script records, in a comment, for the time when it is uninstalled."""

    undo: Undo = Undo()
    created: bool = False  # there was no .env
    since: float = 0  # when .env began to name the script
    until: float = 0  # and when it ceased to


def render(hook: Hook, record: Record, tool: Sequence[str]) -> str:
    """Gives the script of a hook that runs the command `tool`."""
    return _head(record) + hook.body.format(tool=shlex.join(tool))


def render_leftover(record: Record) -> str:
    """Gives the script for a runner that has yet to restart. It only calls the hook that was there before."""
    return _head(record) + 'exit "$status"\n'


def _head(record: Record) -> str:
    """Gives the start of a script, which holds the record and calls the hook that was there before."""
    facts = {"format": FORMAT, **record.undo._asdict(), **record._asdict()}
    del facts["undo"]
    earlier = (record.undo.previous or "").strip()
    previous = f"timeout -k 10 {EARLIER_HOOK_SECONDS} bash -e {shlex.quote(earlier)} || status=$?" if earlier else ":"
    return _HEAD.format(record=_RECORD + json.dumps(facts), previous=previous)


def record_of(script: str) -> Record | None:
    """Reads a script's record, if it has one. Raises ValueError if it is damaged, or a later release wrote it."""
    if not (line := re.search(f"(?m)^{_RECORD}(.*)", script)):
        return None
    try:
        facts = json.loads(line[1])
        if facts["format"] > FORMAT:
            raise ValueError("a later release of gpu-hygiene installed its hooks; use that one")
        if not all(isinstance(facts[name], kinds) for name, kinds in _FIELDS.items()):
            raise TypeError
        return Record(Undo(facts["previous"], facts["newline"]), facts["created"], facts["since"], facts["until"])
    except (KeyError, TypeError, json.JSONDecodeError):
        raise ValueError("a hook's record of what it replaced is damaged") from None
