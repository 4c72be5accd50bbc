"""Takes one dump. Whatever goes wrong becomes a finding, and nothing takes longer than `LONGEST`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing

from ci_gpu.dump import compare, files, gpus
from ci_gpu.dump.collect import collect
from ci_gpu.dump.errand import Errand
from ci_gpu.dump.records import GpuLoad, Missing, Record
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.gpu import Inventory
from ci_gpu.report import text

READING, WRITTEN_BY, LONGEST = 3.0, 4.2, 4.5  # seconds from the start
HINTS = {
    Missing.NO_PY_SPY: "For Python stacks, install py-spy, as with `pip install 'gpu-hygiene[dump]'`.",
    Missing.DENIED: "Some processes were closed to this user. Their stacks need root, or permission to trace them.",
    Missing.LATE: "Some processes could not be read in time.",
}
Call = Callable[..., list[Record]]  # calls its first argument with the rest


def take(
    parent: str, records: Sequence[Record], inventory: Inventory | None = None, call: Call | None = None
) -> Finding:
    """Writes a dump into a new folder under `parent`.

    Without an `inventory`, the drivers are asked for the processes' memory too. `call` lends the reading its rights.
    """
    began = time.monotonic()
    folder = f"{parent}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
    try:
        records, loads = _read(records, inventory, call, began + READING)
        with closing(Errand()) as writer:
            writer.begin(began + WRITTEN_BY, _write, folder, records, loads)
            outcomes: list[Finding] = list(writer.answers(began + WRITTEN_BY))
        return outcomes[-1] if outcomes else failure("there was no time to write it")
    except Exception as error:
        return failure(cause_of(error))


def failure(cause: str, remedy: str = "") -> Finding:
    return Finding(Code.DUMP_FAILED, "dump", Level.WARNING, f"The dump could not be completed: {cause}.", remedy)


def cause_of(error: Exception) -> str:
    return error.strerror if isinstance(error, OSError) and error.strerror else repr(error)


def _read(
    records: Sequence[Record], known: Inventory | None, call: Call | None, deadline: float
) -> tuple[list[Record], dict[str, GpuLoad]]:
    ordered = sorted(records, key=lambda each: not each.holds_memory)  # in case the time runs out
    with closing(Errand()) as drivers:
        drivers.begin(deadline, gpus.readings, known)
        seconds = deadline - time.monotonic()
        found = call(collect, ordered, seconds) if call else collect(ordered, seconds)
        answers = list(drivers.answers(max(deadline, time.monotonic() + 0.1)))
    inventory = known or (answers.pop(0) if answers else Inventory())
    percents = dict(answers)
    loads = {gpu.id: GpuLoad(gpu, percents.get(gpu.id)) for gpu in inventory.gpus}
    return found if known else gpus.with_memory(found, inventory), loads


def _write(folder: str, records: Sequence[Record], loads: Mapping[str, GpuLoad]) -> Iterator[Finding]:
    """Yields the finding that holds if the writing never returns, and then the true one. Each says who differs."""
    worlds = compare.worlds(records)
    ranks = f" {compare.sentences(worlds[0])}" if worlds else ""

    def failed(cause: str) -> Finding:
        finding = failure(cause, "Check the folder of --dump, and its disk.")
        return finding._replace(message=finding.message + ranks)

    yield failed(f"writing to {folder} took too long")
    try:
        files.write(folder, records, worlds, loads)
    except OSError as error:
        yield failed(f"cannot write to {folder}: {cause_of(error)}")
        return
    hints = " ".join(hint for missing, hint in HINTS.items() if any(each.missing is missing for each in records))
    message = f"Wrote a dump of {text.count(len(records), 'process')} to {folder}.{ranks}"
    yield Finding(Code.DUMP_WRITTEN, "dump", Level.NOTICE, message, hints)
