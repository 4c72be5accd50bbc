"""Edits one variable in a runner's .env, so that the edit can be undone byte for byte.

The runner reads literal KEY=VALUE lines, and the last one for a key wins.
"""

from __future__ import annotations

import re

from ci_gpu.util.tuples import NamedTuple


class Undo(NamedTuple):
    """This records what `put` changed, so that `take_out` can restore it."""

    previous: str | None = None  # the value that we replaced
    newline: str = ""  # that we had to put before our line


def _lines(text: str, key: str) -> list[re.Match[str]]:
    """Finds the lines that set `key`. Each match's groups are the value and the line's ending."""
    return list(re.finditer(rf"(?:^\ufeff?|(?<=[\r\n])){re.escape(key)}=([^\r\n]*)(\r\n?|\n|$)", text))


def value(text: str, key: str) -> str | None:
    """Gives the value that the runner would read for `key`, or None if it is not set."""
    lines = _lines(text, key)
    return lines[-1][1] if lines else None


def put(text: str, key: str, ours: str) -> tuple[str, Undo]:
    """Sets `key` to `ours`, and gives the new text with what is needed to undo that."""
    if lines := _lines(text, key):
        return text[: lines[-1].start(1)] + ours + text[lines[-1].end(1) :], Undo(lines[-1][1])
    ending = "\r\n" if "\r\n" in text else "\n"
    newline = ending if text.lstrip("\ufeff") and not text.endswith(("\r", "\n")) else ""
    return f"{text}{newline}{key}={ours}{ending}", Undo(None, newline)


def take_out(text: str, key: str, ours: str, undo: Undo) -> str:
    """Undoes `put`. If someone has since set another value, that value stays."""
    for line in reversed(_lines(text, key)):
        if line[1] != ours:
            continue
        if undo.previous is not None:
            text = text[: line.start(1)] + undo.previous + text[line.end(1) :]
        else:
            before, after = text[: line.start(1) - len(key) - 1], text[line.end() :]
            text = before + after if after else before.removesuffix(undo.newline)
    return text
