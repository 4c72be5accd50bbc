"""The scripts that a runner calls before and after each job. Each records its options, and how to uninstall it."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from string import Template

from ci_gpu.runner.env_file import Undo
from ci_gpu.util.tuples import NamedTuple

FORMAT = 2
EARLIER_HOOK_SECONDS = 1800  # generous: it may prune images or fetch models
_RECORD = "# gpu-hygiene: "
_FIELDS: dict[str, tuple[type, ...]] = {
    "previous": (str, type(None)),
    "newline": (str,),
    "since": (int, float),
    "until": (int, float),
    "inherited": (str,),
    "options": (list,),
    "tool": (list,),
}


class _Script(Template):
    delimiter = "%"  # the shell has a use for $


_HEAD = """\
#!/bin/bash
# Written by `gpu-hygiene hook install`. To change it, install again.
%record
[ -z "${GPU_HYGIENE_IN_HOOK-}" ] || exit 0 # A later hook may call this one, which calls that.
export GPU_HYGIENE_IN_HOOK=1
status=0
earlier=%earlier
"""
# This is looked up for each job, since the runner may be stopped at the install, and its unit or pod may change later.
_FIND_INHERITED = """\
# .env hides a hook that the runner's own environment names. The Listener's /proc entry still has it.
pid=$PPID
while [ "$pid" -gt 0 ] && IFS= read -r stat 2>/dev/null <"/proc/$pid/stat"; do
  if [[ $stat == "$pid (Runner.Listener) "* ]]; then
    if { :; } 2>/dev/null <"/proc/$pid/environ"; then
      earlier=
      while IFS= read -r -d '' entry; do
        [[ $entry != %variable=* ]] || earlier=${entry#*=}
      done <"/proc/$pid/environ"
    elif [ -z "$earlier" ]; then
      echo "::warning::The runner's environment cannot be read, so a %name hook that it names is not called." \\
        "Name that hook in .env, or nothing after its = if there is none, and run 'gpu-hygiene hook install' again."
    fi
    break
  fi
  stat=${stat##*) ? }
  pid=${stat%%%% *}
  [[ $pid =~ ^[0-9]+$ ]] || break
done
"""
_CALL_EARLIER = """\
case $earlier in
  '') ;;
  *.sh) timeout -k 10 %earlier_seconds bash -e "$earlier" || status=$? ;;
  *) echo "::%level::gpu-hygiene cannot call the runner's own %name hook, which is no .sh script."; status=1 ;;
esac
"""
# No exit status tells a failed gate from a tool that cannot start, so after a failure the tool is tried by itself.
_CALL_TOOL = """\
tool=(%tool)
code=0 trouble= SECONDS=0
%timeout -k 10 %seconds "${tool[@]}" %arguments || code=$?
if [ "$code" != 0 ]; then
  if [ "$SECONDS" -ge %seconds ]; then
    trouble="did not finish in %seconds s. Run 'gpu-hygiene status' on the runner's host."
  elif ! %timeout -k 10 30 "${tool[@]}" --version >/dev/null 2>&1; then
    trouble="cannot start gpu-hygiene with ${tool[0]}: it was removed, or its Python has changed."
    trouble+=" On the runner's host, install gpu-hygiene and run 'gpu-hygiene hook install' again."
  fi
fi
"""
_STARTED = """\
warn_only=%warn_only
if [ "$code" != 0 ] && [[ ${warn_only,,} =~ ^[[:space:]]*(1|true|yes|on)[[:space:]]*$ ]]; then
  echo "::warning::The GPUs were not checked. The %name hook ${trouble:-ended with exit status $code.}"
  code=0
elif [ -n "$trouble" ]; then
  echo "::error::The GPUs were not checked. The %name hook $trouble"
fi
[ "$code" = 0 ] || exit "$code"
exit "$status"
"""
_COMPLETED = """\
[ "$status" = 0 ] || echo "::warning::The job-completed hook that was here before gpu-hygiene exited $status."
[ "$code" = 0 ] || echo "::warning::gpu-hygiene could not clean up after this job." \\
  "The %name hook ${trouble:-ended with exit status $code.}"
"""


class Hook(NamedTuple):
    """This describes one of a runner's two hooks: its variable in .env, its script, and the command that it runs."""

    variable: str
    name: str
    command: tuple[str, ...]
    ending: str
    may_fail_job: bool

    @property
    def file(self) -> str:
        return f"{self.name}.sh"


HOOKS = (
    Hook("ACTIONS_RUNNER_HOOK_JOB_STARTED", "job-started", ("run",), _STARTED, may_fail_job=True),
    Hook("ACTIONS_RUNNER_HOOK_JOB_COMPLETED", "job-completed", ("clean", "--after-job"), _COMPLETED, False),
)


class Record(NamedTuple):
    """This is what a hook's script records, in a comment, for `hook status` and `hook uninstall`."""

    undo: Undo = Undo()
    created: bool = False  # there was no .env
    since: float = 0  # when .env began to name the script
    until: float = 0  # and when it ceased to
    inherited: str = ""  # the hook in the runner's own environment at the install, for when that cannot be read
    options: Sequence[str] = ()
    tool: Sequence[str] = ()  # the command that starts gpu-hygiene
    format: int = FORMAT

    @property
    def earlier(self) -> str:
        """The hook that ours calls first, as far as the install could tell."""
        return (self.inherited if self.undo.previous is None else self.undo.previous).strip()


def render(hook: Hook, record: Record, folder: str, timeout: str, seconds: float) -> str:
    """Gives the script of a hook for the runner in `folder`. The program `timeout` ends the tool after `seconds`."""
    return _head(hook, record) + _Script(_CALL_TOOL + hook.ending).substitute(
        name=hook.name,
        tool=shlex.join(record.tool),
        timeout=shlex.quote(timeout),
        seconds=f"{seconds:.0f}",
        arguments=shlex.join([*hook.command, f"--runner-dir={folder}", *record.options]),
        warn_only="1" if "--warn-only" in record.options else "${GPU_HYGIENE_WARN_ONLY-}",
    )


def render_leftover(hook: Hook, record: Record) -> str:
    """Gives the script for a runner that has yet to restart. It only calls the hook that was there before."""
    return _head(hook, record) + 'exit "$status"\n'


def _head(hook: Hook, record: Record) -> str:
    """Gives the start of a script, which holds the record and calls the hook that was there before."""
    facts = {**record.undo._asdict(), **record._asdict(), "format": FORMAT}
    del facts["undo"]
    # A line in .env, even an empty one, had already overridden the environment.
    parts = (_HEAD, _FIND_INHERITED if record.undo.previous is None else "", _CALL_EARLIER)
    return _Script("".join(parts)).substitute(
        record=_RECORD + json.dumps(facts),
        earlier=shlex.quote(record.earlier),
        earlier_seconds=EARLIER_HOOK_SECONDS,
        variable=hook.variable,
        name=hook.name,
        level="error" if hook.may_fail_job else "warning",
    )


def record_of(script: str) -> Record | None:
    """Reads a script's record, if it has one. Raises ValueError if it is damaged, or a later release wrote it."""
    if not (line := re.search(f"(?m)^{_RECORD}(.*)", script)):
        return None
    try:
        facts = json.loads(line[1])
        if facts["format"] > FORMAT:
            raise ValueError("a later release of gpu-hygiene installed its hooks; use that one")
        if facts["format"] == 1:
            facts.update(_command_in_format_1(script), inherited="")
        if not all(isinstance(facts[name], kinds) for name, kinds in _FIELDS.items()):
            raise TypeError
        if not all(isinstance(word, str) for word in (*facts["options"], *facts["tool"])):
            raise TypeError
        return Record(Undo(facts["previous"], facts["newline"]), *(facts[name] for name in Record._fields[1:]))
    except (KeyError, TypeError, RecursionError, json.JSONDecodeError):
        raise ValueError("a hook's record of what it replaced is damaged") from None


def _command_in_format_1(script: str) -> dict[str, list[str]]:
    """Format 1 has the tool and its options only in its command line, which begins a line and ends at `||`."""
    command = re.search(r"(?ms)^\S*timeout -k 10 [\d.]+ (?!bash -e )(.*) \|\| (:|echo [^\n]*)$", script)
    try:
        words = shlex.split(command[1]) if command else []
        folder = next(place for place, word in enumerate(words) if word.startswith("--runner-dir="))
        return {"tool": words[: words.index("-ISc") + 2], "options": words[folder + 1 :]}
    except (StopIteration, ValueError):  # it was switched off or edited, and can still be uninstalled
        return {"tool": [], "options": []}
