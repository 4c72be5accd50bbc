"""Recognises a command that would read its script from standard input.

Ranks get no input, so such a command would run nothing and pass. Only its words are looked at: our own input may be the
rest of the script that called us.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ci_gpu.util.tuples import NamedTuple

STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
WRAPPERS = "env|nice|nohup|numactl|setsid|stdbuf|sudo|taskset|time|timeout|uv|poetry|pixi|conda|micromamba"
WRAPPERS_WORD = r"-.*|\w+=.*|[0-9][0-9a-fxms.,h-]*|run"  # an option, a variable, a number, or the `run` of `uv run`

WRAPPERS_VALUES = {  # options whose value is the next word, and need not be a number
    "env": "-[uC]|--unset|--chdir",
    "timeout": "-s|--signal",
    "sudo": "-[ugD]|--user|--group",
    "stdbuf": "-[ioe]",
    "uv": "-p|--(python|with|project|directory|extra|group)",
    "pixi": "-e|--environment",
    **dict.fromkeys(("conda", "micromamba"), "-[np]|--name|--prefix"),
}


class Interpreter(NamedTuple):
    """An interpreter is described by patterns, each of which must match a whole word."""

    name: str
    needs_no_script: str  # options that give the code, or only ask a question
    takes_value: str  # options whose value is the next word
    reads_stdin: str = "-"  # options that make it do so, whatever follows


INTERPRETERS = (
    Interpreter(r"(python|pypy)[0-9.]*t?", r"-[^-WX]*[cmVh?].*|--(version|help.*)", "-[^-WX]*[WX]"),
    Interpreter("(ba|da|a|k|z)?sh", r"-\w*c\w*|--(version|help)", r"[-+]\w*[oO]|--(rc|init-)file", r"-\w*s\w*"),
    Interpreter("perl|ruby|node|julia", "-.+", ""),  # Of these we know no option, so any one may give the code.
)


def reads_script_from_stdin(argv: Sequence[str]) -> bool:
    """Says whether the command is a known interpreter, perhaps behind a wrapper such as `env`, with no other script."""
    program, *words = argv
    name = os.path.basename(program)
    if re.fullmatch(WRAPPERS, name):
        while words and re.fullmatch(WRAPPERS_WORD, words[0]):
            if name == "uv" and words[0] == "-":
                return True
            del words[: 2 if re.fullmatch(WRAPPERS_VALUES.get(name, ""), words[0]) else 1]
        return bool(words) and reads_script_from_stdin(words)
    return any(_lacks_script(each, words) for each in INTERPRETERS if re.fullmatch(each.name, name))


def _lacks_script(interpreter: Interpreter, words: Sequence[str]) -> bool:
    rest, asked = iter(words), False
    for word in rest:
        if not word.startswith(("-", "+")):
            return asked or word in STDIN
        if re.fullmatch(interpreter.needs_no_script, word, re.DOTALL):
            return False
        if re.fullmatch(interpreter.reads_stdin, word):
            if word in STDIN:  # The words after it are the script's own.
                return True
            asked = True
        if re.fullmatch(interpreter.takes_value, word):
            next(rest, None)
    return True
