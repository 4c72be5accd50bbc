"""How much memory `deep` takes and tests, on a GPU far larger than the stand-in's."""

from unittest.mock import Mock

import pytest

from ci_gpu.probe import tasks
from ci_gpu.vendors.runtime import Block, CallError, NotProbedError

GIB = 1 << 30
NEVER = float("inf")


def gpu(free):
    return Mock(free_bytes=lambda: free, wrong_words=lambda *_: 0, allocate=Mock(side_effect=lambda n: Block(0, n)))


def bytes_tested(runtime, deadline=NEVER):
    steps = tasks._test_memory(runtime, deadline)
    next(steps)
    with pytest.raises(StopIteration) as end:
        next(steps)
    return end.value.value


@pytest.fixture(autouse=True)
def quiet_host(monkeypatch):
    monkeypatch.setattr(tasks, "_hosts_free_kib", lambda: 100)


def test_it_tests_nine_tenths():
    assert bytes_tested(gpu(80 * GIB)) == 72 * GIB


def test_it_stops_at_its_deadline():
    assert bytes_tested(gpu(80 * GIB), deadline=0) == GIB


def test_it_leaves_the_host_half_of_its_free_memory(monkeypatch):
    runtime = gpu(100 * GIB)
    monkeypatch.setattr(tasks, "_hosts_free_kib", lambda: (101 - runtime.allocate.call_count) << 20)
    assert bytes_tested(runtime) == 51 * GIB


def test_it_tests_what_it_got_before_the_memory_ran_out():
    runtime = gpu(80 * GIB)
    runtime.allocate.side_effect = [Block(0, GIB), CallError("allocate", tasks.OUT_OF_MEMORY, "")]
    assert bytes_tested(runtime) == GIB


def test_a_test_of_nothing_is_no_pass():
    with pytest.raises(NotProbedError):
        bytes_tested(gpu(0))
