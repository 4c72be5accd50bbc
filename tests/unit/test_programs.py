"""These signal only the test itself and its child."""

import signal
import subprocess

import pytest

from ci_gpu.util import cancelling, programs


@pytest.fixture
def handlers():
    before = {number: signal.getsignal(number) for number in cancelling.SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_program_that_is_only_just_starting_is_ended_by_a_cancellation(monkeypatch, handlers):
    started, popen = [], subprocess.Popen

    def start(*arguments, **how):
        started.append(popen(*arguments, **how))
        signal.raise_signal(signal.SIGTERM)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start)
    with pytest.raises(cancelling.Cancelled), cancelling.cancellable():
        programs.run(["sleep", "20"], 60)
    assert started[0].wait() == -signal.SIGKILL
