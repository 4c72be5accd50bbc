"""Reads the expectations of --expect, as people type them."""

from __future__ import annotations

import re

from ci_gpu.config import parsing
from ci_gpu.util.tuples import NamedTuple

DRIVER, GPUS, MODEL, DISK_FREE = "driver", "gpus", "model", "disk-free"
_SPELLINGS = {"==": "=", "≥": ">=", "≤": "<=", "≠": "!="}
_SIGN = r"[<>=!]=|[<>=≥≤≠]"
_SUBJECT = r"driver|gpus?|model|disk[-_ ]?free"
_WANTED = (
    "expected driver, gpus, model or disk-free, then a comparison and a value, such as 'driver>=570'. "
    "In a shell it needs the quotes"
)


class Expectation(NamedTuple):
    """One thing that the job needs of its machine. It is plain text, so that it can travel to a fleet's hosts."""

    subject: str
    sign: str
    value: str

    def __str__(self) -> str:
        return f"{self.subject}{self.sign}{self.value}"


def parse(text: str) -> tuple[Expectation, ...]:
    """Takes a list, which may be YAML's. As in `driver>=570,<580`, an entry with no subject has the one before."""
    text = re.sub(r"""(?m)^\s*- |["'\[\]]""", " ", text.lower())
    found: list[Expectation] = []
    for entry in filter(str.strip, re.split(rf"[,;\n]|\s(?=(?:{_SUBJECT})\s*(?:{_SIGN}))", text)):
        parts = re.fullmatch(rf"({_SUBJECT})?\s*({_SIGN})\s*(.+)", " ".join(entry.split()))
        if not parts or not (parts[1] or found):
            raise ValueError(_WANTED)
        named = parts[1] or found[-1].subject
        subject = next(each for each in (DRIVER, GPUS, MODEL, DISK_FREE) if each[:3] == named[:3])
        found.append(_checked(Expectation(subject, _SPELLINGS.get(parts[2], parts[2]), parts[3])))
    if not found:
        raise ValueError(_WANTED)
    return tuple(dict.fromkeys(found))


def _checked(expectation: Expectation) -> Expectation:
    subject, sign, value = expectation
    if subject == DRIVER and not re.fullmatch(r"[rv]?[0-9]{1,9}(\.[0-9]{1,9})*(\.[x*])?", value):
        raise ValueError("driver needs a version, such as 570 or 570.86.15")
    if subject == GPUS and not re.fullmatch("[0-9]{1,4}", value):
        raise ValueError("gpus needs a whole number")
    if subject == MODEL:
        are_names = all(re.fullmatch(r" ?[a-z0-9][\w ./()+-]*", name) for name in value.split("|"))
        if sign not in ("=", "!=") or not are_names:
            raise ValueError("model needs = or != and words of the GPU's name, such as model=H100 or model=H100|H200")
    if subject == DISK_FREE:
        if sign in ("=", "!="):
            raise ValueError("disk-free is never exact: write disk-free>=100GiB")
        disk_bytes(value, total=0)
    return expectation


def disk_bytes(value: str, total: int) -> float:
    """Gives the bytes that a size stands for, or that a percentage does on a disk of `total` bytes."""
    if value.endswith("%"):
        return parsing.number("%", 0, 100)(value) * total / 100
    return parsing.mebibytes(value) * 2**20
