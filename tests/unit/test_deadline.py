import signal
import subprocess
import sys
import threading
import time

import pytest

from ci_gpu.util import deadline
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


def test_with_no_thread_a_blocked_call_is_interrupted_and_one_that_may_wedge_is_not_made(monkeypatch):
    monkeypatch.setattr(deadline, "start_thread", lambda _: None)
    answers = gather(lambda n: time.sleep(3600) if n == 1 else n * 2, range(4), 0.1, may_wedge=lambda n: n == 2)
    assert answers == {0: 0, 3: 6}


def test_with_no_thread_a_call_that_cannot_be_interrupted_ends_the_process():
    code = """
import signal, time
from ci_gpu.util import alarm
alarm.KILLED_AFTER = 1
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
alarm.call_each(time.sleep, [3600], 0.1)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=30).returncode == -signal.SIGKILL
