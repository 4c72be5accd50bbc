"""What the probe's worker process does. Any call here may hang or crash."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import time
from collections.abc import Generator, Iterator

from ci_gpu.model.gpu import MIB
from ci_gpu.ownership.known_programs import PROBE
from ci_gpu.probe.attempt import COPIES, MEMORY, START, Order, Outcome, Step, not_probed
from ci_gpu.util.files import read_or_empty
from ci_gpu.vendors import vendor_named
from ci_gpu.vendors.checks import PASS, REPLACE, CheckResult, needs_reset
from ci_gpu.vendors.runtime import ALL_BITS, WORD, Block, CallError, NotProbedError, Runtime, new_seed

PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
SMALL, LARGE, PAGE = MIB // 4, 1024 * MIB, 2 * MIB  # blocks of memory, in bytes
TESTED_SHARE = 0.9  # of the free memory
OUT_OF_MEMORY = 2  # the same code in CUDA and HIP


class WrongValueError(Exception):
    """The GPU gave a wrong value. The message says where."""


def carry_out(order: Order) -> Iterator[Step | Outcome]:
    """Yields each step before it is taken, and at last the outcome."""
    began, step, runtime = time.monotonic(), Step(""), None
    _prepare(order)
    try:
        runtime = vendor_named(order.vendor).runtime()
        for message in _task(runtime, order):
            if isinstance(message, Step):
                yield (step := message)
            else:
                outcome = message
    except CallError as error:
        result = runtime and runtime.fault(error, order.has_jobs_libraries)
        outcome = Outcome(result or not_probed(str(error)), step.places, is_error=bool(result))
    except WrongValueError as error:
        outcome = Outcome(needs_reset(str(error), f"Reset the GPU. If that does not cure it: {REPLACE}"), step.places)
    except NotProbedError as error:
        outcome = Outcome(not_probed(str(error)))
    except Exception as error:
        outcome = Outcome(not_probed(f"the probe itself failed ({error!r})"))
    yield outcome._replace(seconds=time.monotonic() - began)


def _prepare(order: Order) -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_NAME, PROBE.encode())  # by which a neighbour's run knows to wait for us
    libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must leave nothing in the job's folder
    for name in os.environ.keys() - order.environ.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in order.environ.items() if os.environ.get(name) != value})


def _task(runtime: Runtime, order: Order) -> Iterator[Step | Outcome]:
    yield Step(f"starting {runtime.name}")
    shown = runtime.start()
    if order.task == START:
        yield Outcome(CheckResult(PASS, f"{runtime.name} starts"), shown=shown)
        return
    if shown != order.names:  # a context could land on a GPU that is not the job's
        raise NotProbedError(f"{runtime.name} does not show the GPUs that it was confined to")
    if order.task == COPIES:
        from ci_gpu.probe.copies import measure

        copies = yield from measure(runtime, order.addresses)
        outcome = Outcome(CheckResult(PASS, "its copies are right"), copies=copies)
    else:
        yield Step("making a context")
        runtime.select(0)
        yield Step("writing and checking a pattern")
        _find_planted_error(runtime)
        proved = f"{runtime.name} wrote a pattern, and found the error that was planted in it"
        if order.task == MEMORY:
            tested = yield from _test_memory(runtime, time.monotonic() + order.timeout / 2)
            proved += f"; {tested // MIB} MiB held a pattern and its complement"
        outcome = Outcome(CheckResult(PASS, proved))
    yield Step("freeing its memory")
    runtime.release()
    yield outcome


def _find_planted_error(runtime: Runtime) -> None:
    """Without a planted error, a check that does nothing would pass."""
    block, seed, offset = runtime.allocate(SMALL), new_seed(), new_seed() % (SMALL // WORD) * WORD
    expected = bytearray(runtime.pattern(seed, SMALL))
    expected[offset] ^= 1
    runtime.fill(block, seed)
    runtime.write(block.address + offset, expected[offset : offset + WORD])
    if (found := runtime.wrong_words(block, seed)) != 1:
        raise WrongValueError(f"it found {found} wrong words in a pattern in which one was planted")
    if runtime.read(block) != expected:
        raise WrongValueError("a pattern that it wrote came back to the host with wrong words")


def _test_memory(runtime: Runtime, deadline: float) -> Generator[Step, None, int]:
    """Gives the bytes that were tested by the deadline."""
    yield Step("testing its memory")
    blocks, tested = [(block, new_seed()) for block in _most_of_the_memory(runtime)], 0
    for block, seed in blocks:  # all first, so that two addresses of one cell show
        runtime.fill(block, seed)
    for block, seed in blocks:
        wrong = runtime.wrong_words(block, seed)
        runtime.fill(block, seed, ALL_BITS)
        if wrong := wrong + runtime.wrong_words(block, seed, ALL_BITS):
            raise WrongValueError(f"its memory does not hold a pattern (wrong words: {wrong})")
        tested += block.size
        if time.monotonic() > deadline:
            break
    if not tested:
        raise NotProbedError("it has no free memory to test")
    return tested


def _most_of_the_memory(runtime: Runtime) -> Iterator[Block]:
    """Where the GPU's memory is the host's, taking most of it would have the kernel kill someone's work."""
    left, floor = int(runtime.free_bytes() * TESTED_SHARE) // PAGE * PAGE, _hosts_free_kib() / 2
    while left and _hosts_free_kib() >= floor:
        try:
            yield (block := runtime.allocate(min(left, LARGE)))
        except CallError as error:
            if error.code == OUT_OF_MEMORY:
                return
            raise
        left -= block.size


def _hosts_free_kib() -> int:
    return int(read_or_empty("/proc/meminfo").partition("MemAvailable:")[2].split()[0])
