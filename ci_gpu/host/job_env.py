"""Reads a workflow's and a job's `env:` from the job's message in the runner's log.

Each `env:` is a tree of template tokens there, with its expressions not yet evaluated.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

from ci_gpu.host.runner_logs import field, has_field

STRING, MAPPING, BOOLEAN, NUMBER, NULL = 0, 2, 5, 6, 7  # the types of token; the others are lists and expressions
BLOTTED = "***"  # what the runner logs in place of a secret


def declared(message: str, names: Collection[str]) -> dict[str, str]:
    """Gives those of the variables that the job's steps will get. Raises ValueError, with why, if that is unknown."""
    if not message.rstrip().endswith("}"):
        raise ValueError("the runner's log does not describe this job")
    if any(name in json.dumps(field(message, "jobContainer")) for name in names):
        raise ValueError("the job's container sets a mask of its own")
    found: dict[str, str | None] = {}
    try:
        for block in field(message, "environmentVariables") if has_field(message, "environmentVariables") else ():
            found.update(_pairs(block, names))  # the workflow's comes first, and the job's overrides it
    except (AttributeError, LookupError, OverflowError, TypeError):
        raise ValueError("the workflow's `env:` cannot be read from the runner's log") from None
    if unknown := [name for name, value in found.items() if value is None]:
        raise ValueError(f"the workflow sets {unknown[0]} to an expression or a secret")
    return {name: value for name, value in found.items() if value is not None}


def _pairs(block: Any, names: Collection[str]) -> dict[str, str | None]:
    """Gives what one `env:` sets, with None for a value that is not known. An expression may set any variable."""
    if _literal(block) == "":
        return {}
    if block.get("type") != MAPPING:
        return dict.fromkeys(names)
    found: dict[str, str | None] = {}
    for pair in block.get("map") or ():
        key, value = (pair[part if part in pair else part.title()] for part in ("key", "value"))
        if (name := _literal(key)) is None:
            found.update(dict.fromkeys(names))
        elif name in names:
            text = _literal(value)
            found[name] = None if text is None or BLOTTED in text else text
    return found


def _literal(token: Any) -> str | None:
    """Gives a token as a step would get it, or None if it is no plain value."""
    if isinstance(token, dict):
        kind = token.get("type", STRING)
        values = {STRING: token.get("lit"), BOOLEAN: token.get("bool", False), NUMBER: token.get("num", 0), NULL: ""}
        if kind not in values:
            return None
        token = values[kind]
    if isinstance(token, bool):
        return str(token).lower()
    if isinstance(token, (int, float)):
        return f"{token:.15g}"
    return "" if token is None else token if isinstance(token, str) else None
