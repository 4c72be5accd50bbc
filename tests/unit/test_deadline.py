import threading

import pytest

from ci_gpu.util.deadline import gather


def test_calls_that_block_are_left_out_and_the_rest_are_made():
    release = threading.Event()
    try:
        answers = gather(lambda n: release.wait() if n % 5 == 0 else n * 2, range(100), timeout=0.5)
    finally:
        release.set()
    assert answers == {n: n * 2 for n in range(100) if n % 5}


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        gather(lambda n: 1 / n, [1, 0, 2], timeout=5)
