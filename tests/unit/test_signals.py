"""These signal only a child of the test."""

import os
import signal
import subprocess
import time

import pytest

from ci_gpu.host import proc, signals


@pytest.fixture(params=["pidfd", "no pidfd"])
def child(request, monkeypatch):
    if request.param == "no pidfd":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    signals._has_pidfds.cache_clear()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        yield child
        child.kill()
    signals._has_pidfds.cache_clear()


def test_a_later_process_with_the_same_pid_is_not_signalled(child):
    now = proc.basics(child.pid)
    assert signals.send(now._replace(started=now.started - 1), signal.SIGKILL)
    assert not signals.wait(now, time.monotonic() + 0.1)


def test_a_stopped_process_gets_its_sigterm(child):
    child.send_signal(signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    process = proc.basics(child.pid)
    assert signals.send(process, signal.SIGTERM)
    assert signals.wait(process, time.monotonic() + 30)
    assert child.wait() == -signal.SIGTERM
