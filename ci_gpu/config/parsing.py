"""Turns option values, as people type them, into settings. Each parser raises ValueError with what it wanted."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

T = TypeVar("T")
DAY = 86400
_TIME_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
# As with Docker and Slurm, a bare G is a GiB. A GB is 10^9 bytes.
_SIZE_UNITS = {
    "": 1,
    **{prefix + end: 1024.0**power / 2**20 for power, prefix in enumerate("kmgt", 1) for end in ("", "i", "ib")},
    **{f"{prefix}b": 1000.0**power / 2**20 for power, prefix in enumerate("kmgt", 1)},
}
_DEVICE_NAME = (
    r"(?i)all|[0-9]{1,6}(:[0-9]{1,6})?|(GPU|MIG)-[-0-9a-f]+|MIG-GPU-[-0-9a-f]+(/[0-9]{1,6}){2}"
    r"|(/dev/dri/)?renderD[0-9]+"
)
_RUNS_SCRIPTS = r"python[\d.]*|(ba)?sh|node|java|uv|torchrun|deepspeed|accelerate|pytest|mpirun|srun"


def number(unit: str, least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text.lower().removesuffix(unit.lower()))
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise ValueError(f"expected a number from {least:.0f} to {most:.0f} ({unit})")
        return value

    return parse


def whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not least <= int(text) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return int(text)

    return parse


def exit_status(text: str) -> int:
    """Refuses what means success, wrong usage, `timeout`'s or a shell's own failure, a signal, or ssh's failure."""
    if not re.fullmatch(r"[0-9]{1,3}", text) or int(text) not in (1, *range(3, 124), *range(193, 255)):
        raise ValueError("expected an exit status that means nothing else, such as 75: 1, 3 to 123, or 193 to 254")
    return int(text)


def _quantity(text: str, units: Mapping[str, float], most: float, expected: str) -> float:
    """Adds up numbers with units, such as `1m 30s`. One number alone needs no unit."""
    term = r"\s*([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]{1,2})?\s*([a-z]*)"
    terms = re.findall(term, text.lower())
    are_known = all(unit in units and (unit or len(terms) == 1) for _, _, unit in terms)
    if terms and are_known and not re.sub(term, "", text.lower()).strip():
        total = sum(float(digits + exponent) * units[unit] for digits, exponent, unit in terms)
        if total <= most:
            return total
    raise ValueError(f"expected {expected}")


def seconds(text: str) -> float:
    return _quantity(text, _TIME_UNITS, DAY, "a time of up to a day, such as 90, 1.5s, 2m or 1h")


def long_seconds(text: str) -> float:
    days, weeks = dict.fromkeys(("d", "day", "days"), DAY), dict.fromkeys(("w", "week", "weeks"), 7 * DAY)
    return _quantity(text, {**_TIME_UNITS, **days, **weeks}, 1e12, "a time, such as 12h, 7d or 2w")


def mebibytes(text: str) -> float:
    return _quantity(text, _SIZE_UNITS, 1e9, "a size in MiB, or with its unit, such as 500, 2GiB or 1 GB")


def whole_mebibytes(text: str) -> int:
    return math.ceil(mebibytes(text))


def timeout(text: str) -> float:
    if not (value := seconds(text)):
        raise ValueError("expected more than 0 seconds")
    return value


def choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"expected one of: {', '.join(words)}")
        return text.lower()

    return parse


def flag(text: str) -> bool:
    yes, no = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
    return choice(*yes, *no)(text) in yes


def sequence(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;]+", text))


def items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(sequence(text)))


def each_of(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    """Makes a parser of a list in which order and repeats count."""
    return lambda text: tuple(map(parse, sequence(text) or [text]))


def floors(*precisions: str) -> Callable[[str], tuple[tuple[str, float], ...]]:
    def floor(text: str) -> tuple[str, float]:
        name, _, least = text.rpartition("=")
        return name and choice(*precisions)(name), number("TFLOPS", 0, 1e9)(least)

    def parse(text: str) -> tuple[tuple[str, float], ...]:
        if re.search(r"\d,\d", text):
            raise ValueError("write numbers without commas, and decimals with a point")
        return each_of(floor)(re.sub(r"\s*=\s*", "=", text))

    return parse


def names(*known: str) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(choice(*known)(name.replace("_", "-")) for name in items(text) or [text])


def path(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text))


def paths(text: str) -> tuple[str, ...]:
    """Takes a list, unless the line is one path that has a blank or a comma in it."""
    lines = filter(None, map(str.strip, text.splitlines()))
    return tuple(path(each) for line in lines for each in ([line] if os.path.exists(path(line)) else items(line)))


def label(text: str) -> str:
    if not re.fullmatch(r"[^,\x00-\x1f]{1,256}", text) or not text.strip("."):
        raise ValueError("expected one label")
    return text


def ports(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(whole(1, 65535), items(text) or [text])))


def patterns(text: str) -> tuple[str, ...]:
    """Takes regular expressions one to a line, or as a list."""
    found = tuple(dict.fromkeys(pattern for line in text.splitlines() for pattern in _listed_patterns(line.strip())))
    if not found:
        raise ValueError("expected a name or a regular expression")
    for pattern in found:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
    return found


def _listed_patterns(line: str) -> list[str]:
    """A comma parts two patterns, unless it is escaped, in brackets, or between digits (`--gpus 0,1`)."""
    line = re.sub(r"^- +", "", line)  # as YAML lists them, and next as it does on one line
    if re.fullmatch(r"\[[^][]*\]", line) and re.search(r"""\w\w\s*,\s*\w\w|^\[\s*["']""", line):
        line = line[1:-1]
    line = re.sub(r"(?<!\\) *\| +| +\|", "|", line)
    entries = re.findall(r"(?:\\.|\[[^][]*\]|\{[^{}]*\}|\([^()]*\)|(?<=\d),(?=\d)|[^,;])+", line)
    return [re.sub(r"""^(["'])(.+)\1$""", r"\2", entry.strip()) for entry in entries if entry.strip()]


def protected(text: str) -> tuple[str, ...]:
    """Bare words may be a command (`vllm serve`) or a list (`tritonserver vllm`), so both are protected."""
    found = list(patterns(text))
    for words in [pattern.split() for pattern in found]:
        is_list = len(words) > 1 and all(re.fullmatch(r"[\w/][\w./:-]*", word) for word in words)
        if is_list and not re.fullmatch(_RUNS_SCRIPTS, words[0].rpartition("/")[2]):
            found += [rf"^(\S*python\S* )?(\S*/)?{word}(:?\s|$)" for word in words]  # as a program's name only
    return tuple(dict.fromkeys(found))


def devices(text: str) -> tuple[str, ...]:
    names: list[str] = []
    for name in items(text):
        span = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", name)
        if span and int(span[1]) <= int(span[2]):
            names += map(str, range(int(span[1]), int(span[2]) + 1))
        elif re.fullmatch(_DEVICE_NAME, name):
            names.append(name)
        else:
            raise ValueError(f"{name} is not an index, a UUID or a renderD name")
    if not names:
        raise ValueError("expected indices, UUIDs or renderD names")
    return tuple(names)
