"""How reports write sizes, ages, counts and lists."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gpu.model.gpu import HOST, MIB, Copy
from ci_gpu.model.process import Process
from ci_gpu.model.report import ClaimRow


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def mib(size: int | None) -> int | None:
    return None if size is None else round(size / MIB)


def amount(mebibytes: float | None) -> str:
    if mebibytes is None:
        return "?"
    return f"{mebibytes:.0f} MiB" if mebibytes < 1024 else f"{mebibytes / 1024:.1f} GiB"


def size(count: float) -> str:
    return amount(count / MIB)


def age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def some(items: Sequence[str], most: int = 3, joint: str = ", ") -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return joint.join(items[:most]) + more


def pid_and_wait(process: Process) -> str:
    return f"{process.pid} (waiting in {process.wait_channel})" if process.wait_channel else str(process.pid)


def how_many_are_fit(fit: int, total: int, noun: str) -> str:
    if total < 2:
        return f"The {noun} is {'' if fit else 'not '}fit." if total else f"There is no {noun} to judge."
    return f"{fit} of {total} {noun}s {'is' if fit == 1 else 'are'} fit."


def matrix(copies: Sequence[Copy]) -> tuple[list[str], list[list[str]]]:
    """Gives the head and the rows of a table of rates, with a row for each source and a column for each target."""
    rates = {(copy.source, copy.target): f"{copy.gb_per_s:g}" if copy.is_right else "WRONG" for copy in copies}
    ends = [HOST, *dict.fromkeys(copy.source for copy in copies if copy.source != HOST)] if copies else []
    names = [end if end == HOST else f"GPU {end}" for end in ends]
    rows = [[f"from {name}", *(rates.get((source, end), "-") for end in ends)] for name, source in zip(names, ends)]
    return ["GB/s", *(f"to {name}" for name in names)], rows


def claims(rows: Sequence[ClaimRow]) -> tuple[list[str], list[list[str]]]:
    """Gives the head and the rows of the table of claims and of the queue."""
    states = [
        f"waits for {row.wanted}, at place {row.place}" if row.place else f"has GPU {','.join(row.gpus)}"
        for row in rows
    ]
    return ["job", "claim", "for"], [[row.job, state, age(row.age_seconds)] for row, state in zip(rows, states)]
